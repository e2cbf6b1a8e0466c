"""Held values, leases and the heartbeat."""

import asyncio
import itertools
import json
from unittest import mock

import pytest
from write_rig import PERMIT, TAGS, in_virtual_time

from umhpy._util.clock import wall_ms
from umhpy.testing import until


@in_virtual_time
async def test_a_held_value_is_written_only_when_the_device_has_another(rig):
    await rig.start()
    assert await rig.write("setpoint", 180) == "confirmed"
    await rig.restart()
    assert (rig.plc.written("setpoint"), rig.report.health) == ([180], "healthy")
    rig.plc.values.clear()
    await asyncio.sleep(60)
    assert rig.plc.written("setpoint") == [180, 180]
    assert [entry["source"] for entry in await rig.audit_log()] == ["http, tester", "hold"]


@in_virtual_time
async def test_a_hold_is_saved_with_the_keys_of_the_released_format(rig):
    await rig.start()
    await rig.write("setpoint", 180)
    [(text,)] = rig.service.journal.read_now("SELECT json FROM holds")
    assert json.loads(text).keys() >= {"place", "scaling", "codes", "value", "clearing"}


@in_virtual_time
async def test_the_highest_timestamp_wins_also_after_a_clear_and_a_restart(rig):
    await rig.start()
    start = wall_ms()
    assert await rig.write("setpoint", 2, timestamp_ms=start) == "confirmed"
    assert await rig.write("setpoint", 1, timestamp_ms=start - 1) == "superseded"
    await rig.submit("setpoint", clear=True, timestamp_ms=start + 10)
    await rig.restart()
    assert await rig.write("setpoint", 3, timestamp_ms=start + 5) == "superseded"
    assert (rig.plc.written("setpoint"), rig.held("setpoint")) == ([2], None)


@in_virtual_time
async def test_of_the_values_for_an_offline_device_only_the_last_is_written(rig):
    await rig.start()
    rig.plc.go_offline()
    answers = await asyncio.gather(*(rig.submit("setpoint", value=n) for n in (1, 2, 3)))
    assert [answer["result"] for answer in answers] == ["superseded", "superseded", "unknown"]
    assert rig.report.health == "degraded"
    rig.plc.come_back()
    await asyncio.sleep(5)
    assert (rig.plc.written("setpoint"), rig.report.health) == ([3], "healthy")


@pytest.mark.parametrize("pause", [0, 0.005, 0.015, 1])
@in_virtual_time
async def test_a_value_and_a_clear_leave_that_value_however_close_they_come(rig, pause):
    await rig.start()
    requests = []
    for keys in ({"value": 1}, {"value": 2}, {"clear": True}):
        requests.append(rig.submit("setpoint", **keys))
        await asyncio.sleep(pause)
    results = [answer["result"] for answer in await asyncio.gather(*requests)]
    assert (results[1:], rig.plc.values["setpoint"]) == (["confirmed", "acknowledged"], 2)
    rig.plc.values["setpoint"] = 7
    await asyncio.sleep(30)
    assert (rig.held("setpoint"), rig.plc.values["setpoint"]) == (None, 7)


@pytest.mark.parametrize("why", ["offline", "moved", "safe value"])
@in_virtual_time
async def test_a_clear_withdraws_a_value_that_cannot_be_written_at_once(rig, why):
    tag = {"address": "holding:2", "write": {"mode": "hold"}}
    if why == "safe value":
        tag["write"]["safe"] = 0
    await rig.start({"setpoint": tag})
    rig.plc.latency = 0.5
    if why == "offline":
        rig.plc.go_offline()
    requests = [rig.submit("setpoint", value=n) for n in (1, 2)]
    requests.append(rig.submit("setpoint", clear=True))
    await asyncio.sleep(0.2)
    if why == "moved":
        rig.reconfigure({"setpoint": tag | {"address": "holding:9"}})
    rig.plc.come_back()
    await asyncio.gather(*requests)
    await asyncio.sleep(30)
    assert rig.plc.written("setpoint") == []


@in_virtual_time
async def test_a_value_that_was_refused_or_superseded_is_never_held_again(rig):
    await rig.start()
    await rig.write("setpoint", 10)
    rig.plc.refuses, rig.plc.latency = {11, 13}, 0.5
    running = rig.submit("setpoint", value=11)
    await until(lambda: 11 in rig.plc.written("setpoint"))
    answers = await asyncio.gather(running, *(rig.submit("setpoint", value=n) for n in (12, 13)))
    assert [answer["result"] for answer in answers] == ["failed", "superseded", "failed"]
    await asyncio.sleep(60)
    assert (rig.held("setpoint"), rig.plc.written("setpoint")) == (10, [10, 11, 13])


@pytest.mark.parametrize(
    ("change", "held"),
    [
        ({"unit": "bar"}, 180),
        ({"address": "holding:9"}, None),
        ({"scale": 0.1}, None),
        ({"write": {"mode": "hold", "max": 100}}, None),
    ],
)
@in_virtual_time
async def test_an_edit_never_changes_what_a_held_value_means(rig, change, held):
    await rig.start()
    await rig.write("setpoint", 180)
    rig.reconfigure({"setpoint": TAGS["setpoint"] | change})
    await asyncio.sleep(60)
    assert (rig.held("setpoint"), rig.plc.written("setpoint")) == (held, [180])


