"""The worker that keeps a child process alive, and within its limits."""

import asyncio
import contextlib
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from umhpy._config.models import ProcessSettings
from umhpy._isolation.child_process import ChildProcess
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.verdict import Degraded, Running, Starting, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._util.backoff import new_backoff
from umhpy._util.errors import format_error
from umhpy._util.memory import resident
from umhpy._util.signal import Signal
from umhpy._util.text import count

# Python takes this long to start, or to load a bridge, on a small box that is busy.
_START_TIMEOUT = 60
# A process that has lasted this long starts its back-off anew.
_STABLE_AFTER = 60.0
_BRIDGES_STOP_TIMEOUT = 2.0


@dataclass(frozen=True)
class ProcessConfig:
    process: ChildProcess
    limits: ProcessSettings


class ProcessSeen(NamedTuple):
    pid: int | None
    problem: str | None
    may_start: bool = False
    has_responded: bool = False
    #: Why it has to be killed.
    fault: str | None = None
    memory: int = 0
    bridges: int = 0


class ProcessWorker(BuiltinWorker[ProcessConfig, ProcessSeen]):
    interval = 0.5

    def __init__(self, config: ProcessConfig) -> None:
        super().__init__(config)
        self._clock = asyncio.get_running_loop().time
        self._backoff = new_backoff()
        self._started_at = -math.inf
        self._restarts = -1

    def signals(self) -> Iterable[Signal]:
        return [self.config.process.changed]

    async def observe(self) -> ProcessSeen:
        process = self.config.process
        if not process.program:
            return ProcessSeen(None, process.problem, self._backoff.ready(self._clock()))
        pid = process.program.pid
        memory = resident(pid)
        return ProcessSeen(
            pid,
            process.problem,
            False,
            process.has_responded,
            self._fault(memory),
            memory,
            len(process.bridges),
        )

    def _fault(self, memory: int) -> str | None:
        process, limits = self.config.process, self.config.limits
        if process.program and (ending := process.program.ending):
            return f"it {ending}"
        if not process.is_connected:
            return process.problem or "it has closed its connection to the gateway"
        if memory > limits.max_memory:
            return f"it took more than its max_memory of {limits.max_memory / 1e6:,g} MB"
        is_ready = process.has_responded and not process.is_loading
        timeout = limits.timeout if is_ready else max(limits.timeout, _START_TIMEOUT)
        if process.silent_for >= timeout:
            return f"it gave no sign of life for {timeout:g} s"
        return None

    @staticmethod
    def decide(s: Snapshot[ProcessConfig, ProcessSeen]) -> Verdict:
        seen = s.seen
        if seen.fault:
            return Degraded(f"{seen.fault}, and is restarted", do=ProcessWorker.kill)
        do = ProcessWorker.start if seen.may_start else None
        if seen.problem:
            return Degraded(seen.problem, do)
        if not seen.has_responded:
            return Starting("starting the process", do)
        return Running(f"process {seen.pid} runs {count(seen.bridges, 'bridge')}")

    def compare(self, seen: ProcessSeen) -> list[Comparison]:
        limit = self.config.limits.max_memory
        return [
            expect(
                "process", "answers", seen.has_responded and not seen.problem, "does not answer"
            ),
            Comparison("memory limit", f"{limit / 1e6:,g} MB", None),
            Comparison("memory", None, f"{seen.memory / 1e6:,.0f} MB"),
            Comparison("restarts", None, max(self._restarts, 0)),
        ]

    async def start(self) -> None:
        process = self.config.process
        if process.program:
            return
        try:
            await process.start()
        except OSError as error:
            process.fail(f"it cannot be started: {format_error(error)}")
            self._backoff.fail(self._clock())
        else:
            self._started_at, self._restarts = self._clock(), self._restarts + 1

    async def kill(self) -> None:
        process = self.config.process
        if process.program and (fault := self._fault(resident(process.program.pid))):
            if self._clock() - self._started_at > _STABLE_AFTER:
                self._backoff.reset()
            self._backoff.fail(self._clock())
            await process.stop(f"{fault}, and is restarted")

    async def close(self) -> None:
        process = self.config.process
        try:
            # A bridge that leaves in the same change of config may still have a lease to end.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_BRIDGES_STOP_TIMEOUT):
                    while process.bridges and not process.problem:  # noqa: ASYNC110
                        await asyncio.sleep(0.02)
        finally:
            await process.stop(None)
