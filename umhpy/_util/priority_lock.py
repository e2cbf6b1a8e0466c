"""A lock whose waiters are served by priority. It decides who may use a link next."""

import asyncio
import contextlib
import heapq
import itertools
import math
from collections.abc import AsyncIterator
from typing import NamedTuple

# A priority is a number of seconds that is added to the waiter's time of arrival.
HIGHEST = -math.inf
HIGH = -1e9
NORMAL = 0.0
#: It lets others go first for one second. After that it is next, so it cannot starve.
LOW = 1.0
# After this many turns of HIGH priority in a row, a waiter of NORMAL priority gets one.
_MAX_HIGH_IN_A_ROW = 8


class _Waiter(NamedTuple):
    rank: float
    arrival: int
    priority: float
    turn: asyncio.Future[None]


class PriorityLock:
    """Waiters of the same priority are served in their order of arrival."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._locked = False
        #: Others may only look whether it is empty.
        self.waiters: list[_Waiter] = []
        self._high_in_a_row = 0
        self._order = itertools.count()

    @contextlib.asynccontextmanager
    async def acquired(self) -> AsyncIterator[None]:
        await self.acquire(NORMAL)
        try:
            yield
        finally:
            self.release()

    def try_acquire(self) -> bool:
        """Takes the lock if it is free and nobody waits for it."""
        if self._locked or self.waiters:
            return False
        self._locked = True
        return True

    async def acquire(self, priority: float) -> None:
        if priority != LOW and self.try_acquire():
            return
        turn, rank = self._loop.create_future(), self._loop.time() + priority
        heapq.heappush(self.waiters, _Waiter(rank, next(self._order), priority, turn))
        self._loop.call_soon(self._wake_next)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.release()
            raise

    def release(self) -> None:
        self._locked = False
        # The delay lets the owner's next request join the queue, ahead of those of low priority.
        if self.waiters:
            self._loop.call_soon(self._wake_next)

    def _wake_next(self) -> None:
        while self.waiters and not self._locked:
            if not (waiter := self._pop_next()).turn.done():
                self._locked = True
                waiter.turn.set_result(None)

    def _pop_next(self) -> _Waiter:
        priority = self.waiters[0].priority
        if priority >= NORMAL:
            self._high_in_a_row = 0
        elif priority == HIGH and self._high_in_a_row < _MAX_HIGH_IN_A_ROW:
            self._high_in_a_row += 1
        elif priority == HIGH:
            self._high_in_a_row = 0
            if normal := [waiter for waiter in self.waiters if waiter.priority == NORMAL]:
                self.waiters.remove(oldest := min(normal))
                heapq.heapify(self.waiters)
                return oldest
        return heapq.heappop(self.waiters)
