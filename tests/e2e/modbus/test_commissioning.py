"""`check`, `read` and `browse`, with no gateway running."""

import json
import os
import struct
import subprocess

import pytest

from harness import umhpy
from harness.gateway import UMHPY
from harness.promises import promised_json


def browse(*words, promised_as=None):
    done = umhpy("browse", *words, "--json")
    assert done.returncode == 0, done.stderr
    if promised_as:
        return promised_json(f"browse, {promised_as}", done.stdout, ["values"])
    return json.loads(done.stdout)


@pytest.mark.parametrize(("baud", "verdict"), [(1200, "cannot carry"), (19200, "can carry")])
def test_check_shows_addresses_requests_and_whether_the_line_can_carry_them(gateway, baud, verdict):
    def meter(unit):
        connection = {
            "url": "rtu:///dev/none",
            "baud": baud,
            "unit_id": unit,
            "addressing": "modicon",
        }
        tags = {"v": {"address": 30011, "type": "float32", "array": 15}}
        return {"protocol": "modbus", "connection": connection, "tags": tags}

    path = gateway.write(bridges={"m1": meter(1), "m2": meter(2)}).path
    text = umhpy("check", path).stdout
    assert ["v.1", "input", "12", "float32", "ABCD", "umh/v1/acme/m1/_raw/v/1"] in map(
        str.split, text.split("\n")
    )
    assert "input:10-39" in text
    assert f"so it {verdict} them" in text
    # Two units, of 8 + 65 characters and two silences of 3.5, at 11 bits a character.
    done = umhpy("check", path, "--json")
    (link,) = promised_json("check, on a serial line", done.stdout)["links"]
    assert link["load"] == pytest.approx(2 * 80 * 11 / baud, abs=0.001)


def test_read_prints_each_value_with_its_raw_registers(gateway, plc):
    plc.holding |= {0: 0x3333, 1: 0x41BB}
    tags = {"t": {"address": "holding:0", "type": "float32", "order": "CDAB", "unit": "bar"}}
    done = umhpy("read", gateway.write(bridges={"m": plc.bridge(tags)}).path, "m")
    assert done.stdout.split("\n")[1].split() == [
        "t",
        "23.4",
        "bar",
        "holding:0",
        "3333",
        "41BB",
        "good",
    ]
    assert done.returncode == 0
    assert not (gateway.folder / "data").exists()

    tags["gone"] = "holding:2"
    done = umhpy("read", gateway.write().path, "m")
    assert (done.returncode, "illegal data address" in done.stdout, "23.4" in done.stdout) == (
        1,
        True,
        True,
    )
    assert umhpy("read", gateway.path, "n").returncode == 2
    plc.stop()
    done = umhpy("read", gateway.path, "m")
    assert (done.returncode, "connection refused" in done.stderr) == (1, True)


@pytest.mark.parametrize("transport", ["tcp", "rtu"])
def test_browse_finds_units_and_ranges_and_only_reads(make_plc, transport):
    plc = make_plc(transport)
    plc.holding |= dict.fromkeys([*range(10), 12, *range(90, 330)], 1)
    plc.coil |= dict.fromkeys(range(3, 20), 0)
    plc.behave = lambda request: plc.answer(request) if request.unit in (2, 5) else None
    found = browse(
        plc.url, "--units", "1-6", "--range", "0-399", "--timeout", "500ms", "--step", "1"
    )
    tables = {
        "holding": [[0, 9], [12, 12], [90, 329]],
        "input": [],
        "discrete": [],
        "coil": [[3, 19]],
    }
    assert found["units"] == [{"unit_id": unit, **tables} for unit in (2, 5)]
    assert {request.function for request in plc.requests} == {1, 2, 3, 4}


def test_browse_finds_a_run_between_its_tries_and_says_what_it_may_miss(plc):
    plc.input |= dict.fromkeys(range(29_990, 30_120), 1)
    text = umhpy("browse", plc.url, "--step", "100", "--table", "input").stdout
    assert "answers to any unit id" in text
    assert "input     29990-30119" in text
    assert "up to 100 apart" in text


@pytest.mark.parametrize("words", [[], ["--step", "1"]])
def test_browse_finds_every_run_of_a_meter_that_gives_only_whole_floats(plc, words):
    plc.input |= dict.fromkeys([*range(108), *range(200, 270), *range(342, 382)], 0)

    def behave(request):
        if request.start % 2 or request.count % 2:
            return plc.frame(request, plc.exception(request, 2))
        return plc.answer(request)

    plc.behave = behave
    found = browse(plc.url, "--unit-id", "1", "--table", "input", "--range", "0-400", *words)
    assert found["units"][0]["input"] == [[0, 107], [200, 269], [342, 381]]


@pytest.mark.parametrize("lost", [1, 2, 3])
def test_browse_asks_again_after_a_lost_frame(plc, lost):
    plc.holding |= dict.fromkeys(range(200), 0)
    plc.behave = lambda request: None if len(plc.requests) == lost else plc.answer(request)
    words = "--unit-id 1 --table holding --range 0-210 --timeout 300ms"
    assert browse(plc.url, *words.split())["units"][0]["holding"] == [[0, 199]]


