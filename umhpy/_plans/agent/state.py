"""An agent's state in a plan, and its transitions. This module does no I/O."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from umhpy._plans.messages import (
    UNFINISHED,
    UNSUCCESSFUL,
    AssignedStep,
    Assignment,
    Component,
    Message,
    Order,
    Result,
    Status,
)
from umhpy._util.text import sanitize

_WAITING, _SKIPPED = Result(), Result(state="skipped")


class AgentState(Message):
    """All that an agent remembers of a plan. A gateway saves it as `plan.json`."""

    run: str
    assignment: Assignment
    #: One for each step.
    results: tuple[Result, ...]
    #: The desired stage, and the furthest one before the last that has been desired.
    stage: int = -1
    reached: int = -1
    #: Whether the plan has failed, on this agent or on another.
    failed: bool = False
    #: The first thing that has gone wrong here.
    reason: str = ""
    hurry: bool = False
    over: bool = False
    finished: bool = False
    #: The indexes of the steps that have something running in the background.
    keeping: tuple[int, ...] = ()
    #: The config changes that `restore` has to undo, oldest first.
    changes: tuple[dict[str, Any], ...] = ()

    @classmethod
    def of(cls, run: str, assignment: Assignment) -> Self:
        return cls(run=run, assignment=assignment, results=(_WAITING,) * len(assignment.steps))

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    @property
    def is_at_last(self) -> bool:
        return self.stage == self.assignment.last

    @property
    def due(self) -> int | None:
        """The index of the running step, or else of the one that should start."""
        ready = (
            i
            for i, task, now in self._steps()
            if now.state in UNFINISHED and task.stage <= self.stage
        )
        return next(ready, None)

    def must_cancel(self, index: int) -> bool:
        is_last = self.assignment.steps[index].stage == self.assignment.last
        return not is_last and (self.hurry or self.is_at_last)

    def with_order(self, order: Order) -> Self:
        if self.finished or self.over:
            return self
        state = self.replace(failed=self.failed or order.failed, hurry=self.hurry or order.hurry)
        if order.over and max(order.stage, self.stage) < 0:
            return state.replace(over=True, failed=True, results=(_SKIPPED,) * len(self.results))
        state = state._moved_to(self.assignment.last if order.over else order.stage)
        return state.replace(over=order.over)

    def abandoned(self) -> Self:
        """The state after the lease has ended: the agent runs the last stage on its own."""
        if self.is_at_last:
            return self.replace(over=True)
        state = self._failing("its lease ended with no word from the controller")
        return state._moved_to(self.assignment.last).replace(over=True)

    def step_started(self, index: int) -> Self:
        return self._with(index, Result(state="running"))

    def ended(self, index: int, result: Result) -> Self:
        state, task = self._with(index, result), self.assignment.steps[index]
        if result.state not in UNSUCCESSFUL:
            return state._skip_after_failure()
        where = (
            f"{self.assignment.components[task.component]}, {self.assignment.stages[task.stage]}"
        )
        return state._failing(f"{where}: {task.kind}: {result.reason}")._skip_after_failure()

    def background_failed(self, index: int, reason: str) -> Self:
        """Fails a step whose background work failed, unless the last stage may have ended it."""
        if self.is_at_last or self.results[index].state != "passed":
            return self
        return self.ended(index, Result(state="failed", reason=reason))

    def restarted(self) -> Self:
        state = self
        for index, task, result in self._steps():
            if result.state == "running":
                reason = "the agent was stopped while this ran"
                if task.kind == "restore" and self.changes:
                    reason += ", so it may still have the config that was applied"
                state = state.ended(index, Result(state="unknown", reason=reason))
        for index in self.keeping:
            state = state.background_failed(
                index, "its background work ended when the agent was stopped"
            )
        return state.replace(keeping=())

    def closed(self) -> Self:
        """The final state. The steps' keys are dropped, because they may hold secrets."""
        steps = tuple(task.model_copy(update={"keys": {}}) for task in self.assignment.steps)
        assignment = self.assignment.model_copy(update={"steps": steps})
        return self.replace(finished=True, assignment=assignment, keeping=(), changes=())

    def status(self) -> Status:
        plan = self.assignment
        cells: dict[tuple[int, int], list[tuple[AssignedStep, Result]]] = {}
        for _, task, result in self._steps():
            cells.setdefault((task.stage, task.component), []).append((task, result))
        empty = [self._empty_cell(at) for at in range(len(plan.stages))]
        components = [
            Component(
                name=name,
                stages={
                    stage: self._cell(cells[at, each]) if (at, each) in cells else empty[at]
                    for at, stage in enumerate(plan.stages)
                },
            )
            for each, name in enumerate(plan.components)
        ]
        return Status(
            name=plan.name,
            agent=plan.agent,
            stages=plan.stages,
            stage=plan.stages[self.stage] if self.stage >= 0 else None,
            outcome="running" if not self.finished else "failed" if self.failed else "passed",
            reason=self.reason,
            components=tuple(components),
        )

    def _steps(self) -> Iterator[tuple[int, AssignedStep, Result]]:
        return zip(range(len(self.results)), self.assignment.steps, self.results, strict=True)

    def _with(self, index: int, result: Result) -> Self:
        return self.replace(results=(*self.results[:index], result, *self.results[index + 1 :]))

    def _failing(self, reason: str) -> Self:
        return self.replace(failed=True, reason=self.reason or sanitize(reason))

    def _moved_to(self, stage: int) -> Self:
        last = self.assignment.last
        if stage <= self.stage:
            return self._skip_after_failure()
        if stage < last:
            return self.replace(stage=stage, reached=stage)._skip_after_failure()
        # `when` is decided here, once, so that the last stage sees one outcome throughout.
        failed = self.failed or any(
            task.stage < last and result.state != "passed" for _, task, result in self._steps()
        )
        unwanted = "passed" if failed else "failed"
        results = tuple(
            _SKIPPED if task.stage == last and task.when == unwanted else result
            for _, task, result in self._steps()
        )
        return self.replace(stage=last, failed=failed, results=results)._skip_after_failure()

    def _skip_after_failure(self) -> Self:
        """Skips the steps before the last stage, except those of a component that is mid-stage."""
        if not self.failed:
            return self
        results = list(self.results)
        under_way, may_go_on = None, not (self.hurry or self.is_at_last)
        for index, task, result in self._steps():
            execution = (task.stage, task.component)
            if result.state != "waiting":
                under_way = execution if result.state in ("running", "passed") else None
            elif task.stage < self.assignment.last and not (may_go_on and execution == under_way):
                results[index] = _SKIPPED
        return self.replace(results=tuple(results))

    def _empty_cell(self, stage: int) -> Result:
        is_last = stage == self.assignment.last
        if stage <= self.reached or (is_last and self.is_at_last):
            return Result(state="passed")
        return _SKIPPED if self.over or (self.failed and not is_last) else _WAITING

    def _cell(self, steps: Sequence[tuple[AssignedStep, Result]]) -> Result:
        states = {result.state for _, result in steps}
        seconds = round(sum(result.seconds for _, result in steps), 3)
        if states.intersection(UNFINISHED):
            return _WAITING if states <= {"waiting", "skipped"} else Result(state="running")
        for number, (task, result) in enumerate(steps, 1):
            if result.state in UNSUCCESSFUL:
                reason = f"step {number} ({task.kind}): {result.reason}"
                return Result(state=result.state, reason=reason, seconds=seconds)
        if "skipped" not in states or (self.is_at_last and steps[0][0].stage == self.stage):
            return Result(state="passed", seconds=seconds)
        if "passed" in states:
            return Result(state="failed", reason="it was cut short", seconds=seconds)
        return _SKIPPED
