"""Devices that misbehave as real ones do, on real sockets and pseudo-terminals."""

import itertools
import struct
import time

import pytest

from harness import holds_for, umhpy, until
from harness.promises import promised_json

TRANSPORTS = ["tcp", "rtu", "ascii", "rtu+tcp", "ascii+tcp"]
UNNUMBERED = ["rtu", "rtu+tcp"]


def run(gateway, plc, tags, **keys):
    return gateway.start(bridges={"m": plc.bridge(tags, **keys)})


def set_connection(gateway, **keys):
    gateway.config["bridges"]["m"]["connection"] |= keys
    return gateway.write()


def asked(plc, since=0):
    return [(request.start, request.count) for request in plc.requests[since:]]


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_all_four_tables_are_read_on_every_transport(gateway, make_plc, transport):
    plc = make_plc(transport)
    plc.holding[1], plc.input[1], plc.discrete[1] = 11, 22, 1
    plc.coil |= {n: n == 9 for n in range(12)}
    tags = {
        "h": "holding:1",
        "i": "input:1",
        "d": "discrete:1",
        "c": {"address": "coil:0", "array": 12},
    }
    run(gateway, plc, tags, read={}).green()
    assert gateway.values() == {"h": 11, "i": 22, "d": True} | {f"c.{n}": n == 9 for n in range(12)}


def test_gaps_are_not_read_across_unless_allowed(gateway, plc):
    plc.holding |= {11174: 1, 11176: 2, 11177: 3}
    run(gateway, plc, {f"t{a}": f"holding:{a}" for a in plc.holding}).green()
    assert set(asked(plc)) == {(11174, 1), (11176, 2)}


@pytest.mark.parametrize("code", [2, 3])
def test_a_refused_block_is_split_and_the_split_is_remembered(gateway, plc, code):
    plc.holding |= {11174: 1, 11176: 2, 11177: 3}
    plc.behave = lambda r: plc.frame(r, plc.exception(r, code)) if r.count == 4 else plc.answer(r)
    run(gateway, plc, {f"t{a}": f"holding:{a}" for a in plc.holding}, max_gap=5).green()
    until(lambda: len(plc.requests) > 12)
    assert asked(plc).count((11174, 4)) == 1
    assert list(gateway.values().values()) == [1, 2, 3]


def test_only_the_tag_at_fault_is_bad_and_it_is_tried_again(gateway, plc):
    plc.holding |= {n: n for n in range(40) if n != 17}
    run(gateway, plc, {f"t{n}": f"holding:{n}" for n in range(40)})
    report = gateway.wait_for("bridges/m/read", "degraded", "1 of 40 tags bad, first t17")
    assert "exception 02, illegal data address" in report["reason"]
    assert gateway.health("bridges/m/connection") == "healthy"
    assert gateway.values() == {f"t{n}": n for n in plc.holding}
    until(lambda: set(asked(plc, -6)) == {(0, 17), (18, 22)})
    plc.holding[17] = 17
    gateway.green()
    until(lambda: asked(plc, -1) == [(0, 40)])


@pytest.mark.parametrize("busy", [False, True])
def test_one_request_that_is_never_answered_spoils_only_its_own_tags(gateway, plc, busy):
    plc.holding |= {100: 1, 150: 2}
    plc.input[0] = 3

    def all_but_one(request):
        if request.start != 150:
            return plc.answer(request)
        return plc.frame(request, plc.exception(request, 6)) if busy else None

    plc.behave = all_but_one
    tags = {"a": "holding:100", "b": "holding:150", "c": "input:0"}
    run(gateway, plc, tags, read={"interval": "500ms"}, timeout="400ms")
    gateway.wait_for("bridges/m/read", "degraded", "1 of 3 tags bad, first b: others are answered")
    until(lambda: "others are answered" in gateway.log() and gateway.values() == {"a": 1, "c": 3})
    lines = gateway.log()
    holds_for(4, lambda: gateway.values() == {"a": 1, "c": 3} and gateway.log() == lines)
    assert "but not holding:150" in umhpy("read", gateway.path, "m").stdout
    plc.repair()
    gateway.green(within=40)


