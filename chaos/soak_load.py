"""The features that only the soak test adds. No invariant follows their values.

They are in an included file, which is edited over HTTP as the console would do it.
"""

import asyncio
import base64
import itertools
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from chaos.config import TOKEN
from chaos.peers import logix
from chaos.peers.mqtt import Mosquitto, MqttConversation
from chaos.peers.relay import Conversation
from chaos.plant import Plant
from umhpy.plugins.modbus.simulator import SimulatedDevice

_FILE = "soak.yaml"
_VIEWS = [
    "tags",
    "alarms",
    "records",
    "fleet",
    "holds",
    "writes",
    "store",
    "models",
    "config/versions",
    "bridges/tank/tags/level/history?points=200",
]
_SECONDS_BETWEEN_EDITS, _EDITS_BETWEEN_BACKUPS, _EDITS_BETWEEN_PLANS = 10, 12, 4
_TAG_LIST = f"name,address\ncount,{logix.COUNTER}\n".encode()


class _Unrecorded(MqttConversation):
    def from_gateway(self, packet: bytes) -> bytes:
        return packet

    def from_server(self, packet: bytes) -> bytes:
        return packet


class _UnrecordedBroker(Mosquitto):
    def conversation(self) -> Conversation:
        return _Unrecorded(self)


class SoakLoad:
    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._device, self._port = SimulatedDevice(), plant.network.new_port()
        self._broker = _UnrecordedBroker("cloud", plant.site, is_version_5=True)
        self._broker.roles.clear()
        self._logix_port = plant.network.new_port()
        self._api = "http://{}:{}".format(*plant.gateway.address)
        #: How many of each have succeeded.
        self.done = dict.fromkeys(["edits", "trials", "acknowledgements", "backups", "plans"], 0)
        plant.add(self._broker)
        plant.traffic += [self._change_values, self._use_the_console]
        plant.traffic.append(partial(logix.serve, self._broker.host, self._logix_port))
        sections = {"outputs": self._outputs(), "bridges": self._bridges()}
        sections["templates"] = {"logix": self._logix_template()}
        sections["models"] = {"tank_v1": {"level": {"type": "integer"}}}
        (plant.folder / _FILE).write_text(json.dumps(sections, indent=1))
        (plant.folder / "packer.csv").write_bytes(_TAG_LIST)
        plant.config.rest |= {"include": [_FILE], "fleet": {"from": "cloud"}}
        plant.config.rest["plans"] = {"allow": True}
        plant.config.rest["workers"] |= {
            "program": {"type": "program", "command": "sleep 1d", "check": {"command": "true"}},
            "batch_counter": {"type": "batch_counter"},
        }
        self._paths = [f"bridges/{name}" for name in sections["bridges"]]
        self._paths += ["outputs/archive", "workers/program", "workers/batch_counter"]
        self._seen_green: set[str] = set()
        for output in plant.config.outputs.values():
            output["exclude"] = [f"umh/v1/edge1/{name}/#" for name in sections["bridges"]]

    def errors(self) -> list[str]:
        """A feature that has never worked has not been tested."""
        errors = [f"none of its {what} worked" for what, count in self.done.items() if not count]
        return errors + [f"{p} was never green" for p in self._paths if p not in self._seen_green]

    def _outputs(self) -> dict[str, Any]:
        # With records, qualities and the results of writes, it has about 100 messages a second.
        reduced = {"every": "5s", "aggregate": ["mean", "max"], "max_rate": 300, "metadata": True}
        return {
            "cloud": {"type": "mqtt", "url": self._broker.url, **reduced},
            "archive": {"type": "file", "folder": "values", "max_file_size": "1MB", "max_files": 3},
        }

    def _logix_template(self) -> dict[str, Any]:
        follows = {"mode": "follow", "source": "tank.level", "safe": 0}
        return {
            "protocol": "ethernetip",
            "connection": {"host": self._broker.host, "port": "{{ port }}"},
            "tags": {"setpoint": {"address": logix.SETPOINT, "type": "DINT", "write": follows}},
        }

    def _bridges(self) -> dict[str, Any]:
        follows = {"mode": "follow", "source": "hall.temperature", "safe": 0}
        return {
            "tank": {
                "protocol": "modbus",
                "connection": {"url": f"tcp://{self._broker.host}:{self._port}"},
                "model": "tank_v1",
                "tags": {
                    "level": "holding:0",
                    "target": {"address": "holding:1", "write": follows},
                },
                "computed": {
                    "mean_level": {"mean": "level", "window": "10s"},
                    "pumped": {"counter": "level", "wrap": 100},
                    "flow": {"rate": "pumped", "per": "1m", "over": "30s"},
                },
                "alarms": {"full": {"when": "level > 80", "for": "1s"}},
            },
            "packer": {
                "template": "logix",
                "vars": {"port": self._logix_port},
                "tags_file": "packer.csv",
            },
            "hall": {
                "protocol": "mqtt",
                "connection": {"url": self._broker.url},
                "tags": {"temperature": {"address": "sensors/hall", "field": "t"}},
            },
            "itself": {
                "protocol": "http",
                "connection": {"url": self._api, "token": TOKEN},
                "tags": {"name": {"address": "/api/v1/gateway", "field": "name"}},
            },
        }

    async def _change_values(self) -> None:
        async with self._device.listen(self._broker.host, self._port):
            for number in itertools.cycle(range(100)):
                self._device.write("holding", 0, [number])
                await self._broker.publish("sensors/hall", [b'{"t": %d}' % number])
                await asyncio.sleep(0.5)

    async def _use_the_console(self) -> None:
        for number in itertools.count():
            for view in _VIEWS:
                await asyncio.sleep(_SECONDS_BETWEEN_EDITS / len(_VIEWS))
                await self._plant.gateway.request(f"/api/v1/{view}")
                self._seen_green.update(filter(self._plant.gateway.is_green, self._paths))
            await self._edit(number)
            answer = await self._call("/api/v1/bridges/tank/alarms/full/acknowledge", {})
            self.done["acknowledgements"] += bool(answer) and "error" not in answer
            if number % _EDITS_BETWEEN_BACKUPS == 0:
                paths = (self._plant.config.path, self._plant.folder / "backup.zip")
                self.done["backups"] += await _succeeds("backup", *paths)
            if number % _EDITS_BETWEEN_PLANS == 0:
                self.done["plans"] += await _succeeds("plan", "run", self._write_plan())

    async def _call(self, route: str, body: dict[str, Any], method: str = "POST") -> Any:
        return await self._plant.gateway.request(route, json.dumps(body).encode(), method) or {}

    async def _edit(self, number: int) -> None:
        """A step may be refused, as while another fault has broken the config."""
        name = f"packer-{number}.csv"
        lists = {"lists": {name: base64.b64encode(_TAG_LIST).decode()}}
        changes = [
            {"path": ["bridges", "tank", "computed", "edited"], "value": f"level + {number}"},
            {"path": ["bridges", "packer", "tags_file"], "value": name},
        ]
        edited = await self._call("/api/console/config/edit", {"file": _FILE, "changes": changes})
        if "version" in edited:
            draft = {key: edited[key] for key in ("file", "text")} | lists
            trial = await self._call("/api/console/config/trial/read", draft | {"bridge": "tank"})
            self.done["trials"] += "tags" in trial
            draft["version"] = edited["version"]
            self.done["edits"] += "version" in await self._call("/api/v1/config", draft, "PUT")

    def _write_plan(self) -> Path:
        steps = {"test": [{"expect": {"bridge": "packer", "tag": "count", "min": 1}}]}
        agent = {"url": self._api, "token": TOKEN, "components": {"packer": steps}}
        (path := self._plant.folder / "plan.yaml").write_text(json.dumps({"agents": {"a": agent}}))
        return path


async def _succeeds(*arguments: str | Path) -> bool:
    """Runs the `umhpy` command."""
    quiet = asyncio.subprocess.DEVNULL
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "umhpy", *arguments, stdout=quiet, stderr=quiet
    )
    return await process.wait() == 0
