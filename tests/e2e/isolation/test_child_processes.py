"""Bridges with `process`."""

import os
import signal
import time

import pytest

from harness import until
from harness.configs import problems
from harness.waiting import is_alive

FAST = {"interval": "100ms"}


def pid_of(gateway, name="far"):
    return int(gateway.wait_for(f"processes/{name}", "healthy")["reason"].split()[1])


def has_no_gap(numbers):
    return numbers == list(range(numbers[0], numbers[0] + len(numbers)))


@pytest.fixture
def seen(gateway, broker):
    gateway.config["outputs"] = {"plant": {"type": "mqtt", "url": broker.url}}
    return broker.subscribe()


def test_killing_or_freezing_a_child_costs_the_others_no_value(gateway, make_plc, seen):
    plcs = {name: make_plc() for name in ("near", "other", "far")}
    bridges = {}
    for name, plc in plcs.items():
        plc.counter()
        bridges[name] = plc.bridge({name: "holding:0"}, read=FAST, timeout="5s")
        bridges[name] |= {"process": name} if name != "near" else {}
    gateway.start(bridges=bridges).green()
    assert gateway.workers()["bridges/far/read"]["parent"] == "bridges/far"

    for number, cause in (signal.SIGKILL, "signal 9"), (signal.SIGSTOP, "no sign of life"):
        os.kill(pid := pid_of(gateway), number)
        assert gateway.wait_for("processes/far", "degraded", cause)["inherited"] is False
        until(lambda: "far" not in gateway.values())
        assert gateway.health("bridges/other") == gateway.health("bridges/near") == "healthy"
        before = len(seen.values("_raw/far"))
        gateway.green()
        until(lambda before=before: len(seen.values("_raw/far")) > before)
        assert not is_alive(pid)
    assert [q[:4] for q in seen.values("_quality/far")].count("good") == 3
    assert has_no_gap(seen.values("_raw/near"))
    assert has_no_gap(seen.values("_raw/other"))

    pids = [pid_of(gateway), pid_of(gateway, "other")]
    os.kill(pids[0], signal.SIGSTOP)
    gateway.kill()
    until(lambda: not any(map(is_alive, pids)))


def test_a_driver_that_segfaults_leaks_or_blocks_is_named_and_restarted(gateway, script):
    bridge = script.bridge() | {"process": "far"}
    limits = {"max_memory": "200MB", "timeout": "7s"}
    gateway.start(bridges={"own": bridge}, processes={"far": limits}).green()
    for fault, cause in [
        ("segfaults", "segmentation fault"),
        ("leaks", "max_memory of 200 MB"),
        ("blocks", "no sign of life for 7 s"),
    ]:
        script.set(values={"a": 1, "b": 2}, **{fault: True})
        gateway.wait_for("instance", "degraded", cause)
        script.set(values={"a": fault, "b": 2})
        gateway.green().wait_for_values({"a": fault, "b": 2})
    assert "blocked the event loop for 2 s, in Scripted.values" in gateway.log()
    script.set(raises="ZeroDivisionError")
    gateway.wait_for("bridges/own/read", "degraded", "ZeroDivisionError")
    until(lambda: "in values" in str(gateway.log().rpartition("Traceback")[2]))
    assert "s3cret-word" not in gateway.log() + str(gateway.workers())


def test_a_thread_that_logs_on_does_not_keep_a_blocked_child_green_or_alive(gateway, script):
    pid = pid_of(gateway.start(bridges={"own": script.bridge() | {"process": "far"}}).green())
    script.set(values={"a": 1, "b": 2}, blocks=True, chatters=True)
    until(lambda: "still trying" in gateway.log())
    script.set(values={"a": 1, "b": 2})
    until(lambda: not is_alive(pid), explain=gateway.log)
    assert "processes/far is degraded: it gives no sign of life" in gateway.log()
    assert f"running again: process {pid} " not in gateway.log()
    assert "in Scripted.values" in gateway.log()
    gateway.green()


def test_a_child_may_take_longer_than_its_timeout_to_load_a_bridge(gateway, script, plc):
    plc.counter()
    bridges = {"press": plc.bridge({"n": "holding:0"}, timeout="60s") | {"process": "far"}}
    pid = pid_of(gateway.start(bridges=bridges).green())
    script.set(values={"a": 1, "b": 2}, seconds_to_import=7)
    gateway.write(bridges=bridges | {"own": script.bridge() | {"process": "far"}})
    gateway.wait_for("processes/far", "degraded", "busy loading a bridge")
    gateway.wait_for("bridges/own", "healthy")
    assert pid_of(gateway.green()) == pid


