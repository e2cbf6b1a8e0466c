"""What the supervisor owns while workers run."""

import asyncio
import contextlib
import contextvars
import functools
import logging
import math
import time

import pytest
from runtime_rig import (
    InspectedSupervisor,
    Script,
    ScriptedWorker,
    WithDataLoop,
    forever,
    gaps,
    ignore_cancellation,
    now,
    parent_of,
    raising,
    sleeping,
    virtual,
    worker_class,
)

from umhpy import Child, Degraded, Running, Starting
from umhpy.testing import until

ACTING = Running("acting", do=ScriptedWorker.act)


@virtual
async def test_an_observation_that_times_out_is_cancelled_and_degrades():
    script = Script()
    async with InspectedSupervisor(ScriptedWorker, script) as tree:
        await asyncio.sleep(0.5)
        script.hooks["observe"] = forever
        assert await tree.reaches("degraded") == pytest.approx(3.5, abs=0.05)
        assert tree["root"].reason == "observe did not finish within 3 s"
        await asyncio.sleep(60)
        assert tree["root"].valid_until_ms > time.time() * 1000


@virtual
async def test_a_stale_observation_proves_nothing_when_it_comes_after_all():
    async def late():
        with contextlib.suppress(asyncio.CancelledError):
            await forever()

    async with InspectedSupervisor(ScriptedWorker, Script(hooks={"observe": late})) as tree:
        with pytest.raises(AssertionError):
            await tree.reaches("running", within=20)
        assert tree["root"].state == "degraded"


@virtual
async def test_an_action_that_times_out_is_cancelled_degrades_and_is_tried_again():
    script = Script(ACTING, hooks={"act": forever})
    async with InspectedSupervisor(worker_class(action_timeout=5), script) as tree:
        await asyncio.sleep(0.1)
        assert await tree.reaches("degraded") == pytest.approx(4.9, abs=0.05)
        assert tree["root"].reason == "act did not finish within 5 s"
        await until(lambda: len(script.times("act")) == 2, within=1)


@pytest.mark.parametrize("job", ["act", "run"])
@virtual
async def test_back_off_grows_to_a_cap_of_30_s_with_jitter_and_never_gives_up(job):
    scripts = {name: Script(ACTING, hooks={job: raising(OSError)}) for name in "ab"}
    async with InspectedSupervisor(ScriptedWorker, parent_of(WithDataLoop, **scripts)):
        await asyncio.sleep(1800)
    a, b = (gaps(script.times(job)) for script in scripts.values())
    assert a[0] <= 1.01
    assert a[1:9] == sorted(a[1:9])
    assert len(a) > 60
    assert all(24 <= gap <= 30.01 for gap in a[10:])
    assert len({round(gap, 1) for gap in a[10:]}) > 10
    assert a[10:20] != b[10:20]


@virtual
async def test_a_success_starts_the_back_off_anew():
    script = Script(ACTING, hooks={"act": raising(OSError)})
    async with InspectedSupervisor(ScriptedWorker, script) as tree:
        await asyncio.sleep(200)
        script.hooks.clear()
        await tree.reaches("running")
        script.calls.clear()
        script.hooks["act"] = raising(OSError)
        await asyncio.sleep(5)
        assert len(script.times("act")) >= 3


@virtual
async def test_two_back_offs_of_one_worker_both_end_before_a_distant_tick():
    script = Script(ACTING, hooks={"act": raising(OSError)})

    async def fail_later():
        await asyncio.sleep(0.2)
        raise OSError

    script.hooks["run"] = fail_later
    async with InspectedSupervisor(worker_class(WithDataLoop, interval=600), script):
        await asyncio.sleep(400)
        assert min(len(script.times("act")), len(script.times("run"))) >= 5
        assert max(gaps(script.times("run")) + gaps(script.times("act"))) < 30.3


