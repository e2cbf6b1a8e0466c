"""The EtherNet/IP plugin against cpppo and cm-ethernetip."""

import asyncio
import struct
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pylogix
import pytest
from ethernetip.logix.tag_database import TemplateMember
from logix_peers import Relay, cm_ethernetip, cpppo
from pydantic import ValidationError
from umhpy_ethernetip import EthernetIpDriver
from umhpy_ethernetip.address import parse
from umhpy_ethernetip.reader import Reader
from umhpy_ethernetip.services import Reply
from umhpy_ethernetip.settings import EthernetIpSettings, EthernetIpTag

from harness import umhpy
from harness.promises import promised_json
from harness.scripted import install
from umhpy.plugin import LinkError, OutcomeUnknown, TagError, Tags
from umhpy.testing import assert_driver_conforms

# All of these tests run in one process, so that they share cpppo.
pytestmark = pytest.mark.xdist_group("ethernetip")
PLUGIN = Path(__file__).parents[3] / "plugins" / "ethernetip"
BOOL, INT, DINT, REAL, PACKED_BOOLS = 0xC1, 0xC3, 0xC4, 0xCA, 0xD3
IS_ARRAY = 0x2000
EXTREMES = {
    "BOOL": True,
    "SINT": -128,
    "INT": -32768,
    "DINT": -(2**31),
    "LINT": -(2**63),
    "USINT": 255,
    "UINT": 65535,
    "UDINT": 2**32 - 1,
    "ULINT": 2**64 - 1,
    "REAL": 23.4,
    "LREAL": 0.1,
    "STRING": "rye",
}


@pytest.fixture(scope="module")
def controller():
    tags = "Count=DINT", "Setpoint=INT", "Zones=INT[300]", "Program:Main.Motor.Speed=REAL"
    with cpppo(*tags, *(f"A_{name}={name}" for name in EXTREMES)) as port:
        # pylogix's own writes are independent of the driver's.
        with pylogix.PLC("127.0.0.1", port=port, timeout=30) as plc:
            plc.conn.msg_socket.close()
            values = {"Count": 5, "Zones[299]": -7, "Program:Main.Motor.Speed": 1.5}
            assert {plc.Write(*item).Status for item in values.items()} == {"Success"}
        yield port


@pytest.fixture
def simulator(stack):
    """A relay to cm-ethernetip, whose `tags` are still to be added."""
    port, tags = stack.enter_context(cm_ethernetip())
    relay = stack.enter_context(Relay(port))
    relay.tags = tags
    return relay


def run(port, tags, *steps, **keys):
    """Each step is a tag's name with a value to write, a function, or None for a poll."""
    settings = EthernetIpSettings(host="127.0.0.1", port=port, timeout=30, **keys)
    models = {n: EthernetIpTag(**{"address": n, **given}) for n, given in tags.items()}

    async def main():
        driver, results, whole = EthernetIpDriver(settings), {}, Tags(settings, models)
        try:
            await driver.connect()
            for step in steps or [None]:
                if callable(step):
                    step()
                elif step:
                    await driver.write(whole, *step)
                else:
                    for call in driver.plan(whole):
                        results |= await driver.read(call)
        finally:
            await driver.close()
        return results

    return asyncio.run(main())


def add_structure(tags, name, handle, content):
    """cm-ethernetip leaves the handle out of a structure's reply, so it goes into the data."""
    template = tags.add_template(name, TemplateMember("data", 0xC2, 2 + len(content)))
    tag = tags.add_struct_tag(name, template)
    tag.tag_type, tag.element_size = 0x02A0, 2 + len(content)
    tag.set_data(struct.pack("<H", handle) + content)


def test_it_conforms(controller):
    assert_driver_conforms(
        EthernetIpDriver,
        device=("127.0.0.1", controller),
        connection=lambda host, port: {"host": host, "port": port, "timeout": "2s"},
        tags=[
            ("Count", 5),
            ("Program:Main.Motor.Speed", 1.5),
            ("Zones[299]", -7),
            ("Count.2", True),
        ],
        bad_tag="Nothing",
        writable=({"address": "Setpoint", "type": "INT"}, 30, -40),
    )


def test_each_type_is_written_and_read_exactly(controller):
    tags = {f"A_{name}": {"type": name.lower()} for name in EXTREMES}
    values = dict(zip(tags, EXTREMES.values(), strict=True))
    assert repr(run(controller, tags, *values.items(), None)) == repr(values)


