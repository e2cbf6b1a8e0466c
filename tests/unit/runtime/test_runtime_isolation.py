"""Whatever a worker does wrong, and wherever, stays with it and its ancestors."""

import asyncio
import random
from dataclasses import dataclass, field

import pytest
from runtime_rig import (
    STOPPED,
    InspectedSupervisor,
    Script,
    ScriptedWorker,
    forever,
    gaps,
    ignore_cancellation,
    now,
    parent_of,
    virtual,
)

from umhpy import Child, Running, Starting, Worker
from umhpy.testing import until


class EmptyError(Exception):
    def __len__(self):
        return 0


ERRORS = {
    "error": ValueError,
    "falsy error": EmptyError,
    "exit": SystemExit,
    "stray cancellation": asyncio.CancelledError,
}
HANGS = {"hang": forever, "ignore_cancellation hang": ignore_cancellation}
JUNK = {"None": None, "a class": Running, "no words": Running(7)}
PLAIN = ["__init__", "children", "decide", "decide_stop"]
WAITING = ["observe", "action", "run", "close"]
FAULTS = [
    *((where, how) for where in PLAIN + WAITING for how in ERRORS),
    # A data loop is meant to wait for ever. Only `observe` can tell that it makes no progress.
    *((where, how) for where in WAITING if where != "run" for how in HANGS),
    *((where, how) for where in ["decide", "decide_stop"] for how in JUNK),
]


@dataclass(eq=False)
class Bug:
    where: str | None = None
    how: str | None = None

    def strike(self, where, otherwise=None):
        if where != self.where:
            return otherwise
        if self.how in ERRORS:
            raise ERRORS[self.how]
        return JUNK.get(self.how)

    async def strike_waiting(self, where):
        if where == self.where and self.how in HANGS:
            await HANGS[self.how]()
        self.strike(where)


class Buggy(Worker):
    action_timeout = 2

    def __init__(self, bug):
        super().__init__(bug)
        self.bug.strike("__init__")

    @property
    def bug(self):
        return self.config

    async def observe(self):
        await self.bug.strike_waiting("observe")

    def children(self, s):
        return s.config.strike("children", {})

    @staticmethod
    def decide(s):
        action = Buggy.act if s.config.where == "action" else None
        return s.config.strike("decide", Running("fine", do=action))

    @staticmethod
    def decide_stop(s):
        return s.config.strike("decide_stop", STOPPED)

    async def act(self):
        await self.bug.strike_waiting("action")

    async def run(self):
        await self.bug.strike_waiting("run")
        await forever()

    async def close(self):
        await self.bug.strike_waiting("close")


@pytest.mark.parametrize(("where", "how"), FAULTS)
@virtual
async def test_a_fault_degrades_its_worker_and_the_ancestors_only_and_it_recovers(
    where, how, caplog
):
    bug, sibling, uncle = Bug(where, how), Script(), Script()
    parent = Script(
        children={"buggy": Child(Buggy, bug), "sibling": Child(ScriptedWorker, sibling)}
    )
    async with InspectedSupervisor(ScriptedWorker, parent_of(parent=parent, uncle=uncle)) as tree:
        if where in ("decide_stop", "close"):
            # A worker on its way out is no longer listed, so its fault reaches no ancestor.
            await tree.reaches("running")
            listed, parent.children = parent.children, {"sibling": Child(ScriptedWorker, sibling)}
            await until(lambda: caplog.records)
            assert tree.degraded() == ({"parent/buggy"} if where == "decide_stop" else set())
            await until(lambda: "parent/buggy" not in tree.states(), within=4.1)
            parent.children = listed
        else:
            await asyncio.sleep(5)
            for _ in range(100):
                assert tree.degraded() == {"root", "parent", "parent/buggy"}
                assert tree["root"].reason == f"parent: buggy: {tree['parent/buggy'].reason}"
                await asyncio.sleep(0.13)
        bug.where = None
        await until(lambda: list(tree.states().values()) == ["running"] * 5)
    assert all(message.startswith("parent/buggy") for message in caplog.messages)
    assert max(gaps(sibling.times("observe")) + gaps(uncle.times("observe"))) <= 1.01


