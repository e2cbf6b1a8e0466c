"""The steps that the scripts `make_format_*.py` share."""

import json
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

from harness import Broker, Gateway, Plc, until

_ROUTES = {
    "/api/v1/holds": "holds",
    "/api/v1/writes": "writes",
    "/api/v1/config/versions": "versions",
    "/api/v1/bridges/press/tags/count/history?from_ms=0": "history",
}


class Sample:
    """A running gateway, whose folder is to become an archive. `holding` adds to its registers."""

    def __init__(self, folder, config, holding):
        self.plc, self._broker, self.gateway = Plc().start(), Broker(folder), Gateway(folder)
        self._served = self.plc.counter()
        words = struct.unpack(">8H", b"\xff" * 8 + "Süd".encode() + bytes(4))
        self.plc.holding |= dict(enumerate(words, 1)) | holding
        self.gateway.path.write_text(config.replace("PORT", str(self.plc.port)))
        # With the broker not started, all stays in the store.
        self.gateway.env = {"API": self.gateway.url[7:], "BROKER": self._broker.url}
        self.gateway.start()
        (folder / "data" / "token").write_text("fixture-token")
        until(lambda: len(self._served) > 4)

    def write(self):
        self.gateway.put("setpoint", 42)
        self.gateway.put("speed", "fast")
        self._command = self.gateway.put("go", 7, id="first")

    def rename_a_tag(self):
        gateway = self.gateway
        old = gateway.request("/api/v1/config", token=gateway.token)[1]
        edit = {key: old[key] for key in ("file", "version")}
        edit["text"] = old["text"].replace("count:", "n:")
        gateway.request("/api/v1/config", "PUT", gateway.token, edit)
        until(lambda: "n" in gateway.values())

    def wait_for_polls(self, count):
        """This lets the held values and the results reach the files."""
        before = len(self._served)
        until(lambda: len(self._served) > before + count)

    def end(self, is_killed):
        """Returns the files that the gateway has left."""
        gateway, folder = self.gateway, self.gateway.folder
        gateway.kill() if is_killed else gateway.stop()
        paths = [gateway.path, *(p for p in (folder / "data").rglob("*") if p.is_file())]
        return {str(path.relative_to(folder)): path.read_bytes() for path in paths}

    def expected(self, query_of_writes=""):
        """What this very version makes of the files, with the device gone. Later ones must too."""
        self.plc.stop()
        seen, gateway = self._broker.start().subscribe(), self.gateway.start()
        until(lambda: "bad" in (seen.values("_quality/n") or [""])[-1])
        messages = [[m.topic, m.payload] for m in seen.messages("umh/v1/acme/press/")]
        end = next(n for n, (_, payload) in enumerate(messages) if "connect" in str(payload))
        answers = {}
        for route, key in _ROUTES.items():
            query = query_of_writes if key == "writes" else ""
            answers[route] = key, gateway.request(route + query, token=gateway.token)[1][key]
        gateway.stop()
        self._broker.stop()
        expected = {"messages": messages[:end], "routes": answers, "command": self._command}
        return {"expected.json": json.dumps(expected, indent=1)}


def write_archive(make):
    """Saves the files that `make` returns, under the name on the command line."""
    with (
        tempfile.TemporaryDirectory() as name,
        zipfile.ZipFile(sys.argv[1], "x", zipfile.ZIP_DEFLATED) as out,
    ):
        for file, data in make(Path(name), "killed" in sys.argv[1]).items():
            out.writestr(file, data)
