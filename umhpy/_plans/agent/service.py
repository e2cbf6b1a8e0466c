"""An agent's desired state, as controllers have set it, and the facts that it has to remember."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from umhpy._config.problems import Place, suggest
from umhpy._config.validation import Validator
from umhpy._plans.agent.record import Record
from umhpy._plans.gateway import Gateway
from umhpy._plans.messages import Answer, Offer, Order, Refusal, Task
from umhpy._plans.output_buffer import Output
from umhpy._plans.state_file import StateFile
from umhpy._plugin.step import Step
from umhpy._util.errors import format_error
from umhpy._util.signal import Signal
from umhpy._util.text import sanitize


@dataclass(frozen=True)
class Site:
    """Where an agent runs."""

    shelf: StateFile[Record]
    kinds: Mapping[str, type[Step]]
    folder: Path
    gateway: Gateway
    may_exec: Callable[[], bool] = lambda: True
    #: A step that began now would be used up for nothing.
    is_stopping: Callable[[], bool] = lambda: False


class AgentService:
    """`take` and `order` raise Refusal."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.ticket = secrets.token_hex(16)
        self.output = Output()
        #: Fires when the record changes.
        self.changed = Signal()
        #: Why the record on the disk is not the present one.
        self.trouble: str | None = None
        self._clock = asyncio.get_running_loop().time
        self._serial = -1
        self._saved: Record | None = None
        try:
            self._saved = site.shelf.load()
        except (OSError, ValueError) as error:
            self.trouble = f"cannot read {site.shelf.path}: {format_error(error)}"
        self.record = self._saved
        if self.record:
            self.change(Record.restarted)
        # After a restart the controller gets a whole lease to speak up.
        self._renewed_at = self._clock()

    @property
    def is_busy(self) -> bool:
        return self.record is not None and not self.record.finished

    @property
    def lease_left(self) -> float:
        lease = self.record.assignment.lease if self.record else 0.0
        return self._renewed_at + lease - self._clock()

    @property
    def is_saved(self) -> bool:
        return self.record is self._saved

    def change(self, how: Callable[[Record], Record]) -> None:
        assert self.record
        if (new := how(self.record)) != self.record:
            self.record = new
            self.changed.fire()

    async def save(self) -> None:
        """Raises OSError."""
        if (record := self.record) and not self.is_saved:
            try:
                await self.site.shelf.save(record)
            except OSError as error:
                self.trouble = f"cannot keep the plan's record: {format_error(error)}"
                raise
            self._saved, self.trouble = record, None

    def step_of(self, task: Task) -> Step:
        """Raises Refusal."""
        if not (kind := self.site.kinds.get(task.kind)):
            hint = suggest(task.kind, self.site.kinds)
            raise Refusal(422, f"this gateway has no step {task.kind}; {hint}")
        # First, as even checking its keys may look at files.
        if kind.needs_exec and not self.site.may_exec():
            raise Refusal(
                403, f"{task.kind} needs `plans: {{exec: true}}` in this gateway's config"
            )
        validator = Validator(files_must_exist=False)
        step = validator.validate(kind, task.keys, Place(str(self.site.folder / "plan")), task.kind)
        if step is None:
            raise Refusal(422, sanitize(validator.problems[0].cause))
        return step

    async def take(self, run: str, offer: Offer) -> None:
        """Starts the lease, and no step."""
        before = self.record
        if before and before.run == run:
            return
        if before and not before.finished:
            raise Refusal(409, f"it is busy with the plan {before.assignment.name}")
        if offer.ticket != self.ticket:
            raise Refusal(412, "this ticket is used up")
        for task in offer.assignment.steps:
            self.step_of(task)
        self.record, self.output = Record.of(run, offer.assignment), Output()
        self.ticket, self._serial, self._renewed_at = secrets.token_hex(16), -1, self._clock()
        self.changed.fire()
        try:
            await self.save()
        except OSError:
            self.change(lambda record: record.ordered(Order(serial=0, stage=-1, over=True)))
            raise Refusal(503, self.trouble or "") from None

    async def order(self, run: str, order: Order) -> Answer:
        if not (self.record and self.record.run == run):
            if order.over:
                # Its offer may still be on the way.
                self.ticket = secrets.token_hex(16)
            raise Refusal(404, "it does not know this run")
        if order.stage > self.record.assignment.last:
            raise Refusal(422, "the plan has no such stage")
        if self.lease_left <= 0 and not self.record.over:
            self.change(Record.abandoned)
        if order.serial > self._serial:
            self._serial, self._renewed_at = order.serial, self._clock()
            self.change(lambda record: record.ordered(order))
        output, missed, cursor = self.output.after(order.cursor)
        answer = Answer(
            plan=self.record.status(),
            serial=self._serial,
            steps=self.record.results,
            output=output,
            missed=missed,
            cursor=cursor,
        )
        # What the controller has been told then still holds after a restart.
        with contextlib.suppress(OSError):
            await self.save()
        return answer
