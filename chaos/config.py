"""The gateway's config, and edits to it."""

import json
import random
from collections.abc import Container
from pathlib import Path
from typing import Any

from chaos.device import COMMAND, SLOTS, TIMEOUT

TOKEN = "only-for-this-run-0123456789"
BRIDGES = ("press", "oven", "meter", "robot", "saw")
#: The first is always in the child process. Edits move the second in and out.
IN_CHILD = ("robot", "saw")
#: This bridge uses RTU over TCP.
SERIAL = "meter"
OUTPUTS = {"tags": {"format": "tag"}, "batches": {"format": "batch", "version": "3.1.1"}}
#: The tags that no edit touches. A tag's name ends in its slot.
STABLE_TAGS = ("n_0", "n_1")
INTERVAL = 0.1


def _tag(slot: int) -> dict[str, Any]:
    return {"address": f"holding:{2 * slot}", "type": "uint32"}


def _bridge(url: str) -> dict[str, Any]:
    command = {"mode": "once", "expiry": "1h"}
    return {
        "protocol": "modbus",
        "connection": {"url": url, "timeout": f"{TIMEOUT}s", "max_gap": 2 * SLOTS},
        "read": {"interval": f"{INTERVAL}s", "publish": "always"},
        "write": {"from": list(OUTPUTS)},
        "tags": {
            **{name: _tag(slot) for slot, name in enumerate(STABLE_TAGS)},
            "go": {"address": f"holding:{COMMAND}", "type": "uint32", "write": command},
            "zero": {"address": f"holding:{COMMAND + 2}", "type": "uint32"},
        },
    }


class Config:
    def __init__(self, folder: Path, api: tuple[str, int], urls: dict[str, str]) -> None:
        self.path = folder / "umhpy.yaml"
        self.bridges = {name: _bridge(urls[name]) for name in BRIDGES}
        self.outputs: dict[str, dict[str, Any]] = {
            name: {"type": "mqtt", "url": urls[name], **keys} for name, keys in OUTPUTS.items()
        }
        for name in IN_CHILD:
            self.bridges[name]["process"] = "child"
        self._rest = {
            "name": "edge1",
            "api": {"listen": f"{api[0]}:{api[1]}", "token": TOKEN},
            # Small, so that the write-ahead log soon needs room on the disk.
            "store": {"max_size": "8MB"},
            "workers": {"task_counter": {"type": "task_counter"}},
        }
        self._edits = 0

    def save(self, *, without: Container[str] = (), cut: bool = False) -> None:
        bridges = {name: keys for name, keys in self.bridges.items() if name not in without}
        text = json.dumps({**self._rest, "outputs": self.outputs, "bridges": bridges}, indent=1)
        draft = self.path.with_suffix(".new")
        draft.write_text(text[: len(text) // 2] if cut else text)
        draft.replace(self.path)

    def replace_tags(self, bridge: str, rng: random.Random) -> str:
        """Replaces the temporary tags, which shifts the stable ones. Returns one new name."""
        self._edits += 1
        slots = rng.sample(range(len(STABLE_TAGS), SLOTS), rng.randint(1, 2))
        new = {f"e{self._edits}_{slot}": _tag(slot) for slot in slots}
        tags = self.bridges[bridge]["tags"]
        self.bridges[bridge]["tags"] = new | {k: v for k, v in tags.items() if k[0] != "e"}
        return next(iter(new))