def test_writes_and_reloads_work_as_in_the_main_process(gateway, plc):
    plc.holding |= dict.fromkeys(range(4), 0)
    tags = {
        "set": {"address": "holding:0", "scale": 0.5, "write": "hold"},
        "go": {"address": "holding:1", "write": "once"},
        "permit": {"address": "holding:2", "write": {"mode": "hold", "lease": "1h", "safe": 0}},
    }
    bridge = plc.bridge(tags, read=FAST, timeout="5s") | {"process": "far"}
    pid = pid_of(gateway.start(bridges={"press": bridge}).green())
    results = [gateway.put("set", 4), gateway.put("go", 7, id="a"), gateway.put("go", 7, id="a")]
    assert [result["result"] for result in results] == ["confirmed"] * 3
    plc.holding[0] = 0
    until(lambda: plc.holding[0] == 8)

    connection = gateway.workers()["bridges/press/connection"]
    tags["new"] = "holding:3"
    gateway.write().wait_for_values({"set": 4, "go": 7, "permit": 0, "new": 0})
    assert (pid_of(gateway.green()), len(plc.connections)) == (pid, 1)
    page = gateway.request("/api/v1/workers/bridges/press/connection")[1]
    assert page["worker"]["since_ms"] == connection["since_ms"]
    assert "connect" in [event.get("action") for event in page["events"]]

    # A command that is on the wire when the process dies is never sent again.
    def fatal(request):
        if request.function in (6, 16):
            plc.repair()
            plc.answer(request)
            os.kill(pid, signal.SIGKILL)
            return None
        return plc.answer(request)

    plc.behave = fatal
    assert gateway.put("go", 9, id="b")["result"] == "unknown"
    gateway.green()
    assert [values for _, at, values in plc.writes if at == 1] == [[7], [9]]

    for process in (None, "second"):
        bridge["process"] = process
        gateway.write()
        until(lambda process=process: ("processes/second" in gateway.workers()) == bool(process))
        until(lambda: "processes/far" not in gateway.workers())
        assert gateway.green().put("set", 5 if process else 6)["result"] == "confirmed"
    assert gateway.put("permit", 1)["result"] == "confirmed"
    pid = pid_of(gateway, "second")
    os.kill(pid, signal.SIGTERM)
    gateway.stop(within=5)
    assert (plc.holding[2], is_alive(pid)) == (0, False)


def test_a_child_reads_no_more_than_a_stalled_gateway_can_take_and_loses_none(gateway, plc, seen):
    plc.counter()
    plc.holding |= dict.fromkeys(range(1, 101), 0x4141)
    text = {"address": "holding:1", "type": "string", "length": 100}
    tags = {"n": "holding:0"} | {f"t{n}": text for n in range(200)}
    bridge = plc.bridge(tags, read=FAST, timeout="60s") | {"process": "far"}
    pid = pid_of(gateway.start(bridges={"press": bridge}).green())
    gateway.process.send_signal(signal.SIGSTOP)
    try:

        def has_stopped_asking():
            requests = len(plc.requests)
            time.sleep(1.5)
            return len(plc.requests) == requests

        until(has_stopped_asking)
    finally:
        gateway.process.send_signal(signal.SIGCONT)
    asked = len(plc.requests)
    until(lambda: seen.values("_raw/n")[-1] > asked)
    assert has_no_gap(seen.values("_raw/n"))
    assert pid_of(gateway) == pid


def test_discovered_tags_and_heartbeats_come_from_a_child(gateway, script, seen):
    script.set(values={"Speed": 1})
    bridge = script.bridge("pushing", {"m": "*"}, rescan="1s", heartbeat="1s") | {"process": "far"}
    gateway.start(bridges={"own": bridge}).green()
    script.set(values={"Speed": 2, "Größe": 3})
    gateway.wait_for_values({"m.Speed": 2, "m.Gro_e": 3})
    until(lambda: seen.values("_raw/m/Speed")[-3:] == [2, 2, 2])


def test_bridges_on_one_link_must_agree_on_their_process(tmp_path):
    bridge = "{protocol: modbus, connection: {url: 'tcp://127.0.0.1:1'}"
    text = f"name: a\nbridges:\n  x: {bridge}}}\n  y: {bridge}, process: p}}\n"
    assert "must agree on process" in problems(tmp_path / "c.yaml", text)[0]
    text = f"name: a\nprocesses: {{ovens: {{}}}}\nbridges:\n  y: {bridge}, process: oven}}\n"
    assert problems(tmp_path / "c.yaml", text) == [
        "c.yaml:2: processes: no bridge has `process: ovens`; did you mean oven?"
    ]
