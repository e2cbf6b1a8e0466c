"""Stopping one worker within a deadline: its children, its work, `decide_stop`, then `close`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection
from typing import TYPE_CHECKING, Any

from umhpy._runtime.actions import Fault, attempt
from umhpy._runtime.verdict import Stopped, Stopping, checked
from umhpy._runtime.worker import Snapshot, Worker
from umhpy._util.capabilities import overrides
from umhpy._util.errors import describe_exception
from umhpy._util.text import sanitize

if TYPE_CHECKING:
    from umhpy._runtime.node import Node

log = logging.getLogger("umhpy")

_RETRY = 0.1
# What a step gets even when no time is left: enough for code that does not wait.
_MOMENT = 0.002
_CANCELLATIONS = 3


def share_of(deadline: float) -> float:
    """The deadline for one step of a stop: half of what is left, so later steps get a turn."""
    now = asyncio.get_running_loop().time()
    return now + max((deadline - now) / 2, _MOMENT)


async def end_by(tasks: Collection[asyncio.Task[Any]], deadline: float) -> bool:
    """Whether the tasks ended by themselves. If not, they are cancelled, and again if need be."""
    try:
        patience = max(deadline - asyncio.get_running_loop().time(), _MOMENT)
        return not (await asyncio.wait(tasks, timeout=patience))[1]
    finally:
        await _cancel(tasks, _CANCELLATIONS)


async def _cancel(tasks: Collection[asyncio.Task[Any]], times: int) -> None:
    if times and (left := [task for task in tasks if task.cancel()]):
        try:
            await asyncio.wait(left, timeout=_MOMENT)
        finally:
            # Also when this is cancelled itself, as nobody else knows of these tasks.
            await _cancel(left, times - 1)


class Shutdown:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._must_wind_down = overrides(node.kind, Worker.decide_stop)
        self._must_close = overrides(node.kind, Worker.close)

    async def run(self, deadline: float) -> None:
        """Cancelling this ends the waiting, but every worker is still closed and removed."""
        try:
            await self._take_steps(deadline)
        except asyncio.CancelledError:
            await self.run(self._node.engine.now())
            raise

    async def _take_steps(self, deadline: float) -> None:
        node, worker = self._node, self._node.worker
        if node.child_set:
            await node.child_set.stop(deadline)
        if (tasks := node.abandon_work()) and not await end_by(tasks, share_of(deadline)):
            log.warning("%s: its work did not end in time when cancelled", node.path)
        if worker is None:
            return
        if self._must_wind_down:
            self._must_wind_down = False
            await self._bounded("stopping", lambda: self._wind_down(worker), share_of(deadline))
        if self._must_close:
            self._must_close = False
            await self._bounded("close", worker.close, deadline)

    async def _wind_down(self, worker: Worker[Any, Any]) -> None:
        node, task, stopped = self._node, asyncio.current_task(), False
        assert task

        async def cycle() -> None:
            nonlocal stopped
            seen = await worker.observe()
            if task.cancelling():
                return
            verdict = checked(worker.decide_stop(Snapshot(worker.config, seen)))
            node.show(verdict if verdict.health == "degraded" else Stopping(verdict.reason))
            if verdict.do:
                await verdict.do(worker)
            stopped = isinstance(verdict, Stopped)

        while True:
            error = await attempt(cycle)
            # The task is asked, as the worker may swallow a cancellation or raise one of its own.
            if stopped or task.cancelling():
                return
            if error is not None:
                node.fail(Fault(f"stopping failed: {describe_exception(error)}", error))
            await asyncio.sleep(min(node.timing.interval, _RETRY))

    async def _bounded(
        self, what: str, work: Callable[[], Awaitable[object]], deadline: float
    ) -> None:
        path, task = self._node.path, asyncio.create_task(attempt(work))
        if not await end_by([task], deadline) or task.cancelled():
            log.warning("%s: %s did not finish in time", path, what)
        elif (error := task.result()) is not None:
            log.warning("%s: %s failed: %s", path, what, sanitize(describe_exception(error)))