@dataclass(frozen=True)
class Plan:
    """The config of a whole subtree."""

    world: "World"
    path: str
    version: int
    kind: type
    children: tuple


@dataclass(eq=False)
class World:
    random: random.Random
    bugs: dict = field(default_factory=dict)
    open: set = field(default_factory=set)
    #: For each path, the config and the time of the last observation that came to an end.
    proofs: dict = field(default_factory=dict)

    def plan(self, path="root", depth=0):
        names = self.random.sample("abc", self.random.randint(0, 3)) if depth < 3 else []
        below = [(name, f"{path}/{name}" if depth else name) for name in sorted(names)]
        children = tuple((name, self.plan(at, depth + 1)) for name, at in below)
        kind = self.random.choice([Branch, Branch, Branch, OtherBranch])
        return Plan(self, path, self.random.randrange(2), kind, children)


class Branch(Buggy):
    def __init__(self, plan):
        super().__init__(plan)
        plan.world.open.add(self)

    @property
    def bug(self):
        return bug_of(self.config)

    async def observe(self):
        plan = self.config
        if pause := plan.world.random.choice([0, 0, 0.05, 0.7]):
            await asyncio.sleep(pause)
        await super().observe()
        plan.world.proofs[plan.path] = (plan, now())
        return plan

    def children(self, s):
        self.bug.strike("children")
        return {name: Child(plan.kind, plan) for name, plan in s.config.children}

    @staticmethod
    def decide(s):
        bug = bug_of(s.config)
        own = Starting("at work", do=Buggy.act) if bug.where == "action" else Running("fine")
        return bug.strike("decide", s.children.verdict(own))

    @staticmethod
    def decide_stop(s):
        return bug_of(s.config).strike("decide_stop", STOPPED)

    async def close(self):
        self.config.world.open.remove(self)
        await super().close()


class OtherBranch(Branch):
    interval = 0.5


def bug_of(plan):
    return plan.world.bugs.get(plan.path, Bug())


def paths_of(plan):
    return {plan.path}.union(*(paths_of(child) for _, child in plan.children))


@pytest.mark.parametrize("seed", range(25))
@virtual
async def test_in_any_tree_health_is_proven_and_nothing_is_left_behind(seed, monkeypatch):
    dice = random.Random(seed)
    # The jitter of back-offs comes from here.
    monkeypatch.setattr(random, "getrandbits", dice.getrandbits)
    world = World(dice)
    plan = world.plan()
    async with InspectedSupervisor(Branch, plan) as tree:
        # Only the node knows which config a worker has been given but has not yet seen.
        nodes = tree._engine.nodes

        def check():
            for path, node in nodes.items():
                assert node.parent is None or nodes[node.parent.path] is node.parent
                if node.verdict.health == "healthy":
                    config, at = world.proofs[path]
                    assert config == node.config
                    assert now() - at <= Branch.interval + Branch.observe_timeout + 0.01

        async def stir(steps):
            nonlocal plan
            for _ in range(steps):
                if dice.random() < 0.3:
                    tree.configure(plan := world.plan())
                else:
                    world.bugs[dice.choice(sorted(paths_of(plan)))] = Bug(*dice.choice(FAULTS))
                if world.bugs and dice.random() < 0.4:
                    del world.bugs[dice.choice(sorted(world.bugs))]
                for _ in range(dice.randrange(12)):
                    check()
                    await asyncio.sleep(dice.choice([0, 0, 0.03, 0.4]))

        await stir(25)
        world.bugs.clear()
        wanted = dict.fromkeys(paths_of(plan), "running")
        await until(lambda: {path: n.verdict.state for path, n in nodes.items()} == wanted)
        await stir(8)
        began = now()
    assert now() - began <= Branch.stop_timeout + 0.1
    assert tree.reports() == {}
    assert not world.open
