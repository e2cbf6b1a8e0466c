import itertools
import signal
import time

import pytest
from opcua_peers import PLANT, READ, STILL_PLANT, STILL_VALUES, at, below

from harness import holds_for, until

MODES = ["subscribe", "poll"]


def test_subscribing_and_polling_give_the_same_typed_values_with_units(either, gateway):
    tags = STILL_PLANT | {"polled": STILL_PLANT["plant"] | {"mode": "poll"}}
    gateway.start(bridges={"plc": either.start().bridge(tags)}).green()
    values = gateway.values()
    expected = STILL_VALUES | below("polled", PLANT)
    assert values == expected
    assert {name: type(value) for name, value in values.items()} == {
        name: type(value) for name, value in expected.items()
    }
    assert gateway.tags()["plant.Temperature"]["unit"] == "°C"
    gateway.wait_for(READ, "healthy", "reading 20 tags (10 monitored, 10 polled)")


def test_every_built_in_type_and_shape_becomes_scalars(asyncua, gateway):
    asyncua.start().do("scalars")
    asyncua.do("structures")
    tags = {"s": at("Scalars", browse=True), "p": at("Parts", browse=True)}
    gateway.start(bridges={"plc": asyncua.bridge(tags)}).green()
    scalars = {
        "Boolean": False,
        "SByte": -128,
        "Byte": 255,
        "Int16": -32768,
        "UInt16": 65535,
        "Int32": -(2**31),
        "UInt32": 2**32 - 1,
        "Int64": -(2**63),
        "UInt64": 2**64 - 1,
        "Float": 0.1,
        "Double": 1e-300,
        "String": "Grüße",
        "DateTime": "2024-12-11T08:00:05.123Z",
        "Guid": "72962b91-fa75-4ae6-8d28-b404dc7daf63",
        "ByteString": "AP8Q",
        "XmlElement": "<a/>",
        "NodeId": "ns=3;s=Pump",
        "ExpandedNodeId": "nsu=urn:far;i=7",
        "StatusCode": "BadTimeout",
        "QualifiedName": "3:Pump",
        "LocalizedText": "Pumpe",
    }
    parts = {
        "Motor.Gear": "Drive",
        "Motor.Hours": 12,
        "Motor.Path.0.X": 0.1,
        "Motor.Path.1.X": 0.2,
        "Either.Text": "7",
        "Any.X": 0.3,
        **below("Grid", {"0.0": 1, "0.1": 2, "1.0": 3, "1.1": 4}),
        "Valve": "open",
    }
    assert gateway.values() == below("s", scalars) | below("p", parts)


def test_a_structure_that_cannot_be_decoded_fails_alone(asyncua, gateway):
    asyncua.start().do("structures")
    tags = {"b": at("Broken", browse=True), "serial": at("Plant.Serial")}
    gateway.start(bridges={"plc": asyncua.bridge(tags)})
    gateway.wait_for(READ, "degraded", "2 of 4 tags bad")
    assert gateway.values() == {"b.Listed.Secret": 6, "serial": "0042"}
    assert "field Secret is of an unknown type" in gateway.tags()["b.Odd"]["quality"]
    assert "does not fit the server's definition" in gateway.tags()["b.Short"]["quality"]


def test_a_tags_own_keys_win_over_the_servers(open62541, gateway):
    tags = {
        "kelvin": at("Plant.Temperature", offset=273, unit="K"),
        "code": at("Plant.State", enum={}),
        "word": at("Plant.State", enum={3: "asleep"}),
        "levels": at("Plant.Levels", scale=10, exclude="1"),
    }
    gateway.start(bridges={"plc": open62541.start().bridge(tags)}).green()
    expected = {"kelvin": 296.4, "code": 3, "word": "asleep", "levels.0": 30, "levels.2": 50}
    assert gateway.values() == expected
    assert gateway.tags()["kelvin"]["unit"] == "K"


def test_quality_follows_the_severity_bits_and_names_the_code(asyncua, gateway, watched):
    asyncua.start().do("add", "Plant.Flow")
    tags = {mode: at("Plant.Flow", mode=mode) for mode in MODES}
    gateway.start(bridges={"plc": asyncua.bridge(tags)}).green()
    for value, status, quality in [
        (2.5, "UncertainLastUsableValue", "uncertain: UncertainLastUsableValue"),
        (3.5, "GoodClamped", "good"),
        (None, "BadSensorFailure", "bad: BadSensorFailure"),
        (4.5, 0x4FFF0000, "uncertain: Uncertain 0x4FFF0000"),
        (5.5, 0x80310200, "bad: BadNoCommunication"),
        (6.5, "Good", "good"),
    ]:
        asyncua.do("set", "Plant.Flow", value, None, status)
        until(
            lambda want={quality}: {watched.last(f"_quality/{mode}") for mode in MODES} == want,
            explain=gateway.tags,
        )
    for mode in MODES:
        until(lambda mode=mode: watched.last(f"_raw/{mode}") == 6.5)
        assert watched.values(f"_raw/{mode}") == [1.5, 2.5, 3.5, 4.5, 6.5]


