"""Keeps changing a tag with mode heartbeat, so that the PLC can tell that the gateway runs."""

import asyncio
import itertools
from collections.abc import Callable

from umhpy._devices.link import Withdrawn
from umhpy._runtime.poll_clock import PollClock
from umhpy._writes.device_writer import DeviceWriter
from umhpy._writes.request import WriteRejected
from umhpy._writes.writable_tag import WritableTag

# Every integer type can hold this number, also one byte of BCD.
_MAX_COUNT = 99


class Heartbeat:
    def __init__(self, name: str, writer: DeviceWriter) -> None:
        self.name = name
        self.was_sent = False
        self.problem: str | None = None
        self._writer = writer

    async def run(self, poll_clock: PollClock, wake: Callable[[], None]) -> None:
        spec, clock = self._writer.table.configured, asyncio.get_running_loop().time
        interval = spec.tags[self.name].interval or spec.read.interval
        with poll_clock.timer(interval) as timer:
            for beat in itertools.count():
                await timer.wait()
                before = self.was_sent, self.problem
                try:
                    tag = WritableTag(self._writer.table.spec, self.name)
                    kind = tag.kind()
                    value = beat % 2 == 0 if kind and kind.kind == "bool" else beat % _MAX_COUNT + 1
                    failure = await self._writer.write(
                        tag, value, deadline=clock() + interval, rate_limited=False
                    )
                    self.was_sent, self.problem = True, failure.reason if failure else None
                except WriteRejected as rejected:
                    self.problem = rejected.outcome.reason
                except Withdrawn:
                    self.problem = "it could not be sent in time" if self.was_sent else None
                if before != (self.was_sent, self.problem):
                    wake()
