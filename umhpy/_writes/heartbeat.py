"""A value that keeps changing for as long as the gateway lives."""

import asyncio
import itertools
from collections.abc import Callable

from umhpy._devices.link import Withdrawn
from umhpy._runtime.poll_clock import PollClock
from umhpy._writes.device_writer import DeviceWriter
from umhpy._writes.request import WriteRejected
from umhpy._writes.writable_tag import WritableTag

# The most that every whole-number type can hold.
_LAST = 99


class Heartbeat:
    def __init__(self, name: str, wire: DeviceWriter) -> None:
        self.name = name
        self.has_beaten = False
        self.problem: str | None = None
        self._wire = wire

    async def run(self, poll_clock: PollClock, wake: Callable[[], None]) -> None:
        spec, clock = self._wire.table.configured, asyncio.get_running_loop().time
        interval = spec.tags[self.name].interval or spec.read.interval
        with poll_clock.timer(interval) as timer:
            for beat in itertools.count():
                await timer.wait()
                before = self.has_beaten, self.problem
                try:
                    target = WritableTag(self._wire.table.spec, self.name)
                    kind = target.kind()
                    value = beat % 2 == 0 if kind and kind.kind == "bool" else beat % _LAST + 1
                    failure = await self._wire.write(
                        target, value, deadline=clock() + interval, limited=False
                    )
                    self.has_beaten, self.problem = True, failure.reason if failure else None
                except WriteRejected as refused:
                    self.problem = refused.outcome.reason
                except Withdrawn:
                    self.problem = "it could not be sent in time" if self.has_beaten else None
                if before != (self.has_beaten, self.problem):
                    wake()
