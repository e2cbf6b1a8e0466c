"""A worker's two kinds of background work: its actions and its data loop."""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from umhpy._runtime.events import Events, current_worker
from umhpy._runtime.timing import Timing
from umhpy._runtime.verdict import Action, Verdict, name_of
from umhpy._runtime.worker import Worker
from umhpy._util.backoff import new_backoff
from umhpy._util.errors import describe_exception
from umhpy._util.text import sanitize

# A data loop that has lasted this long has its back-off reset.
_STABLE_AFTER = 60.0
# How many actions may follow one another within half an interval.
_MAX_BURST = 8
_NO_STARTS = (-math.inf,) * _MAX_BURST


class Fault(NamedTuple):
    reason: str
    error: BaseException | None = None


async def capture_error(work: Callable[[], Awaitable[object]]) -> BaseException | None:
    """Returns what `work` raised, if anything. That includes a Rust panic and `sys.exit`."""
    try:
        await work()
    except (KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        return error
    return None


class BackgroundTask:
    """At most one task at a time, with a back-off after it fails."""

    def __init__(self, path: str, wake_at: Callable[[float], None]) -> None:
        self.task: asyncio.Task[BaseException | None] | None = None
        self.fault: Fault | None = None
        self._loop = asyncio.get_running_loop()
        self._path = path
        self._wake_at = wake_at
        self._backoff = new_backoff()
        self._started = self._retry_at = -math.inf
        self._cancelled_at: float | None = None

    def cancel(self) -> None:
        """Cancels the task, and forgets its outcome and all failures before it."""
        self._reset_backoff()
        self._started = -math.inf
        if self.task and self._cancelled_at is None:
            self._cancelled_at = self._loop.time()
            self.task.cancel()

    def _check_cancelled(self, what: str, timeout: float) -> None:
        if self._cancelled_at is not None and self._loop.time() - self._cancelled_at > timeout:
            self.fault = Fault(f"{what} of the earlier config does not end")
            if self.task:
                self.task.cancel()

    def _reset_backoff(self) -> None:
        self.fault, self._retry_at = None, -math.inf
        self._backoff.reset()

    def _may_start(self) -> bool:
        if self._loop.time() >= self._retry_at:
            return True
        # A node has one wake-up time, which an earlier one replaces, so this is set every cycle.
        self._wake_at(self._retry_at)
        return False

    def _start(self, work: Callable[[], Awaitable[object]]) -> None:
        self._started = self._loop.time()
        context = contextvars.copy_context()
        context.run(current_worker.set, self._path)
        self.task = self._loop.create_task(capture_error(work), context=context)
        self.task.add_done_callback(self._on_done)

    def _on_done(self, task: asyncio.Task[BaseException | None]) -> None:
        self.task = None
        if self._cancelled_at is None:
            self._on_result(asyncio.CancelledError() if task.cancelled() else task.result())
        else:
            self._cancelled_at = self.fault = None
        self._wake_at(0)

    def _on_result(self, error: BaseException | None) -> None:
        raise NotImplementedError

    def _fail(self, fault: Fault) -> None:
        self.fault, self._retry_at = fault, self._backoff.fail(self._loop.time())


class Actions(BackgroundTask):
    def __init__(self, path: str, wake_at: Callable[[float], None], events: Events) -> None:
        super().__init__(path, wake_at)
        self._events = events
        self._reason = ""
        self._last: Action | None = None
        self._timed_out = False
        self._timer: asyncio.TimerHandle | None = None
        self._starts = _NO_STARTS

    def request(
        self, worker: Worker[Any, Any], timing: Timing, verdict: Verdict, fresh: bool
    ) -> None:
        """Starts the verdict's action if it may run now.

        `fresh` says that the verdict's observation began after the last action ended.
        """
        action = verdict.do
        if self.task:
            self._check_cancelled("an action", timing.stop_timeout)
        elif not fresh:
            return
        elif action is None:
            self._reset_backoff()
        elif self._may_start() and not self._too_soon(action, timing.interval / 2):
            self._last, self._reason, self._timed_out = action, verdict.reason, False
            self._start(lambda: action(worker))
            self._starts = (*self._starts[1:], self._started)
            self._set_timer(action, timing.action_timeout)

    def _too_soon(self, action: Action, pause: float) -> bool:
        """Actions that succeed and do not help would otherwise run in a tight loop."""
        if self.fault:
            return False
        since = self._started if action == self._last else self._starts[0]
        return self._loop.time() < since + pause

    def _set_timer(self, action: Action, timeout: float) -> None:
        if timeout < math.inf:
            self._timer = self._loop.call_later(timeout, self._time_out, action, timeout)

    def _time_out(self, action: Action, timeout: float) -> None:
        if self.task and self._cancelled_at is None:
            self._timed_out = True
            self._fail(Fault(f"{name_of(action)} did not finish within {timeout:g} s"))
            self.task.cancel()
            # The action may swallow the cancellation, and is then cancelled again.
            self._set_timer(action, timeout)
            self._wake_at(0)

    def _on_done(self, task: asyncio.Task[BaseException | None]) -> None:
        if self._timer:
            self._timer.cancel()
        super()._on_done(task)

    def _on_result(self, error: BaseException | None) -> None:
        assert self._last
        name = name_of(self._last)
        if not self._timed_out:
            if error is None:
                self._reset_backoff()
            else:
                self._fail(Fault(f"{name} failed: {describe_exception(error)}", error))
        self._events.add_action(
            name, sanitize(self._reason), self.fault and sanitize(self.fault.reason)
        )


class DataLoop(BackgroundTask):
    # How long the restarted loop must last before its fault is cleared.
    _recovery_time = 1.0

    @property
    def is_running(self) -> bool:
        return self.task is not None and self._cancelled_at is None

    def keep_running(self, worker: Worker[Any, Any], timing: Timing) -> None:
        if not self.task:
            if self._may_start():
                self._start(worker.run)
        elif self._cancelled_at is not None:
            self._check_cancelled("the data loop", timing.stop_timeout)
        elif self.fault and self._loop.time() - self._started >= self._recovery_time:
            self.fault = None

    def _on_result(self, error: BaseException | None) -> None:
        lasted = self._loop.time() - self._started
        if lasted > _STABLE_AFTER:
            self._backoff.reset()
        # Otherwise a loop that fails soon after each start would be healthy in between.
        self._recovery_time = 1.0 if lasted > _STABLE_AFTER else min(1.0 + lasted, 10.0)
        what = "ended" if error is None else f"failed: {describe_exception(error)}"
        self._fail(Fault(f"its data loop {what}", error))
