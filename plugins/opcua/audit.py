"""Finds monitored items that no longer report changes, by reading those that are quiet."""

import itertools
import time
from collections.abc import Collection
from typing import NamedTuple

from umhpy.plugin import DeviceError
from umhpy.plugins.opcua import status, wire
from umhpy.plugins.opcua.services import MOST_IN_A_CALL, SessionServices
from umhpy.plugins.opcua.variables import Variable
from umhpy.plugins.opcua.wire import DataValue

# An item is read at most once in this many of its intervals, as a server may have to ask a device.
_INTERVALS_APART = 5
_STOPPED = "the server had stopped reporting its changes"


class _Suspicion(NamedTuple):
    reported: DataValue
    read: DataValue
    #: By when the change must have been reported.
    due: float


def _differ(one: DataValue, other: DataValue) -> bool:
    if status.is_bad(one[1]) or status.is_bad(other[1]):
        return status.is_bad(one[1]) != status.is_bad(other[1])
    # As text, since NaN equals nothing.
    return repr(one[0]) != repr(other[0])


class Audit:
    def __init__(
        self, services: SessionServices, variables: list[Variable], publishing: float
    ) -> None:
        #: Each item's latest notification.
        self.reported: list[DataValue | None] = [None] * len(variables)
        #: When a message last said that the server had no more to send.
        self.caught_up_at = 0.0
        self._services = services
        self._variables = variables
        self._publishing = publishing
        self._earlier = list(self.reported)
        self._read_at = [time.monotonic()] * len(variables)
        self._suspects: dict[int, _Suspicion] = {}

    async def dead(self, monitored: Collection[int]) -> dict[int, str | None]:
        """The items to recreate, with a reason where it is certain that they have failed."""
        handles = self._due(monitored)
        before = [self.reported[handle] for handle in handles]
        asked = [wire.attribute(self._variables[handle].node) for handle in handles]
        try:
            values = await self._services.read(asked, stamped=True)
        except (TimeoutError, DeviceError):
            # Whether the server is alive is decided by its keep-alive messages, not here.
            return {}
        dead: dict[int, str | None] = {}
        for handle, reported, read in zip(handles, before, values, strict=True):
            now = self._read_at[handle] = time.monotonic()
            first = self._suspects.pop(handle, None)
            if not reported or reported is not self.reported[handle] or not _differ(reported, read):
                continue
            if status.name(read[1]) == "BadNodeIdUnknown":
                dead[handle] = status.explained(read[1])
            elif first:
                # A bit that blinks in step with the sampling also looks unchanged to the server.
                certain = _differ(first.read, read) or (read[2] and read[2] == first.read[2])
                dead[handle] = _STOPPED if certain and not status.is_bad(read[1]) else None
            else:
                due = now + self._variables[handle].interval + self._publishing
                self._suspects[handle] = _Suspicion(reported, read, due)
        return dead

    def _due(self, monitored: Collection[int]) -> list[int]:
        """Suspects first, then the quiet items that were read longest ago."""
        reported, earlier, now = self.reported, self._earlier, time.monotonic()
        self._earlier = list(reported)
        self._suspects = {
            handle: suspicion
            for handle, suspicion in self._suspects.items()
            if suspicion.reported is reported[handle] and handle in monitored
        }
        ripe = (at for at, suspicion in self._suspects.items() if suspicion.due < self.caught_up_at)
        quiet = [
            at
            for at in monitored
            if reported[at] is earlier[at]
            and at not in self._suspects
            and now - self._read_at[at] >= _INTERVALS_APART * self._variables[at].interval
        ]
        quiet.sort(key=self._read_at.__getitem__)
        return list(itertools.islice(itertools.chain(ripe, quiet), MOST_IN_A_CALL))
