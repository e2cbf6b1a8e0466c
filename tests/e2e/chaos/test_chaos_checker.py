"""The checker's judgement of records that chance seldom gives."""

import pytest

from chaos.checker import Checker
from chaos.ledger import Ledger, Sent, StatusSample

AHEAD = 1_000_000


@pytest.mark.parametrize(("held_up", "is_violation"), [(0.9, False), (0.1, True), (1.2, True)])
def test_green_counts_from_when_a_reply_came_if_that_was_within_the_timeout(held_up, is_violation):
    ledger = Ledger(clocks=[(0, AHEAD)], began=0)
    ledger.second_replies["oven"].append(10)
    for came in (9.95, 10 + held_up):
        ledger.sent.append(Sent("tags", "oven", "zero", 0, round((came + AHEAD) * 1000), came))
    ledger.status_samples += [
        StatusSample(at, at, frozenset({"bridges/oven"})) for at in (10, 11, 12.6)
    ]
    assert bool(Checker(ledger, 20).violations()["green"]) == is_violation
