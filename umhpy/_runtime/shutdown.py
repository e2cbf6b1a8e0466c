"""The last two steps of stopping a worker: its `decide_stop` cycles, and then `close`."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from typing import Any

from umhpy._runtime.actions import capture_error
from umhpy._runtime.deadlines import halfway_to, wait_or_cancel
from umhpy._runtime.verdict import Degraded, Stopped, Stopping, Verdict, checked
from umhpy._runtime.worker import Snapshot, Worker
from umhpy._util.capabilities import overrides
from umhpy._util.errors import describe_exception
from umhpy._util.text import sanitize

log = logging.getLogger("umhpy")

_STOP_INTERVAL = 0.1


class Shutdown:
    """Each step runs once. If `run` is cancelled and called again, it goes on with the next."""

    def __init__(
        self,
        path: str,
        worker: Worker[Any, Any],
        interval: float,
        report: Callable[[Verdict, BaseException | None], object],
    ) -> None:
        self._path = path
        self._worker = worker
        self._interval = min(interval, _STOP_INTERVAL)
        self._report = report
        self._needs_stop_cycles = overrides(type(worker), Worker.decide_stop)
        self._needs_close = overrides(type(worker), Worker.close)

    async def run(self, deadline: float) -> None:
        if self._needs_stop_cycles:
            self._needs_stop_cycles = False
            await self._run_step("stopping", self._run_stop_cycles, halfway_to(deadline))
        if self._needs_close:
            self._needs_close = False
            await self._run_step("close", self._worker.close, deadline)

    async def _run_stop_cycles(self) -> None:
        worker, task, stopped = self._worker, asyncio.current_task(), False
        assert task

        async def cycle() -> None:
            nonlocal stopped
            seen = await worker.observe()
            if task.cancelling():
                return
            verdict = checked(worker.decide_stop(Snapshot(worker.config, seen)))
            is_degraded = verdict.health == "degraded"
            self._report(verdict if is_degraded else Stopping(verdict.reason), None)
            if verdict.do:
                await verdict.do(worker)
            stopped = isinstance(verdict, Stopped)

        while True:
            error = await capture_error(cycle)
            # The worker may swallow a cancellation or raise one itself, so only the task knows.
            if stopped or task.cancelling():
                return
            if error is not None:
                self._report(Degraded(f"stopping failed: {describe_exception(error)}"), error)
            await asyncio.sleep(self._interval)

    async def _run_step(
        self, name: str, work: Callable[[], Awaitable[object]], deadline: float
    ) -> None:
        task = asyncio.create_task(capture_error(work))
        if not await wait_or_cancel([task], deadline) or task.cancelled():
            log.warning("%s: %s did not finish in time", self._path, name)
        elif (error := task.result()) is not None:
            log.warning("%s: %s failed: %s", self._path, name, sanitize(describe_exception(error)))
