"""Polling the tags of one interval."""

import asyncio
import math
import time
from collections.abc import Callable
from functools import partial

from umhpy._devices.link import Device
from umhpy._devices.poll import Poll
from umhpy._devices.poll_plan import PollPlan, ReadRequest
from umhpy._plugin.driver import Results
from umhpy._runtime.poll_clock import PollClock, PollTimer
from umhpy._tags.table import TagTable

# The worker is degraded when this many polls in a row take longer than their interval.
_SLOW_POLLS = 3
_SHORT_INTERVAL = 2.0
# Planning more tags than this on the event loop would hold up other bridges.
_LARGE = 2000


class Poller:
    _plan: PollPlan
    _poll: Poll
    _timer: PollTimer
    _wake: Callable[[], None]

    def __init__(self, interval: float, names: list[str], device: Device, table: TagTable) -> None:
        self.interval = interval
        self.has_polled = False
        self.is_too_slow = False
        #: When it counts as stuck, unless it makes progress before.
        self.stuck_at = self._stuck_after = math.inf
        self._make_plan = partial(PollPlan, table.spec, names, table.index_of)
        self._is_large = len(names) > _LARGE
        self._device = device
        self._table = table
        # The plan's indexes refer to these values, even after discovery has replaced them.
        self._values = table.values
        self._polling = False
        self._opens_poll = False
        self._slow_polls = 0
        # As the present poll began: the time, the polls skipped so far, and the tags' qualities.
        self._began = 0.0
        self._skipped = 0
        self._counts: object = None

    async def run(self, poll_clock: PollClock, wake: Callable[[], None]) -> None:
        device = self._device
        plan = await asyncio.to_thread(self._make_plan) if self._is_large else self._make_plan()
        self._stuck_after = (
            self.interval + 2 * max(request.tags.timeout for request in plan.requests) + 2
        )
        self.stuck_at, device.probe = device.now() + self._stuck_after, plan.requests[0].tags
        self._plan, self._wake = plan, wake
        self._poll = Poll(plan, device, self._values, self._on_progress)
        with (
            poll_clock.timer(self.interval, self._begin) as self._timer,
            device.changed.calling(self._on_device_change),
        ):
            try:
                await self._poll.serve(self._end)
            finally:
                if self._polling:
                    # What a part of a poll has brought is stored, but formulas must not use it.
                    self._table.finish(None)

    def _on_device_change(self) -> None:
        device = self._device
        if device.error:
            self.has_polled = False
        # With a short interval, the retry simply waits for the next poll.
        if device.error and self.interval > _SHORT_INTERVAL:
            self._timer.wake_at(device.retry_at)
        elif device.asked_at is None:
            self._timer.wake_at(0)
        elif not (self.has_polled or device.error or self._polling):
            # The device has answered another poller, a check or a write.
            self._timer.wake_at(0)

    def _begin(self, now: float) -> None:
        self.stuck_at = now + self._stuck_after
        if not self._device.ready or self._table.is_closed:
            self._timer.finish()
            return
        self._skipped, self._counts = self._timer.skipped(), self._values.counts()
        self._polling, self._began = True, time.perf_counter()
        self._opens_poll = len(self._plan.requests) > 1
        self._poll.begin(now)

    def _on_progress(self, request: ReadRequest, results: Results | None) -> None:
        if results is not None:
            self._device.probe = request.tags
        self.stuck_at = self._device.now() + self._stuck_after
        if self._opens_poll:
            self._opens_poll = False
            self._table.open_poll(self.interval)
        # After the last reply, `_end` follows at once.
        if results is None or self._poll.requests_left:
            self._table.stage()

    def _end(self, is_complete: bool) -> None:
        self._polling = False
        if is_complete:
            self._table.stage_and_finish(self.interval)
            self._table.meter.add(0, time.perf_counter() - self._began)
            self._slow_polls = self._slow_polls + 1 if self._timer.skipped() > self._skipped else 0
            self.is_too_slow = self._slow_polls >= _SLOW_POLLS
            if not self.has_polled or self._counts != self._values.counts():
                self.has_polled = True
                self._wake()
        else:
            self._table.finish(self.interval)
            self._table.meter.errors += 1
        self._timer.finish()
