"""The control loop that keeps held values on the device."""

import asyncio
import math
from collections.abc import Callable
from dataclasses import dataclass, field

from umhpy._core import Backoff
from umhpy._devices.link import Unavailable, Withdrawn
from umhpy._plugin.driver import Value
from umhpy._plugin.errors import TagError
from umhpy._runtime.poll_clock import PollClock
from umhpy._util.backoff import new_backoff
from umhpy._writes.device_writer import DeviceWriter, is_same
from umhpy._writes.holds import Hold
from umhpy._writes.queue import HOLD_WAIT, WriteQueue
from umhpy._writes.request import SUCCESS, TagWrite, WriteRejected
from umhpy._writes.service import WriteService
from umhpy._writes.writable_tag import WritableTag

_LONGEST_CYCLE = 10.0
# A value that is put back this often, without once staying for long, is being fought over.
_STRIKES = 4
_STAYS = 10.0


@dataclass
class Watch:
    """How one held value is doing."""

    value: Value | None = None
    #: When it was last seen in place, and since when it has been.
    seen_at: float | None = None
    since: float = math.inf
    strikes: int = 0
    problem: str | None = None
    backoff: Backoff = field(default_factory=new_backoff)


class HoldReconciler:
    def __init__(
        self, service: WriteService, queue: WriteQueue, wire: DeviceWriter, wake: Callable[[], None]
    ) -> None:
        spec = wire.table.configured
        self.interval = min(spec.read.interval, _LONGEST_CYCLE)
        self.watches: dict[str, Watch] = {}
        self.cycled_at: float | None = None
        names = [name for name, rule in spec.writable.items() if rule.mode == "hold"]
        self._holds = {name: service.holds[spec.name, name] for name in names}
        self._service = service
        self._queue = queue
        self._wire = wire
        self._wake = wake
        self._clock = asyncio.get_running_loop().time

    async def run(self, poll_clock: PollClock) -> None:
        if not self._holds:
            self.cycled_at = math.inf
            return
        device = self._wire.device
        with (
            poll_clock.timer(self.interval) as timer,
            device.changed.calling(lambda: None if device.error else timer.wake_at(0)),
        ):
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await timer.wait()
                    before = self._summary()
                    try:
                        await self._cycle(tasks)
                    except Unavailable:
                        # What it finds after an outage is no fight.
                        self.watches = {name: Watch(w.value) for name, w in self.watches.items()}
                    self.cycled_at = self._clock()
                    if before != self._summary():
                        self._wake()

    def _summary(self) -> object:
        looks = [(name, w.seen_at is None, w.problem) for name, w in self.watches.items()]
        return self.cycled_at is None, looks

    def _is_free(self, name: str) -> bool:
        is_being_locked = name in self._queue.granted and not self._holds[name].is_leased
        return not (is_being_locked or self._queue.is_claimed(name))

    async def _cycle(self, tasks: asyncio.TaskGroup) -> None:
        wanted: list[tuple[WritableTag, Value, Value, int]] = []
        counts = self._queue.counts
        for name, hold in self._holds.items():
            try:
                target = WritableTag(self._wire.table.spec, name)
                if (value := hold.desired(target)) is None:
                    self.watches.pop(name, None)
                    continue
                if name not in self.watches or self.watches[name].value != value:
                    self.watches[name] = Watch(value)
                target.expected(value)
                if self._is_free(name):
                    wanted.append((target, value, target.raw(value), counts.get(name, 0)))
            except WriteRejected as refused:
                # Until the device has listed its tags, their types are not known.
                is_early = not self._wire.table.values.counts()[1]
                self.watches[name] = Watch(problem=None if is_early else refused.outcome.reason)
        if not self._wire.device.is_answering:
            raise Unavailable
        found = await self._wire.access.read([target.name for target, *_ in wanted])
        for target, value, expected, writes in wanted:
            name, hold = target.name, self._holds[target.name]
            # A request that came meanwhile makes what was read out of date.
            if (
                self._is_free(name)
                and writes == counts.get(name, 0)
                and hold.desired(target) == value
            ):
                seen = found[name]
                if self._compare(hold, target, seen, expected):
                    self._queue.restoring.add(name)
                    old = None if isinstance(seen, TagError) else target.shown(seen, name)
                    tasks.create_task(self._restore(hold, target, value, old))

    def _compare(
        self, hold: Hold, target: WritableTag, seen: Value | TagError, expected: Value
    ) -> bool:
        """Whether to write now."""
        watch, now = self.watches[target.name], self._clock()
        if is_same(seen, expected):
            watch.seen_at, watch.since = now, min(watch.since, now)
            if now - watch.since >= max(_STAYS, 2 * self.interval):
                watch.strikes = 0
                watch.backoff.reset()
            watch.problem = watch.problem if watch.strikes >= _STRIKES else None
            self._service.holds.cleared(hold, hold.timestamp_ms)
            return False
        watch.since = math.inf
        if isinstance(seen, TagError):
            watch.problem = f"it cannot be read back: {seen}"
            # Blind writes would wear the device out. But a station must lock regardless.
            if not (watch.value == target.safe and watch.backoff.ready(now)):
                return False
            watch.backoff.fail(now)
            return True
        return watch.backoff.ready(now)

    async def _restore(
        self, hold: Hold, target: WritableTag, value: Value, old: Value | None
    ) -> None:
        def wanted() -> bool:
            return hold.desired(target) == value

        wire, watch = self._wire, self.watches[target.name]
        try:
            deadline = self._clock() + HOLD_WAIT
            limited = value != target.safe
            outcome = await wire.write(
                target, value, deadline=deadline, wanted=wanted, limited=limited
            )
            outcome = outcome or await wire.verify(target, value, wanted)
        except Withdrawn:
            watch.problem = (
                "it differs, and a rate limit holds the write back" if wanted() else None
            )
        else:
            source = "lease" if target.rule.lease else "hold"
            self._service.records.audit(
                hold.bridge, TagWrite(hold.tag, value), source, old, outcome
            )
            watch.strikes += 1
            if outcome.result in SUCCESS and watch.strikes < _STRIKES:
                watch.seen_at, watch.problem = self._clock(), None
            elif wanted():
                fought = f"the device keeps changing it, last to {old}; writing it less often"
                watch.problem = fought if outcome.result in SUCCESS else outcome.reason
                watch.backoff.fail(self._clock())
        finally:
            self._queue.restoring.discard(target.name)
            self._queue.changed.fire()
            self._wake()
