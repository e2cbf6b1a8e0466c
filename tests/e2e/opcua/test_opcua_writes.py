import asyncio
import uuid

import pytest
from asyncua import Client, ua
from opcua_peers import at

from harness import umhpy, until

#: By node: what is asked for, and the type and value that the server then has.
ROUND_TRIPS = {
    "Boolean": (True, "Boolean", True),
    "SByte": (-128, "SByte", -128),
    "Byte": (255, "Byte", 255),
    "Int16": (-32768, "Int16", -32768),
    "UInt16": (65535.0, "UInt16", 65535),
    "Int32": (-(2**31), "Int32", -(2**31)),
    "UInt32": (2**32 - 1, "UInt32", 2**32 - 1),
    "Int64": (-(2**63), "Int64", -(2**63)),
    "UInt64": (2**64 - 1, "UInt64", 2**64 - 1),
    "Float": (30, "Float", 30.0),
    "Double": (1e-300, "Double", 1e-300),
    "String": (" Grüße", "String", " Grüße"),
    "Duration": (250, "Double", 250.0),
    "State": ("Suspended", "Int32", 3),
    "Any": (7, "Int16", 7),
    "Number": (2, "Float", 2.0),
}
MISFITS = [
    ("Int16", 1.5, "a whole number"),
    ("Int16", 32768, "only -32768 to 32767"),
    ("Any", 32768, "only -32768 to 32767"),
    ("Byte", -1, "only 0 to 255"),
    ("Float", 2**24 + 1, "cannot hold it"),
    ("Float", 1e39, "too large"),
    ("Boolean", 1, "true or false"),
    ("String", 7, "must be text"),
    ("State", 99, "one of Running"),
    ("DateTime", "2024-12-11T08:00:05Z", "of type DateTime"),
    ("Limits", 1, "array or structure"),
    ("Levels", 1, "array or structure"),
    ("Missing", 1, "not been found"),
]


def on_server(server, *names):
    """The type and value of each of these nodes in `Set`, as another client sees them."""

    async def read():
        async with Client(server.url) as client:
            index = await client.get_namespace_index("urn:test:plant")
            nodes = [client.get_node(ua.NodeId(f"Set.{name}", index)) for name in names]
            return [(await node.read_data_value()).Value for node in nodes]

    return [(variant.VariantType.name, variant.Value) for variant in asyncio.run(read())]


def write_requests(cable):
    """Counts by the type id that follows the 24 bytes of an unsecured message's header."""
    type_id = b"\1\0" + ua.ObjectIds.WriteRequest_Encoding_DefaultBinary.to_bytes(2, "little")
    return sum(message[20:24] == type_id for message in cable.sent.split(b"MSGF"))


def command(gateway, tag, value):
    result = gateway.put(tag, value, bridge="plc", id=uuid.uuid4().hex)
    return result["result"], result["reason"]


def test_each_type_is_written_as_the_nodes_own_and_a_misfit_never_reaches_the_wire(
    either, gateway, cable_to
):
    tags = {name: at(f"Set.{name}", write="once") for name in (*ROUND_TRIPS, "DateTime", "Missing")}
    tags |= {name: at(f"Plant.{name}", write="once") for name in ("Limits", "Levels", "Running")}
    tags["scaled"] = at("Set.Int16", scale=0.1, write={"mode": "once", "verify_tag": "witness"})
    tags["witness"] = at("Set.Int16", scale=0.1)
    cable = cable_to(either.start(setpoints=1))
    gateway.start(bridges={"plc": either.bridge(tags, url=cable.url)})
    until(lambda: gateway.tags()["Int16"]["quality"] == "good", explain=gateway.tags)

    for name, value, why in MISFITS:
        result, reason = command(gateway, name, value)
        assert result == "rejected", (name, reason)
        assert why in reason
    assert write_requests(cable) == 0

    for name, (value, *_) in ROUND_TRIPS.items():
        assert command(gateway, name, value) == ("confirmed", "it was read back"), name
    assert on_server(either, *ROUND_TRIPS) == [each[1:] for each in ROUND_TRIPS.values()]
    assert write_requests(cable) == len(ROUND_TRIPS)

    assert command(gateway, "Float", 23.4)[0] == "confirmed"
    assert command(gateway, "scaled", 23.4)[0] == "confirmed"
    assert on_server(either, "Float", "Int16") == [("Float", pytest.approx(23.4)), ("Int16", 234)]
    result, reason = command(gateway, "Running", False)
    assert result == "failed"
    assert "read-only" in reason


def test_only_a_sure_refusal_is_failed_and_no_status_has_a_write_repeated(asyncua, gateway):
    tags = {"speed": at("Set.Int16", write="once")}
    gateway.start(bridges={"plc": asyncua.start(setpoints=1).bridge(tags)})
    outcomes = {
        "GoodCompletesAsynchronously": "confirmed",
        "BadOutOfRange": "failed",
        "BadTooManyOperations": "failed",
        "BadTimeout": "unknown",
        "UncertainSubNormal": "unknown",
    }
    for value, (status, expected) in enumerate(outcomes.items(), 1):
        gateway.green()
        asyncua.do("answer_writes", status)
        result, reason = command(gateway, "speed", value)
        assert result == expected, reason
        assert status in reason or result == "confirmed"
    gateway.green()
    assert asyncua.do("writes") == [1, 2, 3, 4, 5]


def test_a_held_value_outlasts_a_change_of_mode_and_returns_after_a_restart(either, gateway):
    tags = {"setpoint": at("Set.Float", write="hold")}
    gateway.start(bridges={"plc": either.start(setpoints=1).bridge(tags)}).green()
    assert gateway.put("setpoint", 30, bridge="plc")["result"] == "confirmed"
    gateway.write(bridges={"plc": either.bridge(tags | {"on": at("Plant.Running")}, mode="poll")})
    gateway.wait_for_values({"setpoint": 30.0, "on": True})
    either.restart(decoy=1)
    until(lambda: on_server(either, "Float") == [("Float", 30.0)], 40, gateway.workers)
    gateway.green()


def test_a_held_value_follows_its_path_when_another_variable_gets_its_node_id(asyncua, gateway):
    tags = {"a": {"address": "/Objects/Set/A", "write": "hold"}}
    gateway.start(bridges={"plc": asyncua.start(setpoints=1, swapped=0).bridge(tags)}).green()
    assert gateway.put("a", 5, bridge="plc")["result"] == "confirmed"
    asyncua.restart(swapped=1)
    until(lambda: on_server(asyncua, "B") == [("Int16", 5)], 40, gateway.workers)
    assert on_server(asyncua, "A") == [("Int16", 0)]


def test_check_refuses_to_make_a_whole_folder_writable(asyncua, gateway):
    gateway.write(bridges={"plc": asyncua.bridge({"all": at("Set", browse=True, write="once")})})
    done = umhpy("check", gateway.path)
    assert done.returncode
    assert "write does not go with browse" in done.stdout + done.stderr
