"""The state that the nodes of one supervisor share."""

import asyncio
from collections.abc import Callable
from typing import Generic, TypeVar

from umhpy._core import StateTree
from umhpy._runtime.ticker import Ticker
from umhpy._util.signal import Signal

NodeT = TypeVar("NodeT")

# Due cycles run back to back while polls and writes wait. This many take a few milliseconds.
_MAX_CYCLES_AT_ONCE = 1000


class WorkerTree(Generic[NodeT]):
    def __init__(self, on_due: Callable[[list[int], list[int]], None]) -> None:
        self.now = asyncio.get_running_loop().time
        self.ticker = Ticker(on_due, _MAX_CYCLES_AT_ONCE)
        #: The desired, observed and reported state by path, with a version for finding changes.
        self.tree = StateTree()
        #: Every node by its path, parents before their children.
        self.nodes: dict[str, NodeT] = {}
        #: Fires when a report changes.
        self.changed = Signal()
        #: When the supervisor last ticked, on the event loop's clock. It ticks once a second.
        self.last_tick = self.now()
        self._by_key: dict[int, NodeT] = {}

    def register(self, path: str, node: NodeT, interval: float) -> int:
        """Schedules the node's cycles, and returns its key in the scheduler."""
        key = self.ticker.scheduler.add(interval, self.now())
        self.nodes[path] = self._by_key[key] = node
        self.ticker.rearm()
        return key

    def unregister(self, path: str, key: int) -> None:
        del self.nodes[path], self._by_key[key]
        self.ticker.remove(key)
        self.tree.set("observed", path, None)
        self.tree.set("reported", path, None)
