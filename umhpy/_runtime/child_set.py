"""Keeping a worker's running children equal to the ones that it lists."""

import asyncio
import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from umhpy._runtime.shutdown import end_by, share_of
from umhpy._runtime.verdict import Starting
from umhpy._runtime.worker import Child, Children

if TYPE_CHECKING:
    from umhpy._runtime.node import Node

_WAITING = Starting("its predecessor is still stopping")
# This many cycles in a row with a different list, and the list is taken never to settle.
_RESTLESS = 8


def _is_entry(entry: tuple[object, object]) -> bool:
    name, child = entry
    return isinstance(name, str) and name != "" and name.isprintable() and isinstance(child, Child)


class ChildSet:
    def __init__(self, parent: "Node") -> None:
        self.nodes: dict[str, Node] = {}
        self._parent = parent
        self._listed: dict[str, Child] = {}
        self._settled = True
        self._changes = 0
        self._summary: Children | None = None
        self._leaving: set[asyncio.Task[None]] = set()

    @property
    def restless(self) -> bool:
        return self._changes >= _RESTLESS

    def touch(self) -> None:
        self._summary = None
        # Else a new config wakes the child, whose report wakes the parent, and so on without pause.
        if not self.restless:
            self._parent.wake()

    def summary(self) -> Children:
        if self._summary is None:
            nodes = ((name, self.nodes.get(name)) for name in self._listed)
            self._summary = Children({n: node.verdict if node else _WAITING for n, node in nodes})
        return self._summary

    def reconcile(self, listed: Mapping[str, Child]) -> None:
        if listed == self._listed:
            self._changes = 0
            if self._settled:
                return
        else:
            self._changes += 1
        if not isinstance(listed, Mapping) or not all(map(_is_entry, listed.items())):
            raise TypeError("children() must map names to Child objects")
        self._listed, self._summary, self._settled = dict(listed), None, False
        self._dismiss()
        engine, waiting = self._parent.engine, False
        for name, child in listed.items():
            path = f"{self._parent.path}/{name}" if self._parent.parent else name
            if node := self.nodes.get(name):
                node.configure(child.config)
            elif other := engine.nodes.get(path):
                if not other.leaving:
                    raise ValueError(f"there is already a worker at {path}")
                waiting = True
            else:
                self.nodes[name] = engine.add(path, self._parent, child)
        self._settled = not waiting

    async def stop(self, deadline: float) -> None:
        for name in reversed(self._listed):
            if node := self.nodes.pop(name, None):
                await node.stop(share_of(deadline))
        if leaving := list(self._leaving):
            # They have deadlines of their own, which may lie past this one.
            await end_by(leaving, share_of(deadline))
            await asyncio.wait(leaving)

    def _dismiss(self) -> None:
        going = [
            self.nodes.pop(name)
            for name, node in list(self.nodes.items())
            if name not in self._listed or self._listed[name].worker is not node.kind
        ]
        # Together, not in turn: one that is slow to stop must not keep the others running.
        for node in reversed(going):
            node.leave()
            task = asyncio.create_task(node.stop(math.inf))
            self._leaving.add(task)
            task.add_done_callback(self._leaving.discard)
