"""Writing the safe value the moment that a lease ends, whatever else is under way."""

import asyncio
import contextlib
import math
from collections.abc import Callable

from umhpy._devices.link import Withdrawn
from umhpy._util.backoff import new_backoff
from umhpy._writes.device_writer import DeviceWriter
from umhpy._writes.holds import Hold, Holds
from umhpy._writes.queue import LOCK_WAIT, WriteQueue
from umhpy._writes.request import Outcome, TagWrite, WriteRejected
from umhpy._writes.writable_tag import WritableTag

_PATIENCE = 3.0


class LeaseWatchdog:
    """It hands a tag back to the keeper once the device has accepted the safe value."""

    def __init__(
        self, holds: Holds, queue: WriteQueue, wire: DeviceWriter, wake: Callable[[], None]
    ) -> None:
        self.problems: dict[str, str] = {}
        spec = wire.table.configured
        self._holds = {n: holds[spec.name, n] for n, rule in spec.writable.items() if rule.lease}
        self._queue = queue
        self._wire = wire
        self._wake = wake
        self._clock = asyncio.get_running_loop().time

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for hold in self._holds.values():
                tasks.create_task(self._mind(hold))

    async def finish(self) -> None:
        """For when the flow ends: a new config, or none, will not see to a lease that it ended."""
        ended = [
            h for h in self._holds.values() if h.tag in self._queue.granted and not h.is_leased
        ]
        deadline = self._clock() + LOCK_WAIT
        for hold in ended:
            await self._lock(hold, deadline)
        self._queue.give_up([hold.tag for hold in ended])

    async def _mind(self, hold: Hold) -> None:
        news, backoff, retry_at = asyncio.Event(), new_backoff(), 0.0
        with self._queue.changed.calling(news.set):
            while True:
                news.clear()
                until = hold.lease_until if hold.is_leased else math.inf
                if hold.is_leased or hold.tag not in self._queue.granted:
                    backoff.reset()
                    retry_at = 0.0
                    self.problems.pop(hold.tag, None)
                elif self._clock() < retry_at:
                    until = retry_at
                else:
                    if why := await self._lock(hold, self._clock() + _PATIENCE):
                        self.problems[hold.tag] = f"its lease has ended, but {why}"
                        # A device that was away must be locked as soon as it is back.
                        is_away = not self._wire.device.is_answering
                        retry_at = self._clock() + 0.05 if is_away else backoff.fail(self._clock())
                        self._wake()
                    continue
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(None if until == math.inf else until + 0.001):
                        await news.wait()

    async def _lock(self, hold: Hold, deadline: float) -> str | None:
        """Says why it did not work, unless it did or is no longer needed."""
        try:
            target = WritableTag(self._wire.table.spec, hold.tag)
            assert target.safe is not None
            old = self._wire.table.value(hold.tag)
            failure = await self._wire.write(
                target,
                target.safe,
                deadline=deadline,
                wanted=lambda: not hold.is_leased,
                limited=False,
                ends_lease=True,
            )
        except Withdrawn:
            return None if hold.is_leased else "the safe value cannot be sent"
        except WriteRejected as refused:
            return refused.outcome.reason
        outcome = failure or Outcome("acknowledged", "the lease has ended")
        self._queue.records.audit(
            hold.bridge, TagWrite(hold.tag, target.safe), "lease", old, outcome
        )
        if failure:
            return failure.reason
        if not hold.is_leased:
            self._queue.granted.discard(hold.tag)
            self._queue.changed.fire()
        return None
