"""The file output on a running gateway."""

import json
import os

from harness import until

OUTPUT = {"type": "file", "folder": "disk/values", "max_file_size": "10kB"}


def written(gateway):
    """The values in all whole lines so far."""
    paths = sorted(gateway.folder.glob("disk/values/archive.*.jsonl"))
    lines = [line for path in paths for line in path.read_text().split("\n")[:-1]]
    return [row["value"] for row in map(json.loads, lines) if "value" in row]


def start(gateway, plc, **outputs):
    bridge = plc.bridge({"n": "holding:0"}, read={"interval": "10ms"}, timeout="10s")
    gateway.start(outputs={"archive": OUTPUT, **outputs}, bridges={"press": bridge})


def test_all_that_was_read_100_ms_before_kill_9_is_written_after_a_torn_line(gateway, plc):
    plc.counter()
    (gateway.folder / "disk").mkdir()
    start(gateway, plc)
    gateway.green()
    until(lambda: len(written(gateway)) > 150)
    last_read = gateway.tags()["n"]
    until(lambda: gateway.tags()["n"]["timestamp_ms"] > last_read["timestamp_ms"] + 100)
    gateway.kill()
    with max(gateway.folder.glob("disk/values/archive.*.jsonl")).open("a") as newest:
        newest.write('{"kind":"sample","value":99')

    plc.holding[0] = 60_000
    gateway.start().green()
    until(lambda: written(gateway)[-1] == 60_000)
    gateway.stop()
    counted = list(dict.fromkeys(written(gateway)))[:-1]
    assert counted == list(range(1, len(counted) + 1))
    assert len(counted) >= last_read["value"]


def test_values_wait_in_the_store_while_the_disk_is_not_mounted(gateway, plc):
    served = plc.counter()
    start(gateway, plc)
    gateway.wait_for("outputs/archive", "degraded", "disk/values: no such file or directory")
    until(lambda: len(served) > 50)
    (gateway.folder / "disk").mkdir()
    gateway.green()
    gateway.stop()
    values = written(gateway)
    assert values == list(range(1, len(values) + 1))
    assert len(values) > 50


def test_a_disk_that_hangs_holds_up_neither_other_outputs_nor_a_stop(gateway, plc):
    served = plc.counter()
    (gateway.folder / "disk").mkdir()
    (gateway.folder / "hung").mkdir()
    start(gateway, plc, stuck={"type": "file", "folder": "hung"})
    gateway.green()
    # Opening a pipe that has no reader blocks, as on a network drive whose server is gone.
    os.mkfifo(gateway.folder / "pipe")
    (gateway.folder / "pipe").replace(gateway.folder / "hung" / "stuck.000001.jsonl")
    gateway.wait_for("outputs/stuck", "degraded", "has not finished within 3 s")
    so_far = len(served)
    until(lambda: written(gateway)[-1] > so_far)
    assert gateway.health("outputs/archive") == "healthy"
    gateway.stop()
