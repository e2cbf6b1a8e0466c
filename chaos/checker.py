"""Checks the four invariants against the ledger. docs/faults.md describes them."""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from operator import itemgetter

from chaos.config import BRIDGES, IN_CHILD, INTERVAL, OUTPUTS, SERIAL, STABLE_TAGS
from chaos.device import TIMEOUT, origin_of
from chaos.ledger import Ledger, Reply, Sent, Span

#: docs/store.md: a value is safe from kill -9 this long after it was read.
KILL_WINDOW = 0.1
#: docs/mqtt.md: replies this close together share a timestamp.
_SAME_TIME = 0.1
#: docs/mqtt.md and docs/processes.md: a silent broker or child is degraded after this long.
_SILENCE = 3.0
#: docs/workers.md: a worker sees that at its next cycle.
_CYCLE = 1.0
# This allows for reading two clocks one after the other, and for whole milliseconds.
_ROUNDING = 0.02

#: When data last began to wait, given the present time. It is that time if none waits.
Waiting = Callable[[float], float]


class Checker:
    def __init__(self, ledger: Ledger, until: float) -> None:
        """Every value that was read before `until` must have been delivered."""
        self._ledger = ledger
        self._until = until
        #: The values that were lost as the docs allow, by cause.
        self.allowed_losses = Counter[str]()
        self.expected = 0
        #: The longest that each kind of worker was green without data.
        self.longest_green: dict[str, float] = {}

    def violations(self) -> dict[str, list[str]]:
        return {
            "lost": list(self._lost()),
            "wrong": [*self._wrong_values(), *self._out_of_order(), *self._wrong_commands()],
            "twice": [
                f"{bridge} ran command {value} {times} times"
                for (bridge, value), times in self._ledger.ran.items()
                if times > 1
            ],
            "green": list(self._green()),
            "errors": self._ledger.errors,
        }

    def _format_time(self, at: float) -> str:
        return f"{at - self._ledger.began:.2f} s"

    def _lost(self) -> Iterator[str]:
        for output, bridge, tag in product(OUTPUTS, BRIDGES, STABLE_TAGS):
            acknowledged, overtaken_at = self._ledger.acknowledged[output, bridge, tag], math.inf
            edits = list(self._ledger.edits[bridge])
            for number, reply in reversed(self._ledger.replies[bridge].items()):
                overtaken_at = acknowledged.get(number, overtaken_at)
                if not (reply.is_good and reply.read_at and reply.read_at < self._until):
                    continue
                self.expected += 1
                if number in acknowledged:
                    continue
                if why := self._allowed_cause(bridge, reply.read_at, overtaken_at, edits):
                    self.allowed_losses[why] += 1
                else:
                    read = self._format_time(reply.read_at)
                    yield f"{output} never got {bridge}/{tag} number {number}, read at {read}"

    def _allowed_cause(
        self, bridge: str, read_at: float, overtaken_at: float, edits: list[Span]
    ) -> str | None:
        ledger = self._ledger
        for termination in ledger.terminations:
            # The PLC may note a request a little after its sender has died.
            if (
                bridge in termination.bridges
                and -_CYCLE < termination.at - read_at <= termination.window
            ):
                return termination.why
        # This covers only the backlog at the time when the store reported the damage.
        if ledger.damaged_at and ledger.damaged_at < overtaken_at:
            for shown in ledger.losses_shown:
                if read_at < shown.end and shown.start < overtaken_at + _CYCLE:
                    return "a damaged store, shown"
        # Each edit cancels one poll at most.
        for edit in edits:
            if edit.start < read_at < edit.end:
                edits.remove(edit)
                return "an edit in mid-poll"
        return None

    def _wrong_values(self) -> Iterator[str]:
        for sent in self._ledger.sent:
            if why := self._value_error(sent):
                what = f"{sent.bridge}/{sent.tag} = {sent.value!r}"
                yield f"{sent.output} got {what} at {self._format_time(sent.at)}: {why}"

    def _value_error(self, sent: Sent) -> str | None:
        if type(sent.value) is not int or sent.bridge not in BRIDGES:
            return "no PLC has such a value"
        if sent.tag in ("go", "zero"):
            has_run = sent.tag == "go" and (sent.bridge, sent.value) in self._ledger.ran
            return None if has_run or not sent.value else "the register never held it"
        number, plc, slot = origin_of(sent.value)
        if plc != BRIDGES.index(sent.bridge) or not sent.tag.endswith(f"_{slot}"):
            return "it belongs to another tag"
        if not (reply := self._ledger.replies[sent.bridge].get(number)):
            return "it was never served"
        is_allowed = reply.mode == "late" and self._ledger.stalled(reply.at, reply.at + 3 * TIMEOUT)
        if not (reply.is_good or is_allowed):
            return f"its reply was {reply.mode}"
        if not self._is_on_time(sent, reply):
            return f"stamped {sent.timestamp_ms}, but read at {self._format_time(reply.at)}"
        return None

    def _is_on_time(self, sent: Sent, reply: Reply) -> bool:
        clocks = self._ledger.clocks
        start, end = reply.at - _SAME_TIME - _ROUNDING, (reply.read_at or sent.at) + _ROUNDING
        first, last = (bisect_right(clocks, at, key=itemgetter(0)) for at in (start, end))
        offsets = (offset for _, offset in clocks[max(first - 1, 0) : last])
        return any(start <= sent.timestamp_ms / 1000 - offset <= end for offset in offsets)

    def _out_of_order(self) -> Iterator[str]:
        for (output, bridge, tag), numbers in self._ledger.acknowledged.items():
            highest = 0
            for number, at in numbers.items() if "_" in tag else ():
                if number < highest:
                    what = f"{bridge}/{tag} number {number} after {highest}"
                    yield f"{output} first got {what}, at {self._format_time(at)}"
                highest = max(highest, number)

    def _wrong_commands(self) -> Iterator[str]:
        ledger = self._ledger
        for bridge, value in ledger.ran:
            if ledger.commands.get(value) != bridge:
                yield f"{bridge} ran command {value}, which nobody gave it"
        for value, results in ledger.results.items():
            has_run = (ledger.commands.get(value), value) in ledger.ran
            if (untrue := "expired" if has_run else "confirmed") in results:
                yield f"command {value} is {untrue}, but did{'' if has_run else ' not'} run"

    def _green(self) -> Iterator[str]:
        ledger = self._ledger
        served = {bridge: sorted(_arrivals(ledger.replies[bridge].values())) for bridge in BRIDGES}
        any_served = sorted(at for times in served.values() for at in times)
        # The wait for an acknowledgement begins once the value is stored and sent.
        for_output = KILL_WINDOW + _SILENCE + _CYCLE
        for output in OUTPUTS:
            waiting = _first_after(any_served, _last_of(ledger.acks[output]))
            yield from self._too_long("output", {f"outputs/{output}"}, waiting, for_output)
        for bridge in BRIDGES:
            path, is_in_child = f"bridges/{bridge}", bridge in IN_CHILD
            limit = (_SILENCE if is_in_child else INTERVAL + TIMEOUT) + _CYCLE
            kind = "bridge in a child" if is_in_child else "bridge"
            if bridge == SERIAL:
                # docs/modbus.md: a garbled reply, such as to a command's read-back, delays the
                # next poll by the timeout and the quiet period.
                kind, limit = "serial bridge", limit + 2 * TIMEOUT
            replied = sorted([*served[bridge], *self._second_arrivals(bridge)])
            yield from self._too_long(kind, {path}, _last_of(replied), limit)
            for output in OUTPUTS:
                # This bridge's values may be stuck while its PLC and the broker both answer.
                # A broker that resumes acknowledges older messages first, and may stop again.
                own = ledger.acknowledged[output, bridge, STABLE_TAGS[0]].values()
                arrived = _last_of(sorted([*own, *ledger.resumed[output]]))
                for paths in ({path, f"outputs/{output}"}, {"instance"}):
                    yield from self._too_long("end to end", paths, arrived, for_output + _CYCLE)

    def _second_arrivals(self, bridge: str) -> Iterator[float]:
        """Like `_arrivals`, for a poll's last reply. Only a timestamp shows when it arrived."""
        ledger = self._ledger
        zeros = (sent for sent in ledger.sent if (sent.bridge, sent.tag) == (bridge, "zero"))
        stamps = sorted(sent.timestamp_ms / 1000 for sent in zeros)
        for at in ledger.second_replies[bridge]:
            yield at
            _, offset = ledger.clocks[
                max(bisect_right(ledger.clocks, at, key=itemgetter(0)) - 1, 0)
            ]
            index = bisect_left(stamps, at + offset)
            if index < len(stamps) and (came := stamps[index] - offset) < at + TIMEOUT:
                yield came

    def _too_long(
        self, kind: str, paths: set[str], waiting: Waiting, limit: float
    ) -> Iterator[str]:
        green_since, reported = math.inf, 0.0
        for sample in self._ledger.status_samples:
            green_since = min(green_since, sample.at) if paths <= sample.green else math.inf
            since = max(green_since, waiting(sample.asked_at))
            if (took := sample.asked_at - since) > min(self.longest_green.get(kind, 0), limit):
                took -= self._ledger.stalled(since, sample.asked_at)
                self.longest_green[kind] = max(self.longest_green.get(kind, 0), took)
            if took > limit and since != reported:
                reported, who = since, " and ".join(sorted(paths))
                began = self._format_time(since)
                yield f"{who} green for over {limit:g} s from {began}, with no data"


def _arrivals(replies: Iterable[Reply]) -> Iterator[float]:
    """Yields when each good reply was sent and when it arrived, which packet loss delays."""
    for reply in replies:
        if reply.is_good:
            yield reply.at
            if reply.read_at is not None and reply.read_at - reply.at < TIMEOUT:
                yield reply.read_at


def _last_of(times: list[float]) -> Waiting:
    return lambda at: times[index - 1] if (index := bisect_right(times, at)) else 0.0


def _first_after(times: list[float], earlier: Waiting) -> Waiting:
    def first(at: float) -> float:
        index = bisect_left(times, earlier(at))
        return min(times[index], at) if index < len(times) else at

    return first
