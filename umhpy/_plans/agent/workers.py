"""The workers of an agent: one that is always there, and one for as long as a plan runs."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from umhpy._plans.agent.record import Record
from umhpy._plans.agent.service import AgentService
from umhpy._plans.agent.step_execution import StepExecution, Work
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison
from umhpy._runtime.deadlines import wait_or_cancel
from umhpy._runtime.verdict import Degraded, Idle, Running, Verdict
from umhpy._runtime.worker import Child, Snapshot

log = logging.getLogger("umhpy")

#: How long what a step has left running gets to end. A gateway takes up to 4 s.
KEPT_GRACE = 5.0


class AgentSeen(NamedTuple):
    #: Of the present plan, or else the last one.
    run: str | None = None
    name: str = ""
    stage: str | None = None
    is_busy: bool = False
    failed: bool = False
    needs_saving: bool = False
    trouble: str | None = None


class Agent(BuiltinWorker[AgentService, AgentSeen]):
    """A failing plan does not degrade it, since a step may wait for the whole to be green."""

    initial = Idle("not observed yet")

    async def run(self) -> None:
        with self.config.changed.calling(self.wake):
            await asyncio.Event().wait()

    async def observe(self) -> AgentSeen:
        post, record = self.config, self.config.record
        if not record:
            return AgentSeen(trouble=post.trouble)
        plan = record.assignment
        stage = plan.stages[record.stage] if record.stage >= 0 else None
        unsaved = not post.is_saved
        return AgentSeen(
            record.run, plan.name, stage, post.is_busy, record.failed, unsaved, post.trouble
        )

    def children(self, s: Snapshot[AgentService, AgentSeen]) -> Mapping[str, Child]:
        is_busy = s.seen.is_busy and s.seen.run
        return {"run": Child(Runner, RunnerConfig(s.config, s.seen.run))} if is_busy else {}

    @staticmethod
    def decide(s: Snapshot[AgentService, AgentSeen]) -> Verdict:
        seen = s.seen
        do = Agent.save if seen.needs_saving else None
        if seen.trouble:
            return Degraded(seen.trouble, do)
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
    post: AgentService
    run: str | None


class RunnerSeen(NamedTuple):
    #: The step that should be under way, and the one that is.
    due: int | None = None
    playing: int | None = None
    must_cut: bool = False
    lease_has_ended: bool = False
    is_over: bool = False
    is_resting: bool = False


class Runner(BuiltinWorker[RunnerConfig, RunnerSeen]):
    """A step runs beside the actions, since it must be neither repeated nor waited for."""

    interval = 0.05
    action_timeout = math.inf
    initial = Idle("not observed yet")

    def __init__(self, config: RunnerConfig) -> None:
        super().__init__(config)
        self._playing: tuple[StepExecution, asyncio.Task[None]] | None = None
        self._kept: list[Work] = []

    async def observe(self) -> RunnerSeen:
        post, record = self.config.post, self.config.post.record
        if (
            not record
            or record.finished
            or record.run != self.config.run
            or post.site.is_stopping()
        ):
            return RunnerSeen(is_resting=True)
        playing = self._playing[0].index if self._playing else None
        must_cut = playing is not None and record.must_be_cut(playing)
        return RunnerSeen(record.due, playing, must_cut, post.lease_left <= 0, record.over)

    @staticmethod
    def decide(s: Snapshot[RunnerConfig, RunnerSeen]) -> Verdict:
        seen = s.seen
        if seen.is_resting:
            return Idle("nothing to do")
        if seen.lease_has_ended and not seen.is_over:
            return Running("the lease has ended", do=Runner.go_it_alone)
        if seen.must_cut:
            return Running("cutting a step short", do=Runner.cut_short)
        if seen.playing is not None:
            return Running("running a step")
        if seen.due is not None:
            return Running("running a step", do=Runner.begin)
        if seen.is_over:
            return Running("ending what the plan has left running", do=Runner.finish)
        return Idle("waiting for the controller")

    async def go_it_alone(self) -> None:
        if self.config.post.lease_left <= 0:
            log.warning("the plan's controller is lost", extra={"worker": "plan"})
            self.config.post.change(Record.abandoned)

    async def cut_short(self) -> None:
        record = self.config.post.record
        if record and self._playing and record.must_be_cut(self._playing[0].index):
            self._playing[0].cut_short()

    async def begin(self) -> None:
        post = self.config.post
        index = post.record.due if post.record else None
        if index is None or self._playing:
            return
        if post.record and post.record.results[index].state == "running":
            # Whoever began it is gone.
            post.change(Record.restarted)
            return
        post.change(lambda record: record.begun(index))
        scene = StepExecution(post, index, self._kept)
        self._playing = scene, asyncio.create_task(self._play(scene))

    async def _play(self, scene: StepExecution) -> None:
        try:
            result = await scene.play()
            self.config.post.change(lambda record: record.ended(scene.index, result))
            with contextlib.suppress(OSError):
                await self.config.post.save()
        finally:
            self._playing = None
            self.wake()

    async def finish(self) -> None:
        clock = asyncio.get_running_loop().time
        while self._kept:
            if self._kept[-1].cancel():
                await wait_or_cancel(self._kept[-1:], clock() + KEPT_GRACE + 1)
            self._kept.pop()
        self.config.post.change(Record.closed)

    async def close(self) -> None:
        """The record stays as it is, and the plan goes on from there at the next start."""
        playing = [self._playing[1]] if self._playing else []
        if tasks := [task for task in (*playing, *self._kept) if task.cancel()]:
            await wait_or_cancel(tasks, asyncio.get_running_loop().time() + 0.1)
