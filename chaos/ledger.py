"""The record of what was observed outside the gateway. All times are on the monotonic clock."""

import asyncio
import time
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

from chaos.device import GOOD

now = time.monotonic
#: A delay of the checker or the API that is longer than this is recorded as a stall.
STALL = 0.25


@dataclass(slots=True)
class Reply:
    """A PLC's reply with a new number."""

    at: float
    #: proper, split, late or garbage.
    mode: str
    #: When the poll's next request arrived, which proves that the gateway accepted this reply.
    read_at: float | None = None

    @property
    def is_good(self) -> bool:
        return self.mode in GOOD


class Sent(NamedTuple):
    """A value on its way from the gateway to a broker."""

    output: str
    bridge: str
    tag: str
    value: object
    timestamp_ms: int
    at: float


class StatusSample(NamedTuple):
    """One answer of the gateway's API."""

    asked_at: float
    at: float
    green: frozenset[str]


class Span(NamedTuple):
    start: float
    end: float


class Termination(NamedTuple):
    at: float
    bridges: tuple[str, ...]
    #: What was read in this many seconds before it may be lost.
    window: float
    why: str


@dataclass
class Ledger:
    replies: dict[str, dict[int, Reply]] = field(default_factory=lambda: defaultdict(dict))
    #: When each PLC gave a good reply to a poll's second request, whose values have no number.
    second_replies: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    sent: list[Sent] = field(default_factory=list)
    #: By output, bridge and tag: when each number was first acknowledged, in that order.
    acknowledged: dict[tuple[str, str, str], dict[int, float]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    #: When each output's broker acknowledged anything at all.
    acks: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    #: When it acknowledged a message other than `online` after a pause of over a second.
    resumed: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    #: Each command's bridge by its value, how often a PLC ran it, and its results.
    commands: dict[int, str] = field(default_factory=dict)
    ran: Counter[tuple[str, int]] = field(default_factory=Counter)
    results: dict[int, set[str]] = field(default_factory=lambda: defaultdict(set))
    status_samples: list[StatusSample] = field(default_factory=list)
    terminations: list[Termination] = field(default_factory=list)
    #: When the config of each bridge was being changed, while it ran in the main process.
    edits: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))
    #: When the store was first damaged, and between which samples it reported a loss.
    damaged_at: float | None = None
    losses_shown: list[Span] = field(default_factory=list)
    #: Pairs of a time, and the offset of the gateway's wall clock from then on.
    clocks: list[tuple[float, float]] = field(default_factory=list)
    #: They are sorted by their ends.
    stalls: list[Span] = field(default_factory=list)
    #: Failures other than the four invariants, such as a crash.
    errors: list[str] = field(default_factory=list)
    began: float = field(default_factory=now)

    def stalled(self, start: float, end: float) -> float:
        """Returns for how many seconds of this period the checker or the API was stalled."""
        total, first = 0.0, bisect_right(self.stalls, start, key=attrgetter("end"))
        for stall in sorted(s for s in self.stalls[first:] if s.start < end):
            total += max(min(stall.end, end) - max(stall.start, start), 0)
            start = max(start, stall.end)
        return total

    async def watch_for_stalls(self) -> None:
        while True:
            due = now() + 0.05
            await asyncio.sleep(0.05)
            if now() - due > STALL:
                self.stalls.append(Span(due, now()))


async def until(condition: Callable[[], object], within: float) -> bool:
    """Returns whether the condition became true in time."""
    deadline = now() + within
    while not condition():
        if now() > deadline:
            return False
        await asyncio.sleep(0.03)
    return True
