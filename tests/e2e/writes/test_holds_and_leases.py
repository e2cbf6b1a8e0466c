import itertools
import json
import threading
import time

import pytest
from rig import BASE, TAGS, now_ms

from harness import free_port, holds_for, until

WRITE = "bridges/press/write"
SPEEDS = {90: "fast", 80: "slow", 70: "crawl"}


def held(rig):
    return {h["tag"]: h["value"] for h in rig.gateway.request("/api/v1/holds")[1]["holds"]}


def test_a_flow_with_nothing_to_do_is_idle(rig):
    rig.start({"go": TAGS["go"], "setpoint": TAGS["setpoint"]})
    assert rig.gateway.workers()[WRITE]["state"] == "idle"
    assert not rig.plc.writes


def test_a_held_value_is_written_once_and_returns_after_either_side_restarts(rig):
    plc = rig.start().plc
    assert [rig.ask("setpoint", 180), rig.ask("setpoint", 180)] == ["confirmed"] * 2
    rig.gateway.wait_for(WRITE, "healthy", "keeping 2 values")
    rig.cycles(8)
    assert rig.written(0) == [180]

    plc.holding[0], wiped = 0, len(plc.requests)
    until(lambda: len(rig.written(0)) == 2)
    before_write = itertools.takewhile(lambda r: r.function != 6, plc.requests[wiped:])
    assert sum(r.function == 3 and r.count > 1 for r in before_write) <= 2

    plc.stop()
    rig.gateway.wait_for(WRITE, "degraded", "cannot keep")
    plc.holding[0] = 0
    plc.start()
    until(lambda: plc.holding[0] == 180)
    rig.gateway.kill()
    plc.holding[0] = 0
    rig.gateway.start().green()
    until(lambda: rig.written(0) == [180] * 4)


def test_rounding_causes_no_endless_writes(rig):
    tags = {
        "f": {"address": "holding:0", "type": "float32", "scale": 0.3, "write": "hold"},
        "r": {
            "address": "holding:2",
            "raw_range": [0, 27648],
            "scaled_range": [0, 100],
            "write": "hold",
        },
    }
    rig.start(tags)
    assert [rig.ask("f", 23.456789012), rig.ask("r", 33.3)] == ["confirmed"] * 2
    rig.cycles(8)
    assert (len(rig.plc.writes), rig.plc.holding[2]) == (2, 9207)


def test_the_newest_request_wins_also_after_a_clear_and_a_restart(rig):
    rig.start()
    older = rig.send("setpoint", 1, "-r")
    assert rig.result(older)["result"] == rig.ask("setpoint", 2) == "confirmed"
    assert rig.ask("setpoint", 3, timestamp_ms=older["timestamp_ms"]) == "superseded"
    assert rig.ask("setpoint", None) == "acknowledged"
    rig.restart()
    assert rig.ask("setpoint", 4, timestamp_ms=older["timestamp_ms"] + 1) == "superseded"
    assert rig.ask("setpoint", 5, timestamp_ms=now_ms() + 3_600_000) == "rejected"
    rig.plc.holding[0] = 99
    rig.cycles(3)
    assert rig.written(0) == [1, 2]


def test_a_value_for_a_device_that_is_off_is_held_until_it_is_back(rig):
    rig.start().plc.stop()
    first, second = rig.send("setpoint", 1), rig.send("setpoint", 2)
    assert rig.result(first)["result"] == "superseded"
    assert "the value is held" in rig.result(second)["reason"]
    rig.plc.start()
    until(lambda: rig.written(0) == [2], within=40)


def test_a_value_that_the_device_refuses_is_not_held(rig):
    plc = rig.start().plc
    assert rig.ask("setpoint", 1) == "confirmed"
    plc.behave = lambda r: plc.frame(r, plc.exception(r, 3)) if r.function == 6 else plc.answer(r)
    assert "the device refuses this value" in rig.result(rig.send("setpoint", 2))["reason"]
    plc.repair()
    rig.cycles(3)
    assert (held(rig)["setpoint"], rig.written(0)) == (1, [1])


def test_a_device_that_keeps_overwriting_is_named_and_written_less_often(rig):
    plc = rig.start().plc
    assert rig.ask("setpoint", 5) == "confirmed"

    def overwrite_at_each_poll(request):
        if request.function == 3 and request.count > 1:
            plc.holding[0] = 9
        return plc.answer(request)

    plc.behave = overwrite_at_each_poll
    rig.gateway.wait_for(WRITE, "degraded", "cannot keep setpoint")
    before = len(rig.written(0))
    rig.cycles(30)
    assert len(rig.written(0)) - before <= 6
    assert rig.gateway.health(WRITE) == "degraded"
    plc.repair()
    rig.gateway.green(within=60)


