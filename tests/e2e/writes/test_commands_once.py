"""No command runs twice."""

import json
import os
import random
import shutil
import subprocess
import threading
import time

import pytest
from rig import BASE, TAGS, now_ms

from harness import holds_for, umhpy, until
from harness.promises import promised_json


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_command_is_confirmed_and_its_id_gets_the_first_result_again(rig, version):
    rig.start(output={"version": version})
    payload = rig.send("go", 7)
    first = rig.result(payload)
    assert (list(first), first["result"]) == (
        ["id", "timestamp_ms", "result", "reason"],
        "confirmed",
    )
    rig.plc.holding[1] = 0
    rig.send("go", 7, **payload)
    assert rig.result(payload, 1) == first
    rig.gateway.stop()
    rig.gateway.start().green()
    assert rig.gateway.put("go", 7, id=payload["id"]) == first
    assert "another request" in rig.gateway.put("go", 8, id=payload["id"])["reason"]
    assert rig.written(1) == [7]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_retained_command_is_refused(rig, version):
    payload = rig.send("go", 7, "-r", timestamp_ms=now_ms() + 20_000)
    rig.start(output={"version": version})
    assert "retained" in rig.result(payload)["reason"]
    assert not rig.written(1)


def test_old_future_and_nameless_commands_never_reach_the_wire(rig):
    rig.start()
    assert rig.ask("go", 1, timestamp_ms=now_ms() - 11_000) == "expired"
    assert rig.ask("go", 1, timestamp_ms=now_ms() + 3_600_000) == "rejected"
    assert "needs an id" in rig.gateway.put("go", 1)["reason"]
    assert not rig.written(1)


@pytest.mark.parametrize("lost", ["store.db", "journal.db"])
def test_losing_a_file_lets_no_command_repeat(rig, lost):
    rig.start(TAGS | {"go": {"address": "holding:1", "write": {"mode": "once", "expiry": "1h"}}})
    payload = rig.send("go", 7)
    assert rig.result(payload)["result"] == "confirmed"
    rig.gateway.kill()
    for path in (rig.gateway.folder / "data").glob(f"{lost}*"):
        path.unlink()
    rig.gateway.start().green()
    again = rig.gateway.put("go", **payload)
    assert again["result"] == ("confirmed" if lost == "store.db" else "rejected")
    assert rig.written(1) == [7]


def test_a_damaged_journal_is_moved_aside_and_shown(rig):
    rig.start().gateway.stop()
    (rig.gateway.folder / "data" / "journal.db").write_bytes(b"damaged" * 1000)
    rig.gateway.start().wait_for("bridges/press/write", "degraded", "the journal was damaged")
    assert "older than the journal" in rig.gateway.put("go", 1, id="a")["reason"]


@pytest.mark.parametrize("name", ["journal.db", "journal.db-wal"])
def test_nothing_is_sent_once_the_journal_has_been_removed(rig, name):
    (rig.start().gateway.folder / "data" / name).unlink()
    rig.gateway.wait_for("bridges/press/write", "degraded", f"{name} was removed")
    assert rig.gateway.put("go", 1, id="a")["result"] == "rejected"
    rig.gateway.stop()
    rig.gateway.start().green()
    assert not rig.written(1)
    assert rig.gateway.put("go", 1, id="a")["result"] == "confirmed"
    assert rig.written(1) == [1]


def test_nothing_is_sent_while_the_journal_cannot_be_written(rig):
    def limit_files_to(size):
        subprocess.run(
            ["prlimit", f"--pid={rig.gateway.process.pid}", f"--fsize={size}:"], check=True
        )

    rig.start()
    limit_files_to(4096)
    assert "journal cannot be written" in rig.result(rig.send("go", 1))["reason"]
    assert rig.ask("setpoint", 1) == "rejected"
    rig.gateway.wait_for("bridges/press/write", "degraded", "the journal fails")
    limit_files_to("unlimited")
    rig.gateway.green()
    assert rig.ask("go", 2) == "confirmed"
    assert (rig.written(0), rig.written(1)) == ([], [2])


def test_a_write_that_times_out_is_unknown_and_not_sent_again(rig):
    plc = rig.start(timeout="500ms").plc
    plc.behave = lambda request: plc.answer(request) * (request.function != 6)
    assert rig.ask("go", 7) == "unknown"
    rig.gateway.green()
    assert rig.written(1) == [7]


def test_a_crash_between_sending_and_knowing_gives_unknown_after_the_restart(rig):
    plc = rig.start(timeout="60s").plc
    plc.behave = lambda request: plc.answer(request) * (request.function != 6)
    payload = rig.send("go", 7)
    until(lambda: rig.written(1))
    plc.repair()
    rig.restart()
    assert rig.result(payload)["result"] == "unknown"
    assert rig.gateway.put("go", **payload)["result"] == "unknown"
    assert rig.written(1) == [7]


