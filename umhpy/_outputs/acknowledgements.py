"""Tracking what one connection has sent and the target has yet to answer."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Any, TypeVar

from umhpy._runtime.meter import Meter

_RefusalT = TypeVar("_RefusalT")


class Acknowledgements:
    """Tells whether the target answers, and counts what it accepts and refuses."""

    def __init__(self, meter: Meter) -> None:
        #: Whether the target has answered anything at all.
        self.has_answered = False
        self._meter = meter
        self._pending: set[asyncio.Future[Sequence[Any]]] = set()
        self._clock = asyncio.get_running_loop().time
        self._progress_at = 0.0

    def track(
        self, call: Awaitable[Sequence[_RefusalT]], items: int = 0
    ) -> asyncio.Future[Sequence[_RefusalT]]:
        """Tracks a call that returns the target's refusals. `items` is how many it delivers."""
        if not self._pending:
            self._progress_at = self._clock()
        answer = asyncio.ensure_future(call)
        self._pending.add(answer)
        answer.add_done_callback(partial(self._on_answer, items, time.perf_counter()))
        return answer

    @property
    def stalled_for(self) -> float:
        """For how many seconds calls have been waiting without any of them being answered."""
        return self._clock() - self._progress_at if self._pending else 0.0

    async def cancel_pending(self, timeout: float) -> None:
        """Cancels the unanswered calls, and gives them `timeout` seconds to end."""
        for answer in self._pending:
            answer.cancel()
        if running := [answer for answer in self._pending if not answer.done()]:
            await asyncio.wait(running, timeout=timeout)

    def _on_answer(self, items: int, sent_at: float, answer: asyncio.Future[Sequence[Any]]) -> None:
        self._pending.discard(answer)
        if not answer.cancelled() and not answer.exception():
            self.has_answered, self._progress_at = True, self._clock()
            if items:
                refused = len(answer.result())
                self._meter.add(items - refused, time.perf_counter() - sent_at)
                self._meter.errors += refused
