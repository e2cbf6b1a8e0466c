"""Writing one value to a device, and reading values back."""

import asyncio
import contextlib
import math
from collections.abc import Callable

from umhpy._devices.link import Unavailable, Withdrawn
from umhpy._plugin.driver import Value
from umhpy._plugin.errors import TagError
from umhpy._tags.table import TagTable
from umhpy._util.text import sanitize
from umhpy._writes.access import DeviceAccess, DeviceState
from umhpy._writes.queue import WriteQueue
from umhpy._writes.request import Outcome
from umhpy._writes.writable_tag import WritableTag

_FIRST_PAUSE, _LONGEST_PAUSE = 0.02, 0.25
_LOOK_AGAIN = 0.05


class DeviceWriter:
    def __init__(
        self, device: DeviceState, access: DeviceAccess, table: TagTable, queue: WriteQueue
    ) -> None:
        self.device = device
        self.access = access
        self.table = table
        self._queue = queue
        self._clock = asyncio.get_running_loop().time
        # The rate limit: when the writes so far will have been paid for.
        self._paid_at = 0.0

    async def write(
        self,
        target: WritableTag,
        value: Value,
        *,
        deadline: float,
        wanted: Callable[[], bool] = lambda: True,
        sending: Callable[[], None] = lambda: None,
        limited: bool = True,
        ends_lease: bool = False,
    ) -> Outcome | None:
        """Sends it at most once. Gives None if the device has accepted it.

        Raises Withdrawn or Refused if it was not sent. Without `limited` it ignores rate limits.
        """
        raw, queue, name, sent = target.raw(value), self._queue, target.name, False

        def is_outdated() -> bool:
            # A lease must end at the address where it began, whatever the new config says.
            return queue.table is not self.table and not ends_lease

        async def may_send() -> bool:
            nonlocal sent
            if self._clock() >= deadline or not wanted() or is_outdated():
                return False
            sent = True
            sending()
            queue.written_at[name] = self._clock()
            queue.counts[name] = queue.counts.get(name, 0) + 1
            return True

        not_before = self._next_slot(target) if limited else 0.0
        while not sent:
            # A device that has stopped answering would leave the outcome in doubt.
            while is_outdated() or not self.device.is_answering or self._clock() < not_before:
                if self._clock() >= deadline or not wanted():
                    raise Withdrawn
                wait = not_before - self._clock()
                await asyncio.sleep(min(wait + 0.001, _LOOK_AGAIN) if wait > 0 else _LOOK_AGAIN)
            try:
                await self.access.write(name, raw, deadline, may_send)
            except Withdrawn:
                if sent or not is_outdated():
                    raise
            except TagError as error:
                return Outcome("failed", sanitize(str(error)))
            except Unavailable:
                if sent:
                    why = self.device.error or "its process has ended"
                    return Outcome("unknown", f"it was sent, but {why}")
                await asyncio.sleep(_LOOK_AGAIN)
                if self._clock() >= deadline:
                    raise Withdrawn from None
        return None

    async def verify(
        self, target: WritableTag, value: Value, wanted: Callable[[], bool]
    ) -> Outcome:
        """The outcome of a write that the device has accepted."""
        if not target.rule.verify:
            return Outcome("acknowledged", "the device has accepted it")
        return await self.await_value(target, value, wanted)

    async def await_value(
        self, target: WritableTag, value: Value, wanted: Callable[[], bool]
    ) -> Outcome:
        """Reads back until the value shows, its time is up, or it is no longer wanted."""
        expected, pause = target.expected(value), _FIRST_PAUSE
        timeout, why = target.rule.verify_timeout, "it could not be read"
        deadline = self._clock() + timeout
        while True:
            with contextlib.suppress(Unavailable):
                seen = await self.read_one(target.readback_tag)
                if is_same(seen, expected):
                    return Outcome("confirmed", "it was read back")
                why = (
                    str(seen)
                    if isinstance(seen, TagError)
                    else f"it reads {target.shown(seen, target.readback_tag)}"
                )
            if not wanted():
                return Outcome("unknown", "it was replaced before it had been read back")
            if self._clock() >= deadline:
                late = f"it did not show within {timeout:g} s: {why}"
                return Outcome("unknown", sanitize(late))
            await asyncio.sleep(min(pause, deadline - self._clock()))
            pause = min(2 * pause, _LONGEST_PAUSE)

    async def read_one(self, name: str) -> Value | TagError:
        return (await self.access.read([name], urgent=True))[name]

    def _next_slot(self, target: WritableTag) -> float:
        """When the rate limits let this write go. Up to a second's worth may go at once."""
        now, cost = self._clock(), 1 / target.spec.write.rate
        self._paid_at = min(max(self._paid_at, now), now + 60) + cost
        last = self._queue.written_at.get(target.name, -math.inf)
        return max(self._paid_at - max(cost, 1.0), last + target.rule.min_interval)


def is_same(seen: Value | TagError, expected: Value) -> bool:
    return seen == expected and isinstance(seen, bool) == isinstance(expected, bool)