def test_a_command_waits_for_its_device_but_not_past_its_expiry(rig):
    tags = TAGS | {"soon": {"address": "holding:3", "write": {"mode": "once", "expiry": "1s"}}}
    rig.start(tags).plc.stop()
    rig.gateway.wait_for("bridges/press/connection", "degraded")
    patient = rig.send("go", 7, timestamp_ms=now_ms() + 5000)
    assert rig.ask("soon", 7) == "expired"
    rig.plc.start()
    assert rig.result(patient)["result"] == "confirmed"
    assert (rig.written(1), rig.written(3)) == ([7], [])


def test_a_value_that_shows_late_or_elsewhere_is_confirmed_and_one_that_never_does_is_not(rig):
    def command(address, **rule):
        return {"address": f"holding:{address}", "write": {"mode": "once", **rule}}

    tags = {
        "late": command(0, verify_timeout="20s"),
        "elsewhere": command(1, verify_tag="actual"),
        "never": command(2, verify_timeout="300ms"),
        "blind": command(3, verify=False),
        "actual": {"address": "holding:9", "scale": 0.1},
    }

    def store(table, values):
        if 0 in values:
            threading.Timer(2, table.update, [values]).start()
        table[9] = 10 * values.get(1, 0)

    rig.start(tags).plc.store = store
    slow = rig.send("late", 5)
    assert [rig.ask(tag, 5) for tag in ("elsewhere", "never", "blind")] == [
        "confirmed",
        "unknown",
        "acknowledged",
    ]
    assert rig.result(slow)["result"] == "confirmed"
    assert len(rig.plc.writes) == 4


def test_a_recipe_is_checked_whole_sent_in_order_and_stops_at_a_failure(rig):
    def batch(*writes):
        payload = {"id": str(writes), "timestamp_ms": now_ms()}
        payload["writes"] = [{"tag": tag, "value": value} for tag, value in writes]
        rig.broker.send(f"{BASE}/_write_batch/press", payload)
        result = rig.result(payload)
        assert [each["tag"] for each in result["results"]] == [tag for tag, _ in writes]
        return result["result"], [each["result"] for each in result["results"]]

    rig.start(TAGS | {"locked": {"address": "holding:5", "write": "once"}})
    plc = rig.plc
    plc.behave = lambda r: (
        plc.frame(r, plc.exception(r, 2)) if (r.function, r.start) == (6, 5) else plc.answer(r)
    )
    assert batch(("go", 1), ("setpoint", 999)) == ("rejected", ["skipped", "rejected"])
    assert batch(("go", 2), ("locked", 1), ("setpoint", 3)) == (
        "failed",
        ["confirmed", "failed", "skipped"],
    )
    assert batch(("go", 4), ("setpoint", 5), ("go", 0)) == ("confirmed", ["confirmed"] * 3)
    assert [(at, values) for _, at, values in plc.writes] == [
        (1, [2]),
        (1, [4]),
        (0, [5]),
        (1, [0]),
    ]
    assert (
        rig.gateway.put(None, id="h", writes=[{"tag": "go", "value": 6}])["result"] == "confirmed"
    )


def test_a_batch_that_has_partly_run_never_says_that_nothing_was_sent(rig):
    rule = {"mode": "once", "expiry": "2s", "min_interval": "1h"}
    rig.start({"go": {"address": "holding:1", "write": rule}})
    result = rig.gateway.put(None, id="b", writes=[{"tag": "go", "value": n} for n in (1, 2)])
    assert [result["result"], *(each["result"] for each in result["results"])] == [
        "failed",
        "confirmed",
        "expired",
    ]


def test_a_slow_read_before_a_write_does_not_carry_it_past_its_expiry(rig):
    tags = {"bit": {"address": "holding:1.0", "write": {"mode": "once", "expiry": "1s"}}}
    plc = rig.start(tags, bit_write="read_modify_write").plc
    rig.gateway.config["bridges"]["press"]["read"]["interval"] = "1h"
    rig.gateway.write()
    rig.restart()
    plc.behave = lambda request: time.sleep(1.5) or plc.answer(request)
    assert "was not sent" in rig.gateway.put("bit", True, id="a")["reason"]
    assert not plc.writes


