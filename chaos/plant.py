"""Everything that a run starts: PLCs, brokers, the gateway, and a stream of commands."""

import asyncio
import contextlib
import json
import random
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any

from chaos.config import BRIDGES, OUTPUTS, SERIAL, STABLE_TAGS, Config
from chaos.gateway import Gateway
from chaos.ledger import Ledger, now, until
from chaos.peers import Broker, Peer, Plc
from chaos.sandbox import Disk, Network

#: A back-off may have grown to 30 s, and a child's and its bridge's may follow each other.
RECOVERY = 90.0
_COMMANDS_A_SECOND = 10


class Plant:
    def __init__(self, folder: Path, seed: int, has_namespaces: bool) -> None:
        self.ledger = ledger = Ledger()
        self.network = Network(has_namespaces)
        self.disk = Disk(folder / "data", has_namespaces)
        host = self.network.peers
        self.plcs = {
            name: Plc(name, ledger, host, index, "rtu+tcp" if name == SERIAL else "tcp")
            for index, name in enumerate(BRIDGES)
        }
        self.brokers = {name: Broker(name, ledger, host, folder) for name in OUTPUTS}
        self.peers: dict[str, Peer] = {**self.plcs, **self.brokers}
        self.gateway = Gateway(ledger, folder, self.network, self.disk)
        urls = {name: peer.url for name, peer in self.peers.items()}
        self.config = Config(folder, self.gateway.address, urls)
        #: Each command so far, as it was first sent.
        self.commands: list[tuple[str, bytes]] = []
        self.rng = random.Random(seed)
        self._tasks: set[asyncio.Task[Any]] = set()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with contextlib.ExitStack() as stack:
            stack.callback(self.disk.close)
            for peer in self.peers.values():
                peer.start()
                stack.callback(peer.kill)
            for broker in self.brokers.values():
                stack.callback((await broker.start_relay()).close)
            self.config.save()
            self.gateway.start()
            stack.callback(self.gateway.close)
            for work in (self.ledger.watch_for_stalls(), self.gateway.watch(), self._command()):
                self.spawn(work)
            try:
                yield
            finally:
                for task in self._tasks:
                    task.cancel()

    def spawn(self, work: Coroutine[Any, Any, Any]) -> None:
        def ended(task: asyncio.Task[Any]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                self.ledger.errors.append(f"the checker itself failed: {error!r}")

        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)

    async def settle(self) -> float:
        """Waits until data flows everywhere. Returns a time up to which all values are due."""
        began, ledger = now(), self.ledger
        firsts = {bridge: len(ledger.replies[bridge]) + 1 for bridge in BRIDGES}

        def unsettled() -> list[str]:
            paths = [f"bridges/{b}/read" for b in BRIDGES] + [f"outputs/{o}" for o in OUTPUTS]
            return [
                f"{p}: {self.gateway.reason(p)}" for p in paths if not self.gateway.is_green(p)
            ] + [
                f"{bridge} to {output}"
                for output in OUTPUTS
                for bridge, first in firsts.items()
                if next(reversed(ledger.acknowledged[output, bridge, STABLE_TAGS[0]]), 0) <= first
            ]

        if not await until(lambda: not unsettled(), RECOVERY):
            ledger.errors.append(f"with no fault left, it does not recover: {unsettled()}")
        return began

    async def _command(self) -> None:
        rng = self.rng
        while True:
            await asyncio.sleep(rng.expovariate(_COMMANDS_A_SECOND))
            self.command(rng.choice(BRIDGES))
            if rng.random() < 0.5:
                self.send(*rng.choice(self.commands[-rng.choice([1, 20, 500]) :]))

    def command(self, bridge: str) -> None:
        value = len(self.commands) + 1
        payload = {
            "id": str(value),
            "value": value,
            "timestamp_ms": int(self.gateway.wall() * 1000),
        }
        self.ledger.commands[value] = bridge
        self.commands.append((bridge, json.dumps(payload).encode()))
        self.send(*self.commands[-1])

    def send(self, bridge: str, payload: bytes) -> None:
        """Sends a command over HTTP or through a random broker, sometimes as retained."""
        broker = self.rng.choice([*self.brokers.values(), None])
        if broker:
            retain = self.rng.random() < 0.1
            self.spawn(broker.publish(f"umh/v1/edge1/{bridge}/_write/go", payload, retain=retain))
        else:
            self.spawn(self.gateway.request(f"/api/v1/bridges/{bridge}/tags/go/write", payload))
