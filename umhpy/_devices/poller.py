"""Polling the tags of one interval."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial
from operator import methodcaller

from umhpy._core import Table
from umhpy._devices.link import Device, Unanswered, Unavailable
from umhpy._devices.poll_plan import Call, Plan
from umhpy._plugin.driver import Results
from umhpy._plugin.errors import TagError
from umhpy._runtime.poll_clock import Metronome
from umhpy._tags.table import LiveTags
from umhpy._util.clock import wall_ms
from umhpy._util.text import clean

# Replies of one poll that come this close together share the first one's timestamp.
_SAME_TIME_MS = 100
# This many polls in a row that outlast their interval are shown.
_SLOW_POLLS = 3
_SHORT_INTERVAL = 2.0
# Planning more tags than this on the event loop would hold up other bridges.
_LARGE = 2000


async def poll(
    plan: Plan,
    device: Device,
    table: Table,
    after_each: Callable[[Call, Results | None], None],
    *,
    once: bool = False,
) -> None:
    """Reads all of a plan's tags into the table. Raises Unavailable if it cannot go on.

    `once` says that there is no later poll, so a device that has answered is given the benefit
    of the doubt.
    """
    clock = asyncio.get_running_loop().time
    calls, stamp = plan.next_poll(clock()), 0
    while calls:
        call, results = calls.popleft(), None
        retry_at, excused = device.retry_at, plan.is_ignored(call) or (once and device.is_answering)
        try:
            results = await device.ask(call.tags, methodcaller("read", call.tags), excused=excused)
        except Unanswered as error:
            plan.unanswered(call, clock())
            _fail_alone(call, table, str(error))
        except Unavailable:
            if device.retry_at != retry_at and plan.unanswered(call, clock()):
                _fail_alone(call, table, device.error or "")
                after_each(call, None)
            raise
        except TagError as error:
            if halves := plan.refused(call, clock()):
                calls.extendleft(reversed(halves))
            else:
                table.fail(call.indexes, clean(str(error)), wall_ms())
        else:
            if not 0 <= (now_ms := wall_ms()) - stamp < _SAME_TIME_MS:
                stamp = now_ms
            call.put(results, table, stamp, clock())
            plan.answered(call)
        after_each(call, results)


def _fail_alone(call: Call, table: Table, why: str) -> None:
    request = call.tags.request or "its request"
    table.fail(call.indexes, clean(f"others are answered, but not {request}: {why}"), wall_ms())


class Poller:
    def __init__(self, interval: float, names: list[str], device: Device, live: LiveTags) -> None:
        self.interval = interval
        self.has_polled = False
        self._make_plan = partial(Plan, live.spec, names, live.index_of)
        self._is_large = len(names) > _LARGE
        self._device = device
        self._live = live
        # The plan's indexes are this table's, whatever takes its place.
        self._table = live.table
        self._patience = math.inf
        self._polling = False
        self._slow_polls = 0
        self._clock = asyncio.get_running_loop().time
        self._moved_at = self._clock()

    @property
    def is_stuck(self) -> bool:
        return self._clock() - self._moved_at > self._patience

    @property
    def is_too_slow(self) -> bool:
        return self._slow_polls >= _SLOW_POLLS

    async def run(self, metronome: Metronome, wake: Callable[[], None]) -> None:
        device, table = self._device, self._table
        plan = await asyncio.to_thread(self._make_plan) if self._is_large else self._make_plan()
        self._patience = self.interval + 2 * max(call.tags.timeout for call in plan.calls) + 2
        self._moved_at, device.probe = self._clock(), plan.calls[0].tags

        def on_change() -> None:
            if device.error:
                self.has_polled = False
            # Retries of a short interval stay on its beat, right behind the link's other polls.
            if device.error and self.interval > _SHORT_INTERVAL:
                pace.wake_at(device.retry_at)
            elif device.asked_at is None:
                pace.wake_at(0)
            elif not (self.has_polled or device.error or self._polling):
                # It has answered someone else.
                pace.wake_at(0)

        with metronome.pace(self.interval) as pace, device.changed.calling(on_change):
            while True:
                await pace.beat()
                self._moved_at = self._clock()
                if not device.ready or self._live.is_retired:
                    continue
                skipped, counts = pace.skipped, table.counts()
                self._polling, began = True, time.perf_counter()
                try:
                    await poll(plan, device, table, self._moved)
                except Unavailable:
                    self._live.meter.errors += 1
                    continue
                finally:
                    self._polling = False
                    self._live.finish()
                self._live.meter.add(0, time.perf_counter() - began)
                self._slow_polls = self._slow_polls + 1 if pace.skipped > skipped else 0
                if not self.has_polled or counts != table.counts():
                    self.has_polled = True
                    wake()

    def _moved(self, call: Call, results: Results | None) -> None:
        if results is not None:
            self._device.probe = call.tags
        self._moved_at = self._clock()
        self._live.stage()
