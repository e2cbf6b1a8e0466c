"""Applying a config is level-based: a failure is shown and retried, and the rest keeps running."""

import asyncio
import errno
import random
from pathlib import Path
from unittest import mock

import pytest
from gateway_rig import Rig, bridge

from harness import in_virtual_time
from umhpy import testing

# Each step of applying a config that may raise, and the worker that must then be degraded.
STEPS = [
    ("cursors", "use", "config"),
    ("tags", "retain", "config"),
    ("writes", "apply_config", "config"),
    ("tags", "set_bridge", "bridges/press"),
    ("writes", "set_table", "bridges/press"),
]


def broken(*_, **__):
    raise RuntimeError("injected")


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path)
    for name in ("press", "oven", "saw"):
        rig.devices[name].values |= {"a": 1, "b": 2, "c": 3}
    rig.config["bridges"] = {name: bridge(name, {"a": "a"}) for name in ("press", "oven", "saw")}
    return rig


@pytest.mark.parametrize(("service", "step", "path"), STEPS)
@in_virtual_time
async def test_a_failure_half_way_is_shown_and_retried(rig, monkeypatch, service, step, path):
    async with rig.running():
        await rig.reaches("healthy")
        monkeypatch.setattr(getattr(rig.services, service), step, broken)
        del rig.config["bridges"]["saw"]
        rig.config["bridges"]["press"]["tags"]["b"] = "b"
        rig.save()
        await rig.reaches("degraded", path, "injected")
        rig.devices["oven"].values["a"] = 7
        for _ in range(400):
            await asyncio.sleep(0.25)
            assert rig.report().health == "degraded"
        assert rig.values()["oven"] == {"a": 7}

        monkeypatch.undo()
        await rig.reaches("healthy")
        assert rig.values() == {"press": {"a": 1, "b": 2}, "oven": {"a": 7}}
        assert rig.report("bridges/saw") is None


@in_virtual_time
async def test_a_newer_config_replaces_one_that_cannot_be_applied(rig, monkeypatch):
    async with rig.running():
        await rig.reaches("healthy")
        retain = rig.services.tags.retain
        monkeypatch.setattr(
            rig.services.tags, "retain", lambda specs: (broken if "bad" in specs else retain)(specs)
        )
        rig.save(bridges={"bad": bridge("saw", {"a": "a"})})
        await rig.reaches("degraded", "config", "injected")
        rig.save(bridges={"press": bridge("press", {"c": "c"})})
        await rig.reaches("healthy")
        assert rig.values() == {"press": {"c": 3}}


@in_virtual_time
async def test_an_edit_of_one_bridge_keeps_its_link_and_leaves_the_others_alone(rig):
    async with rig.running():
        await rig.reaches("healthy")
        oven = rig.services.engine.nodes["bridges/oven/read"]
        events = list(oven.reporter.events)
        rig.config["bridges"]["press"]["tags"]["b"] = "b"
        rig.save()
        assert await testing.until(lambda: rig.values()["press"] == {"a": 1, "b": 2}) < 2
        await rig.reaches("healthy")
        assert rig.services.engine.nodes["bridges/oven/read"].reporter.events == events
        assert [device.connects for device in rig.devices.values()] == [1, 1, 1]


@in_virtual_time
async def test_a_wrong_config_is_shown_while_the_last_good_one_keeps_running(rig):
    async with rig.running():
        await rig.reaches("healthy")
        rig.config["bridges"]["press"]["tagz"] = {}
        rig.save()
        await rig.reaches("degraded", "config", "did you mean tags?")
        rig.devices["press"].values["a"] = 9
        await testing.until(lambda: rig.values()["press"] == {"a": 9})
        del rig.config["bridges"]["press"]["tagz"]
        rig.save()
        await rig.reaches("healthy")


@pytest.mark.parametrize("seed", range(8))
@in_virtual_time
async def test_after_any_edits_and_failures_the_gateway_runs_the_last_config(
    rig, monkeypatch, seed
):
    rng = random.Random(seed)
    async with rig.running():
        await rig.reaches("healthy")
        for _ in range(12):
            monkeypatch.undo()
            if rng.random() < 0.5:
                service, step, _ = rng.choice(STEPS)
                monkeypatch.setattr(getattr(rig.services, service), step, broken)
            names = rng.sample(list(rig.devices), rng.randint(1, 3))
            tags = {name: rng.sample("abc", rng.randint(1, 3)) for name in names}
            rig.save(bridges={n: bridge(n, {tag: tag for tag in tags[n]}) for n in names})
            await asyncio.sleep(rng.choice([0.1, 1.2, 1.5, 5]))
        monkeypatch.undo()
        await asyncio.sleep(40)
        assert rig.report().health == "healthy"
        assert rig.values() == {n: {t: rig.devices[n].values[t] for t in tags[n]} for n in names}
        running = {p.split("/")[1] for p in rig.services.engine.nodes if p.startswith("bridges/")}
        assert running == set(names)


@in_virtual_time
async def test_an_edit_that_could_not_be_read_is_tried_again(tmp_path):
    async with Rig(tmp_path).running(bridges={"press": bridge("p", {"a": "1"})}) as rig:
        await rig.reaches("healthy")
        with mock.patch.object(Path, "open", side_effect=OSError(errno.EMFILE, "too many files")):
            rig.path.touch()
            await rig.reaches("degraded", "config", "cannot read")
        await rig.reaches("healthy")
