"""The rules of control loops and of workers, as the supervisor keeps them."""

import asyncio
import time
from collections import Counter
from dataclasses import dataclass

import pytest
from runtime_rig import (
    InspectedSupervisor,
    Script,
    ScriptedWorker,
    forever,
    gaps,
    parent_of,
    raising,
    virtual,
    worker_class,
)

from umhpy import (
    Child,
    Children,
    Degraded,
    Idle,
    Running,
    Starting,
    Stopped,
    Stopping,
    Verdict,
    Worker,
    monitor,
)
from umhpy.testing import until


@dataclass(eq=False)
class Valve:
    open: bool = False
    commands: int = 0
    lose: int = 0


class KeepOpen(Worker):
    async def observe(self):
        return self.config.open

    @staticmethod
    def decide(s):
        return Running("open") if s.seen else Starting("shut", do=KeepOpen.open)

    async def open(self):
        valve = self.config
        valve.commands += 1
        if valve.commands <= valve.lose:
            raise OSError("no answer")
        valve.open = True


@virtual
async def test_a_loop_restores_the_desired_state_without_being_told_of_the_change():
    valve = Valve()
    async with InspectedSupervisor(KeepOpen, valve) as tree:
        await tree.reaches("running")
        valve.open = False
        assert await until(lambda: valve.open) <= 1.01
    assert valve.commands == 2


@virtual
async def test_a_failed_action_only_delays_convergence():
    async with InspectedSupervisor(KeepOpen, Valve(lose=3)) as tree:
        await tree.reaches("degraded")
        assert tree["root"].reason == "open failed: OSError: no answer"
        assert await tree.reaches("running") < 3


@virtual
async def test_after_a_restart_a_loop_observes_again_and_repeats_nothing():
    valve = Valve()
    for _ in range(2):
        async with InspectedSupervisor(KeepOpen, valve) as tree:
            assert tree["root"].state == "starting"
            await tree.reaches("running")
    assert valve.commands == 1


@virtual
async def test_other_loops_keep_their_pace_while_one_hangs_and_one_raises():
    fine = Script()
    hung, broken = Script(hooks={"observe": forever}), Script(hooks={"observe": raising(OSError)})
    async with InspectedSupervisor(ScriptedWorker, parent_of(hung=hung, broken=broken, fine=fine)):
        await asyncio.sleep(10.5)
    assert fine.times("observe") == pytest.approx(range(11), abs=0.01)


@virtual
async def test_cycles_come_at_a_fixed_interval_and_do_not_drift():
    script = Script(hooks={"observe": lambda: asyncio.sleep(0.1)})
    async with InspectedSupervisor(worker_class(interval=0.25), script):
        await asyncio.sleep(99.9)
    assert script.times("observe") == pytest.approx([n / 4 for n in range(400)], abs=0.01)


@virtual
async def test_over_a_thousand_workers_of_one_interval_run_in_groups_that_do_not_drift():
    scripts = {f"w{n}": Script() for n in range(2100)}
    async with InspectedSupervisor(ScriptedWorker, parent_of(worker_class(interval=8), **scripts)):
        await asyncio.sleep(39.9)
    late = [tuple(round(t) for t in s.times("observe") if t > 15) for s in scripts.values()]
    assert Counter(late) == {(16, 24, 32): 1000, (20, 28, 36): 1000, (18, 26, 34): 100}


@virtual
async def test_wake_ups_bring_a_cycle_sooner_and_coalesce():
    script = Script()
    async with InspectedSupervisor(ScriptedWorker, script):
        await asyncio.sleep(0.3)
        for _ in range(50):
            script.worker.wake()
        await asyncio.sleep(0.3)
    assert script.times("observe") == pytest.approx([0, 0.3], abs=0.01)


@virtual
async def test_a_wake_up_during_a_cycle_is_not_lost_and_starts_no_second_one():
    script = Script(hooks={"observe": lambda: asyncio.sleep(0.2)})
    async with InspectedSupervisor(ScriptedWorker, script):
        await asyncio.sleep(0.1)
        script.worker.wake()
        await asyncio.sleep(0.8)
    assert script.times("observe") == pytest.approx([0, 0.2], abs=0.01)


class Overheated(Degraded):
    def __init__(self, degrees):
        super().__init__(f"{degrees} degrees")


class Tripped(Verdict):
    state, health = "tripped", "degraded"


@pytest.mark.parametrize(
    ("verdict", "state", "health", "parent"),
    [
        (Running("why"), "running", "healthy", "running"),
        (Degraded("why"), "degraded", "degraded", "degraded"),
        (Starting("why"), "starting", "neutral", "starting"),
        (Idle("why"), "idle", "neutral", "running"),
        (Stopping("why"), "stopping", "neutral", "running"),
        (Stopped("why"), "stopped", "neutral", "running"),
        (Overheated(90), "degraded", "degraded", "degraded"),
        (Tripped("why"), "tripped", "degraded", "degraded"),
    ],
)
@virtual
async def test_each_state_has_a_health_a_reason_and_an_effect_on_the_parent(
    verdict, state, health, parent
):
    async with InspectedSupervisor(ScriptedWorker, parent_of(child=Script(verdict))) as tree:
        await asyncio.sleep(2)
        report = tree["child"]
        assert (report.state, report.health, report.reason) == (state, health, verdict.reason)
        assert tree["root"].state == parent


@virtual
async def test_a_worker_is_not_healthy_until_it_has_been_observed():
    async with InspectedSupervisor(
        ScriptedWorker, Script(hooks={"observe": lambda: asyncio.sleep(2)})
    ) as tree:
        assert tree["root"].reason == "not observed yet"
        assert await tree.reaches("running") >= 2


