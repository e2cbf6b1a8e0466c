"""The worker that keeps a child process alive, and within its limits."""

import asyncio
import contextlib
import math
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
from umhpy._util.text import count

# Python takes this long to start, or to load a bridge, on a small box that is busy.
_START_TIME = 60
# A process that has lasted this long starts its back-off anew.
_STEADY = 60.0
_BRIDGES_LEAVE = 2.0


@dataclass(frozen=True)
class ProcessConfig:
    host: ChildProcess
    limits: ProcessSettings


class ProcessSeen(NamedTuple):
    pid: int | None
    problem: str | None
    may_start: bool = False
    has_spoken: bool = False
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
        config.host.wake = self.wake

    async def observe(self) -> ProcessSeen:
        host = self.config.host
        if not host.program:
            return ProcessSeen(None, host.problem, self._backoff.ready(self._clock()))
        pid = host.program.process.pid
        memory = resident(pid)
        return ProcessSeen(
            pid, host.problem, False, host.has_spoken, self._fault(memory), memory, len(host.ends)
        )

    def _fault(self, memory: int) -> str | None:
        host, limits = self.config.host, self.config.limits
        if host.program and (ending := host.program.ending):
            return f"it {ending}"
        if host.has_gone:
            return host.problem or "it has closed its connection to the gateway"
        if memory > limits.max_memory:
            return f"it took more than its max_memory of {limits.max_memory / 1e6:,g} MB"
        is_at_work = host.has_spoken and not host.is_loading
        patience = limits.timeout if is_at_work else max(limits.timeout, _START_TIME)
        if host.silence >= patience:
            return f"it gave no sign of life for {patience:g} s"
        return None

    @staticmethod
    def decide(s: Snapshot[ProcessConfig, ProcessSeen]) -> Verdict:
        seen = s.seen
        if seen.fault:
            return Degraded(f"{seen.fault}, and is restarted", do=ProcessWorker.kill)
        do = ProcessWorker.start if seen.may_start else None
        if seen.problem:
            return Degraded(seen.problem, do)
        if not seen.has_spoken:
            return Starting("starting the process", do)
        return Running(f"process {seen.pid} runs {count(seen.bridges, 'bridge')}")

    def compare(self, seen: ProcessSeen) -> list[Comparison]:
        most = self.config.limits.max_memory
        return [
            expect("process", "answers", seen.has_spoken and not seen.problem, "does not answer"),
            Comparison("most memory", f"{most / 1e6:,g} MB", None),
            Comparison("memory", None, f"{seen.memory / 1e6:,.0f} MB"),
            Comparison("restarts", None, max(self._restarts, 0)),
        ]

    async def start(self) -> None:
        host = self.config.host
        if host.program:
            return
        try:
            await host.start()
        except OSError as error:
            host.fail(f"it cannot be started: {format_error(error)}")
            self._backoff.fail(self._clock())
        else:
            self._started_at, self._restarts = self._clock(), self._restarts + 1

    async def kill(self) -> None:
        host = self.config.host
        if host.program and (fault := self._fault(resident(host.program.process.pid))):
            if self._clock() - self._started_at > _STEADY:
                self._backoff.reset()
            self._backoff.fail(self._clock())
            await host.end(f"{fault}, and is restarted")

    async def close(self) -> None:
        host = self.config.host
        try:
            # A bridge that leaves in the same change of config may still have a lease to end.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_BRIDGES_LEAVE):
                    while host.ends and not host.problem:  # noqa: ASYNC110
                        await asyncio.sleep(0.02)
        finally:
            await host.end(None)