def test_min_interval_spares_an_eeprom_and_writes_are_counted(rig):
    rig.start({"e": {"address": "holding:0", "write": {"mode": "hold", "min_interval": "3s"}}})
    began = time.monotonic()
    assert rig.ask("e", 1) == "confirmed"
    results = [rig.result(p)["result"] for p in (rig.send("e", 2), rig.send("e", 3))]
    assert (results, rig.written(0)) == (["superseded", "confirmed"], [1, 3])
    _, second = (request.at for request in rig.plc.requests if request.function == 6)
    assert second - began > 2.99
    assert rig.gateway.request("/api/v1/holds")[1]["holds"][0]["writes"] == 2


@pytest.mark.parametrize(
    ("change", "stays"),
    [
        ({"unit": "bar", "write": {"mode": "hold", "max": 180}}, True),
        ({"write": {"mode": "hold", "max": 100}}, False),
        ({"write": {"mode": "once"}}, False),
        ({"write": None}, False),
        ({"address": "holding:3"}, False),
        ({"scale": 0.1}, False),
        ({"scale": 1}, True),
    ],
)
def test_a_held_value_that_no_longer_fits_the_config_is_dropped(rig, change, stays):
    assert rig.start().ask("setpoint", 180) == "confirmed"
    rig.tags["setpoint"] |= change
    rig.gateway.write()
    until(lambda: "the config has changed" in rig.gateway.log())
    rig.tags["setpoint"] = TAGS["setpoint"]
    rig.gateway.stop()
    rig.gateway.write().start().green()
    assert held(rig)["setpoint"] == (180 if stays else None)
    assert (rig.written(0), rig.written(3)) == ([180], [])


@pytest.mark.parametrize(
    ("before", "value", "after", "stays"),
    [
        ({"scale": 0.1}, 9, {"scale": 0.1, "unit": "bar"}, True),
        ({"scale": 0.1}, 9, {"scale": 0.1, "offset": -10}, False),
        ({"enum": {90: "fast"}}, "fast", {"enum": {10: "slow", 90: "fast"}}, True),
        ({"enum": {90: "fast"}}, "fast", {"enum": {90: "slow", 91: "fast"}}, False),
    ],
)
def test_an_edit_between_two_runs_never_changes_what_the_device_is_given(
    rig, before, value, after, stays
):
    tag = {"address": "holding:0", "write": "hold"}
    assert rig.start({"setpoint": tag | before}).ask("setpoint", value) == "confirmed"
    rig.gateway.stop()
    rig.start({"setpoint": tag | after})
    assert held(rig)["setpoint"] == (value if stays else None)
    assert ("is no longer held" in rig.gateway.log()) != stays
    assert rig.written(0) == [90]


def test_a_clear_writes_the_safe_value_once(rig):
    rig.start(TAGS | {"setpoint": {"address": "holding:0", "write": {"mode": "hold", "safe": 20}}})
    assert [rig.ask("setpoint", 180), rig.gateway.put("setpoint")["result"]] == ["confirmed"] * 2
    rig.plc.holding[0] = 0
    rig.cycles(3)
    assert rig.written(0) == [180, 20]


def test_a_station_runs_while_its_lease_is_renewed_and_then_locks(rig):
    rig.plc.coil[0] = 1
    coil = rig.start().plc.coil
    until(lambda: coil[0] == 0)
    for _ in range(8):
        assert rig.ask("may_run", True) == "confirmed"
        holds_for(0.4, lambda: coil[0] == 1)
    until(lambda: coil[0] == 0)
    assert [values for _, _, values in rig.plc.writes] == [[0], [1], [0]]

    def sources():
        return [w["source"] for w in rig.gateway.request("/api/v1/writes")[1]["writes"]]

    until(lambda: sources() == ["lease", "output plant", "lease"], explain=sources)


def test_no_retained_repeated_or_late_message_starts_a_locked_station(rig):
    coil = rig.start().plc.coil
    permit = rig.send("may_run", True)
    assert rig.result(permit)["result"] == "confirmed"
    until(lambda: coil[0] == 0)
    rig.send("may_run", True, **permit)
    assert rig.ask("may_run", True, timestamp_ms=permit["timestamp_ms"]) == "superseded"
    assert rig.ask("may_run", True, timestamp_ms=permit["timestamp_ms"] + 1990) == "expired"
    assert rig.ask("may_run", True, "-r") == "rejected"

    assert rig.ask("may_run", True, timestamp_ms=now_ms() + 20_000) == "rejected"
    ahead = rig.send("may_run", True, timestamp_ms=now_ms() + 1500)
    assert rig.result(ahead)["result"] == "confirmed"
    rig.restart()
    until(lambda: coil[0] == 0)
    assert rig.ask("may_run", True, timestamp_ms=ahead["timestamp_ms"]) == "superseded"
    rig.send("may_run", True, **ahead)
    rig.cycles(3)
    assert [values for _, _, values in rig.plc.writes] == [[1], [0], [1], [0]]


