"""A worker's recent changes of state and its recent actions, for its page in the console."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Literal

from umhpy._runtime.verdict import Verdict
from umhpy._util.clock import wall_ms

#: The path of the worker whose action or data loop is running, for the log lines that it writes.
current_worker: ContextVar[str | None] = ContextVar("current_worker", default=None)

_KEPT = 30


@dataclass(slots=True)
class StateEvent:
    state: str
    health: str
    reason: str
    time_ms: int = field(default_factory=wall_ms)
    kind: Literal["state"] = "state"


@dataclass(slots=True)
class ActionEvent:
    action: str
    reason: str
    error: str | None
    #: How often in a row it ran with this outcome. `time_ms` is that of the last run.
    count: int = 1
    time_ms: int = field(default_factory=wall_ms)
    kind: Literal["action"] = "action"


class Events(list[StateEvent | ActionEvent]):
    """Oldest first. It is a list, as an empty deque takes ten times the memory."""

    __slots__ = ()

    def add_state(self, verdict: Verdict) -> None:
        self._add(StateEvent(verdict.state, verdict.health, verdict.reason))

    def add_action(self, action: str, reason: str, error: str | None) -> None:
        last = self[-1] if self else None
        if isinstance(last, ActionEvent) and (last.action, last.error) == (action, error):
            last.reason, last.count, last.time_ms = reason, last.count + 1, wall_ms()
        else:
            self._add(ActionEvent(action, reason, error))

    def _add(self, event: StateEvent | ActionEvent) -> None:
        self.append(event)
        del self[:-_KEPT]
