"""Drift-free beats for data loops. Loops of one interval wake together, which saves CPU."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from umhpy._runtime.ticker import Ticker


class PollClock:
    def __init__(self) -> None:
        self._ticker = Ticker(self._on_work)
        self._paces: dict[int, Interval] = {}

    @contextmanager
    def pace(self, interval: float) -> Iterator["Interval"]:
        """A pace whose first beat is now."""
        key = self._ticker.scheduler.add(interval, asyncio.get_running_loop().time())
        self._paces[key] = pace = Interval(self._ticker, key)
        try:
            yield pace
        finally:
            del self._paces[key]
            self._ticker.remove(key)

    def _on_work(self, due: list[int], _stale: list[int]) -> None:
        for key in due:
            self._paces[key].release()


class Interval:
    def __init__(self, ticker: Ticker, key: int) -> None:
        self._ticker = ticker
        self._key = key
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def beat(self) -> asyncio.Future[None]:
        """Ends this round, and gives the start of the next. Beats in between are skipped."""
        self._ticker.scheduler.finish(self._key, self._loop.time())
        if not self._waiter:
            # The first beat may have come before anyone waited for it.
            self._ticker.scheduler.wake(self._key)
        self._ticker.rearm()
        self._waiter = self._loop.create_future()
        return self._waiter

    @property
    def skipped(self) -> int:
        return self._ticker.scheduler.overruns(self._key)

    def wake_at(self, at: float) -> None:
        """Adds a beat."""
        self._ticker.wake_at(self._key, at)

    def release(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