def test_what_would_give_a_wrong_value_is_bad(controller):
    cases = {
        "Zones": ({}, "it is an array"),
        "Zones.0": ({}, "it is an array"),
        "Zones[300]": ({}, "beyond the end"),
        "Count": ({"type": "REAL"}, "it is a DINT, and not a REAL"),
        "Setpoint.16": ({}, "only the bits 0 to 15"),
        "A_REAL.0": ({}, "only a whole number"),
        "Program:Main.Motor.Sped": ({}, "no such tag"),
    }
    tags = {name: keys for name, (keys, _) in cases.items()}
    for name, result in run(controller, tags, None, None).items():
        assert isinstance(result, TagError)
        assert cases[name][1] in str(result)
    with pytest.raises(TagError, match="not a REAL"):
        run(controller, tags, ("Count", 1.5))


@pytest.mark.parametrize(("size", "first_poll", "later_polls"), [(4002, 50, 10), (504, 400, 45)])
def test_1000_tags_are_read_in_packed_requests(simulator, size, first_poll, later_polls):
    values = {f"Sensor_{n:04}": n * 1001 for n in range(1000)}
    for name, value in values.items():
        simulator.tags.add_tag(name, DINT).write_dint(0, value)
    if size == 504:
        # An older controller does not know the Large Forward Open, which is the service 0x5B.
        simulator.alter = lambda q, r: r[:42] + b"\x08" + r[43:] if q[40:41] == b"\x5b" else r
    counts = []
    steps = 2 * [None, lambda: counts.append(len(simulator.messages()))]
    assert run(simulator.port, {name: {} for name in values}, *steps) == values
    assert (counts[0], counts[1] - counts[0]) == (first_poll, later_polls)
    assert max(len(message) for pair in simulator.messages() for message in pair) <= size - 2


def test_bits_and_arrays_of_bools_are_found_in_their_words(simulator):
    flags, status = (
        simulator.tags.add_tag("Flags", PACKED_BOOLS, 2),
        simulator.tags.add_tag("S", INT),
    )
    flags.set_data((1 << 1 | 1 << 37 | 1 << 63).to_bytes(8, "little"))
    status.set_data(b"\x05\x80")
    tags = {name: {} for name in [*(f"Flags[{n}]" for n in range(65)), "Flags", "S.15", "S.0"]}
    found = run(simulator.port, tags, ("Flags[31]", True), ("S.0", False), None)
    high = [name for name, value in found.items() if value is True]
    assert high == ["Flags[1]", "Flags[31]", "Flags[37]", "Flags[63]", "S.15"]
    assert [n for n, value in found.items() if isinstance(value, TagError)] == [
        "Flags[64]",
        "Flags",
    ]
    assert status.get_data() == b"\x04\x80"
    # The simulator applies masks to an array's first word only, so this one is checked on the line.
    run(simulator.port, tags, ("Flags[37]", False))
    masks = struct.pack("<HII", 4, 0, 0xFFFFFFDF)
    assert simulator.messages()[-1][0] == b"\x4e\x05\x91\x05Flags\0\x28\x01" + masks


@pytest.mark.parametrize("status", [0x02, 0x10])
def test_an_array_does_not_pass_for_one_value_after_the_controller_was_busy(status):
    replies, element = [Reply(status, 0, b"")], Reply(0, 0, struct.pack("<Hi", DINT, 7))
    reader = Reader(SimpleNamespace(size=500, ask=lambda *_: replies.pop() if replies else element))
    first, second = (reader.read({"t": parse("Counts")}, 1)["t"] for _ in range(2))
    assert f"CIP {status:#04x}" in str(first)
    assert "it is an array" in str(second)


def test_a_structure_is_text_only_if_it_is_a_string(simulator):
    tags = simulator.tags
    add_structure(tags, "Name", 0x0FCE, struct.pack("<I84s", 3, "Öl and older text".encode()))
    add_structure(tags, "Latin", 0x0FCE, struct.pack("<I84s", 2, "Öl".encode("latin-1")))
    add_structure(tags, "Overrun", 0x0FCE, struct.pack("<I84s", 200, b""))
    add_structure(tags, "Own", 0x1234, struct.pack("<I20s", 3, b"rye"))
    add_structure(tags, "Timer", 0x0F83, struct.pack("<3I", 0, 1000, 5))
    add_structure(tags, "Large", 0x4321, bytes(2000))
    asked = {n: {} for n in ("Name", "Latin", "Overrun", "Timer", "Large")}
    found = run(simulator.port, asked | {"Own": {"type": "STRING"}})
    assert (found["Name"], found["Own"]) == ("Öl", "rye")
    sayings = {"Latin": "encoding", "Overrun": "LEN", "Timer": "a member", "Large": "too large"}
    for name, saying in sayings.items():
        assert saying in str(found[name])
    assert run(simulator.port, {"Latin": {}}, encoding="latin-1") == {"Latin": "Öl"}

    strings = {name: {"type": "STRING"} for name in ("Name", "Own")}
    for write, saying in (("Own", "a"), "only the built-in"), (("Name", "ö" * 42), "82 bytes"):
        with pytest.raises(TagError, match=saying):
            run(simulator.port, strings, write)
    # The simulator does not know this handle. pylogix's own request shows what it must look like.
    with pytest.raises(TagError, match="another type"):
        run(simulator.port, strings, ("Name", "wheat"))
    with pylogix.PLC() as plc:
        plc.conn.msg_socket.close()
        expected = plc._add_write_service(plc._build_ioi("Name", 0xA0), ["wheat"], 0xA0)
    assert simulator.messages()[-1][0] == expected


