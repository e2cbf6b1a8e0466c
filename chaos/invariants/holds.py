"""A lease gives way to its safe value on time, and a held value returns to the device."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

from chaos.check import LOOP_DELAY, Check
from chaos.ledger import Request
from chaos.peers.plc import LEASES
from chaos.peers.plc_program import INTERVAL
from chaos.planted import wraps
from chaos.registry import bug, invariant
from chaos.timing import Span, Spans

# docs/reference/writing.md: a register is compared at each interval, and written if it differs.
_TO_RESTORE = INTERVAL + LOOP_DELAY
_VERIFY_TIMEOUT = 5.0
_TO_SAVE_BACKLOG = 1.0


def _contents(check: Check, bridge: str, tag: str) -> Iterator[tuple[int, Span]]:
    """Yields each value that the register had, and for how long."""
    history = check.ledger.sources[bridge].registers[tag]
    changes = [next(same) for _, same in groupby(history, itemgetter(1))]
    for (start, value), (end, _) in pairwise([*changes, (math.inf, 0)]):
        yield value, Span(start, end)


def _delays(check: Check, bridge: str, start: float, end: float) -> Iterator[tuple[Span, float]]:
    """Yields each stretch in which the gateway could have written, and its discounted length."""
    for span in check.working(bridge).within(start, end) if start < end else ():
        yield span, span.seconds - check.discount(bridge, span.start, span.end)


@invariant
def lease(check: Check) -> Iterator[str]:
    ledger = check.ledger
    restarts = sorted(span.end for span in ledger.periods["gateway down"])
    for bridge in check.plcs:
        for tag, length in LEASES.items():
            first_written: dict[int, float] = {}
            for value, held in _contents(check, bridge, tag):
                if not (request := ledger.requests.get(value)):
                    continue
                # A lease counts from its timestamp. If the clock has jumped while the request was
                # on its way, the gateway can only count from its arrival.
                written = first_written.setdefault(value, held.start)
                began = written if check.has_clock_jumped(request.at, written) else request.at
                index = bisect_right(restarts, began)
                restart = restarts[index] if index < len(restarts) else math.inf
                end = min(began + length, restart)
                if end < held.end:
                    check.count("leases ended by a restart" if end == restart else "leases ran out")
                for span, delay in _delays(check, bridge, max(end, held.start), held.end):
                    # After an outage, a difference is first noticed by the next comparison.
                    is_at_once = span.start == end
                    check.measure("late by" if is_at_once else "after an outage by", delay)
                    if delay > (LOOP_DELAY if is_at_once else _TO_RESTORE):
                        yield (
                            f"{bridge}/{tag} kept {value} for {delay:.2f} s from "
                            f"{check.time(span.start)}, though its lease ended at {check.time(end)}"
                        )


@invariant
def held(check: Check) -> Iterator[str]:
    confirmed: dict[str, list[Request]] = {bridge: [] for bridge in check.plcs}
    for request in check.ledger.requests.values():
        if request.tag == "hold" and "confirmed" in request.results:
            confirmed[request.bridge].append(request)
    for bridge, requests in confirmed.items():
        contents = list(_contents(check, bridge, "hold"))
        blocked = _waiting_for_the_disk(check, bridge)
        for request, due in _in_force(check, bridge, requests):
            check.count("held values followed")
            index = bisect_right(contents, due.start, key=lambda content: content[1].end)
            while index < len(contents) and contents[index][1].start < due.end:
                (value, had), index = contents[index], index + 1
                if _may_replace(check, value, request, had):
                    continue
                check.count("had to return")
                start, end = max(had.start, due.start), min(had.end, due.end)
                if index > 1:
                    start = max(start, _verified_until(check, bridge, *contents[index - 2]))
                for span, delay in _delays(check, bridge, start, end):
                    if delay > _TO_RESTORE and (waited := blocked.seconds(span.start, span.end)):
                        check.count("waited behind a request that waited for the journal")
                        delay -= waited
                    check.measure("away for", delay)
                    if delay > _TO_RESTORE:
                        yield (
                            f"{bridge}/hold had {value} for {delay:.2f} s from "
                            f"{check.time(span.start)}, though {request.value} was confirmed"
                        )


def _waiting_for_the_disk(check: Check, bridge: str) -> Spans:
    """When a request for the held tag had no result yet, during disk trouble or a flood."""
    periods = check.ledger.periods
    disk = Spans([*periods["flood"], *(_until_saved(check, s) for s in periods["disk trouble"])])
    return Spans(
        span
        for request in check.ledger.requests.values()
        if (request.bridge, request.tag) == (bridge, "hold") and request.results
        for span in disk.within(request.at, min(request.results.values()))
    )


def _until_saved(check: Check, trouble: Span) -> Span:
    """Extends disk trouble until a first result shows that the waiting requests are saved."""
    first_results = [
        min(request.results.values())
        for request in check.ledger.requests.values()
        if request.results and trouble.start < request.at < trouble.end
    ]
    saved_at = min((at for at in first_results if at > trouble.end), default=trouble.end)
    return Span(trouble.start, min(saved_at, trouble.end + _TO_SAVE_BACKLOG))


def _verified_until(check: Check, bridge: str, value: int, had: Span) -> float:
    """A value that is overwritten before it is read back is waited for, not written again."""
    request = check.ledger.requests.get(value)
    if not request:
        return 0.0
    results, end = request.results, had.start + _VERIFY_TIMEOUT
    if results.get("unknown", 0) > had.start:
        return min(results["unknown"], end)
    # A value that the gateway restores by itself has no result that would tell.
    is_restored = min(results.values(), default=0) < had.start
    was_brief = had.seconds - check.discount(bridge, had.start, had.end) < LOOP_DELAY
    return end if is_restored and was_brief else 0.0


def _in_force(check: Check, bridge: str, requests: list[Request]) -> Iterator[tuple[Request, Span]]:
    """Yields from when to when each confirmed request is the newest. Removing a bridge ends it."""
    times = [request.results["confirmed"] for request in requests]
    for request, start, end in zip(requests, times, [*times[1:], math.inf], strict=False):
        removal = next(check.periods(f"removed {bridge}").within(request.at, end), None)
        if start < (end := removal.start if removal else end):
            yield request, Span(start, end)


def _may_replace(check: Check, value: int, confirmed: Request, had: Span) -> bool:
    """A later request may, and one whose timestamp only seems later after a jump of the clock."""
    other = check.ledger.requests.get(value)
    if not other:
        return False
    is_written_since = had.start > confirmed.at
    return value >= confirmed.value or (
        is_written_since and check.has_clock_jumped(other.at, had.start)
    )


@bug("lease", bridge="filler")
def lengthens_leases(bridge: str) -> None:
    from umhpy._writes.holds import Hold

    @wraps(Hold, "lease_for")
    def _(lease_for: Any, hold: Hold, seconds: float) -> None:
        lease_for(hold, seconds + 3 if hold.bridge == bridge and seconds else seconds)


@bug("lease", bridge="mixer", shown_by="power loss")
def keeps_leases_after_a_restart(bridge: str) -> None:
    _never_restore(bridge, "permit")


@bug("held", bridge="meter", shown_by="overwrite held value")
def never_restores(bridge: str) -> None:
    _never_restore(bridge, "hold")


def _never_restore(bridge: str, tag: str) -> None:
    from umhpy._writes.hold_reconciler import HoldReconciler

    @wraps(HoldReconciler, "_compare")
    def _(compare: Any, reconciler: HoldReconciler, hold: Any, *rest: Any) -> bool:
        return compare(reconciler, hold, *rest) and (hold.bridge, hold.tag) != (bridge, tag)
