"""Timeouts that are cheap to start and to stop, since every request of every poll has one.

A timer of the event loop costs about as much as the rest of a small request. Nearly every timeout
is stopped before it ends, so here they all share one such timer, which is set for the earliest.
"""

import asyncio
import math
from collections.abc import Callable
from types import TracebackType
from typing import Any
from weakref import WeakValueDictionary


class _SharedTimer:
    """The running timers of one event loop, and that loop's timer for the earliest of them."""

    __slots__ = ("__weakref__", "at", "deadlines", "handle", "loop")

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.deadlines: dict[RequestTimer, float] = {}
        self.handle: asyncio.TimerHandle | None = None
        self.at = math.inf

    def set(self, at: float) -> None:
        if self.handle:
            self.handle.cancel()
        self.at = at
        self.handle = self.loop.call_at(at, self._expire_due) if at < math.inf else None

    def _expire_due(self) -> None:
        # An event loop may call this a little early, within the resolution of its clock.
        deadlines, now = self.deadlines, max(self.at, self.loop.time())
        due = [timer for timer, deadline in deadlines.items() if deadline <= now]
        for timer in sorted(due, key=deadlines.__getitem__):
            # An earlier callback may have stopped it, or started it anew.
            if deadlines.get(timer, math.inf) <= now:
                timer._expire()
        self.set(min(deadlines.values(), default=math.inf))


# By the id of the event loop. An entry lasts as long as its timers, which keep the loop alive.
_shared_timers: WeakValueDictionary[int, _SharedTimer] = WeakValueDictionary()


class RequestTimer:
    """Calls `on_timeout` unless it is stopped in time. Make it once, on the event loop.

    It does the job of `loop.call_later` for a fraction of the CPU time, if many run together.
    """

    __slots__ = ("_loop", "_on_timeout", "_shared")

    def __init__(self, on_timeout: Callable[[], object]) -> None:
        self._on_timeout = on_timeout
        self._loop = asyncio.get_running_loop()
        self._shared = _shared_timers.setdefault(id(self._loop), _SharedTimer(self._loop))

    def start(self, seconds: float) -> None:
        """Starts it, or starts it anew if it is running."""
        shared = self._shared
        shared.deadlines[self] = deadline = self._loop.time() + seconds
        if deadline < shared.at:
            shared.set(deadline)

    def stop(self) -> None:
        """Does nothing if it is not running."""
        deadlines = self._shared.deadlines
        if deadlines.pop(self, None) is not None and not deadlines:
            self._shared.set(math.inf)

    def _expire(self) -> None:
        self.stop()
        try:
            self._on_timeout()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            # Not even a Rust panic may keep the shared timer from being set again.
            message = f"the timeout callback {self._on_timeout!r} failed"
            self._loop.call_exception_handler({"message": message, "exception": error})


class TaskTimeout:
    """Like `asyncio.timeout(self.seconds)`, but for a plain `with`, and it can be reused."""

    __slots__ = ("_cancelling", "_has_expired", "_loop", "_task", "_timer", "seconds")

    def __init__(self) -> None:
        self.seconds = 0.0
        self._loop = asyncio.get_running_loop()
        self._timer = RequestTimer(self._cancel_task)
        self._task: asyncio.Task[Any] | None = None
        self._cancelling = 0
        self._has_expired = False

    def __enter__(self) -> None:
        task = self._task = asyncio.current_task(self._loop)
        assert task
        self._cancelling = task.cancelling()
        self._timer.start(self.seconds)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._timer.stop()
        task, self._task = self._task, None
        if self._has_expired and task:
            self._has_expired = False
            # If others have cancelled the task too, it must end as cancelled.
            if task.uncancel() <= self._cancelling and kind is asyncio.CancelledError:
                raise TimeoutError from error

    def _cancel_task(self) -> None:
        if self._task:
            self._has_expired = True
            self._task.cancel()
