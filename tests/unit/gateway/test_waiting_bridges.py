"""What a changed bridge does while it waits for its turn, as it does when many bridges change."""

import asyncio
import contextlib
from unittest import mock

import pytest
from gateway_rig import Rig, bridge

from harness import in_virtual_time
from umhpy._writes.origin import Origin

ALIVE = {"address": "alive", "write": "heartbeat"}
PERMIT = {"address": "permit", "write": {"mode": "hold", "lease": "60s", "safe": 0}}
COPY = {"address": "copy", "write": {"mode": "follow", "source": "a", "safe": 0}}


def delay_turns(rig, monkeypatch):
    monkeypatch.setattr(rig.services.pacer, "wait", lambda *_, **__: asyncio.sleep(20))


@pytest.mark.parametrize(
    ("edited", "goes_on"),
    [
        (bridge("plc", {"alive": ALIVE, "a": "a"}), True),
        (bridge("plc", {"alive": ALIVE | {"address": "other"}}), False),
        (bridge("plc", {"alive": "alive"}), False),
        (bridge("plc", {"a": "a"}), False),
        (bridge("other", {"alive": ALIVE}), False),
        (bridge("plc", {"alive": ALIVE}, state="stopped"), False),
    ],
)
@in_virtual_time
async def test_a_heartbeat_goes_on_unless_the_edit_concerns_it(
    tmp_path, monkeypatch, edited, goes_on
):
    async with Rig(tmp_path).running(bridges={"press": bridge("plc", {"alive": ALIVE})}) as rig:
        await rig.reaches("healthy")
        delay_turns(rig, monkeypatch)
        # The second edit comes before the first has had its turn.
        for rate in (5, 6):
            rig.config["bridges"]["press"] = edited | {"write": {"rate": rate}}
            rig.save()
            await asyncio.sleep(3)
            assert rig.services.config.bridges["press"].write.rate == rate
            beats = rig.devices["plc"].values["alive"]
            await asyncio.sleep(3)
            assert rig.devices["plc"].values["alive"] - beats == (3 if goes_on else 0)


@in_virtual_time
async def test_a_write_waits_for_the_turn_of_its_bridge(tmp_path, monkeypatch):
    tags = {"speed": {"address": "speed", "write": "hold"}}
    async with Rig(tmp_path).running(bridges={"press": bridge("plc", tags)}) as rig:
        await rig.reaches("healthy")
        delay_turns(rig, monkeypatch)
        rig.config["bridges"]["press"]["tags"] = tags | {"a": "a"}
        rig.save()
        await asyncio.sleep(16)
        result = rig.services.writes.submit("press", "speed", b'{"value": 5}', Origin.plan())
        await asyncio.sleep(2)
        assert not result.done()
        assert (await result)["result"] == "confirmed"


@pytest.mark.parametrize("tag", [PERMIT, COPY])
@in_virtual_time
async def test_a_bridge_that_may_have_to_write_a_safe_value_goes_first(tmp_path, tag):
    bridges = {f"d{n}": bridge(f"d{n}", {"a": "a"}) for n in range(50)}
    bridges["last"] = bridge("last", {"a": "a", "out": tag})
    async with Rig(tmp_path).running(bridges=bridges) as rig:
        await rig.reaches("healthy")
        if tag is PERMIT:
            await rig.services.writes.submit("last", "out", b'{"value": 1}', Origin.plan())
        order, set_table = [], rig.services.writes.set_table
        rig.services.writes.set_table = lambda t: (order.append(t.spec.name), set_table(t))
        for each in rig.config["bridges"].values():
            each["tags"]["b"] = "a"
        rig.save()
        await asyncio.sleep(3)
        assert len(order) == 51
        assert order.index("last") < 25


@pytest.mark.parametrize("edited", ["press", "line"])
@in_virtual_time
async def test_a_formula_keeps_up_with_its_input(tmp_path, monkeypatch, edited):
    bridges = {
        "press": bridge("plc", {"a": "a"}),
        "line": bridge("line", {"b": "b"}, computed={"twice": "2 * press.a"}),
    }
    async with Rig(tmp_path).running(bridges=bridges) as rig:
        await rig.reaches("healthy")
        delay_turns(rig, monkeypatch)
        rig.config["bridges"][edited]["tags"]["c"] = "c"
        rig.save()
        for value in range(1, 5):
            await asyncio.sleep(1)
            rig.devices["plc"].values["a"] = value
            await asyncio.sleep(2)
            assert rig.values()["line"]["twice"] == 2 * value
        assert "c" in rig.services.config.bridges[edited].tags


def with_formulas(tags=None, device="plc", **computed):
    return bridge(device, {"a": "a", "b": "b"} | (tags or {}), computed=computed)