@pytest.mark.parametrize(
    "how", ["stop", "unwritable", "removed", "clear", "stopped", "moved", "shorter"]
)
def test_a_running_lease_is_never_left_behind(rig, how):
    rule = {"mode": "hold", "lease": "1h", "safe": False}
    rig.start(TAGS | {"may_run": {"address": "coil:0", "write": rule}})
    assert rig.ask("may_run", True) == "confirmed"
    bridge = rig.gateway.config["bridges"]["press"]
    rig.plc.behave = lambda request: time.sleep(0.3) or rig.plc.answer(request)
    if how == "stop":
        rig.gateway.stop()
    elif how in ("stopped", "moved", "shorter"):
        bridge["state"] = "stopped" if how == "stopped" else "active"
        bridge["connection"] |= {"url": f"tcp://127.0.0.1:{free_port()}"} if how == "moved" else {}
        rule["lease"] = "1s" if how == "shorter" else "1h"
        rig.gateway.write()
    elif how == "clear":
        assert rig.ask("may_run", None) == "confirmed"
    else:
        del rig.tags["may_run"]["write"]
        rig.gateway.write(**{"bridges": {}} if how == "removed" else {})
    until(lambda: rig.plc.coil[0] == 0)


def test_a_lease_ends_on_time_behind_a_slow_batch_and_a_witness_that_looks_safe(rig):
    rule = {"mode": "hold", "lease": "2s", "safe": False, "verify_tag": "running"}
    tags = {
        "may_run": {"address": "coil:0", "write": rule},
        "running": {"address": "coil:1"},
        "go": {"address": "holding:1", "write": {"mode": "once", "verify_timeout": "60s"}},
    }
    plc = rig.start(tags).plc
    plc.coil[1] = 1
    plc.store = lambda table, values: table is plc.coil and table.update(values)
    writes = [{"tag": "may_run", "value": True}, {"tag": "go", "value": 1}]
    batch = {"id": "b", "timestamp_ms": now_ms(), "writes": writes}
    rig.broker.send(f"{BASE}/_write_batch/press", batch)
    until(lambda: rig.written(1))
    plc.coil[1] = 0
    until(lambda: plc.coil[0] == 0, within=10)
    assert not rig.results("b")


def test_renewals_do_not_hide_a_device_that_keeps_resetting_the_permit(rig):
    plc = rig.start().plc
    plc.store = lambda table, values: (
        table.update(values) or threading.Timer(0.1, table.update, [{0: 0}]).start()
    )
    until(lambda: rig.send("may_run", True) and rig.gateway.health(WRITE) == "degraded")
    audited = rig.gateway.request("/api/v1/writes")[1]["writes"]
    assert len(audited) >= 4


def test_a_superseded_value_is_not_written_when_its_successor_fails(rig):
    plc = rig.start(
        {"e": {"address": "holding:0", "write": {"mode": "hold", "min_interval": "3s"}}}
    ).plc
    plc.behave = lambda r: plc.frame(r, plc.exception(r, 3)) if r.count == 99 else plc.answer(r)
    assert rig.ask("e", 1) == "confirmed"
    results = [rig.result(p)["result"] for p in (rig.send("e", 50), rig.send("e", 99))]
    assert (results, held(rig)["e"]) == (["superseded", "failed"], 1)


@pytest.mark.parametrize(
    ("before", "values", "after", "back"),
    [
        ({}, (90, 80, 70), {"scale": 0.1}, None),
        ({}, (90, 80, 70), {"write": {"mode": "hold", "max": 75}}, None),
        ({"enum": SPEEDS}, ("fast", "slow", "crawl"), {"enum": SPEEDS | {0: "off"}}, "slow"),
    ],
)
def test_a_request_that_fails_after_an_edit_brings_back_only_a_value_that_still_fits(
    rig, before, values, after, back
):
    plc = rig.start({"e": {"address": "holding:0", "write": "hold", **before}}, timeout="60s").plc
    assert rig.ask("e", values[0]) == "confirmed"
    plc.behave = lambda request: plc.answer(request) * (request.function != 6)
    rig.send("e", values[1])
    until(lambda: 80 in rig.written(0))
    (rig.gateway.folder / "data" / "journal.db").unlink()
    last = rig.send("e", values[2])
    until(lambda: held(rig)["e"] == values[2])
    plc.repair()
    rig.tags["e"] |= after
    rig.gateway.write()
    assert rig.result(last)["result"] == "rejected"
    assert held(rig)["e"] == back


def test_a_heartbeat_moves_and_nobody_else_may_write_it(rig):
    tags = {
        "n": {"address": "holding:0", "write": "heartbeat"},
        "b": {"address": "coil:0", "write": "heartbeat"},
    }
    rig.start(tags)
    until(lambda: len(rig.plc.writes) >= 10)
    assert all(a != b for a, b in itertools.pairwise(rig.written(0)))
    assert {json.dumps(values) for function, _, values in rig.plc.writes if function == 5} == {
        "[0]",
        "[1]",
    }
    assert rig.ask("n", 1) == "rejected"