@in_virtual_time
async def test_a_plc_that_keeps_overwriting_degrades_the_worker_and_is_written_less_often(rig):
    await rig.start()
    await rig.write("setpoint", 180)
    rig.plc.on_write = lambda: asyncio.get_running_loop().call_later(0.1, rig.plc.values.clear)
    rig.plc.values.clear()
    await asyncio.sleep(300)
    assert "the device keeps changing it" in rig.report.reason
    assert rig.plc.times[-1] - rig.plc.times[-2] > 20


@in_virtual_time
async def test_a_lease_lasts_from_the_timestamp_of_its_last_renewal(rig):
    await rig.start(PERMIT)
    for _ in range(5):
        assert await rig.write("permit", 1) == "confirmed"
        await asyncio.sleep(3)
    renewal = rig.submit("permit", value=1, timestamp_ms=wall_ms() - 2000)
    assert await until(lambda: rig.plc.values["permit"] == 0) == pytest.approx(3, abs=0.02)
    assert ((await renewal)["result"], rig.plc.written("permit")) == ("confirmed", [1, 0])
    await asyncio.sleep(1)
    assert [(entry["source"], entry["new"]) for entry in await rig.audit_log()] == [
        ("http, tester", 1),
        ("lease", 0),
    ]


@in_virtual_time
async def test_a_request_from_before_a_lease_ended_does_not_begin_a_new_one(rig):
    await rig.start(PERMIT)
    await rig.write("permit", 1)
    await asyncio.sleep(6)
    assert await rig.write("permit", 1, timestamp_ms=wall_ms() - 2000) == "expired"
    assert rig.plc.written("permit") == [1, 0]


@in_virtual_time
async def test_a_safe_value_waits_for_no_queue_and_no_rate_limit(rig):
    await rig.start(TAGS | PERMIT, write={"rate": 0.5})
    await rig.write("permit", 1)
    commands = [rig.submit("go", value=n, id=str(n)) for n in range(1, 20)]
    assert await until(lambda: rig.plc.values["permit"] == 0) == pytest.approx(5, abs=0.05)
    assert not commands[-1].done()


@in_virtual_time
async def test_a_device_that_missed_the_end_of_a_lease_gets_the_safe_value_when_it_is_back(rig):
    await rig.start(PERMIT)
    await rig.write("permit", 1)
    rig.plc.go_offline()
    await asyncio.sleep(100)
    rig.plc.come_back()
    assert await until(lambda: rig.plc.values["permit"] == 0) < 0.1


@pytest.mark.parametrize("new_values", [[1], [2], [2, 2]])
@pytest.mark.parametrize("disk_hangs", [True, False])
@in_virtual_time
async def test_a_request_that_waits_for_the_disk_keeps_no_ended_lease_on_the_device(
    rig, new_values, disk_hangs
):
    await rig.start(PERMIT)
    await rig.write("permit", 1)
    rig.plc.go_offline()
    await asyncio.sleep(10)
    saved, requests = asyncio.get_running_loop().create_future(), []
    if not disk_hangs:
        saved.set_result(True)
    with mock.patch.object(rig.service.journal, "write", return_value=saved):
        for value in new_values:
            requests.append(asyncio.ensure_future(rig.write("permit", value)))
            await asyncio.sleep(0.5)
        rig.plc.come_back()
        await asyncio.sleep(0.1)
        assert rig.plc.values["permit"] == (0 if disk_hangs else new_values[-1])
    if disk_hangs:
        saved.set_result(True)
    assert (await asyncio.gather(*requests))[-1] == ("expired" if disk_hangs else "confirmed")


@pytest.mark.parametrize("ending", ["clear", "stop", "removal", "crash"])
@in_virtual_time
async def test_a_running_lease_is_never_left_behind(rig, ending):
    await rig.start(PERMIT)
    await rig.write("permit", 1)
    if ending == "clear":
        await rig.submit("permit", clear=True)
    elif ending == "stop":
        await rig.stop()
    elif ending == "removal":
        rig.reconfigure(TAGS)
    else:
        await rig.restart(PERMIT, files=rig.copy_files())
    # A safe value that is under way when the worker stops is sent again.
    await until(lambda: rig.plc.written("permit") in ([1, 0], [1, 0, 0]), within=0.5)


@in_virtual_time
async def test_a_heartbeat_changes_at_each_interval_and_takes_no_requests(rig):
    alive = {"write": "heartbeat", "interval": "500ms"}
    await rig.start(
        {"count": {"address": "holding:0", **alive}, "bit": {"address": "coil:0", **alive}}
    )
    assert rig.plc.written("count")[:101] == [*range(1, 100), 1, 2]
    assert len(rig.plc.written("bit")) == pytest.approx(120, abs=1)
    assert all(a != b for a, b in itertools.pairwise(rig.plc.written("bit")))
    assert (rig.report.health, await rig.audit_log()) == ("healthy", [])
    assert await rig.write("count", 1, id="a") == "rejected"


@in_virtual_time
async def test_a_heartbeat_that_the_device_refuses_degrades_the_worker(rig):
    rig.plc.refuses = set(range(100))
    await rig.start({"alive": {"address": "holding:0", "write": "heartbeat"}})
    assert (rig.report.health, rig.report.reason) == (
        "degraded",
        "cannot keep alive: illegal data value",
    )