def test_verify_finds_a_device_that_zeroes_every_second_register_of_a_block(gateway, plc):
    plc.holding |= {0: 1, 1: 2, 2: 3, 3: 4}

    def halve(request):
        values = [0 if n % 2 else plc.holding[request.start + n] for n in range(request.count)]
        return plc.frame(request, plc.data(request, struct.pack(f">{len(values)}H", *values)))

    plc.behave = halve
    tags = {"a": "holding:0", "b": "holding:1", "wide": {"address": "holding:2", "type": "uint32"}}
    done = umhpy(
        "read", gateway.write(bridges={"m": plc.bridge(tags)}).path, "m", "--verify", "--json"
    )
    entries = promised_json("read", done.stdout)["tags"]
    verdicts = {t["name"]: (t["verify"], t["singly"]) for t in entries}
    assert verdicts == {"a": ("same", None), "b": ("differs", 2), "wide": ("differs", 0x30004)}
    assert done.returncode == 1

    del tags["wide"]
    set_connection(gateway, max_block=1)
    assert umhpy("read", gateway.path, "m", "--verify").returncode == 0
    gateway.start().wait_for_values({"a": 1, "b": 2})


@pytest.mark.parametrize("transport", ["tcp", *UNNUMBERED])
def test_a_late_reply_is_never_taken_for_the_next_request(gateway, make_plc, broker, transport):
    plc = make_plc(transport)
    plc.holding |= {0: 111, 500: 222}
    late = itertools.cycle([False, False, False, True])

    def sometimes_late(request):
        time.sleep(0.8 if next(late) else 0)
        return plc.answer(request)

    plc.behave = sometimes_late
    seen = broker.subscribe()
    read = {"interval": "50ms", "publish": "always"}
    bridge = plc.bridge(
        {"a": "holding:0", "b": "holding:500"}, read=read, timeout="200ms", quiet_period="2s"
    )
    gateway.start(outputs={"o": {"type": "mqtt", "url": broker.url}}, bridges={"m": bridge})
    until(lambda: seen.values("_quality/b").count("good") >= 3, within=60)
    assert (set(seen.values("_raw/a")), set(seen.values("_raw/b"))) == ({111}, {222})
    plc.repair()
    gateway.green()


def test_a_reply_with_another_transaction_id_is_never_taken(gateway, plc):
    plc.holding[0] = 1
    plc.behave = lambda request: plc.answer(request._replace(transaction=0))
    run(gateway, plc, {"a": "holding:0"}, timeout="300ms")
    gateway.wait_for("bridges/m/connection", "degraded", "only replies to other requests")
    assert gateway.tags()["a"]["value"] is None


@pytest.mark.parametrize("transport", UNNUMBERED)
def test_frames_of_another_unit_function_or_size_are_passed_over(gateway, make_plc, transport):
    plc = make_plc(transport)
    plc.holding[0] = 5

    def noisy(r):
        wrong = [(r._replace(unit=9), b"\0\1"), (r._replace(function=4), b"\0\2"), (r, b"\0\3\0\4")]
        return b"".join(plc.frame(w, plc.data(w, data)) for w, data in wrong) + plc.answer(r)

    plc.behave = noisy
    assert run(gateway, plc, {"a": "holding:0"}, read={}).green().values() == {"a": 5}


@pytest.mark.parametrize("unit", [0, 255])
def test_units_0_and_255_work_on_tcp(gateway, plc, unit):
    plc.holding[0] = 5
    plc.behave = lambda request: plc.answer(request) if request.unit == unit else None
    run(gateway, plc, {"a": "holding:0"}, unit_id=unit).wait_for_values({"a": 5})


