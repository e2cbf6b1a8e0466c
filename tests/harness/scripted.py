"""Installs a third-party plugin whose device follows a script that the test sets."""

import json
import shutil
from pathlib import Path

PLUGIN = Path(__file__).parent.parent / "peers" / "scripted_plugin.py"


def install(gateway, name, **modules):
    """Puts a distribution with these entry points on the gateway's path, and returns its folder."""
    site = gateway.folder / "site"
    info = site / f"{name}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    entries = "".join(f"{entry} = {module}\n" for entry, module in modules.items())
    (info / "entry_points.txt").write_text(f"[umhpy]\n{entries}")
    gateway.env = {"PYTHONPATH": str(site)}
    return site


class Script:
    """Sets how the plugin's device behaves, and counts the calls of its driver."""

    def __init__(self, gateway):
        self.folder = install(gateway, "scripted", broken="nowhere", scripted="scripted_plugin")
        shutil.copy(PLUGIN, self.folder)
        (self.folder / "calls").touch()
        self.set(values={"a": 1, "b": "two"})

    def set(self, **keys):
        (self.folder / "new").write_text(json.dumps(keys))
        (self.folder / "new").replace(self.folder / "script.json")

    def calls(self, name):
        return (self.folder / "calls").read_text().split().count(name)

    def bridge(self, protocol="scripted", tags=None, **read):
        connection = {"folder": str(self.folder), "password": "s3cret-word"}
        tags = tags or {"a": "a", "b": "b"}
        read = {"interval": "100ms", **read}
        return {"protocol": protocol, "connection": connection, "read": read, "tags": tags}
