"""Timeouts that share the event loop's timers behave like timeouts of their own."""

import asyncio
import random

import pytest
from runtime_rig import now, virtual

from umhpy._util.request_timer import TaskTimeout
from umhpy.plugin import RequestTimer


@virtual
async def test_each_timer_fires_once_at_its_own_deadline_unless_it_is_stopped():
    chance, fired, expected, due = random.Random(1), [], [], {}
    timers = [RequestTimer(lambda n=n: fired.append((now(), n))) for n in range(20)]
    for _ in range(300):
        for n in chance.choices(range(20), k=8):
            if seconds := chance.choice([0, 0.5, 1.5, 2.5]):
                timers[n].start(seconds)
                due[n] = now() + seconds
            else:
                timers[n].stop()
                due.pop(n, None)
        await asyncio.sleep(1)
        expected += [(due.pop(n), n) for n, at in list(due.items()) if at < now()]
    assert len(fired) > 500
    assert sorted(fired) == sorted(expected)


@virtual
async def test_a_callback_that_fails_or_changes_timers_does_not_harm_the_others():
    fired, errors = [], []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: errors.append(context))

    def change_others():
        stopped.stop()
        restarted.start(0)
        raise ValueError

    first = RequestTimer(change_others)
    stopped, restarted, last = (RequestTimer(lambda n=n: fired.append(n)) for n in "srl")
    for timer in (first, stopped, restarted, last):
        timer.start(1)
    await asyncio.sleep(2)
    assert sorted(fired) == ["l", "r"]
    assert [type(context["exception"]) for context in errors] == [ValueError]


@virtual
async def test_a_task_timeout_can_be_used_again_and_never_swallows_a_cancellation():
    timeout = TaskTimeout()
    timeout.seconds = 1

    async def work(seconds):
        with timeout:
            try:
                await asyncio.sleep(seconds)
            finally:
                await asyncio.sleep(0.25)

    with pytest.raises(TimeoutError):
        await work(5)
    await work(0.5)
    await asyncio.sleep(5)
    assert not asyncio.current_task().cancelling()

    task = asyncio.create_task(work(5))
    await asyncio.sleep(1.1)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


@pytest.mark.parametrize("error", [ValueError, asyncio.CancelledError, BaseException])
@virtual
async def test_no_error_of_a_callback_stops_later_timeouts(error):
    fired = []
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)

    def fail():
        raise error

    timers = [RequestTimer(fail), RequestTimer(lambda: fired.append("later"))]
    for seconds, timer in enumerate(timers, 1):
        timer.start(seconds)
    await asyncio.sleep(3)
    assert fired == ["later"]
