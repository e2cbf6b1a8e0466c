"""Starting in order, and stopping in reverse within a deadline."""

import asyncio
import contextlib

import pytest
from runtime_rig import (
    STOPPED,
    InspectedSupervisor,
    Script,
    ScriptedWorker,
    WithDataLoop,
    WithStopCycles,
    forever,
    ignore_cancellation,
    now,
    parent_of,
    raising,
    sleeping,
    virtual,
    worker_class,
)

from umhpy import Child, Running, Stopping
from umhpy.testing import until


@virtual
async def test_children_start_in_order_and_stop_in_reverse_each_after_its_own():
    events = []

    def script(name, **children):
        async def observe():
            if ("start", name) not in events:
                events.append(("start", name))

        async def close():
            await asyncio.sleep(0.01)
            events.append(("close", name))

        made = parent_of(**children)
        made.hooks = {"observe": observe, "close": close}
        return made

    root = script("root", c=script("c"), a=script("a", leaf=script("leaf")), b=script("b"))
    async with InspectedSupervisor(ScriptedWorker, root) as tree:
        await tree.reaches("running")
    assert [name for what, name in events if what == "start"] == ["root", "c", "a", "b", "leaf"]
    assert [name for what, name in events if what == "close"] == ["b", "leaf", "a", "c", "root"]
    assert tree.reports() == {}


@virtual
async def test_decide_stop_acts_until_it_says_stopped_and_close_comes_last():
    async def act():
        if len(script.times("act")) == 3:
            script.verdict = STOPPED

    script = Script(hooks={"act": act})
    async with InspectedSupervisor(WithStopCycles, script) as tree:
        await tree.reaches("running")
        script.verdict = Stopping("draining", do=ScriptedWorker.act)
        script.calls.clear()
    assert [what for what, _ in script.calls] == ["observe", "act"] * 3 + ["observe", "close"]


@pytest.mark.parametrize("hang", [forever, ignore_cancellation])
@virtual
async def test_a_stop_ends_by_its_deadline_and_everyone_gets_to_close(hang):
    kind = type("Both", (WithStopCycles, WithDataLoop), {})
    scripts = {name: Script(Running("busy", do=ScriptedWorker.act)) for name in "abcdef"}
    for script in scripts.values():
        script.hooks = dict.fromkeys(["observe", "act", "run", "close"], hang)
    root = parent_of(kind, **scripts)
    async with InspectedSupervisor(worker_class(stop_timeout=2), root):
        await asyncio.sleep(1)
    assert now() - 1 <= 2.05
    assert all(len(script.times("close")) == 1 for script in [root, *scripts.values()])


@virtual
async def test_a_stop_action_that_swallows_its_cancellation_is_not_run_again():
    async def act():
        with contextlib.suppress(asyncio.CancelledError):
            await forever()

    child = Script(hooks={"act": act})
    root = parent_of(WithStopCycles, child=child)
    async with InspectedSupervisor(ScriptedWorker, root) as tree:
        await asyncio.sleep(0.5)
        root.children, child.verdict = {}, Stopping("draining", do=ScriptedWorker.act)
        root.worker.wake()
        await asyncio.sleep(20)
        assert tree.states() == {"root": "running"}
        assert len(child.times("act")) == 1
        assert child.calls[-1][0] == "close"


@virtual
async def test_a_stray_cancellation_in_a_stop_action_is_retried():
    async def act():
        if len(script.times("act")) == 1:
            raise asyncio.CancelledError
        script.verdict = STOPPED

    script = Script(hooks={"act": act})
    async with InspectedSupervisor(WithStopCycles, script) as tree:
        await tree.reaches("running")
        script.verdict = Stopping("draining", do=ScriptedWorker.act)
    assert script.verdict == STOPPED


@virtual
async def test_an_observation_that_ends_during_a_stop_starts_nothing():
    root = parent_of(slow=Script(hooks={"close": sleeping(1)}))
    late = Script()
    async with InspectedSupervisor(ScriptedWorker, root) as tree:
        await asyncio.sleep(0.5)
        root.hooks["observe"] = sleeping(0.5)
        root.verdict = Running("busy", do=ScriptedWorker.act)
        await asyncio.sleep(0.7)
        root.children = {"late": Child(ScriptedWorker, late)}
    assert tree.reports() == {}
    assert not late.calls
    assert not root.times("act")


@virtual
async def test_a_child_that_was_already_leaving_does_not_outlast_the_supervisor():
    child = Script()
    root = parent_of(worker_class(WithStopCycles, stop_timeout=600), child=child)
    async with InspectedSupervisor(ScriptedWorker, root) as tree:
        await tree.reaches("running")
        root.children = {}
        await tree.reaches("stopping", "child")
        began = now()
    assert now() - began <= 4
    assert tree.reports() == {}
    assert len(child.times("close")) == 1


@virtual
async def test_cancelling_a_stop_hurries_it_and_still_closes_every_worker():
    first, last = Script(), Script(hooks={"close": forever})
    root = parent_of(WithDataLoop, first=first, last=last)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(1.5), InspectedSupervisor(ScriptedWorker, root) as tree:
            await asyncio.sleep(1)
    assert now() < 1.6
    assert tree.reports() == {}
    assert [len(script.times("close")) for script in (root, first, last)] == [1, 1, 1]


@pytest.mark.parametrize("cancel_after", [1.001, 1.003])
@virtual
async def test_cancelling_a_stop_that_is_ending_a_stubborn_close_leaves_no_task(cancel_after):
    script = Script(hooks={"close": lambda: ignore_cancellation(2)})
    with pytest.raises(TimeoutError):
        async with (
            asyncio.timeout(1 + cancel_after),
            InspectedSupervisor(worker_class(stop_timeout=1), script),
        ):
            await asyncio.sleep(1)
    assert asyncio.all_tasks() == {asyncio.current_task()}


@virtual
async def test_a_successor_starts_only_once_its_predecessor_has_closed():
    old, new = Script(hooks={"close": sleeping(1.5)}), Script()
    root = parent_of(child=old)
    async with InspectedSupervisor(ScriptedWorker, root) as tree:
        await tree.reaches("running")
        root.children = {"child": Child(WithDataLoop, new)}
        await tree.reaches("starting")
        assert tree["root"].reason == "child: its predecessor is still stopping"
        await tree.reaches("running")
    assert new.times("observe")[0] == pytest.approx(old.times("close")[0] + 1.5, abs=0.01)


@virtual
async def test_a_removed_child_that_is_slow_to_stop_does_not_keep_the_others_running():
    root = parent_of(quick=Script(), slow=Script(hooks={"close": forever}))
    async with InspectedSupervisor(ScriptedWorker, root) as tree:
        await tree.reaches("running")
        root.children = {}
        await until(lambda: "quick" not in tree.states(), within=1.1)
        assert tree.states() == {"root": "running", "slow": "stopping"}


@virtual
async def test_a_config_that_comes_during_a_stop_is_ignored():
    async def close():
        tree.configure(Script())
        states.append(tree["root"].state)

    states = []
    async with InspectedSupervisor(ScriptedWorker, Script(hooks={"close": close})) as tree:
        await tree.reaches("running")
    assert states == ["stopping"]


@virtual
async def test_a_failure_to_close_is_logged(caplog):
    async with InspectedSupervisor(
        ScriptedWorker, Script(hooks={"close": raising(OSError("stuck"))})
    ) as tree:
        await tree.reaches("running")
    assert caplog.messages == ["root: close failed: OSError: stuck"]