@virtual
async def test_a_data_loop_that_fails_soon_after_each_start_is_never_green_in_between():
    async def fail_later():
        await asyncio.sleep(5)
        raise OSError("lost")

    async with InspectedSupervisor(WithDataLoop, Script(hooks={"run": fail_later})) as tree:
        await tree.reaches("degraded")
        assert tree["root"].reason == "its data loop failed: OSError: lost"
        with pytest.raises(AssertionError):
            await tree.reaches("running")


@virtual
async def test_a_data_loop_that_returns_is_a_fault():
    async def run(self):
        pass

    async with InspectedSupervisor(worker_class(run=run), Script()) as tree:
        await tree.reaches("degraded")
        assert tree["root"].reason == "its data loop ended"


@virtual
async def test_one_action_runs_at_a_time_and_observing_goes_on():
    script = Script(ACTING, hooks={"act": sleeping(4.5)})
    async with InspectedSupervisor(ScriptedWorker, script):
        await asyncio.sleep(20)
    assert gaps(script.times("act")) == pytest.approx([4.5] * 4, abs=0.01)
    assert max(gaps(script.times("observe"))) <= 1.01


@virtual
async def test_no_action_follows_from_an_observation_that_began_before_the_last_one_ended():
    async def act():
        await asyncio.sleep(1)
        script.verdict = Running("done")

    # The action runs from 0.8 s to 1.8 s, and the observation from 1 s to 1.9 s still asks for it.
    script = Script(ACTING, hooks={"observe": sleeping(0.8), "act": act})
    async with InspectedSupervisor(ScriptedWorker, script) as tree:
        await asyncio.sleep(0.9)
        script.hooks["observe"] = sleeping(0.9)
        await asyncio.sleep(10)
        assert tree["root"].reason == "done"
    assert len(script.times("act")) == 1


@pytest.mark.parametrize(
    ("action", "most"),
    [
        (lambda: ScriptedWorker.act, 11),
        (lambda: lambda worker: worker.act(), 100),
        (lambda: functools.partial(ScriptedWorker.act), 100),
    ],
    ids=["method", "lambda", "partial"],
)
@virtual
async def test_actions_that_do_not_help_do_not_run_in_a_tight_loop(action, most):
    def decide(s):
        return Running("trying", do=action() if len(s.config.calls) < 5000 else None)

    script = Script()
    async with InspectedSupervisor(worker_class(decide=staticmethod(decide)), script):
        await asyncio.sleep(10)
    assert 10 <= len(script.times("act")) <= most


@virtual
async def test_a_child_config_that_never_compares_equal_is_named_and_does_not_spin():
    def children(self, s):
        return {"child": Child(ScriptedWorker, Script())} if len(s.config.calls) < 5000 else {}

    script = Script()
    async with InspectedSupervisor(worker_class(children=children), script) as tree:
        await tree.reaches("degraded")
        assert "other configs in every cycle" in tree["root"].reason
    assert len(script.times("observe")) < 30


@virtual
async def test_an_observation_from_an_older_config_is_dropped():
    async def unmoved():
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
        await asyncio.sleep(0.5)

    old = Script(ACTING, hooks={"observe": unmoved})
    new = Script(Running("new"), hooks={"observe": sleeping(1)})
    async with InspectedSupervisor(ScriptedWorker, old) as tree:
        await asyncio.sleep(0.1)
        tree.configure(new)
        await tree.reaches("running")
        assert tree["root"].reason == "new"
    assert not old.times("act") + new.times("act")


@pytest.mark.parametrize("job", ["act", "run"])
@virtual
async def test_work_from_an_older_config_is_cancelled_and_its_failure_dropped(job, caplog):
    async def resent():
        try:
            await forever()
        finally:
            raise OSError("too late")

    new = Script(ACTING)
    async with InspectedSupervisor(WithDataLoop, Script(ACTING, hooks={job: resent})) as tree:
        await asyncio.sleep(1.5)
        tree.configure(new)
        await until(lambda: new.times(job), within=0.1)
        assert tree["root"].state == "running"
    assert not caplog.records


