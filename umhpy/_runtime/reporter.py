"""Telling the state tree and the log what state a worker is in."""

import json
import logging
from typing import Any

from umhpy._core import StateTree
from umhpy._runtime.events import Events
from umhpy._runtime.verdict import Affected, Starting, Stopping, Verdict
from umhpy._util.clock import wall_ms
from umhpy._util.text import sanitize

log = logging.getLogger("umhpy")


def _sanitized(verdict: Verdict) -> Verdict:
    # The constructor is bypassed, because that of a subclass may take other arguments.
    shown = object.__new__(type(verdict))
    Verdict.__init__(shown, sanitize(verdict.reason))
    return shown


class Reporter:
    def __init__(self, tree: StateTree, path: str, parent: str | None, initial: Verdict) -> None:
        self.verdict = self._initial = _sanitized(initial)
        self.events = Events()
        #: How often it has become degraded.
        self.failures = 0
        self._inherited = False
        self._tree = tree
        self._path = path
        self._parent = parent
        self._since_ms = wall_ms()
        self._logged = False
        self._publish()

    def update(self, verdict: Verdict, inherited: bool, error: BaseException | None) -> bool:
        """Tells whether the report has changed. `inherited` says that a child is the cause."""
        old, new = self.verdict, _sanitized(verdict)
        inherited = new.health == "degraded" and (inherited or isinstance(new, Affected))
        self._log(new, inherited, error)
        if new == old and inherited == self._inherited:
            return False
        if new.state != old.state:
            self._since_ms = wall_ms()
            self.failures += new.health == "degraded"
        self.verdict, self._inherited = new, inherited
        self.events.add_state(new)
        self._publish()
        return True

    def status(self) -> dict[str, Any]:
        return {
            "path": self._path,
            "parent": self._parent,
            "state": self.verdict.state,
            "health": self.verdict.health,
            "reason": self.verdict.reason,
            "since_ms": self._since_ms,
            "inherited": self._inherited,
        }

    def _publish(self) -> None:
        self._tree.set("reported", self._path, json.dumps(self.status()))

    def _log(self, new: Verdict, inherited: bool, error: BaseException | None) -> None:
        """Logs one line when the worker itself fails, and one when it recovers."""
        path = self._path
        if new.health == "degraded":
            if not (self._logged or inherited or new == self._initial):
                self._logged, about = True, {"worker": path}
                log.warning("%s is degraded: %s", path, new.reason, exc_info=error, extra=about)
        elif self._logged and not isinstance(new, Starting | Stopping):
            self._logged = False
            log.info("%s is %s again: %s", path, new.state, new.reason, extra={"worker": path})
