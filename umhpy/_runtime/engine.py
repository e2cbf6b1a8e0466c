"""The supervisor's machinery: the tick, and the tree of nodes."""

import asyncio
import math
from collections import deque
from typing import Any

from umhpy._core import StateTree
from umhpy._runtime.node import Node
from umhpy._runtime.ticker import Ticker
from umhpy._runtime.watchdog import Watchdog
from umhpy._runtime.worker import Child
from umhpy._util.signal import Signal

_BEAT = 1.0
_FRESH = 0.2
# Due cycles run back to back while polls and commands wait. This many take a few milliseconds.
_SHIFT_SIZE = 1000


class Engine:
    root: Node

    def __init__(self, watchdog: float | None, warn_after: int = 3) -> None:
        self._loop = asyncio.get_running_loop()
        self.now = self._loop.time
        self.ticker = Ticker(self._on_work, _SHIFT_SIZE)
        self.finish = self.ticker.scheduler.finish_all
        self.tree = StateTree()
        self.nodes: dict[str, Node] = {}
        #: Fires when a report changes.
        self.changed = Signal()
        #: Fires once a second while the supervisor ticks.
        self.ticked = Signal()
        self.beat = self.now()
        self._beat_key = self.ticker.scheduler.add(_BEAT, self.beat)
        self._by_key: dict[int, Node] = {}
        self._expiring: tuple[float, float, dict[str, float]] = (0, -math.inf, {})
        self._due: deque[Node] = deque()
        self._rest: asyncio.Future[None] | None = None
        self._runner: asyncio.Task[None] | None = None
        self._watchdog = (
            Watchdog(watchdog, warn_after, lambda: self.beat, self._owner) if watchdog else None
        )

    def start(self, name: str, root: Child) -> None:
        self.root = self.add(name, None, root)
        self._runner = self._loop.create_task(self._run_cycles())
        if self._watchdog:
            self._watchdog.start()

    async def stop(self, deadline: float = math.inf) -> None:
        try:
            await self.root.stop(deadline)
        finally:
            self.ticker.remove(self._beat_key)
            if self._watchdog:
                self._watchdog.stop()
            if self._runner:
                self._runner.cancel()
                await asyncio.wait([self._runner])

    @property
    def ticking(self) -> bool:
        return self.now() - self.beat < 3 * _BEAT

    def expiring(self, within: float) -> dict[str, float]:
        """By path, when each report runs out that has less than `within` seconds left."""
        now = self.now()
        # Many readers ask at the same tick, and there may be thousands of workers.
        if self._expiring[0] != within or now - self._expiring[1] > _FRESH:
            limit, nodes = now + within + _FRESH, self.nodes.items()
            ends = {path: until for path, node in nodes if (until := node.valid_until) < limit}
            self._expiring = (within, now, ends)
        return {path: until for path, until in self._expiring[2].items() if until < now + within}

    def add(self, path: str, parent: Node | None, child: Child) -> Node:
        self.nodes[path] = node = Node(self, path, parent, child)
        return node

    def enrol(self, node: Node, interval: float) -> int:
        key = self.ticker.scheduler.add(interval, self.now())
        self._by_key[key] = node
        self.ticker.rearm()
        return key

    def retime(self, node: Node, interval: float) -> None:
        self.ticker.scheduler.retime(node.key, interval, self.now())

    def forget(self, node: Node) -> None:
        del self.nodes[node.path], self._by_key[node.key]
        self.ticker.remove(node.key)
        self.tree.set("observed", node.path, None)
        self.tree.set("reported", node.path, None)

    def _on_work(self, due: list[int], stale: list[int]) -> None:
        by_key = self._by_key
        for key in stale:
            by_key[key].time_out()
        if self._beat_key in due:
            due.remove(self._beat_key)
            self.beat = self.now()
            self.finish([self._beat_key], self.beat)
            self.ticked.fire()
        self._due.extend(map(by_key.__getitem__, due))
        if self._runner and self._runner.done():
            # Observations share this task, so any of them can get hold of it and cancel it.
            self._runner = self._loop.create_task(self._run_cycles())
        elif due and self._rest and not self._rest.done():
            self._rest.set_result(None)

    async def _run_cycles(self) -> None:
        """Runs due cycles, all in this task, until one has to wait.

        That one keeps the task, because `asyncio.timeout` and task groups inside it have bound
        themselves to it, and a new task takes over the rest.
        """
        while True:
            begun: list[int] = []
            cycles = Node.cycles(self._due, begun)
            try:
                awaited = cycles.send(None)
            except StopIteration:
                self.finish(begun, self.now())
            else:
                waiting = self._by_key[begun.pop()]
                self.finish(begun, self.now())
                self._runner = self._loop.create_task(self._run_cycles())
                return await waiting.wait_out(cycles, awaited)
            self.ticker.rearm()
            self._rest = self._loop.create_future()
            await self._rest

    def _owner(self, value: Any) -> str | None:
        """The path of the worker that `value` is, or supervises."""
        nodes = list(self.nodes.values())
        return next((n.path for n in nodes if value is n or value is n.worker), None)
