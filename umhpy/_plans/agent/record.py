"""All that an agent remembers of a plan, and the ways in which that can change. It is pure."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

from umhpy._plans.messages import (
    BAD,
    OPEN,
    Assignment,
    Component,
    Message,
    Order,
    Result,
    Status,
    Task,
)
from umhpy._util.text import sanitize

_WAITING, _SKIPPED = Result(), Result(state="skipped")


class Record(Message):
    run: str
    assignment: Assignment
    #: One for each step.
    results: tuple[Result, ...]
    #: The desired stage, and the furthest one before the last that has been desired.
    stage: int = -1
    reached: int = -1
    #: Here or anywhere else.
    failed: bool = False
    #: The first thing that has gone wrong here.
    reason: str = ""
    hurry: bool = False
    over: bool = False
    finished: bool = False
    #: The steps that have left something running.
    keeping: tuple[int, ...] = ()
    #: What `restore` has to take back, oldest first.
    changes: tuple[dict[str, Any], ...] = ()

    @classmethod
    def of(cls, run: str, assignment: Assignment) -> Self:
        return cls(run=run, assignment=assignment, results=(_WAITING,) * len(assignment.steps))

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    @property
    def is_at_last(self) -> bool:
        return self.stage == self.assignment.last

    @property
    def due(self) -> int | None:
        """The step that is under way, or else the one that should begin."""
        ready = (
            i for i, task, now in self._steps() if now.state in OPEN and task.stage <= self.stage
        )
        return next(ready, None)

    def must_be_cut(self, index: int) -> bool:
        is_last = self.assignment.steps[index].stage == self.assignment.last
        return not is_last and (self.hurry or self.is_at_last)

    def ordered(self, order: Order) -> Self:
        if self.finished or self.over:
            return self
        record = self.but(failed=self.failed or order.failed, hurry=self.hurry or order.hurry)
        if order.over and max(order.stage, self.stage) < 0:
            return record.but(over=True, failed=True, results=(_SKIPPED,) * len(self.results))
        record = record._moved_to(self.assignment.last if order.over else order.stage)
        return record.but(over=order.over)

    def abandoned(self) -> Self:
        """Once the lease has ended."""
        if self.is_at_last:
            return self.but(over=True)
        record = self._failing("its lease ended with no word from the controller")
        return record._moved_to(self.assignment.last).but(over=True)

    def begun(self, index: int) -> Self:
        return self._with(index, Result(state="running"))

    def ended(self, index: int, result: Result) -> Self:
        record, task = self._with(index, result), self.assignment.steps[index]
        if result.state not in BAD:
            return record._settled()
        where = (
            f"{self.assignment.components[task.component]}, {self.assignment.stages[task.stage]}"
        )
        return record._failing(f"{where}: {task.kind}: {result.reason}")._settled()

    def broken(self, index: int, reason: str) -> Self:
        """What a step has left running has failed. The last stage may well bring that about."""
        if self.is_at_last or self.results[index].state != "passed":
            return self
        return self.ended(index, Result(state="failed", reason=reason))

    def restarted(self) -> Self:
        record = self
        for index, task, result in self._steps():
            if result.state == "running":
                reason = "the agent was stopped while this ran"
                if task.kind == "restore" and self.changes:
                    reason += ", so it may still have the config that was applied"
                record = record.ended(index, Result(state="unknown", reason=reason))
        for index in self.keeping:
            record = record.broken(index, "what it left running ended when the agent was stopped")
        return record.but(keeping=())

    def closed(self) -> Self:
        """The steps' keys go, as they may hold secrets."""
        steps = tuple(task.model_copy(update={"keys": {}}) for task in self.assignment.steps)
        assignment = self.assignment.model_copy(update={"steps": steps})
        return self.but(finished=True, assignment=assignment, keeping=(), changes=())

    def status(self) -> Status:
        plan = self.assignment
        cells: dict[tuple[int, int], list[tuple[Task, Result]]] = {}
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

    def _steps(self) -> Iterator[tuple[int, Task, Result]]:
        return zip(range(len(self.results)), self.assignment.steps, self.results, strict=True)

    def _with(self, index: int, result: Result) -> Self:
        return self.but(results=(*self.results[:index], result, *self.results[index + 1 :]))

    def _failing(self, reason: str) -> Self:
        return self.but(failed=True, reason=self.reason or sanitize(reason))

    def _moved_to(self, stage: int) -> Self:
        last = self.assignment.last
        if stage <= self.stage:
            return self._settled()
        if stage < last:
            return self.but(stage=stage, reached=stage)._settled()
        # `when` is decided here, once, so that the last stage does not change its mind halfway.
        failed = self.failed or any(
            task.stage < last and result.state != "passed" for _, task, result in self._steps()
        )
        unwanted = "passed" if failed else "failed"
        results = tuple(
            _SKIPPED if task.stage == last and task.when == unwanted else result
            for _, task, result in self._steps()
        )
        return self.but(stage=last, failed=failed, results=results)._settled()

    def _settled(self) -> Self:
        """After a failure, only an execution that is under way goes on before the last stage."""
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
        return self.but(results=tuple(results))

    def _empty_cell(self, stage: int) -> Result:
        is_last = stage == self.assignment.last
        if stage <= self.reached or (is_last and self.is_at_last):
            return Result(state="passed")
        return _SKIPPED if self.over or (self.failed and not is_last) else _WAITING

    def _cell(self, steps: Sequence[tuple[Task, Result]]) -> Result:
        states = {result.state for _, result in steps}
        seconds = round(sum(result.seconds for _, result in steps), 3)
        if states.intersection(OPEN):
            return _WAITING if states <= {"waiting", "skipped"} else Result(state="running")
        for number, (task, result) in enumerate(steps, 1):
            if result.state in BAD:
                reason = f"step {number} ({task.kind}): {result.reason}"
                return Result(state=result.state, reason=reason, seconds=seconds)
        if "skipped" not in states or (self.is_at_last and steps[0][0].stage == self.stage):
            return Result(state="passed", seconds=seconds)
        if "passed" in states:
            return Result(state="failed", reason="it was cut short", seconds=seconds)
        return _SKIPPED
