"""The worker that is degraded when polls, heartbeats or leases are held up in this process."""

import asyncio
from collections import deque
from typing import NamedTuple

from umhpy._gateway.services import Services
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.loop_delay import Stall
from umhpy._runtime.verdict import Degraded, Running, Verdict
from umhpy._runtime.worker import Snapshot

# The gateway's own code degrades it with one long stall, or with several shorter ones. Other
# programs that take the cores do so only when polls are a good deal later.
_LONG, _SHORT, _STARVED = 0.5, 0.25, 2.0
_SHORT_STALLS, _WITHIN = 3, 60.0
_SHOWN_FOR = 15.0
# Bridges are set up together, so the first polls of a large config wait for each other.
_START_TIME = 5.0


class EventLoopSeen(NamedTuple):
    #: The latest stall that degrades the worker, if that is recent.
    stall: Stall | None


class EventLoopWorker(BuiltinWorker[Services, EventLoopSeen]):
    def __init__(self, config: Services) -> None:
        super().__init__(config)
        self._clock = asyncio.get_running_loop().time
        self._started_at = self._clock()
        self._short_stalls: deque[float] = deque(maxlen=_SHORT_STALLS)
        self._shown: Stall | None = None

    async def run(self) -> None:
        services = self.config
        tickers = (services.engine.ticker, services.poll_clock.ticker)
        for ticker in tickers:
            ticker.on_delay = self._on_delay
        try:
            await asyncio.Event().wait()
        finally:
            for ticker in tickers:
                ticker.on_delay = None

    async def close(self) -> None:
        self.config.loop_delay.stop()

    async def observe(self) -> EventLoopSeen:
        # This cycle runs before its own delay is reported, so the reset has to come after that.
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, self.config.loop_delay.forget_waiting)
        is_recent = self._shown and self._clock() - self._shown.ended_at < _SHOWN_FOR
        return EventLoopSeen(self._shown if is_recent else None)

    @staticmethod
    def decide(s: Snapshot[Services, EventLoopSeen]) -> Verdict:
        if not (stall := s.seen.stall):
            return Running("polls and other timed work run on time")
        late = f"polls and other timed work ran {stall.seconds:.1f} s late"
        if stall.waited_for_core > stall.seconds / 2:
            return Degraded(f"{late}, because other programs or threads took all of the CPU")
        if stall.culprit:
            return Degraded(f"{late}, because the event loop was held up by {stall.culprit}")
        return Degraded(f"{late}; if that happens again soon, this names the code that was running")

    def compare(self, seen: EventLoopSeen) -> list[Comparison]:
        late = f"{seen.stall.seconds:.1f} s late" if seen.stall else ""
        return [expect("timed work", "on time", not seen.stall, late)]

    def _on_delay(self, seconds: float) -> None:
        is_starting = self._clock() - seconds < self._started_at + _START_TIME
        stall = self.config.loop_delay.add(seconds, is_expected=is_starting)
        if not stall or is_starting or not self.config.poll_clock.has_timers:
            return
        own, short = stall.seconds - stall.waited_for_core, self._short_stalls
        if own >= _SHORT:
            short.append(stall.ended_at)
        is_repeated = len(short) == _SHORT_STALLS and stall.ended_at - short[0] <= _WITHIN
        if own >= _LONG or (own >= _SHORT and is_repeated) or stall.seconds >= _STARVED:
            self._shown = stall
            self.wake()