@pytest.mark.parametrize(
    ("service", "change", "error"),
    [
        (0x0A, lambda reply: reply[:-3], LinkError),
        (0x0A, lambda reply: reply[:44] + b"\xee\xee" + reply[46:], LinkError),
        (0x0A, lambda reply: reply[:50] + b"\x01" + reply[51:], LinkError),
        (0x0A, lambda reply: b"HTTP" + reply[4:], LinkError),
        (0x4D, lambda reply: reply[:48] + b"\x0f" + reply[49:], TagError),
        (0x4D, lambda reply: reply[:48] + b"\x01" + reply[49:], OutcomeUnknown),
    ],
)
def test_a_wrong_reply_gives_no_value_and_no_second_write(simulator, service, change, error):
    for name in "AB":
        simulator.tags.add_tag(name, DINT)
    message = bytes([0x70, service])
    simulator.alter = lambda q, reply: change(reply) if q[:1] + q[46:47] == message else reply
    with pytest.raises(error):
        run(simulator.port, {"A": {"type": "DINT"}, "B": {}}, ("A", 1), None)
    assert [request[0] for request, _ in simulator.messages()].count(0x4D) == 1


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        *(({"address": a}, "as in Studio 5000") for a in ("1A", "A..B", "A[-1]", "A.1.2", "Ä")),
        ({"address": "A.64"}, "0 to 63"),
        ({"address": ".".join(["A" * 40] * 10)}, "too long"),
        ({"address": "A.1", "type": "DINT"}, "a single BOOL"),
        ({"address": "A", "write": {"mode": "once"}}, "needs its type"),
    ],
)
def test_a_mistake_in_a_tag_is_named(keys, saying):
    with pytest.raises(ValidationError, match=saying):
        EthernetIpTag(**keys)


def test_a_gateway_browses_reads_what_it_found_and_writes(simulator, gateway):
    tags = simulator.tags
    tags.add_tag("Speed", REAL).write_real(0, 23.4)
    tags.add_tag("Zones", INT, 3).set_data(struct.pack("<3h", 1, 2, -3))
    members = TemplateMember("Amps", REAL), TemplateMember("Faults", DINT | IS_ARRAY, 2)
    tags.add_struct_tag("Motors", tags.add_template("Motor", *members), 2)
    entry_points = tomllib.loads((PLUGIN / "pyproject.toml").read_text())["project"]["entry-points"]
    site = install(gateway, "umhpy_ethernetip", **entry_points["umhpy"])
    (site / "umhpy_ethernetip").symlink_to(PLUGIN / "umhpy_ethernetip")
    connection = {"host": "127.0.0.1", "port": simulator.behind, "timeout": "10s"}
    bridge = {"protocol": "ethernetip", "connection": connection, "read": {"interval": "100ms"}}
    gateway.write(bridges={"press": bridge})

    def browse(*options):
        done = umhpy("browse", gateway.path, "press", "--json", *options, env=gateway.env)
        assert done.returncode == 0, done.stderr
        found = promised_json("browse, EtherNet/IP", done.stdout)["tags"]
        return [(t["address"], t["type"], t["elements"]) for t in found]

    assert browse("--match", "motor*") == [
        (f"Motors[{n}].{member}", *kind)
        for n in (0, 1)
        for member, kind in (("Amps", ("REAL", 0)), ("Faults", ("DINT", 2)))
    ]
    browse("--match", "[sz]*", "--write", gateway.folder / "tags.csv")
    setpoint = {"address": "Zones[1]", "type": "INT", "write": "once"}
    bridge |= {"tags_file": "tags.csv", "tags": {"setpoint": setpoint}}
    gateway.start(bridges={"press": bridge}).green()
    assert "32767" in gateway.put("setpoint", 40_000, id="1")["reason"]
    assert gateway.put("setpoint", 42, id="2")["result"] == "confirmed"
    zones = {"Zones.0": 1, "Zones.1": 42, "Zones.2": -3}
    gateway.wait_for_values({"Speed": 23.4, "setpoint": 42, **zones})