@virtual
async def test_a_worker_cannot_be_declared_healthy_from_the_start():
    script = parent_of(worker_class(initial=Running("trust me")), child=Script())
    async with InspectedSupervisor(ScriptedWorker, script) as tree:
        await asyncio.sleep(1)
        assert tree.states() == {"root": "degraded"}
        assert "initial must be" in tree["root"].reason


@virtual
async def test_a_new_config_takes_health_away_at_once_and_an_equal_one_does_not():
    @monitor()
    async def anything(config):
        return Running(f"saw {config}")

    async with InspectedSupervisor(anything, [1]) as tree:
        await tree.reaches("running")
        tree.configure([1])
        assert tree["root"].health == "healthy"
        tree.configure([2])
        assert tree["root"].health != "healthy"
        await tree.reaches("running", within=0.1)
        assert tree["root"].reason == "saw [2]"


@pytest.mark.parametrize("interval", [1, 60])
@virtual
async def test_starting_for_too_long_is_degraded(interval):
    script = Script(Starting("warming up"))
    async with InspectedSupervisor(worker_class(interval=interval), script) as tree:
        assert 10 <= await tree.reaches("degraded") <= 11.1
        assert tree["root"].reason == "still starting after 10 s: warming up"
        script.verdict = Running("warm")
        await tree.reaches("running")


@virtual
async def test_the_children_that_a_parent_lists_are_started_and_the_others_stopped():
    leaf = Script()
    root = parent_of(a=parent_of(leaf=leaf))
    async with InspectedSupervisor(ScriptedWorker, root) as tree:
        await tree.reaches("running")
        parents = [(path, report.parent) for path, report in tree.reports().items()]
        assert parents == [("root", None), ("a", "root"), ("a/leaf", "a")]
        root.children = {"b": Child(ScriptedWorker, Script())}
        await until(lambda: tree.states() == {"root": "running", "b": "running"})
        assert len(leaf.times("close")) == 1


@virtual
async def test_a_degraded_child_shows_on_every_ancestor_with_its_cause_at_once():
    leaf = Script()
    async with InspectedSupervisor(ScriptedWorker, parent_of(press=parent_of(link=leaf))) as tree:
        await asyncio.sleep(1.2)
        leaf.verdict = Degraded("refused")
        leaf.worker.wake()
        await tree.reaches("degraded", within=0.05)
        assert tree["root"].reason == "press: link: refused"


@virtual
async def test_the_supervisor_does_not_degrade_a_parent_for_it():
    careless = worker_class(decide=staticmethod(lambda s: Running("all is well")))
    async with InspectedSupervisor(careless, parent_of(child=Script(Degraded("broken")))) as tree:
        await asyncio.sleep(5)
        assert tree.states() == {"root": "running", "child": "degraded"}


def test_a_parents_reason_names_the_first_cause_and_counts_the_others():
    children = Children({"a": Starting("slow"), "b": Degraded("down"), "c": Degraded("gone")})
    assert children.verdict(Running("fine")) == Degraded("b: down (and 1 more)")


@virtual
async def test_a_report_is_valid_past_the_next_cycle_and_runs_out_when_cycles_cease(monkeypatch):
    async with InspectedSupervisor(ScriptedWorker, Script()) as tree:
        await asyncio.sleep(5.5)
        assert tree["root"].valid_until_ms > time.time() * 1000 + 1000
        # What a blocked event loop does: the clock moves, and no cycle runs.
        with monkeypatch.context() as patch:
            patch.setattr(tree._engine, "now", lambda: 60.0)
            assert tree["root"].state == "running"
            assert tree["root"].valid_until_ms < time.time() * 1000


@virtual
async def test_a_reason_is_one_line_of_bounded_length():
    async with InspectedSupervisor(
        ScriptedWorker, Script(Degraded("a\nb\x1b" + "c" * 9000))
    ) as tree:
        await tree.reaches("degraded")
        assert tree["root"].reason.startswith(r"a\nb\x1bc")
        assert len(tree["root"].reason) == 500


@virtual
async def test_changed_returns_when_a_report_changes_and_not_before():
    script = Script()
    async with InspectedSupervisor(ScriptedWorker, script) as tree:
        await tree.reaches("running")
        waiter = asyncio.create_task(tree.changed())
        await asyncio.sleep(5)
        assert not waiter.done()
        script.verdict = Idle("nothing to do")
        await asyncio.wait_for(waiter, 1.1)
        assert tree["root"].state == "idle"


@virtual
async def test_a_monitor_has_no_neutral_state_so_it_starts_degraded():
    polls = []

    @monitor(interval=5, timeout=2)
    async def disk(free):
        """Watches the disk."""
        polls.append(asyncio.get_running_loop().time())
        await asyncio.sleep(free["delay"])
        return Running("room left") if free["bytes"] else Degraded("full")

    assert (disk.__name__, disk.__doc__) == ("disk", "Watches the disk.")
    free = {"bytes": 1, "delay": 1}
    async with InspectedSupervisor(disk, free) as tree:
        assert (tree["root"].state, tree["root"].reason) == ("degraded", "not checked yet")
        await tree.reaches("running")
        free["bytes"] = 0
        await until(lambda: tree["root"].reason == "full")
        free["delay"] = 3
        await until(lambda: tree["root"].reason == "observe did not finish within 2 s")
    assert gaps(polls) == pytest.approx([5, 5], abs=0.01)
