"""`umhpy.testing`, and the example."""

import asyncio
import runpy
from pathlib import Path

import pytest
from runtime_rig import Script, ScriptedWorker, now, parent_of, virtual, worker_class

from umhpy import Degraded, Running, Worker, testing

EXAMPLE = Path(__file__).parents[3] / "examples" / "pump.py"


def test_run_jumps_over_sleeps_and_gives_the_result():
    async def main():
        await asyncio.sleep(7 * 86400)
        return now()

    assert testing.run(main()) == pytest.approx(7 * 86400)


@virtual
async def test_until_gives_the_time_it_took_or_fails_at_its_deadline():
    assert await testing.until(lambda: now() >= 5) == pytest.approx(5, abs=0.02)
    with pytest.raises(AssertionError, match="within 2 s"):
        await testing.until(lambda: False, within=2)


class Counter(Worker):
    async def observe(self):
        return self.config

    @staticmethod
    def decide(s):
        return Running("fine")

    async def fill(self):
        self.config[:] = [1]

    async def append(self):
        self.config.append(1)

    async def replace(self):
        self.config = [*self.config, 1]


@virtual
async def test_assert_idempotent_passes_an_idempotent_action():
    shelf = Counter([])
    await testing.assert_idempotent(shelf, Counter.fill)
    assert shelf.config == [1]


@pytest.mark.parametrize("action", [Counter.append, Counter.replace])
@virtual
async def test_assert_idempotent_fails_an_action_that_adds_up(action):
    with pytest.raises(AssertionError, match=r"not idempotent: first \[1\], then \[1, 1\]"):
        await testing.assert_idempotent(Counter([]), action)


@pytest.mark.parametrize("interval", [1, 600])
@virtual
async def test_assert_degrades_with_child_passes_a_parent_that_passes_faults_on(interval):
    root = parent_of(worker_class(interval=interval), a=Script(), b=Script())
    await testing.assert_degrades_with_child(ScriptedWorker, root)
    assert root.times("close")


def forgets_b(s):
    return Degraded(s.children.why) if "a" in s.children.degraded else s.seen


def gives_no_cause(s):
    return Degraded("something is wrong") if s.children.degraded else s.seen


def bears_a_grudge(s):
    if s.children.degraded:
        s.config.verdict = Degraded("once bitten")
    return s.children.verdict(s.seen)


@pytest.mark.parametrize(
    ("decide", "names", "complaint"),
    [
        (forgets_b, "ab", "does not pass on a fault of b"),
        (gives_no_cause, "ab", "does not pass on a fault of a"),
        (bears_a_grudge, "ab", "does not recover with a"),
        (lambda s: Degraded("no"), "ab", "does not become healthy"),
        (ScriptedWorker.decide, "", "has no children"),
    ],
)
@virtual
async def test_assert_degrades_with_child_says_what_a_parent_does_wrong(decide, names, complaint):
    root = parent_of(**{name: Script() for name in names})
    with pytest.raises(AssertionError, match=complaint):
        await testing.assert_degrades_with_child(worker_class(decide=staticmethod(decide)), root)


def test_the_example_starts_its_pump_and_starts_it_again_after_a_trip(monkeypatch, capsys):
    monkeypatch.setattr(asyncio, "run", testing.run)
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out.splitlines() == [
        "starting: the pump is off",
        "running: pumping",
        "the pump trips",
        "starting: the pump is off",
        "running: pumping",
    ]
