"""Where a plan stands as a whole, and when it moves on. It is pure."""

from collections.abc import Mapping
from typing import NamedTuple, Self

from umhpy._plans.messages import OPEN, Message, Order, Result, Status


class Sighting(NamedTuple):
    """What the controller knows of an agent."""

    #: Its last answer.
    status: Status | None = None
    #: Why the last request has had no answer, if so.
    error: str | None = None
    #: It has been silent for longer than its lease, or has refused the plan.
    is_lost: bool = False


class RunState(Message):
    run: str
    name: str
    stages: tuple[str, ...]
    #: With their components.
    agents: dict[str, tuple[str, ...]]
    lease: float
    started_ms: int
    #: The desired stage, and the furthest one before the last that has been desired.
    stage: int = -1
    reached: int = -1
    #: The first thing that has gone wrong.
    reason: str = ""
    #: What the agents are told. It stands still during the last stage, whose `when` it decides.
    failed: bool = False
    hurry: bool = False
    over: bool = False

    @property
    def last(self) -> int:
        return len(self.stages) - 1

    @property
    def order(self) -> Order:
        return Order(
            serial=0, stage=self.stage, failed=self.failed, hurry=self.hurry, over=self.over
        )

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def failing(self, reason: str) -> Self:
        failed = self.failed or self.stage < self.last
        return self.but(reason=self.reason or reason, failed=failed)

    def resumed(self) -> Self:
        """By a new controller. It never passes, or an old run's green would stand for a new one."""
        return self.failing("the controller was ended")

    def following(self, agents: Mapping[str, Sighting], interrupts: int) -> Self:
        """What the course should be, given what is seen."""
        if self.over:
            return self
        course = self
        for name, agent in agents.items():
            if agent.status and agent.status.reason:
                course = course.failing(f"{name}: {agent.status.reason}")
            elif agent.is_lost and not self._is_done(agent, self.last):
                course = course.failing(f"{name}: {agent.error}")
        if interrupts and self.stage < self.last:
            course = course.failing("it was interrupted").but(hurry=interrupts > 1)
        if self.stage < 0 and course.failed:
            return course.but(over=True)
        # One that has just fallen silent may be dead, which the next stage should not build on.
        if not all(
            a.is_lost or (not a.error and self._is_done(a, self.stage)) for a in agents.values()
        ):
            return course
        if self.stage == self.last:
            return course.but(over=True, failed=bool(course.reason))
        stage = self.last if course.failed else self.stage + 1
        return course.but(stage=stage, reached=self.reached if stage == self.last else stage)

    def has_ended(self, agents: Mapping[str, Sighting]) -> bool:
        return self.over and all(
            agent.is_lost or (agent.status and agent.status.outcome != "running")
            for agent in agents.values()
        )

    def cell(self, agent: Sighting, component: str, at: int) -> Result:
        """As the agent has reported it, and else as far as can be told."""
        components = agent.status.components if agent.status else ()
        told = next(
            (c.stages.get(self.stages[at]) for c in components if c.name == component), None
        )
        if told and (told.state not in OPEN or not agent.is_lost):
            return told
        if self.over and not self.failed:
            # An earlier controller has seen it pass.
            return Result(state="passed")
        if at <= self.reached or at == self.stage:
            return Result(state="unknown", reason=agent.error or "") if agent.is_lost else Result()
        return (
            Result(state="skipped") if self.over or (self.failed and at < self.last) else Result()
        )

    def _is_done(self, agent: Sighting, stage: int) -> bool:
        if not agent.status:
            return False
        return stage < 0 or agent.status.is_done_with(self.stages[stage])
