"""The checker's judgement of made-up records, on either side of each allowance."""

import pytest

from chaos.check import Check
from chaos.ledger import (
    Ledger,
    Promise,
    Reply,
    Request,
    Sent,
    Source,
    StatusSample,
    Termination,
)
from chaos.peers.plc_program import value_of
from chaos.registry import discover
from chaos.timing import Span

discover()
AHEAD = 1_000_000


def polled_at(times):
    """A ledger in which the PLC `oven` is read at these times."""
    replies = {number: Reply(at, read_at=at + 0.001) for number, at in enumerate(times, 1)}
    source = Source(("n_0",), "a bridge", 2.1, plc=0, replies=replies)
    return Ledger(["oven"], sources={"oven": source}, clocks=[(0, AHEAD)], began=0, due_until=99)


def steadily_polled():
    return polled_at(tick / 5 for tick in range(5, 100))


def wait_for_a_core(ledger, start, end, name="gateway"):
    ledger.cpu_waits.add(name, start, 0)
    ledger.cpu_waits.add(name, end, end - start)


def request(ledger, tag, at, **keys):
    value = len(ledger.requests) + 1
    ledger.requests[value] = Request("oven", tag, value, at, round((at + AHEAD) * 1000), **keys)
    return value


def violates(ledger, invariant):
    return bool(Check(ledger).violations()[invariant])


@pytest.mark.parametrize(("held_up", "is_violation"), [(0.9, False), (0.1, True), (1.2, True)])
def test_green_counts_from_when_a_reply_came_if_that_was_within_the_timeout(held_up, is_violation):
    ledger = polled_at([])
    ledger.sources["oven"].tails[1] = 10
    came = 10 + held_up
    stamp = round((came + AHEAD) * 1000)
    ledger.sent.append(Sent("tags", "oven", "tail", value_of(1, 0, 0), stamp, came))
    ledger.status_samples += [
        StatusSample(at, at, frozenset({"bridges/oven"})) for at in (10, 11, 12.6)
    ]
    assert violates(ledger, "green") == is_violation


@pytest.mark.parametrize(
    ("period", "is_violation"),
    [
        ("disturbed oven", False),
        ("gateway down", False),
        ("checker stalled", False),
        ("disturbed press", True),
        ("disk trouble", True),
        ("API slow", True),
    ],
)
def test_only_the_bridges_own_trouble_excuses_a_late_poll(period, is_violation):
    ledger = polled_at([1, 1.2, 1.8, 2])
    ledger.periods[period].append(Span(1.3, 1.7))
    assert violates(ledger, "late") == is_violation


@pytest.mark.parametrize(
    ("who", "start", "end", "is_violation"),
    [
        ("gateway", 1.4, 1.75, False),
        ("oven", 1.4, 1.75, False),
        ("gateway", 1.4, 1.65, True),
        ("gateway", 0.5, 1.15, True),
        ("child", 1.4, 1.75, True),
    ],
)
def test_a_wait_for_a_core_is_discounted_only_where_it_fell(who, start, end, is_violation):
    ledger = polled_at([1, 1.2, 1.8, 2])
    wait_for_a_core(ledger, start, end, who)
    assert violates(ledger, "late") == is_violation


@pytest.mark.parametrize(("safe_at", "is_violation"), [(6.8, False), (8, True)])
def test_waiting_for_a_core_excuses_nothing_after_several_polls(safe_at, is_violation):
    ledger = steadily_polled()
    for tick in range(10, 200):
        ledger.cpu_waits.add("gateway", tick / 10, 0.15)
    ledger.sources["oven"].registers["lease"] += [(5, request(ledger, "lease", 5)), (safe_at, 0)]
    assert violates(ledger, "lease") == is_violation


@pytest.mark.parametrize(("safe_at", "is_violation"), [(6.05, False), (6.15, True), (None, True)])
def test_a_lease_counts_from_its_timestamp(safe_at, is_violation):
    ledger = steadily_polled()
    history = ledger.sources["oven"].registers["lease"]
    history.append((5.5, request(ledger, "lease", 5)))
    history += [(safe_at, 0)] if safe_at else []
    assert violates(ledger, "lease") == is_violation


