"""The thread on which one link's blocking calls run."""

import asyncio
import contextlib
import logging
import queue
import threading
from collections.abc import Callable
from typing import Any

from umhpy._plugin.errors import ConfigError, DeviceError, LinkError, TagError
from umhpy._util.errors import describe_exception

log = logging.getLogger("umhpy")

# A thread cannot be killed, so no new link is opened once this many are stuck on one device.
_MAX_STUCK = 3
# How long closing waits for a call that is still running.
_GRACE = 0.2

_Job = tuple[Callable[[], Any], asyncio.Future[Any]]
# The threads of closed links that may not have ended yet, by their device.
_closed_threads: list[tuple[object, list[threading.Thread]]] = []


class LinkThread:
    """Runs one call at a time. The others wait on the event loop, where they can be cancelled."""

    def __init__(self, name: str, device: object) -> None:
        self._loop = asyncio.get_running_loop()
        self._device = device
        self._busy = asyncio.Lock()
        self._jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=name, daemon=True)
        self._closed: asyncio.Future[None] | None = None
        self._why_unusable: str | None = None

    @property
    def is_current(self) -> bool:
        return threading.current_thread() is self._thread

    async def call(self, work: Callable[[], Any]) -> Any:
        if not (self._thread.ident or self._closed):
            self._start()
        # Released when the thread is done, which may be long after the caller has given up.
        await self._busy.acquire()
        if self._why_unusable:
            self._busy.release()
            raise LinkError(self._why_unusable)
        result = self._loop.create_future()
        self._jobs.put((work, result))
        return await result

    async def close(self, close: Callable[[], None], interrupt: Callable[[], None]) -> None:
        """Queues `close` as the thread's last call. It runs even if this is cancelled."""
        if self._closed:
            return
        self._closed, self._why_unusable = self._loop.create_future(), "the link was closed"
        if not self._thread.ident:
            return
        threads, is_busy = [self._thread], self._busy.locked()
        _forget_finished_threads()
        _closed_threads.append((self._device, threads))
        if is_busy:
            threads.append(
                threading.Thread(target=self._interrupt, args=(interrupt, close), daemon=True)
            )
            threads[-1].start()
        else:
            self._jobs.put((close, self._closed))
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._closed, _GRACE if is_busy else None)

    def _start(self) -> None:
        _forget_finished_threads()
        if sum(device == self._device for device, _ in _closed_threads) >= _MAX_STUCK:
            raise LinkError(
                f"its driver is stuck in calls on {_MAX_STUCK} earlier links; "
                "unless one of them returns, the gateway must be restarted"
            )
        self._thread.start()

    def _interrupt(self, interrupt: Callable[[], None], close: Callable[[], None]) -> None:
        try:
            interrupt()
        except Exception as error:
            log.debug("interrupting a call failed: %s", describe_exception(error))
        finally:
            # This comes last, or `close` could free what `interrupt` is using.
            assert self._closed
            self._jobs.put((close, self._closed))

    def _serve(self) -> None:
        while self._run(*self._jobs.get()):
            pass

    def _run(self, work: Callable[[], Any], result: asyncio.Future[Any]) -> bool:
        """Runs one call on the thread, and returns False if it was the last."""
        is_last, value = result is self._closed, None
        failure: Exception | None = None
        try:
            if is_last or not result.cancelled():
                value = work()
        except (TagError, DeviceError, ConfigError) as error:
            failure = error
        except BaseException as error:
            # A reply may still be on its way, and could be mistaken for that of the next call.
            self._why_unusable = self._why_unusable or "an earlier request got no proper reply"
            if isinstance(error, Exception) and not isinstance(error, StopIteration):
                failure = error
            else:
                # A library's sys.exit() must not end the gateway.
                failure = RuntimeError(describe_exception(error))
        with contextlib.suppress(RuntimeError):  # The event loop has ended.
            self._loop.call_soon_threadsafe(self._finish, result, value, failure)
        return not is_last

    def _finish(self, result: asyncio.Future[Any], value: object, error: Exception | None) -> None:
        if result is not self._closed:
            self._busy.release()
        if result.done():
            return
        if error:
            result.set_exception(error)
        else:
            result.set_result(value)


def _forget_finished_threads() -> None:
    _closed_threads[:] = [left for left in _closed_threads if any(t.is_alive() for t in left[1])]
