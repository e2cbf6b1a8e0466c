"""Receives a controller's offers and orders, and keeps the agent's state and lease."""

import asyncio
import contextlib
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from umhpy._config.problems import Place, suggest
from umhpy._config.validation import Validator
from umhpy._plans.agent.state import AgentState
from umhpy._plans.gateway import Gateway
from umhpy._plans.messages import AgentRejected, Answer, AssignedStep, Offer, Order
from umhpy._plans.output_buffer import OutputBuffer
from umhpy._plans.state_file import StateFile
from umhpy._plugin.step import Step
from umhpy._util.errors import format_error
from umhpy._util.signal import Signal
from umhpy._util.text import sanitize


@dataclass(frozen=True)
class AgentHost:
    """What an agent needs from the gateway or controller that it runs in."""

    state_file: StateFile[AgentState]
    kinds: Mapping[str, type[Step]]
    folder: Path
    gateway: Gateway
    may_exec: Callable[[], bool] = lambda: True
    #: While this is true no step starts, because it would be interrupted and never run again.
    is_stopping: Callable[[], bool] = lambda: False


class AgentService:
    """Owns the agent's state. `take` and `order` raise AgentRejected."""

    def __init__(self, host: AgentHost) -> None:
        self.host = host
        self.ticket = secrets.token_hex(16)
        self.output = OutputBuffer()
        #: Fires when the state changes.
        self.changed = Signal()
        #: Why the state could not be loaded or saved.
        self.error: str | None = None
        self._clock = asyncio.get_running_loop().time
        self._serial = -1
        self._saved: AgentState | None = None
        try:
            self._saved = host.state_file.load()
        except (OSError, ValueError) as error:
            self.error = f"cannot read {host.state_file.path}: {format_error(error)}"
        self.state = self._saved
        if self.state:
            self.change(AgentState.restarted)
        # After a restart the controller gets a whole lease to send its next order.
        self._renewed_at = self._clock()

    @property
    def is_busy(self) -> bool:
        return self.state is not None and not self.state.finished

    @property
    def lease_left(self) -> float:
        lease = self.state.assignment.lease if self.state else 0.0
        return self._renewed_at + lease - self._clock()

    @property
    def is_saved(self) -> bool:
        return self.state is self._saved

    def change(self, how: Callable[[AgentState], AgentState]) -> None:
        assert self.state
        if (new := how(self.state)) != self.state:
            self.state = new
            self.changed.fire()

    async def save(self) -> None:
        """Saves the state if it has changed. Raises OSError."""
        if (state := self.state) and not self.is_saved:
            try:
                await self.host.state_file.save(state)
            except OSError as error:
                self.error = f"cannot save the plan's state: {format_error(error)}"
                raise
            self._saved, self.error = state, None

    def step_of(self, task: AssignedStep) -> Step:
        """Validates a step's keys, and checks that it may run here. Raises AgentRejected."""
        if not (kind := self.host.kinds.get(task.kind)):
            hint = suggest(task.kind, self.host.kinds)
            raise AgentRejected(422, f"this gateway has no step {task.kind}; {hint}")
        # This comes first, because even checking its keys may look at files.
        if kind.needs_exec and not self.host.may_exec():
            raise AgentRejected(
                403, f"{task.kind} needs `plans: {{exec: true}}` in this gateway's config"
            )
        validator = Validator(files_must_exist=False)
        step = validator.validate(kind, task.keys, Place(str(self.host.folder / "plan")), task.kind)
        if step is None:
            raise AgentRejected(422, sanitize(validator.problems[0].cause))
        return step

    async def take(self, run: str, offer: Offer) -> None:
        """Accepts an offer and starts the lease. No step runs before an order says so."""
        before = self.state
        if before and before.run == run:
            return
        if before and not before.finished:
            raise AgentRejected(409, f"it is busy with the plan {before.assignment.name}")
        if offer.ticket != self.ticket:
            raise AgentRejected(412, "this ticket is used up")
        for task in offer.assignment.steps:
            self.step_of(task)
        self.state, self.output = AgentState.of(run, offer.assignment), OutputBuffer()
        self.ticket, self._serial, self._renewed_at = secrets.token_hex(16), -1, self._clock()
        self.changed.fire()
        try:
            await self.save()
        except OSError:
            self.change(lambda state: state.with_order(Order(serial=0, stage=-1, over=True)))
            raise AgentRejected(503, self.error or "") from None

    async def order(self, run: str, order: Order) -> Answer:
        if not (self.state and self.state.run == run):
            if order.over:
                # The run's offer may still be on its way. A new ticket makes it invalid.
                self.ticket = secrets.token_hex(16)
            raise AgentRejected(404, "it does not know this run")
        if order.stage > self.state.assignment.last:
            raise AgentRejected(422, "the plan has no such stage")
        if self.lease_left <= 0 and not self.state.over:
            self.change(AgentState.abandoned)
        if order.serial > self._serial:
            self._serial, self._renewed_at = order.serial, self._clock()
            self.change(lambda state: state.with_order(order))
        output, missed, cursor = self.output.after(order.cursor)
        answer = Answer(
            plan=self.state.status(),
            serial=self._serial,
            steps=self.state.results,
            output=output,
            missed=missed,
            cursor=cursor,
        )
        # Saving first makes sure that the answer still holds after a restart.
        with contextlib.suppress(OSError):
            await self.save()
        return answer
