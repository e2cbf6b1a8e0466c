"""Drift-free timers for data loops. Loops of one interval wake together, which saves CPU."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from umhpy._runtime.ticker import Ticker


class PollTimer:
    def __init__(self, ticker: Ticker, key: int, on_due: Callable[[float], None] | None) -> None:
        self._ticker = ticker
        self.fire = on_due or self._end_wait
        self._key = key
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        #: Returns how many polls have been skipped so far.
        self.skipped = partial(ticker.scheduler.overruns, key)

    def finish(self) -> None:
        """Lets it fire again. Polls that were due since it last fired are skipped."""
        if self._ticker.scheduler.finish(self._key, self._loop.time()):
            self._ticker.rearm()

    def wait(self) -> asyncio.Future[None]:
        """Calls `finish`, and waits until the next poll is due."""
        self.finish()
        if not self._waiter:
            # The timer may have fired for the first time before anyone waited for it.
            self._ticker.wake(self._key)
        self._waiter = self._loop.create_future()
        return self._waiter

    def wake_at(self, at: float) -> None:
        """Makes an extra poll due at this time."""
        self._ticker.wake_at(self._key, at)

    def _end_wait(self, _now: float) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class PollClock:
    def __init__(self) -> None:
        self.ticker = Ticker(self._on_due)
        self._timers: dict[int, PollTimer] = {}

    @property
    def has_timers(self) -> bool:
        return bool(self._timers)

    def note_delay(self, seconds: float) -> None:
        """Reports how late a deadline was that a data loop keeps by itself."""
        if self.ticker.on_delay:
            self.ticker.on_delay(seconds)

    @contextmanager
    def timer(
        self, interval: float, on_due: Callable[[float], None] | None = None
    ) -> Iterator[PollTimer]:
        """A timer that fires now, and then at each multiple of `interval`.

        With `on_due`, it calls that with the time, and nobody may `wait`. It must not raise.
        """
        key = self.ticker.scheduler.add(interval, asyncio.get_running_loop().time())
        self._timers[key] = timer = PollTimer(self.ticker, key, on_due)
        self.ticker.rearm()
        try:
            yield timer
        finally:
            del self._timers[key]
            self.ticker.remove(key)

    def _on_due(self, due: list[int], _timed_out: list[int]) -> None:
        now = asyncio.get_running_loop().time()
        for key in due:
            self._timers[key].fire(now)
