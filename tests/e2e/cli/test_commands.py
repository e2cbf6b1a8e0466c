import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import free_port, umhpy, until
from harness.gateway import UMHPY
from harness.promises import promised_json


@pytest.fixture
def follow(stack, tmp_path):
    """Starts a command, and gives it with a function for its output so far."""

    def start(*words):
        path = tmp_path / f"output-{free_port()}"
        with path.open("wb") as output:
            command = [UMHPY, *map(str, words)]
            environment = os.environ | {"TMPDIR": str(tmp_path)}
            process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process, lambda: path.read_text(errors="replace")

    return start


def test_init_writes_a_config_that_checks_and_never_overwrites(tmp_path):
    assert umhpy("init", cwd=tmp_path).returncode == 0
    assert umhpy("check", cwd=tmp_path).stdout.endswith("ok: 1 bridge, 3 tags, 1 output\n")
    (tmp_path / "umhpy.yaml").write_text("mine")
    assert umhpy("init", cwd=tmp_path).returncode == 2
    assert (tmp_path / "umhpy.yaml").read_text() == "mine"


def test_check_notes_an_include_that_matches_no_tag(gateway):
    output = {
        "type": "mqtt",
        "url": "mqtt://127.0.0.1",
        "include": ["umh/v1/+/press/#", "umh/v1/+/pres/#", "umh/v1/+/+/_record/#"],
    }
    press = {
        "protocol": "modbus",
        "connection": {"url": "tcp://127.0.0.1"},
        "tags": {"n": "coil:0"},
        "records": {"part": {"trigger": "n", "fields": ["n"]}},
        "computed": {"off": "not n"},
    }
    gateway.write(outputs={"plant": output}, bridges={"press": press})
    notes = promised_json("check", umhpy("check", gateway.path, "--json").stdout)["notes"]
    assert notes == ["outputs.plant.include: umh/v1/+/pres/# matches no tag of the config"]


@pytest.mark.parametrize("command", ["check", "run"])
def test_a_broken_config_is_exit_2_with_file_line_and_cause(tmp_path, command):
    (tmp_path / "c.yaml").write_text("name: e\nlocaton: x\n")
    done = umhpy(command, "c.yaml", cwd=tmp_path)
    assert done.stderr == "c.yaml:2: locaton: unknown key; did you mean location?\n"
    assert done.returncode == umhpy(command, tmp_path).returncode == 2
    assert not (tmp_path / "data").exists()


def test_check_gives_problems_as_json(tmp_path):
    (tmp_path / "c.yaml").write_text("version: 1\n")
    done = umhpy("check", "c.yaml", "--json", cwd=tmp_path)
    answer = promised_json("check, with problems", done.stdout)
    assert answer == {
        "ok": False,
        "problems": [{"file": "c.yaml", "line": 1, "cause": "name: is required"}],
    }


def test_status_shows_the_tree_and_exits_by_its_health(gateway, plc):
    plc.holding[0] = 1
    gateway.start(bridges={"press": plc.bridge({"a": "holding:0"})}).green()
    done = umhpy("status", cwd=gateway.folder)
    assert re.search(r"   ├─ connection +✓ running +127.0.0.1:\d+ answers", done.stdout)
    assert done.returncode == 0
    plc.stop()
    gateway.wait_for("instance", "degraded")
    done = umhpy("status", "--url", gateway.url, "--json")
    workers = promised_json("status", done.stdout)["workers"]
    assert (done.returncode, workers[0]["health"]) == (1, "degraded")
    gateway.stop()
    done = umhpy("status", gateway.path)
    assert (done.returncode, "no gateway is running" in done.stderr) == (1, True)


def test_watch_leaves_no_green_when_the_gateway_freezes(gateway, follow):
    gateway.start().green()
    _, output = follow("status", gateway.path, "--watch")
    until(lambda: "✓ running" in output())
    gateway.process.send_signal(signal.SIGSTOP)
    until(lambda: output().strip().split("\n")[-1].startswith("? unknown"))


def test_tail_shows_every_value(gateway, plc, follow):
    plc.counter()
    tags = {"wanted": "holding:0", "other": "holding:0"}
    gateway.start(
        bridges={"press": plc.bridge(tags, read={"interval": "20ms"}, timeout="10s")}
    ).green()
    process, output = follow("tail", gateway.path, "--json", "--search", "WANT")
    until(lambda: output().count("\n") > 20)
    entries = [promised_json("tail", line) for line in output().split("\n")[:20]]
    assert {entry["topic"] for entry in entries} == {"umh/v1/acme/press/_raw/wanted"}
    assert [entry["value"] - entries[0]["value"] for entry in entries] == list(range(20))
    gateway.stop()
    assert process.wait(10) == 1
    assert "Traceback" not in output()


def test_logs_can_be_json(gateway):
    gateway.start("--log-format", "json").stop()
    entries = [json.loads(line) for line in gateway.log().splitlines()]
    assert (entries[-1]["level"], entries[-1]["message"]) == ("info", "edge1 has stopped")


def test_schema_is_json():
    assert "bridges" in json.loads(umhpy("schema").stdout)["properties"]


def test_the_demo_shows_values_and_a_machine_breaking_and_mending(follow):
    process, output = follow("demo")

    def screen():
        return ["", "", *output().split("Break a machine")][-2]

    until(lambda: re.search(r"instance +✓ running", screen()), 60, output)
    until(lambda: re.search(r"_raw/temperature +1\d\d\.\d °C +good", screen()), explain=screen)
    for line in (
        r"_raw/parts +[1-9]\d* +good",
        r'oven/_raw/state +"(heating|ready)" +good',
        r"_raw/rate +[\d.]+ 1/min +good",
        r'_alarm/hot +"\w+" +good',
        r"_record/parcel +([2-9]|\d\d+) records, grams \d+",
    ):
        until(lambda line=line: re.search(line, screen()), 40, screen)
    marker = Path(re.search(r"`touch (\S+)`", screen())[1])
    marker.touch()
    until(lambda: re.search(r"instance +✗ degraded +bridges/press: connection", screen()))
    marker.unlink()
    until(lambda: re.search(r"instance +✓ running", screen()), 40)
    process.terminate()
    assert process.wait(10) == 0
    assert not marker.parent.exists()
