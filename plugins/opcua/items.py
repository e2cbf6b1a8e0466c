"""A subscription's monitored items: made, retried while they fail, polled if they do not fit."""

import asyncio
import math
import struct
from typing import NamedTuple

from umhpy.plugin import Sink
from umhpy.plugins.opcua import status, wire
from umhpy.plugins.opcua.audit import Audit
from umhpy.plugins.opcua.publisher import Stream
from umhpy.plugins.opcua.services import MOST_IN_A_CALL, SessionServices
from umhpy.plugins.opcua.tag import OpcUaTags
from umhpy.plugins.opcua.variables import Results, Variable

_RETRY_AFTER = 3.0
# In rounds of retries: how often polled items are offered again, and when a value is late.
_RETRY_OVERFLOW_EVERY = 10
_SILENT_AFTER = 4
_NO_ROOM = {
    "BadTooManyMonitoredItems",
    "BadOutOfMemory",
    "BadResourceUnavailable",
    "BadTooManyOperations",
}
_REPORTING = 2
_LONGEST_QUEUE = 1000


class _Granted(NamedTuple):
    code: int
    id: int = 0
    interval: float = 0.0
    queue: int = 0


def _granted(reader: wire.Reader) -> _Granted:
    granted = _Granted(reader.u32(), reader.u32(), reader.f64() / 1000, reader.u32())
    reader.packed()
    return granted


class Items:
    """An item's handle is its variable's place in `variables`."""

    def __init__(
        self,
        services: SessionServices,
        stream: Stream,
        tags: OpcUaTags,
        sink: Sink,
        variables: list[Variable],
        polled: list[str],
    ) -> None:
        self.variables = variables
        #: Errors that go out with the next message, since only a message may feed the sink.
        self.errors: Results = []
        self.audit = Audit(services, variables, stream.publishing_interval)
        self._services = services
        self._stream = stream
        self._tags = tags
        self._sink = sink
        self._polled = polled
        self._monitored: dict[int, _Granted] = {}
        self._failed = list(range(len(variables)))
        self._overflow: list[int] = []
        self._vanished: set[int] = set()
        self._round = 0
        self._made_in: dict[int, list[int]] = {}

    def vanished(self, handle: int) -> None:
        """Marks the item to be recreated. Some servers never resume one whose node was missing."""
        self._vanished.add(handle)

    async def keep(self) -> None:
        self._sink.poll(self._polled)
        while True:
            for handle, why in (await self.audit.dead(self._monitored)).items():
                self.vanished(handle)
                if why:
                    self.variables[handle].fail(why, self.errors)
            await self._delete_vanished()
            handles, self._failed = self._failed, []
            overflow = list(self._overflow)
            if self._round % _RETRY_OVERFLOW_EVERY == 0:
                handles += self._overflow[:MOST_IN_A_CALL]
                del self._overflow[:MOST_IN_A_CALL]
            if handles:
                await self._create(handles)
                self._overflow.sort()
                self._sink.note(self._summary())
            if self._overflow != overflow:
                names = [name for at in self._overflow for name in self.variables[at].names]
                self._sink.poll([*self._polled, *names])
            for handle in self._made_in.pop(self._round - _SILENT_AFTER, ()):
                if handle in self._monitored and not self.audit.reported[handle]:
                    self.variables[handle].fail("the server has sent no value for it", self.errors)
            await asyncio.sleep(_RETRY_AFTER)
            self._round += 1

    async def _create(self, handles: list[int]) -> None:
        stamped = self._tags.settings.timestamps == "source"
        options = wire.u32(self._stream.id) + wire.timestamps(stamped=stamped)
        for handle in handles:
            self.audit.reported[handle] = None
        requests = [self._request(handle) for handle in handles]
        results = await self._services.each(
            "CreateMonitoredItems", options, requests, _granted, _Granted
        )
        for handle, granted in zip(handles, results, strict=True):
            if not status.is_bad(granted.code):
                self._monitored[handle] = granted
                self._made_in.setdefault(self._round, []).append(handle)
            elif status.name(granted.code) in _NO_ROOM:
                self._overflow.append(handle)
            else:
                self._failed.append(handle)
                self.variables[handle].fail(status.explained(granted.code), self.errors)

    def _request(self, handle: int) -> bytes:
        variable = self.variables[handle]
        # Room for all samples of a publishing interval, and of a delay up to the timeout.
        span = self._stream.publishing_interval + self._tags.settings.timeout
        queue = min(math.ceil(span / variable.interval) + 1, _LONGEST_QUEUE)
        # No filter: the gateway applies the deadband, which many servers refuse. Oldest out first.
        return wire.attribute(variable.node) + struct.pack(
            "<IId3xI?", _REPORTING, handle, variable.interval * 1000, queue, True
        )

    async def _delete_vanished(self) -> None:
        handles, self._vanished = sorted(self._vanished & self._monitored.keys()), set()
        ids = [wire.u32(self._monitored.pop(handle).id) for handle in handles]
        options = wire.u32(self._stream.id)
        await self._services.each("DeleteMonitoredItems", options, ids, wire.Reader.u32, int)
        self._failed += handles

    def _summary(self) -> str:
        monitored = slowed = small_queues = 0
        for handle, granted in self._monitored.items():
            variable = self.variables[handle]
            count, interval = len(variable.members), max(granted.interval, variable.interval)
            monitored += count
            slowed += count * (interval > variable.interval * 1.01)
            # A queue of one overflows without saying so.
            small_queues += count * (
                max(granted.queue, 1) * interval * 1.01 < self._stream.publishing_interval
            )
        polled = len(self._polled) + sum(len(self.variables[at].members) for at in self._overflow)
        counts = {
            "monitored": monitored,
            "polled" + " as the server is full" * bool(self._overflow): polled,
            "failed": len(self._tags) - monitored - polled,
            "sampled more slowly than asked": slowed,
            "may skip values as the server's queue is too short": small_queues,
        }
        return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count)
