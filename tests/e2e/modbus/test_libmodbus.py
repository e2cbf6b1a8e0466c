"""Against another stack, with mbpoll as the second opinion."""

import re
import subprocess
from pathlib import Path

import pytest

from harness import free_port, until

SOURCE = Path(__file__).parents[2] / "peers" / "modbus_server.c"
TAGS = {
    "temperature": {"address": "holding:100", "type": "float32", "order": "CDAB"},
    "energy": {"address": "holding:102", "type": "int32"},
    "tenths": {"address": "holding:104", "scale": 0.1},
    "bit": {"address": "holding:104.3", "type": "bool"},
    "level": {"address": "input:20"},
    "running": {"address": "coil:5"},
    "door": {"address": "discrete:4"},
}


def spawn(stack, *command):
    process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
    stack.callback(process.kill)
    return process


@pytest.fixture(params=["tcp", "rtu"])
def device(request, stack, tmp_path):
    """The bridge's connection, and mbpoll's arguments for the same device."""
    server = tmp_path / "server"
    subprocess.run(["cc", "-Wall", "-Werror", SOURCE, "-lmodbus", "-o", server], check=True)
    if request.param == "tcp":
        where = str(free_port())
        found = {"url": f"tcp://127.0.0.1:{where}"}, ["-p", where, "127.0.0.1"]
    else:
        where, ours = tmp_path / "far", tmp_path / "near"
        spawn(stack, "socat", f"pty,raw,echo=0,link={where}", f"pty,raw,echo=0,link={ours}")
        until(lambda: where.exists() and ours.exists())
        found = {"url": f"rtu://{ours}"}, ["-m", "rtu", "-b", "9600", "-P", "none", ours]
    assert spawn(stack, server, request.param, where).stdout.readline() == b"ready\n"
    return found


def test_libmodbus_takes_each_kind_of_write(device, gateway):
    written = {"temperature": -1.5, "energy": -70000, "tenths": 2.2, "bit": True, "running": True}
    tags = {name: TAGS[name] | {"write": "once"} for name in written}
    bridge = {"protocol": "modbus", "connection": device[0], "tags": tags}
    gateway.start(bridges={"press": bridge}).green()
    for name, value in written.items():
        assert gateway.put(name, value, id=name)["result"] == "confirmed"
    gateway.wait_for_values(written | {"tenths": 3.0})


def test_the_broker_gets_the_values_that_mbpoll_reads(device, gateway, broker):
    connection, target = device

    def mbpoll(options, *written):
        command = ["mbpoll", "-0", "-1", "-o", "5", *options.split(), *target, "--", *written]
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return written or float(re.search(r"\[\d+\]:\s+(\S+)", output)[1])

    mbpoll("-r 100 -t 4:float", "23.4")
    mbpoll("-r 102 -t 4:int -B", "-70000")
    mbpoll("-r 104 -t 4", "234")
    mbpoll("-r 5 -t 0", "1")
    expected = {
        "temperature": mbpoll("-r 100 -t 4:float"),
        "energy": mbpoll("-r 102 -t 4:int -B"),
        "tenths": mbpoll("-r 104 -t 4") / 10,
        "bit": True,
        "level": mbpoll("-r 20 -t 3"),
        "running": mbpoll("-r 5 -t 0"),
        "door": mbpoll("-r 4 -t 1"),
    }
    assert list(expected.values()) == [23.4, -70000, 23.4, True, 1020, True, False]

    seen = broker.subscribe()
    gateway.start(
        outputs={"plant": {"type": "mqtt", "url": broker.url}},
        bridges={"press": {"protocol": "modbus", "connection": connection, "tags": TAGS}},
    ).green()
    until(lambda: len(seen.messages("/_raw/")) >= len(TAGS))
    assert {name: seen.last(f"umh/v1/acme/press/_raw/{name}") for name in TAGS} == expected
