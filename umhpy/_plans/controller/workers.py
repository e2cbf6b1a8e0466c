"""The controller's workers: one that moves the plan on, and a link to each agent."""

import asyncio
import logging
import math
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from umhpy._plans.controller.run_state import RunState, Sighting
from umhpy._plans.controller.transports import Wire
from umhpy._plans.messages import GRACE, Answer, Assignment, Order, Refusal, Unreachable
from umhpy._plans.output_buffer import tidy
from umhpy._runtime.verdict import Degraded, Idle, Running, Starting, Stopped, Verdict
from umhpy._runtime.worker import Child, Snapshot, Worker
from umhpy._util.errors import format_error
from umhpy._util.signal import Signal
from umhpy._util.text import count, sanitize

log = logging.getLogger("umhpy")

#: Of each component and stage, for the reports.
KEPT_LINES = 200
# How long an agent may be out of reach before the plan has begun.
_PATIENCE = 3.0


class Contact:
    """What has come of the requests to one agent."""

    def __init__(self, name: str, wire: Wire, assignment: Assignment | None) -> None:
        """Without an assignment, it has been offered by an earlier controller."""
        self.name, self.wire, self.assignment = name, wire, assignment
        self.answer: Answer | None = None
        self.output: dict[tuple[str, str], deque[str]] = defaultdict(
            lambda: deque(maxlen=KEPT_LINES)
        )
        self.serial = 0
        self.is_taken = assignment is None
        self.error: str | None = None
        #: It has said that it will not run the plan.
        self.has_refused = False
        #: When each request began that has gone unanswered: the first, and the latest.
        self.silence: tuple[float, float] | None = None

    def sighting(self, lease: float) -> Sighting:
        # By the time that it counts as lost, it has ended its step by itself.
        limit = lease + GRACE if self.is_taken else _PATIENCE
        # Not by the clock, which also runs while the controller is suspended and asks nobody.
        is_lost = self.has_refused or bool(
            self.silence and self.silence[1] - self.silence[0] > limit
        )
        return Sighting(self.answer.plan if self.answer else None, self.error, is_lost)


@dataclass(eq=False)
class Run:
    course: RunState
    contacts: dict[str, Contact]
    #: Raises OSError.
    save: Callable[[RunState], Awaitable[None]]
    #: Takes an agent's name, a component's and a line.
    show: Callable[[str, str, str], None]
    #: The workers of the local agents.
    agents: dict[str, Child] = field(default_factory=dict)
    #: It was begun by a controller that has been ended.
    is_resumed: bool = False
    interrupts: int = 0
    changed: Signal = field(default_factory=Signal)

    def sightings(self) -> dict[str, Sighting]:
        return {name: each.sighting(self.course.lease) for name, each in self.contacts.items()}


class RunSeen(NamedTuple):
    course: RunState
    agents: dict[str, Sighting]
    interrupts: int


class Controller(Worker[Run, RunSeen]):
    interval = 0.05

    async def run(self) -> None:
        with self.config.changed.calling(self.wake):
            await asyncio.Event().wait()

    async def observe(self) -> RunSeen:
        return RunSeen(self.config.course, self.config.sightings(), self.config.interrupts)

    def children(self, s: Snapshot[Run, RunSeen]) -> Mapping[str, Child]:
        run, order = s.config, s.seen.course.order
        local = {f"local/{number}": child for number, child in enumerate(run.agents.values())}
        return local | {
            f"links/{number}": Child(Link, LinkConfig(run, contact, order))
            for number, contact in enumerate(run.contacts.values())
        }

    @staticmethod
    def decide(s: Snapshot[Run, RunSeen]) -> Verdict:
        course, agents, interrupts = s.seen
        if course.has_ended(agents):
            return Stopped(course.reason or "every stage has passed")
        do = Controller.move_on if course.following(agents, interrupts) != course else None
        if s.children.degraded:
            return Degraded(s.children.why, do)
        return Running(course.stages[course.stage] if course.stage >= 0 else "beginning", do)

    async def move_on(self) -> None:
        run = self.config
        course = run.course.following(run.sightings(), run.interrupts)
        try:
            await run.save(course)
        except OSError as error:
            # A later controller would only find an earlier course, which no agent goes back to.
            log.warning("cannot note the plan's progress: %s", format_error(error))
        run.course = course
        run.changed.fire()


@dataclass(frozen=True)
class LinkConfig:
    run: Run
    contact: Contact
    order: Order


class LinkSeen(NamedTuple):
    agent: Sighting
    is_taken: bool
    has_refused: bool


class Link(Worker[LinkConfig, LinkSeen]):
    """Tells its agent the desired stage again and again, which also renews the lease."""

    start_timeout = action_timeout = math.inf

    def __init__(self, config: LinkConfig) -> None:
        super().__init__(config)
        self.interval = config.contact.wire.interval

    async def observe(self) -> LinkSeen:
        contact = self.config.contact
        agent = contact.sighting(self.config.run.course.lease)
        return LinkSeen(agent, contact.is_taken, contact.has_refused)

    @staticmethod
    def decide(s: Snapshot[LinkConfig, LinkSeen]) -> Verdict:
        agent, name = s.seen.agent, s.config.contact.name
        if agent.status and agent.status.outcome != "running":
            return Idle(f"{name} has finished")
        if s.seen.has_refused:
            return Idle(f"{name} takes no part")
        do = Link.tell if s.seen.is_taken or s.config.order.over else Link.offer
        if agent.error:
            return Degraded(agent.error, do)
        return Running(f"{name} answers", do) if agent.status else Starting(f"asking {name}", do)

    async def offer(self) -> None:
        contact, run = self.config.contact, self.config.run.course.run

        async def ask() -> None:
            assert contact.assignment
            await contact.wire.offer(run, contact.assignment)
            contact.is_taken = True

        # Only a ticket that was used up meanwhile is worth another try.
        await self._attempt(ask, is_final=lambda status: status != 412)

    async def tell(self) -> None:
        contact, run = self.config.contact, self.config.run

        async def ask() -> None:
            contact.serial += 1
            mark = {
                "serial": contact.serial,
                "cursor": contact.answer.cursor if contact.answer else "",
            }
            answer = await contact.wire.order(
                run.course.run, self.config.order.model_copy(update=mark)
            )
            # It may have heard higher ones, from a controller before this one.
            contact.answer, contact.serial = answer, max(contact.serial, answer.serial)
            contact.is_taken = True
            self._gather(answer)

        await self._attempt(ask, is_final=lambda status: status == 404)

    async def close(self) -> None:
        self.config.contact.wire.close()

    async def _attempt(
        self, ask: Callable[[], Awaitable[None]], is_final: Callable[[int], bool]
    ) -> None:
        contact, began = self.config.contact, asyncio.get_running_loop().time()
        try:
            await ask()
        except (Refusal, Unreachable) as error:
            contact.has_refused = isinstance(error, Refusal) and is_final(error.status)
            contact.error = sanitize(str(error))
            contact.silence = (contact.silence[0] if contact.silence else began, began)
        else:
            contact.error = contact.silence = None
        self.config.run.changed.fire()

    def _gather(self, answer: Answer) -> None:
        contact, run = self.config.contact, self.config.run
        if answer.missed:
            run.show(contact.name, "", f"[{count(answer.missed, 'line')} left out]")
        for line in answer.output:
            if (
                line.component in run.course.agents[contact.name]
                and line.stage in run.course.stages
            ):
                contact.output[line.stage, line.component].append(text := tidy(line.text))
                run.show(contact.name, line.component, text)
