"""An agent's workers: `Agent` is always there, and its child `Runner` while a plan runs."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from umhpy._plans.agent.service import AgentService
from umhpy._plans.agent.state import AgentState
from umhpy._plans.agent.step_execution import BackgroundTask, StepExecution
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison
from umhpy._runtime.deadlines import wait_or_cancel
from umhpy._runtime.verdict import Degraded, Idle, Running, Verdict
from umhpy._runtime.worker import Child, Snapshot

log = logging.getLogger("umhpy")

#: How long a step's background work gets to end. Stopping a gateway takes up to 4 s.
BACKGROUND_GRACE = 5.0


class AgentSeen(NamedTuple):
    #: The id of the current run, or else of the last one.
    run: str | None = None
    name: str = ""
    stage: str | None = None
    is_busy: bool = False
    failed: bool = False
    needs_saving: bool = False
    error: str | None = None


class Agent(BuiltinWorker[AgentService, AgentSeen]):
    """Shows the plan's progress, and saves the state.

    A failing plan does not degrade this worker, because a step may be waiting for the whole gateway
    to be healthy.
    """

    initial = Idle("not observed yet")

    async def run(self) -> None:
        with self.config.changed.calling(self.wake):
            await asyncio.Event().wait()

    async def observe(self) -> AgentSeen:
        service, state = self.config, self.config.state
        if not state:
            return AgentSeen(error=service.error)
        plan = state.assignment
        stage = plan.stages[state.stage] if state.stage >= 0 else None
        unsaved = not service.is_saved
        return AgentSeen(
            state.run, plan.name, stage, service.is_busy, state.failed, unsaved, service.error
        )

    def children(self, s: Snapshot[AgentService, AgentSeen]) -> Mapping[str, Child]:
        is_busy = s.seen.is_busy and s.seen.run
        return {"run": Child(Runner, RunnerConfig(s.config, s.seen.run))} if is_busy else {}

    @staticmethod
    def decide(s: Snapshot[AgentService, AgentSeen]) -> Verdict:
        seen = s.seen
        do = Agent.save if seen.needs_saving else None
        if seen.error:
            return Degraded(seen.error, do)
        if not seen.run:
            return Idle("waiting for a plan")
        if not seen.is_busy:
            return Idle(f"the plan {seen.name} has {'failed' if seen.failed else 'passed'}", do)
        at = f"is at {seen.stage}" if seen.stage else "is about to begin"
        return s.children.verdict(Running(f"the plan {seen.name} {at}", do))

    def compare(self, seen: AgentSeen) -> list[Comparison]:
        return [
            Comparison("plan", seen.name or "none", None),
            Comparison("stage", seen.stage or "none", None),
        ]

    async def save(self) -> None:
        with contextlib.suppress(OSError):
            await self.config.save()

    async def close(self) -> None:
        await self.save()


@dataclass(frozen=True)
class RunnerConfig:
    service: AgentService
    run: str | None


class RunnerSeen(NamedTuple):
    #: The step that should be under way, and the one that is.
    due: int | None = None
    running: int | None = None
    must_cancel: bool = False
    lease_has_ended: bool = False
    is_over: bool = False
    is_idle: bool = False


class Runner(BuiltinWorker[RunnerConfig, RunnerSeen]):
    """Starts and cancels steps.

    A step runs as a task and not as an action, because it must never be retried and the worker must
    go on observing.
    """

    interval = 0.05
    action_timeout = math.inf
    initial = Idle("not observed yet")

    def __init__(self, config: RunnerConfig) -> None:
        super().__init__(config)
        self._running: tuple[StepExecution, asyncio.Task[None]] | None = None
        self._background: list[BackgroundTask] = []

    async def observe(self) -> RunnerSeen:
        service, state = self.config.service, self.config.service.state
        if (
            not state
            or state.finished
            or state.run != self.config.run
            or service.host.is_stopping()
        ):
            return RunnerSeen(is_idle=True)
        running = self._running[0].index if self._running else None
        must_cancel = running is not None and state.must_cancel(running)
        return RunnerSeen(state.due, running, must_cancel, service.lease_left <= 0, state.over)

    @staticmethod
    def decide(s: Snapshot[RunnerConfig, RunnerSeen]) -> Verdict:
        seen = s.seen
        if seen.is_idle:
            return Idle("nothing to do")
        if seen.lease_has_ended and not seen.is_over:
            return Running("the lease has ended", do=Runner.abandon)
        if seen.must_cancel:
            return Running("cancelling a step", do=Runner.cancel_step)
        if seen.running is not None:
            return Running("running a step")
        if seen.due is not None:
            return Running("running a step", do=Runner.begin)
        if seen.is_over:
            return Running("ending the plan's background work", do=Runner.finish)
        return Idle("waiting for the controller")

    async def abandon(self) -> None:
        if self.config.service.lease_left <= 0:
            log.warning("the plan's controller is lost", extra={"worker": "plan"})
            self.config.service.change(AgentState.abandoned)

    async def cancel_step(self) -> None:
        state = self.config.service.state
        if state and self._running and state.must_cancel(self._running[0].index):
            self._running[0].cancel_step()

    async def begin(self) -> None:
        service = self.config.service
        index = service.state.due if service.state else None
        if index is None or self._running:
            return
        if service.state and service.state.results[index].state == "running":
            # The worker that started this step is gone, so its outcome is unknown.
            service.change(AgentState.restarted)
            return
        service.change(lambda state: state.step_started(index))
        execution = StepExecution(service, index, self._background)
        self._running = execution, asyncio.create_task(self._execute(execution))

    async def _execute(self, execution: StepExecution) -> None:
        try:
            result = await execution.execute()
            self.config.service.change(lambda state: state.ended(execution.index, result))
            with contextlib.suppress(OSError):
                await self.config.service.save()
        finally:
            self._running = None
            self.wake()

    async def finish(self) -> None:
        clock = asyncio.get_running_loop().time
        while self._background:
            if self._background[-1].cancel():
                await wait_or_cancel(self._background[-1:], clock() + BACKGROUND_GRACE + 1)
            self._background.pop()
        self.config.service.change(AgentState.closed)

    async def close(self) -> None:
        """Leaves the state as it is, so that the plan goes on from there at the next start."""
        running = [self._running[1]] if self._running else []
        if tasks := [task for task in (*running, *self._background) if task.cancel()]:
            await wait_or_cancel(tasks, asyncio.get_running_loop().time() + 0.1)