@pytest.mark.parametrize("transport", ["tcp", "rtu"])
def test_a_reply_from_another_unit_is_named_and_can_be_allowed(gateway, make_plc, transport):
    plc = make_plc(transport)
    plc.holding[0] = 5
    plc.behave = lambda request: plc.answer(request._replace(unit=255))
    run(gateway, plc, {"a": "holding:0"}, timeout="300ms")
    gateway.wait_for("bridges/m/connection", "degraded", "unit 1 was asked and unit 255 answered")
    assert gateway.tags()["a"]["value"] is None
    set_connection(gateway, accept_any_unit=True).wait_for_values({"a": 5})


@pytest.mark.parametrize("transport", ["tcp", "rtu", "ascii"])
def test_a_reply_of_another_length_is_never_decoded_by_guess(gateway, make_plc, transport):
    plc, data = make_plc(transport), [b"\0\1"]
    plc.behave = lambda request: plc.frame(request, plc.data(request, data[0]))
    run(gateway, plc, {"a": "holding:0", "b": "holding:1"}, timeout="300ms", accept_surplus=True)
    gateway.wait_for("bridges/m/read", "degraded", "has 2 bytes of the 4 asked for")
    set_connection(gateway, accept_surplus=False)
    until(lambda: "changed" in gateway.log())
    # A poll under the old config may still be under way.
    before = len(plc.requests)
    until(lambda: len(plc.requests) > before + 1)
    data[0] = b"\0\1\0\2\0\3"
    gateway.wait_for("bridges/m/read", "degraded", "has 6 bytes where 4 were asked for")
    assert gateway.tags()["a"]["value"] is None
    set_connection(gateway, accept_surplus=True).wait_for_values({"a": 1, "b": 2})


def test_what_is_not_modbus_tcp_is_named(gateway, plc):
    plc.behave = lambda request: b"HTTP/1.1 400 Bad Request\r\n\r\n"
    run(gateway, plc, {"a": "holding:0"}).wait_for("instance", "degraded", "not Modbus TCP")


@pytest.mark.parametrize("transport", ["rtu", "ascii", "rtu+tcp"])
def test_an_adapter_that_echoes_is_named_and_then_understood(gateway, make_plc, transport):
    plc = make_plc(transport)
    # The echo of this request has the function, byte count and checksum of a reply to it.
    plc.coil |= dict.fromkeys(range(0x300, 0x318), 1)
    plc.behave = lambda request: request.frame + plc.answer(request)
    run(gateway, plc, {"c": {"address": "coil:0x300", "array": 24}}, read={})
    gateway.wait_for("bridges/m/connection", "degraded", "set `echo: true`")
    assert gateway.tags()["c.0"]["value"] is None
    set_connection(gateway, echo=True).wait_for_values({f"c.{n}": True for n in range(24)})


def test_zeros_around_a_frame_are_passed_over_and_a_bad_crc_is_named(gateway, make_plc):
    plc = make_plc("rtu")
    plc.holding[0] = 5
    plc.behave = lambda request: b"\0\0" + plc.answer(request) + b"\0"
    assert run(gateway, plc, {"a": "holding:0"}, read={}).green().values() == {"a": 5}
    plc.behave = lambda request: plc.answer(request).replace(b"\0\5", b"\0\6")
    gateway.wait_for("bridges/m/connection", "degraded", "check baud, parity")
    assert gateway.tags()["a"]["value"] == 5


@pytest.mark.parametrize("transport", ["tcp", "rtu"])
def test_units_on_one_line_share_one_connection_and_keep_the_gap(gateway, make_plc, transport):
    plc = make_plc(transport)
    plc.behave = lambda request: plc.frame(request, plc.data(request, bytes([0, request.unit])))
    keys = {"request_gap": "40ms", "read": {"interval": "500ms"}}
    bridges = {f"u{n}": plc.bridge({f"t{n}": "holding:0"}, unit_id=n, **keys) for n in (1, 2, 3)}
    gateway.start(bridges=bridges).wait_for_values({"t1": 1, "t2": 2, "t3": 3})
    until(lambda: len(plc.requests) > 9)
    assert all(b.at - a.at > 0.038 for a, b in itertools.pairwise(plc.requests))
    del bridges["u1"]
    gateway.write().wait_for_values({"t2": 2, "t3": 3})
    assert len(plc.connections) == (transport == "tcp")