@pytest.mark.parametrize(
    ("edited", "factor", "waits"),
    [
        (with_formulas({"c": "c"}, x="2 * a", y="b"), 2, True),
        (with_formulas(x="3 * a", y="b"), 3, True),
        (with_formulas(x="z", y="b", z="3 * a") | {"alarms": {"high": "a > 9"}}, 3, True),
        (with_formulas({"a": {"address": "a", "scale": 5}}, x="2 * a", y="b"), 10, False),
        (with_formulas({"c": "a"}, x="3 * c", y="b"), 3, False),
        (with_formulas(x={"expr": "3 * a", "unit": "m"}, y="b"), 3, False),
        (with_formulas(x="2 * a"), 2, False),
        (with_formulas(device="other", x="2 * a", y="b"), 2, False),
        (bridge("plc", {"a": "a", "x": "a"}), 1, False),
    ],
)
@in_virtual_time
async def test_a_bridge_with_formulas_waits_only_if_all_results_stay_right(
    tmp_path, monkeypatch, edited, factor, waits
):
    bridges = {"press": with_formulas(x="2 * a", y="b")}
    async with Rig(tmp_path).running(bridges=bridges) as rig:
        await rig.reaches("healthy")
        delay_turns(rig, monkeypatch)
        # The second edit comes while the first waits for its turn.
        for each in (with_formulas({"d": "d"}, x="2 * a", y="b"), edited):
            rig.config["bridges"]["press"] = each
            rig.save()
            await asyncio.sleep(3)
        tags = rig.services.tags
        assert (tags.bridges["press"].configured is not tags.configured["press"]) == waits
        # The turn comes in between.
        for value in range(1, 12):
            for device in rig.devices.values():
                device.values["a"] = value
            await asyncio.sleep(2)
            assert rig.values()["press"]["x"] == factor * value
        assert tags.bridges["press"].configured is tags.configured["press"]


@in_virtual_time
async def test_a_bridge_does_not_wait_in_a_process_that_it_leaves(tmp_path, monkeypatch):
    async with Rig(tmp_path).running(bridges={"press": bridge("plc", {"a": "a"})}) as rig:
        await rig.reaches("healthy")
        delay_turns(rig, monkeypatch)
        # A real child process cannot run in virtual time.
        rig.services.engine.nodes["bridges/press"].worker._remote = mock.Mock()
        monkeypatch.setattr("umhpy._gateway.bridge.paused", contextlib.nullcontext)
        rig.config["bridges"]["press"]["tags"] = {"a": "a", "b": "b"}
        rig.save()
        await asyncio.sleep(3)
        assert rig.services.tags.bridges["press"].names == ["a", "b"]


@in_virtual_time
async def test_a_total_counts_everything_once_while_its_bridge_waits(tmp_path, monkeypatch):
    total = {"counter": "a"}
    async with Rig(tmp_path).running(bridges={"press": with_formulas(total=total)}) as rig:
        await rig.reaches("healthy")
        delay_turns(rig, monkeypatch)
        rig.config["bridges"]["press"] = with_formulas({"c": "c"}, total=total)
        rig.save()
        for step in range(1, 15):
            rig.devices["plc"].values["a"] += 10
            await asyncio.sleep(2)
            assert rig.values()["press"]["total"] == 10 * step


@pytest.mark.parametrize("own", [{"x": "2 * a"}, {}])
@in_virtual_time
async def test_a_bridge_stops_waiting_when_the_edit_of_another_needs_its_new_tag(
    tmp_path, monkeypatch, own
):
    bridges = {"press": with_formulas(**own), "line": with_formulas(device="line", y="b")}
    async with Rig(tmp_path).running(bridges=bridges) as rig:
        await rig.reaches("healthy")
        delay_turns(rig, monkeypatch)
        bridges["press"] = with_formulas({"c": "a"}, **own)
        rig.save()
        await asyncio.sleep(3)
        bridges["line"] = with_formulas(device="line", y="press.c")
        rig.save()
        await asyncio.sleep(2)
        rig.devices["plc"].values["a"] = 7
        await asyncio.sleep(2)
        values = rig.values()
        assert (values["press"].get("x", 14), values["line"]["y"]) == (14, 7)


@pytest.mark.parametrize(
    ("trigger", "formula", "made"), [("done", "a > 0", 4), ("b", "a > 0", 4), ("done", "a < 1", 0)]
)
@in_virtual_time
async def test_records_go_on_while_their_bridge_waits_unless_the_trigger_has_changed(
    tmp_path, monkeypatch, trigger, formula, made
):
    records = {"records": {"part": {"trigger": trigger, "fields": ["a"]}}}
    rig = Rig(tmp_path)
    device = rig.devices["plc"].values
    device["b"] = False
    async with rig.running(bridges={"press": with_formulas(done="a > 0") | records}):
        await rig.reaches("healthy")
        delay_turns(rig, monkeypatch)
        rig.save(bridges={"press": with_formulas({"c": "c"}, done=formula) | records})
        await asyncio.sleep(2)
        for level in [True, False] * 4:
            device["a"], device["b"] = int(level), level
            await asyncio.sleep(2)
        await asyncio.sleep(10)
        assert rig.services.engine.nodes["bridges/press/records"].seen.made == made