@pytest.mark.parametrize("job", ["act", "run"])
@virtual
async def test_work_from_an_older_config_that_does_not_end_degrades_until_it_does(job):
    new = Script(ACTING)
    async with InspectedSupervisor(
        WithDataLoop, Script(ACTING, hooks={job: functools.partial(ignore_cancellation, 3)})
    ) as tree:
        await asyncio.sleep(1.5)
        tree.configure(new)
        await tree.reaches("degraded")
        assert "of the earlier config does not end" in tree["root"].reason
        assert not new.times(job)
        await tree.reaches("running")
        await until(lambda: new.times(job), within=1)


@virtual
async def test_a_new_config_keeps_the_worker_and_may_change_its_interval():
    fast, slow = Script(), Script()
    kind = worker_class(interval=property(lambda self: 0.5 if self.config is fast else 5))
    async with InspectedSupervisor(kind, fast) as tree:
        await asyncio.sleep(2.2)
        tree.configure(slow)
        await asyncio.sleep(10)
    assert slow.worker is fast.worker
    assert slow.times("observe") == pytest.approx([2.2, 5, 10], abs=0.01)


@virtual
async def test_an_overrun_cycle_is_skipped_and_counted_never_queued():
    script = Script(hooks={"observe": sleeping(2.5)})
    async with InspectedSupervisor(ScriptedWorker, script) as tree:
        await asyncio.sleep(5.7)
        script.hooks.clear()
        await asyncio.sleep(2)
        assert tree["root"].overruns == 4
    assert script.times("observe") == pytest.approx([0, 3, 6, 7], abs=0.01)


@virtual
async def test_an_observe_that_does_not_wait_costs_no_task():
    made = []

    def factory(loop, coroutine, **options):
        made.append(coroutine)
        return asyncio.Task(coroutine, loop=loop, **options)

    async def guarded():
        async with asyncio.timeout(1):
            await asyncio.Lock().acquire()

    scripts = {f"w{n}": Script(hooks={"observe": guarded}) for n in range(50)}
    async with InspectedSupervisor(ScriptedWorker, parent_of(**scripts)) as tree:
        asyncio.get_running_loop().set_task_factory(factory)
        await asyncio.sleep(10)
        assert set(tree.states().values()) == {"running"}
        assert not made


@virtual
async def test_a_timeout_inside_an_observe_hits_that_observe_and_no_other():
    ended = []

    async def impatient():
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await forever()
        ended.append(now())

    slow = Script(hooks={"observe": sleeping(0.5)})
    async with InspectedSupervisor(
        ScriptedWorker, parent_of(a=Script(hooks={"observe": impatient}), b=slow)
    ) as tree:
        await asyncio.sleep(2.9)
        assert set(tree.states().values()) == {"running"}
    assert ended == pytest.approx([0.2, 1.2, 2.2], abs=0.01)


@virtual
async def test_a_task_group_inside_an_observe_fails_that_observe_and_no_other():
    async def group():
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(raising(OSError("no route"))())
            await forever()

    slow = Script(hooks={"observe": sleeping(0.5)})
    async with InspectedSupervisor(
        ScriptedWorker, parent_of(a=Script(hooks={"observe": group}), b=slow)
    ) as tree:
        await asyncio.sleep(2.9)
        assert tree["a"].reason == "observe failed: OSError: no route"
        assert tree["b"].state == "running"