@pytest.mark.parametrize("transport", ["rtu", "rtu+tcp", "tcp"])
def test_one_dead_unit_of_four_costs_the_others_under_a_tenth_of_their_polls(
    gateway, make_plc, transport
):
    plc = make_plc(transport)
    plc.holding |= {0: 1, 100: 2}
    tags = {"a": "holding:0", "b": "holding:100"}
    bridges = {f"u{n}": plc.bridge(tags, unit_id=n, read={}) for n in (1, 2, 3, 4)}
    gateway.start(bridges=bridges).green()
    died = time.monotonic()
    plc.behave = lambda request: None if request.unit == 2 else plc.answer(request)
    gateway.wait_for("bridges/u2", "degraded", "no reply from unit 2")
    before = gateway.workers()
    until(lambda: plc.requests[-1].at > died + 31, within=40)
    for unit in (1, 3, 4):
        polls = [
            r for r in plc.requests if r.unit == unit and r.start == 0 and 0 < r.at - died <= 30
        ]
        assert len(polls) >= 27
        assert gateway.health(f"bridges/u{unit}") == "healthy"
        assert (
            gateway.workers()[f"bridges/u{unit}"]["since_ms"]
            == before[f"bridges/u{unit}"]["since_ms"]
            < time.time() * 1000 - 30_000
        )
    assert len(plc.connections) <= 1


def test_a_device_that_ignores_early_requests_is_waited_for(gateway, plc):
    plc.holding[0] = 5
    plc.behave = lambda r: plc.answer(r) if r.at > plc.connections[-1] + 1.5 else None
    keys = {"pause_after_connect": "2s", "check_interval": "1s", "read": {"interval": "1h"}}
    run(gateway, plc, {"a": "holding:0"}, **keys).green()
    until(lambda: len(plc.requests) > 2)
    assert len(plc.connections) == 1
    assert "degraded" not in gateway.log()


def test_a_serial_adapter_that_vanishes_is_reopened_by_its_path(gateway, make_plc):
    plc = make_plc("rtu")
    plc.holding[0] = 5
    run(gateway, plc, {"a": "holding:0"}, read={}).green()
    assert "has it open" in umhpy("read", gateway.path, "m").stderr
    plc.stop()
    gateway.wait_for("bridges/m/connection", "degraded", "is the adapter plugged in?")
    plc.holding[0] = 6
    plc.start()
    gateway.green().wait_for_values({"a": 6})


def test_no_value_codes_give_bad_quality_before_scaling(gateway, plc):
    plc.holding |= {0: 0x8000, 1: 0xFFFF, 2: 0xFFFF, 3: 0x7FFF, 4: 0x8001}
    tags = {
        "a": {"address": "holding:0", "type": "int16", "scale": 0.1, "invalid": ["0x8000"]},
        "b": {"address": "holding:1", "type": "int16", "invalid": -1},
        "c": {"address": "holding:2", "type": "int32", "order": "CDAB", "invalid": "0x7FFFFFFF"},
        "d": {"address": "holding:4", "type": "int16", "scale": 0.1, "invalid": ["0x8000"]},
    }
    run(gateway, plc, tags).wait_for_values({"d": -3276.7})
    assert gateway.tags()["a"]["quality"] == "bad: the device reports no value (0x8000)"


def test_a_value_and_its_moving_power_of_ten_come_in_one_request(gateway, plc, broker):
    pairs = itertools.cycle([(2304, -1), (23040, -2)])

    def answer(request):
        plc.holding[100], power = next(pairs)
        plc.holding |= {101: 0, 102: power % 65536}
        return plc.answer(request)

    plc.behave = answer
    seen = broker.subscribe()
    tags = {
        "volts": {"address": "holding:100", "scale_tag": "V SF"},
        "V SF": {"address": "holding:102", "type": "int16", "interval": "1h"},
    }
    bridge = plc.bridge(tags, read={"interval": "50ms", "publish": "always"})
    gateway.start(outputs={"o": {"type": "mqtt", "url": broker.url}}, bridges={"m": bridge})
    until(lambda: len(seen.values("_raw/volts")) > 6)
    assert set(seen.values("_raw/volts")) == {230.4}
    assert len(seen.values("_raw/V_SF")) == 1


