"""How the archives of format 1 were made, with release 0.1.0 installed.

Each has a backlog with every kind of entry, holds, a command and a version of the config.
format-1.zip is from a gateway that was stopped, and format-1-killed.zip from one that was killed.
A later format gets an archive of its own.

From `tests`, run `python -m release.make_format_1 ARCHIVE`.
"""

import json
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

from harness import Broker, Gateway, Plc, until

CONFIG = """\
name: edge1
location: acme
api: {listen: "${API}", token: fixture-token}
store: {keep: 3650d}
outputs:
  plant: {type: mqtt, url: "${BROKER}"}
bridges:
  press:
    protocol: modbus
    connection: {url: "tcp://127.0.0.1:PORT"}
    read: {interval: 200ms}
    tags:
      count: holding:0
      tenths: {address: "holding:0", scale: 0.1, unit: °C}
      third: {address: "holding:0", scale: 1/3}
      wide: {address: "holding:1", type: uint64}
      text: {address: "holding:5", type: string, length: 2}
      flag: holding:0.0
      absent: holding:999
      setpoint: {address: "holding:7", scale: 0.5, write: hold}
      speed: {address: "holding:9", enum: {0: slow, 1: fast}, write: hold}
      go: {address: "holding:8", write: once}
"""


def make(folder, is_killed):
    plc, broker, gateway = Plc().start(), Broker(folder), Gateway(folder)
    served = plc.counter()
    plc.holding |= dict(enumerate(struct.unpack(">8H", b"\xff" * 8 + "Süd".encode() + bytes(4)), 1))
    plc.holding[9] = 0
    text = CONFIG.replace("PORT", plc.bridge({})["connection"]["url"].rpartition(":")[2])
    gateway.path.write_text(text)
    # With the broker not started, all stays in the store.
    gateway.env = {"API": gateway.url[7:], "BROKER": broker.url}
    gateway.start()
    (folder / "data" / "token").write_text("fixture-token")
    until(lambda: len(served) > 4)
    gateway.put("setpoint", 42)
    gateway.put("speed", "fast")
    command = gateway.put("go", 7, id="first")
    old = gateway.request("/api/v1/config", token=gateway.token)[1]
    edit = {
        "file": old["file"],
        "version": old["version"],
        "text": old["text"].replace("count:", "n:"),
    }
    gateway.request("/api/v1/config", "PUT", gateway.token, edit)
    until(lambda: "n" in gateway.values())
    if is_killed:
        # The held values and the results must have reached the files.
        count = len(served)
        until(lambda: len(served) > count + 2)
        gateway.kill()
    else:
        gateway.stop()
    names = [gateway.path, *(p for p in (folder / "data").rglob("*") if p.is_file())]
    stored = {str(path.relative_to(folder)): path.read_bytes() for path in names}

    # What this very version makes of it, with the device gone, is what every later one must.
    plc.stop()
    seen = broker.start().subscribe()
    gateway.start()
    until(lambda: "bad" in (seen.values("_quality/n") or [""])[-1])
    messages = [[m.topic, m.payload] for m in seen.messages("umh/v1/acme/press/")]
    end = next(n for n, (_, payload) in enumerate(messages) if "connect" in str(payload))
    routes = {
        "/api/v1/holds": "holds",
        "/api/v1/writes": "writes",
        "/api/v1/config/versions": "versions",
        "/api/v1/bridges/press/tags/count/history?from_ms=0": "history",
    }
    answers = {r: (k, gateway.request(r, token=gateway.token)[1][k]) for r, k in routes.items()}
    gateway.stop()
    broker.stop()
    expected = {"messages": messages[:end], "routes": answers, "command": command}
    return stored | {"expected.json": json.dumps(expected, indent=1)}


if __name__ == "__main__":
    with (
        tempfile.TemporaryDirectory() as name,
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as out,
    ):
        for file, data in make(Path(name), "killed" in sys.argv[1]).items():
            out.writestr(file, data)