@virtual
async def test_cycles_go_on_when_an_observe_cancels_the_task_that_it_ran_in():
    async def cancel():
        rogue.hooks.clear()
        asyncio.current_task().cancel()

    rogue, other = Script(hooks={"observe": cancel}), Script()
    async with InspectedSupervisor(ScriptedWorker, parent_of(rogue=rogue, other=other)):
        await asyncio.sleep(5.5)
    assert other.times("observe") == pytest.approx(range(6), abs=0.01)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("interval", 0),
        ("interval", math.inf),
        ("observe_timeout", math.inf),
        ("observe_timeout", math.nan),
        ("action_timeout", "5s"),
        ("start_timeout", -1),
        ("stop_timeout", None),
    ],
)
@virtual
async def test_a_bad_timing_attribute_is_named_and_harms_neither_reports_nor_the_stop(name, value):
    script = Script()
    async with InspectedSupervisor(
        ScriptedWorker, parent_of(worker_class(**{name: value}), child=script)
    ) as tree:
        await asyncio.sleep(2)
        assert f"{name} must be a number of seconds above 0" in tree["child"].reason
    assert script.times("close")


@pytest.mark.parametrize(
    "listed",
    [
        None,
        [],
        {"a": ScriptedWorker},
        {"": Child(ScriptedWorker)},
        {"\udc80": Child(ScriptedWorker)},
        {"a": Child(int)},
    ],
    ids=ascii,
)
@virtual
async def test_a_bad_list_of_children_degrades_the_parent_and_starts_nothing(listed):
    async with InspectedSupervisor(ScriptedWorker, Script(children=listed)) as tree:
        await asyncio.sleep(2)
        assert tree.states() == {"root": "degraded"}
        assert tree["root"].reason.startswith("children failed: TypeError: ")


@virtual
async def test_a_worker_that_is_an_empty_container_is_supervised_like_any_other():
    script = Script(hooks={"observe": sleeping(0.1)})
    async with InspectedSupervisor(worker_class(__len__=lambda self: 0), script) as tree:
        await tree.reaches("running")
    assert script.times("close")


@pytest.mark.parametrize("failure", ["raises", "says so", "never starts"])
@virtual
async def test_a_failure_logs_one_line_where_it_lies_and_its_end_another(failure, caplog):
    caplog.set_level(logging.INFO, "umhpy")
    leaf = Script()
    if failure == "raises":
        leaf.hooks["observe"] = lambda: raising(OSError(f"at {now()}"))()
    else:
        leaf.verdict = Degraded("down") if failure == "says so" else Starting("slow")
    async with InspectedSupervisor(ScriptedWorker, parent_of(press=parent_of(link=leaf))) as tree:
        await asyncio.sleep(60)
        assert tree.degraded() == {"root", "press", "press/link"}
        leaf.hooks, leaf.verdict = {}, Running("up")
        await asyncio.sleep(60)
    down, up = caplog.records
    assert (down.levelname, up.levelname) == ("WARNING", "INFO")
    assert down.getMessage().startswith("press/link is degraded: ")
    assert bool(down.exc_info) == (failure == "raises")
    assert up.getMessage() == "press/link is running again: up"


@pytest.mark.parametrize("waits", [False, True])
@virtual
async def test_a_context_variable_that_an_observe_sets_is_seen_by_no_other_worker(waits):
    variable, seen = contextvars.ContextVar("variable"), []
    variable.set("outside")

    async def set_it():
        variable.set("inside")
        if waits:
            await asyncio.sleep(0.1)

    async def read_it():
        seen.append(variable.get())

    root = parent_of(a=Script(hooks={"observe": set_it}), b=Script(hooks={"observe": read_it}))
    async with InspectedSupervisor(ScriptedWorker, root):
        await asyncio.sleep(3.5)
    assert len(seen) >= 4
    assert set(seen) == {"outside"}


@virtual
async def test_no_task_is_left_behind_under_an_eager_task_factory():
    # Python 3.11 has no such factory, and runs this test with the default one.
    asyncio.get_running_loop().set_task_factory(getattr(asyncio, "eager_task_factory", None))
    root = parent_of(**{name: Script(hooks={"observe": sleeping(0.1)}) for name in "abc"})
    async with InspectedSupervisor(ScriptedWorker, root) as tree:
        await asyncio.sleep(3.5)
        assert set(tree.states().values()) == {"running"}