def test_strings_decode_whatever_is_in_them(gateway, plc):
    data = b"AB \0junk" + b"BA C" + b"\xb0\x1b\xff\xff" + b"\0\1\0\0"
    plc.holding |= dict(enumerate(struct.unpack(">10H", data)))
    tags = {
        "padded": {"address": "holding:0", "type": "string", "length": 4},
        "swapped": {"address": "holding:4", "type": "string", "length": 2, "order": "BADC"},
        "dirty": {"address": "holding:6", "type": "string", "length": 2},
        "number": {"address": "holding:8", "type": "uint32"},
    }
    expected = {"padded": "AB", "swapped": "ABC", "dirty": "°\ufffd", "number": 1}
    run(gateway, plc, tags, order="CDAB").wait_for_values(expected)


def test_the_further_types_and_conversions(gateway, plc):
    plc.holding |= {0: 0xFE12, 1: 0x4DDA, 2: 0x1234, 3: 0x5678, 4: 2, 5: 13824}
    tags = {
        "high": {"address": "holding:0", "type": "int8", "byte": "high"},
        "bytes": {"address": "holding:0", "type": "uint8", "byte": "low", "array": 2},
        "half": {"address": "holding:1", "type": "float16"},
        "bcd": {"address": "holding:2", "type": "bcd32"},
        "field": {"address": "holding:2.4", "bits": 8},
        "bits": {"address": "holding:3.15", "array": 3},
        "mode": {"address": "holding:4", "enum": {2: "auto"}},
        "odd": {"address": "holding:5", "enum": {2: "auto"}},
        "level": {"address": "holding:5", "raw_range": [0, 27648], "scaled_range": [4, 20]},
        "cut": {
            "address": "holding:5",
            "raw_range": [0, 10],
            "scaled_range": [0, 1],
            "clamp": "high",
        },
    }
    run(gateway, plc, tags).wait_for_values(
        {"high": -2, "bytes.0": 0x12, "bytes.1": 0xFE, "half": 23.4, "bcd": 12345678, "field": 0x23}
        | {"bits.0": False, "bits.1": False, "bits.2": True}
        | {"mode": "auto", "odd": "13824", "level": 12, "cut": 1}
    )


@pytest.mark.parametrize(
    ("code", "words"),
    [
        (0x06, "device busy"),
        (0x0A, "gateway path unavailable"),
        (0x0B, "behind the gateway is silent"),
    ],
)
def test_busy_and_gateway_codes_are_no_dead_link(gateway, plc, code, words):
    plc.holding[0] = 5
    plc.behave = lambda request: plc.frame(request, plc.exception(request, code))
    run(gateway, plc, {"a": "holding:0"}).wait_for("bridges/m/connection", "degraded", words)
    until(lambda: plc.requests[-1].at - plc.requests[0].at > 1.5)
    plc.repair()
    gateway.green()
    assert len(plc.connections) == 1


def test_a_moment_of_being_busy_is_no_fault(gateway, plc):
    plc.holding[0], busy = 5, itertools.cycle([True, False])
    plc.behave = lambda r: plc.frame(r, plc.exception(r, 6)) if next(busy) else plc.answer(r)
    run(gateway, plc, {"a": "holding:0"}, read={"interval": "500ms"}).green()
    holds_for(1.5, lambda: gateway.health() == "healthy")


def test_a_table_that_the_device_lacks_spoils_only_its_own_tags(gateway, plc):
    plc.holding[0] = 5
    plc.behave = lambda r: plc.frame(r, plc.exception(r, 1)) if r.function == 4 else plc.answer(r)
    run(gateway, plc, {"a": "holding:0", "b": "input:0"})
    gateway.wait_for("bridges/m/read", "degraded", "illegal function")
    assert gateway.values() == {"a": 5}