def test_no_change_is_dropped_for_an_old_frozen_or_missing_timestamp(asyncua, gateway, watched):
    asyncua.start().do("add", "Plant.Flow")
    bridges = {
        each: asyncua.bridge({each: at("Plant.Flow")}, timestamps=each)
        for each in ("source", "received")
    }
    gateway.start(bridges=bridges).green()
    began, old = time.time() * 1000, 1_000_000_000_000
    for value, stamp in [(2.0, old), (3.0, old), (4.0, old - 5000), (5.0, None)]:
        asyncua.do("set", "Plant.Flow", value, None, "Good", stamp)
    until(lambda: watched.last("_raw/source") == watched.last("_raw/received") == 5.0)
    stamps = {}
    for each in bridges:
        assert watched.values(f"_raw/{each}") == [1.5, 2.0, 3.0, 4.0, 5.0]
        stamps[each] = [payload["timestamp_ms"] for payload in watched.payloads(f"_raw/{each}")]
    assert stamps["source"][1:4] == [old, old, old - 5000]
    assert min(stamps["source"][4], *stamps["received"][1:]) >= began - 1


def test_a_deadband_works_on_a_server_that_refuses_filters(asyncua, gateway, watched):
    asyncua.start().do("add", "Plant.Flow", 10.0)
    gateway.start(bridges={"plc": asyncua.bridge({"flow": at("Plant.Flow", deadband=1)})}).green()
    for value in (10.5, 9.5, 12.0, 12.5, 20.0):
        asyncua.do("set", "Plant.Flow", value)
    until(lambda: watched.last("_raw/flow") == 20)
    assert watched.values("_raw/flow") == [10, 12, 20]


def skipped(counts):
    return [(a, b) for a, b in itertools.pairwise(counts) if b != a + 1]


def test_a_50_ms_counter_skips_no_step_between_publishes(either, gateway, watched):
    either.start(min_publishing_ms=500)
    tags = {"fast": at("Plant.Counter", interval="20ms"), "slow": at("Plant.Serial", interval="1m")}
    gateway.start(bridges={"plc": either.bridge(tags, read={"interval": "1s"})}).green()
    until(lambda: len(watched.values("_raw/fast")) > 80)
    assert not skipped(watched.values("_raw/fast"))
    gateway.wait_for(READ, "healthy", "2 monitored")


def test_each_tag_is_sampled_at_its_own_rate(open62541, gateway, watched):
    tags = {"fast": at("Plant.Counter", interval="20ms"), "slow": at("Plant.Counter")}
    bridge = open62541.start().bridge(tags, read={"interval": "1s"})
    gateway.start(bridges={"plc": bridge}).green()
    until(lambda: len(watched.values("_raw/slow")) >= 4)
    assert len(watched.values("_raw/fast")) > 4 * len(watched.values("_raw/slow"))


def test_values_that_the_server_had_to_drop_are_counted_and_shown(open62541, gateway):
    open62541.start(max_queue=2, min_publishing_ms=500)
    gateway.start(bridges={"plc": open62541.bridge({"n": at("Plant.Counter", interval="20ms")})})
    report = gateway.wait_for(READ, "degraded", "dropped")
    assert "queue is too short" in report["reason"]


def test_a_stalled_gateway_catches_up_without_a_gap(open62541, gateway, watched):
    tags = {"n": at("Plant.Counter", interval="20ms")}
    gateway.start(bridges={"plc": open62541.start().bridge(tags)}).green()
    before = until(lambda: watched.last("_raw/n"))
    gateway.process.send_signal(signal.SIGSTOP)
    time.sleep(2)
    gateway.process.send_signal(signal.SIGCONT)
    until(lambda: watched.last("_raw/n") > before + 60)
    assert not skipped(watched.values("_raw/n"))


@pytest.mark.parametrize("has_copy", [True, False])
def test_a_message_that_went_missing_is_fetched_again_or_counted(
    asyncua, gateway, watched, has_copy
):
    asyncua.start().do("add", "Plant.Flow")
    gateway.start(bridges={"plc": asyncua.bridge({"flow": at("Plant.Flow")})}).green()
    asyncua.do("lose_message", "Plant.Flow", 2.5, has_copy)
    until(lambda: watched.last("_raw/flow") == 2.5)
    if has_copy:
        assert watched.values("_quality/flow") == ["good"]
    else:
        gateway.wait_for(READ, "degraded", "at least 1 value dropped")


def test_a_quiet_subscription_stays_healthy_and_its_heartbeat_is_fresh(either, gateway, watched):
    bridge = either.start().bridge({"serial": at("Plant.Serial")}, read={"heartbeat": "2s"})
    gateway.start(bridges={"plc": bridge}).green()
    holds_for(9, lambda: gateway.health() == "healthy")
    assert watched.payloads("_raw/serial")[-1]["timestamp_ms"] > (time.time() - 5) * 1000
    assert watched.values("_quality/serial") == ["good"]
