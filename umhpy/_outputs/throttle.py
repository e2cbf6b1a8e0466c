"""Finding the rate that a broker with a quota allows, and choosing what to send at that rate."""

import math
from collections import deque
from collections.abc import Iterable

from umhpy._outputs.call import Call

# In messages a second.
_FIRST_RATE, _MIN_RATE, _MAX_RATE = 100.0, 1.0, 100_000.0
_DECREASE = 0.85
# For this many seconds after a refusal the rate grows slowly. Both growths are per second.
_CAUTIOUS_FOR, _SLOW_GROWTH, _FAST_GROWTH = 5.0, 0.05, 0.5
_MIN_ROUND = 0.05
_MAX_ROUND_MESSAGES = 1024
# Without a refusal for this long, messages are sent at full speed again.
_ACTIVE_FOR = 60.0
_EXHAUSTED_AFTER = 5.0
# Values count as held back when none has passed for as long as a silent broker is given. That is
# shown for a while longer, so that a value that passes now and then does not turn the output green.
_HELD_BACK_AFTER, _HELD_BACK_SHOWN_FOR = 3.0, 10.0
# A message that is refused this often, while others pass in between, meets a quota of its topic.
_MAX_REFUSALS = 10


class Throttle:
    """While it is active, messages go in rounds, and each round waits for the one before.

    A round has at most one message of a topic, so a refused message cannot be overtaken.
    """

    def __init__(self) -> None:
        #: The topics that have a quota of their own. They are blocked like any refused topic.
        self.topics_over_quota: set[str] = set()
        self._rate = _FIRST_RATE
        self._round_trip = 0.0
        self._active_until = self._refused_at = self._slowed_at = -math.inf
        self._next_round_at = 0.0
        # The time of each round of the last second, and how many messages it got through.
        self._recent: deque[tuple[float, int]] = deque()
        # Since when every message has been refused.
        self._exhausted_since: float | None = None
        # Since when values have been waiting with none passing.
        self._waiting_since: float | None = None
        self._held_back_until = -math.inf
        # How often the oldest value has been refused while other messages passed.
        self._refusals = 0
        self._have_others_passed = False

    def is_active(self, now: float) -> bool:
        return now < self._active_until

    def is_exhausted(self, now: float) -> bool:
        """Whether the broker has refused every message for some seconds."""
        since = self._exhausted_since
        return since is not None and now - since > _EXHAUSTED_AFTER

    def holds_back_values(self, now: float) -> bool:
        """Whether no value has passed for some seconds, now or a moment ago."""
        return self._has_waited_long(now) or now < self._held_back_until

    def on_waiting(self, now: float, *, has_values: bool) -> None:
        """Call it whenever the calls that wait for a round have changed."""
        if not (has_values and self.is_active(now)):
            self.on_value_passed(now)
        elif self._waiting_since is None:
            self._waiting_since = now

    def on_value_passed(self, now: float) -> None:
        if self._has_waited_long(now):
            self._held_back_until = now + _HELD_BACK_SHOWN_FOR
        self._waiting_since = None

    def _has_waited_long(self, now: float) -> bool:
        return self._waiting_since is not None and now - self._waiting_since > _HELD_BACK_AFTER

    def on_connect(self, now: float) -> None:
        """The backlog of an outage would exceed a quota that the broker is known to have."""
        self._exhausted_since = self._waiting_since = None
        if self._refused_at > -math.inf:
            self._active_until = now + _ACTIVE_FOR

    def on_refusal(self, now: float) -> None:
        self._active_until, self._refused_at = now + _ACTIVE_FOR, now

    def pause(self, now: float) -> float:
        """How long to wait before the next round."""
        return max(self._next_round_at - now, 0.0)

    def next_round(self, calls: Iterable[Call]) -> list[tuple[Call, int]]:
        """The calls that the next round takes from, each with how many of its messages."""
        room = min(math.ceil(self._rate * max(self._round_trip, _MIN_ROUND)), _MAX_ROUND_MESSAGES)
        topics: set[str] = set()
        pieces = []
        for call in calls:
            before = len(topics)
            for index in call.remaining:
                if len(topics) == room or call.topic(index) in topics:
                    break
                topics.add(call.topic(index))
            if count := len(topics) - before:
                pieces.append((call, count))
            if count < len(call.remaining):
                break
        return pieces

    def on_round(self, began: float, now: float, sent: int, refused: int) -> None:
        """Adjusts the rate. `refused` counts only the refusals for quota."""
        self._round_trip = now - began
        self._recent.append((now, sent - refused))
        while self._recent[0][0] < now - 1:
            self._recent.popleft()
        if refused < sent:
            self._exhausted_since, self._have_others_passed = None, True
        elif self._exhausted_since is None:
            self._exhausted_since = now
        if not refused:
            growth = _SLOW_GROWTH if now - self._refused_at < _CAUTIOUS_FOR else _FAST_GROWTH
            # It grows by the time that the rate was used for, so not while there is little to send.
            self._rate = min(self._rate + growth * sent, _MAX_RATE)
        elif now - self._slowed_at >= 1:
            # Once a second is enough: a broker that counts by the second refuses the rest of it.
            passed = sum(count for _, count in self._recent)
            rate = _DECREASE * min(max(passed, self._rate / 2), self._rate)
            self._rate, self._slowed_at = max(rate, _MIN_RATE), now
        self._next_round_at = began + sent / self._rate

    def on_oldest_value(self, topic: str, *, is_refused: bool) -> None:
        """Call it after each round that began with a value."""
        self._refusals = self._refusals + self._have_others_passed if is_refused else 0
        self._have_others_passed = False
        if self._refusals >= _MAX_REFUSALS:
            self.topics_over_quota.add(topic)