@pytest.mark.parametrize(
    ("table", "start", "words"),
    [
        ("holding", 100, "--units 4-9 --table holding --range 100-103"),
        ("input", 0, "--units 7 --range 0-3"),
        ("input", 0, "--unit-id 7 --range 0-3"),
    ],
)
def test_browse_finds_a_device_that_is_silent_where_it_has_nothing(plc, table, start, words):
    getattr(plc, table).update(dict.fromkeys(range(start, start + 4), 0))

    def behave(request):
        is_refused = plc.pdu(request)[0] & 0x80
        return None if is_refused or request.unit != 7 else plc.answer(request)

    plc.behave = behave
    (unit,) = browse(plc.url, *words.split(), "--timeout", "150ms")["units"]
    assert (unit["unit_id"], unit[table]) == (7, [[start, start + 3]])


def test_the_unit_search_names_an_echo(make_plc):
    plc = make_plc("rtu")
    plc.behave = lambda request: request.frame + plc.answer(request)
    assert "set `echo: true`" in umhpy("browse", plc.url, "--units", "1-5").stderr


def test_the_unit_search_passes_over_answers_from_another_unit(plc):
    plc.holding[0] = 0
    plc.behave = lambda request: plc.answer(request._replace(unit=3))
    found = browse(plc.url, "--units", "1-5", "--range", "0-1", promised_as="Modbus")
    assert [unit["unit_id"] for unit in found["units"]] == [3]


def test_browse_shows_an_address_in_every_type_and_order(plc):
    plc.holding |= {100: 0x6666, 101: 0x4366}
    values = browse(plc.url, "--address", "holding:100", promised_as="--address")["values"]
    assert (values["float32"]["CDAB"], values["uint16"]["ABCD"]) == (230.4, 0x6666)
    assert "float64" not in values
    found = browse(
        plc.url, "--unit-id", 1, "--range", "99-102", "--expect", "230.4", promised_as="--expect"
    )
    assert found["tag"]["order"] == "CDAB"
    done = umhpy("browse", plc.url, "--address", "holding:99")
    assert "holding:99 cannot be read: exception 02, illegal data address" in done.stdout
    assert "set --addressing to modicon" in umhpy("browse", plc.url, "--address", "40101").stderr


@pytest.mark.parametrize(
    ("data", "keys"),
    [
        (struct.pack(">f", 230.4), "type: float32, order: ABCD"),
        (b"\x66\x66\x43\x66", "type: float32, order: CDAB"),
        (struct.pack(">f", 230.4312), "type: float32, order: ABCD"),
        (struct.pack(">H", 2304), "type: uint16, scale: 0.1"),
        (struct.pack(">I", 230_400), "type: uint32, order: ABCD, scale: 0.001"),
    ],
)
def test_expect_prints_the_tag_line_that_gives_the_value(gateway, plc, data, keys):
    others = struct.pack(">20f", *[229.1, 231.7, 49.98, 0.93, 1523.25] * 4)
    words = struct.unpack(f">{80 + len(data) // 2}H", others + data + others)
    plc.input |= dict(enumerate(words))
    done = umhpy("browse", plc.url, "--unit-id", "1", "--range", "0-200", "--expect", "230,4")
    line = f'my_tag: {{address: "input:40", {keys}}}'
    assert line in done.stdout
    gateway.path.write_text(
        f"name: e\nbridges:\n  m:\n    protocol: modbus\n    connection: {{url: '{plc.url}'}}\n"
        f"    tags:\n      {line}\n"
    )
    (tag,) = json.loads(umhpy("read", gateway.path, "m", "--json").stdout)["tags"]
    assert round(tag["value"], 1) == 230.4


def test_browse_writes_a_tag_list_that_loads(gateway, plc):
    plc.holding |= {4: 44, 5: 55}
    path = gateway.write(bridges={"m": plc.bridge({}, unit_id=1)}).path
    browse(path, "m", "--range", "0-9", "--write", gateway.folder / "tags.csv")
    gateway.start(bridges={"m": plc.bridge({}) | {"tags_file": "tags.csv"}})
    gateway.wait_for_values({"holding_4": 44, "holding_5": 55})


def test_browse_draws_a_progress_bar_on_a_terminal(plc):
    ours, theirs = os.openpty()
    command = [UMHPY, "browse", plc.url, "--units", "1", "--range", "0-9"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as screen:
        assert b"\r[.." in screen.read(1000)


@pytest.mark.parametrize(
    "words",
    [[], ["ftp://x"], ["tcp://127.0.0.1:1", "--expect", "0"], ["tcp://127.0.0.1:1", "--baud", "x"]],
)
def test_bad_usage_of_browse_is_exit_2(words):
    assert umhpy("browse", *words).returncode == 2
