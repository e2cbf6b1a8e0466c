"""The queue of a link."""

import asyncio
import heapq
import itertools
import math

# How long a polite caller lets others go first. After that it is next, so it cannot starve.
_PATIENCE = 1.0


class PriorityLock:
    """One caller at a time: the urgent ones first, and else in order of asking.

    It holds one entry for each waiting task.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._busy = False
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._order = itertools.count()

    def taken(self, *, urgently: bool = False, politely: bool = False) -> "_Turn":
        return _Turn(self, -math.inf if urgently else politely * _PATIENCE)

    async def _wait(self, delay: float) -> None:
        turn = self._loop.create_future()
        due = self._loop.time() + delay
        heapq.heappush(self._waiting, (due, next(self._order), turn))
        self._loop.call_soon(self._hand_over)
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self._release()
            raise

    def _release(self) -> None:
        self._busy = False
        # Not at once: the caller's next request gets into the queue first, ahead of polite ones.
        if self._waiting:
            self._loop.call_soon(self._hand_over)

    def _hand_over(self) -> None:
        while self._waiting and not self._busy:
            if not (turn := heapq.heappop(self._waiting)[2]).done():
                self._busy = True
                turn.set_result(None)


class _Turn:
    __slots__ = ("_delay", "_turns")

    def __init__(self, turns: PriorityLock, delay: float) -> None:
        self._turns = turns
        self._delay = delay

    async def __aenter__(self) -> None:
        turns = self._turns
        if turns._busy or turns._waiting or self._delay > 0:
            await turns._wait(self._delay)
        turns._busy = True

    async def __aexit__(self, *_: object) -> None:
        self._turns._release()