@pytest.mark.parametrize(("safe_at", "is_violation"), [(9.4, False), (9.6, True)])
def test_a_long_lease_ends_with_a_restart(safe_at, is_violation):
    ledger = steadily_polled()
    ledger.periods["gateway down"].append(Span(8, 9.1))
    ledger.sources["oven"].registers["permit"] += [(5, request(ledger, "permit", 5)), (safe_at, 0)]
    assert violates(ledger, "lease") == is_violation


@pytest.mark.parametrize(
    ("intruder", "back_at", "is_removed", "is_violation"),
    [
        (0, 8.25, False, False),
        (0, 8.35, False, True),
        (1, 9, False, True),
        (3, 9, False, False),
        (0, 9, True, False),
    ],
)
def test_only_a_newer_request_or_a_removal_ends_a_hold(intruder, back_at, is_removed, is_violation):
    ledger = steadily_polled()
    request(ledger, "hold", 2)
    request(ledger, "hold", 3, results={"confirmed": 3.1})
    request(ledger, "hold", 4, results={"unknown": 4.1})
    ledger.sources["oven"].registers["hold"] += [(3.05, 2), (8, intruder), (back_at, 2)]
    ledger.periods["removed oven"] += [Span(6, 7)] if is_removed else []
    assert violates(ledger, "held") == is_violation


@pytest.mark.parametrize(
    ("killed_at", "waited", "only_child", "is_violation"),
    [
        (1.05, 0, False, False),
        (1.3, 0, False, True),
        (1.3, 0.25, False, False),
        (1.05, 0, True, True),
        (0.9, 0, False, True),
    ],
)
def test_a_kill_excuses_only_its_window(killed_at, waited, only_child, is_violation):
    ledger = polled_at([1])
    ledger.outputs["tags"] = Promise()
    ledger.terminations.append(Termination(killed_at, killed_at + 0.01, 0.1, "kill", only_child))
    wait_for_a_core(ledger, 1.01, 1.01 + waited)
    assert violates(ledger, "lost") == is_violation


@pytest.mark.parametrize(("refused_at", "is_violation"), [(5.2, False), (6, True), (None, True)])
def test_only_a_value_that_met_a_new_quota_may_be_overtaken(refused_at, is_violation):
    ledger = steadily_polled()
    ledger.outputs["tags"] = Promise()
    ledger.periods["throttled tags"].append(Span(4, 9))
    ledger.over_quota["tags", "oven", "n_1", 1] = 5
    if refused_at:
        ledger.over_quota["tags", "oven", "n_0", 2] = refused_at
    ledger.acknowledged["tags", "oven", "n_0"] = {3: 6.5, 2: 7}
    assert violates(ledger, "wrong") == is_violation


@pytest.mark.parametrize(
    ("results", "is_violation"),
    [("rejected expired superseded", True), ("rejected rejected confirmed rejected", False)],
)
def test_fresh_requests_may_not_be_refused_time_after_time(results, is_violation):
    ledger = steadily_polled()
    for at, result in enumerate(results.split(), 2):
        request(ledger, "hold", at, answer=(at + 0.1, result, "why"))
    assert violates(ledger, "refused") == is_violation


@pytest.mark.parametrize(
    ("saved_at", "written_at", "is_violation"),
    [(8.5, 8.7, False), (8.1, 8.7, True), (9.6, 9.7, True)],
)
def test_a_held_value_may_wait_briefly_for_the_journal_to_catch_up(
    saved_at, written_at, is_violation
):
    ledger = steadily_polled()
    ledger.periods["disk trouble"].append(Span(4, 8))
    old = request(ledger, "hold", 2, results={"confirmed": 2.1})
    request(ledger, "go", 5, results={"expired": saved_at})
    new = request(ledger, "hold", 6, results={"confirmed": written_at + 0.01})
    ledger.sources["oven"].registers["hold"] += [(2.05, old), (7, 0), (written_at, new)]
    assert violates(ledger, "held") == is_violation
