"""Keeping a worker's running children equal to the ones that it lists."""

import asyncio
import math
from collections.abc import Callable, Mapping
from typing import Any, Generic, Protocol, TypeVar

from umhpy._runtime.deadlines import halfway_to, wait_or_cancel
from umhpy._runtime.verdict import Starting, Verdict
from umhpy._runtime.worker import Child, Children, Worker

_WAITING = Starting("its predecessor is still stopping")
# If the list differs in this many cycles in a row, it counts as one that never settles.
_MAX_CHANGES = 8


class ChildNode(Protocol):
    kind: type[Worker[Any, Any]]

    @property
    def verdict(self) -> Verdict: ...
    def configure(self, config: Any) -> None: ...
    def end_cycles(self) -> None: ...
    async def stop(self, deadline: float) -> None: ...


_NodeT = TypeVar("_NodeT", bound=ChildNode)


def _is_entry(entry: tuple[object, object]) -> bool:
    name, child = entry
    return isinstance(name, str) and name != "" and name.isprintable() and isinstance(child, Child)


class ChildSet(Generic[_NodeT]):
    """`start` starts a child, or returns None while an earlier one of that name is stopping."""

    def __init__(
        self, start: Callable[[str, Child], _NodeT | None], wake_parent: Callable[[], None]
    ) -> None:
        self.nodes: dict[str, _NodeT] = {}
        self._start = start
        self._wake_parent = wake_parent
        self._listed: dict[str, Child] = {}
        self._all_started = True
        self._changes = 0
        self._summary: Children | None = None
        # The verdicts in the last summary, and the children that have changed since.
        self._verdicts: dict[str, Verdict] = {}
        self._changed: set[str] = set()
        self._stopping: set[asyncio.Task[None]] = set()

    @property
    def never_settles(self) -> bool:
        return self._changes >= _MAX_CHANGES

    @property
    def is_complete(self) -> bool:
        """Whether all listed children have been started, and the list has stopped changing."""
        return self._all_started and not self._changes

    def on_child_changed(self, name: str) -> None:
        self._summary = None
        if name in self._verdicts:
            self._changed.add(name)
        # A new config wakes the child, whose report wakes the parent, which lists another config.
        # Without this check, that would go on without a pause.
        if not self.never_settles:
            self._wake_parent()

    def summary(self) -> Children:
        if self._summary is None:
            # While thousands of bridges start, only a few change from one summary to the next.
            names = self._changed if self._verdicts else self._listed
            self._verdicts = verdicts = self._verdicts.copy()
            for name in names:
                verdicts[name] = node.verdict if (node := self.nodes.get(name)) else _WAITING
            self._changed.clear()
            self._summary = Children(verdicts)
        return self._summary

    def reconcile(self, listed: Mapping[str, Child]) -> None:
        if listed == self._listed:
            self._changes = 0
            if self._all_started:
                return
        else:
            self._changes += 1
        if not isinstance(listed, Mapping) or not all(map(_is_entry, listed.items())):
            raise TypeError("children() must map names to Child objects")
        self._listed, self._summary, self._all_started = dict(listed), None, False
        self._verdicts = {}
        self._stop_unlisted()
        for name, child in listed.items():
            if node := self.nodes.get(name):
                node.configure(child.config)
            elif node := self._start(name, child):
                self.nodes[name] = node
        self._all_started = len(self.nodes) == len(listed)

    async def stop(self, deadline: float) -> None:
        for name in reversed(self._listed):
            if node := self.nodes.pop(name, None):
                await node.stop(halfway_to(deadline))
        if stopping := list(self._stopping):
            # These have deadlines of their own, which may be later than this one.
            await wait_or_cancel(stopping, halfway_to(deadline))
            await asyncio.wait(stopping)

    def _stop_unlisted(self) -> None:
        unlisted = [
            self.nodes.pop(name)
            for name, node in list(self.nodes.items())
            if name not in self._listed or self._listed[name].worker is not node.kind
        ]
        # They stop concurrently, so that a slow one does not keep the others running.
        for node in reversed(unlisted):
            node.end_cycles()
            task = asyncio.create_task(node.stop(math.inf))
            self._stopping.add(task)
            task.add_done_callback(self._stopping.discard)