def test_writes_go_ahead_of_waiting_polls(rig):
    rig.start()
    plc, bridges = rig.plc, rig.gateway.config["bridges"]
    bridges |= {
        f"u{n}": plc.bridge({"a": "holding:0"}, unit_id=n, timeout="5s") for n in range(2, 22)
    }
    rig.gateway.write().wait_for("bridges/u21", "healthy")
    plc.behave = lambda request: time.sleep(0.1) or plc.answer(request)
    before = len(plc.requests)
    assert rig.gateway.put("go", 1, id="a")["result"] == "confirmed"
    assert [request.function for request in plc.requests[before:]].index(6) < 15


def publisher(rig, stack, *options):
    """Publishes a command for each line, far quicker than a process for each."""
    where = ["-h", "127.0.0.1", "-p", str(rig.broker.port), "-V", "5", "-q", "1"]
    command = ["mosquitto_pub", *where, "-t", f"{BASE}/_write/go", "-l", *options]
    process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0))
    stack.callback(process.kill)
    return lambda payload: process.stdin.write(json.dumps(payload).encode() + b"\n")


def test_the_queue_is_bounded_and_the_rate_limited(rig, stack):
    rig.start(write={"rate": 5})
    publish, began = publisher(rig, stack), time.monotonic()
    for n in range(1, 301):
        publish({"id": f"n{n}", "value": n, "timestamp_ms": now_ms()})

    def turned_away():
        results = rig.seen.payloads("_write_result/go")
        return [int(r["id"][1:]) for r in results if "200 writes are waiting" in r["reason"]]

    # Which of the last hundred find room depends on how many have been sent by then.
    until(lambda: len(turned_away()) >= 50, explain=turned_away)
    assert min(turned_away()) > 200
    until(lambda: len(rig.written(1)) >= 15)
    times = [request.at for request in rig.plc.requests if request.function == 6]
    assert times[14] - began > 1.9
    assert rig.written(1)[:15] == list(range(1, 16))


@pytest.mark.timeout(3600)
def test_no_kill_makes_a_command_run_twice(rig, stack):
    """`make kills` runs this with 200 kills."""
    kills, chance = int(os.environ.get("KILLS", 8)), random.Random(5)
    rule = {"mode": "once", "expiry": "1h"}
    rig.start({"go": {"address": "holding:1", "write": rule}}, write={"rate": 10_000})
    publish, retain, sent = publisher(rig, stack), publisher(rig, stack, "-r"), []
    undisturbed = []

    def command():
        sent.append({"id": f"c{len(sent) + 1}", "value": len(sent) + 1, "timestamp_ms": now_ms()})
        publish(sent[-1])
        for again in (publish, publish, retain):
            if chance.random() < 0.3:
                again(chance.choice(sent[-30:-1] or [{}]))
        return sent[-1]

    for _ in range(kills):
        undisturbed += [command() for _ in range(5)]
        assert rig.result(undisturbed[-1])["result"] == "confirmed"
        killer = threading.Timer(chance.uniform(0, 0.15), rig.gateway.kill)
        killer.start()
        while killer.is_alive():
            command()
            time.sleep(0.004)
        if chance.random() < 0.2:
            aside = rig.gateway.folder / "aside"
            shutil.rmtree(aside, ignore_errors=True)
            aside.mkdir()
            for path in (rig.gateway.folder / "data").glob("store.db*"):
                path.rename(aside / path.name)
        rig.gateway.start().green()

    assert rig.result(command())["result"] == "confirmed"
    ran = rig.written(1)
    results = [m.payload for m in rig.seen.messages("_write_result/go")]
    confirmed = {int(r["id"][1:]) for r in results if r["result"] == "confirmed"}
    assert len(ran) == len(set(ran))
    assert confirmed <= set(ran) >= {payload["value"] for payload in undisturbed}
    unknown = {r["id"] for r in results if r["result"] == "unknown"}
    assert not unknown & {f"c{n}" for n in confirmed}
    print(f"{kills} kills, {len(sent)} commands, {len(ran)} ran, {len(unknown)} unknown")


def test_the_command_line_writes_and_exits_by_the_result(rig):
    folder = rig.start().gateway.folder
    done = umhpy("write", "press", "setpoint", "-5", cwd=folder)
    assert (done.returncode, done.stdout) == (0, "confirmed: it was read back\n")
    done = umhpy("write", rig.gateway.path, "press", "go", "3", "--json")
    assert done.returncode == 0
    promised_json("write", done.stdout)
    assert umhpy("write", "press", "setpoint", "999", cwd=folder).returncode == 1
    assert "and then a VALUE" in umhpy("write", rig.gateway.path, "press", "setpoint").stderr
    assert umhpy("write", "oven", "setpoint", "1", cwd=folder).returncode == 2
    assert umhpy("write", "press", "setpoint", "--clear", cwd=folder).returncode == 0
    rig.plc.holding[0] = 0
    holds_for(0.6, lambda: (rig.written(0), rig.written(1)) == ([65531], [3]))
