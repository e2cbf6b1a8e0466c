"""One poll: sending its requests in turn, and putting the replies into the table.

Waking a task for each reply is a large part of a poll's cost. So if the driver is a
`CallbackReader` and the link is free, each faultless reply sends the next request from its own
callback. In every other case a task takes over the rest of the poll, including a request that is
under way. So failures are handled only in `Poll._finish`.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from umhpy._core import Table
from umhpy._devices.link import AnyDriver, CallbackReader, Device, Link, Unanswered, Unavailable
from umhpy._devices.poll_plan import PollPlan, ReadRequest
from umhpy._plugin.driver import Results
from umhpy._plugin.errors import TagError
from umhpy._util.clock import wall_ms
from umhpy._util.text import sanitize

# Replies of one poll that come this close together share the first one's timestamp.
_SAME_TIME_MS = 100

_Read = Callable[[AnyDriver], Awaitable[Results]]


class Poll:
    """One object serves all polls of a plan, one after another."""

    __slots__ = (
        "_after_each",
        "_device",
        "_locked_link",
        "_needs_task",
        "_on_end",
        "_plan",
        "_reader",
        "_resume",
        "_sent_at",
        "_stamp",
        "_values",
        "requests_left",
    )
    # `serve` waits for it. Cancelling that task cancels it, and so stops the callbacks at once.
    _needs_task: asyncio.Future[None]
    _on_end: Callable[[bool], None]
    _reader: CallbackReader

    def __init__(
        self,
        plan: PollPlan,
        device: Device,
        values: Table,
        after_each: Callable[[ReadRequest, Results | None], None],
    ) -> None:
        self._plan = plan
        self._device = device
        self._values = values
        self._after_each = after_each
        #: The first may have been sent by a callback, and its link is then locked.
        self.requests_left: list[ReadRequest] = []
        self._locked_link: Link | None = None
        self._resume: _Read | None = None
        self._sent_at = 0.0
        self._stamp = 0

    async def run_once(self) -> None:
        """Makes a poll that no other will follow. Raises Unavailable if it cannot go on.

        If the device has answered before, a timeout fails only the tags of that request.
        """
        self.requests_left = self._plan.next_poll(self._device.now())
        await self._finish(is_only_poll=True)

    async def serve(self, on_end: Callable[[bool], None]) -> None:
        """The task for the polls that `begin` starts. `on_end` is told if a poll is complete."""
        self._on_end, loop = on_end, asyncio.get_running_loop()
        try:
            while True:
                self._needs_task = loop.create_future()
                await self._needs_task
                try:
                    await self._finish()
                except Unavailable:
                    on_end(False)
                else:
                    on_end(True)
        finally:
            if link := self._locked_link:
                self._locked_link = None
                link.lock.release()

    def begin(self, now: float) -> None:
        """Starts a poll. `serve` must be running, and the poll before must have ended."""
        if not self._needs_task.done():
            try:
                self.requests_left, self._stamp = self._plan.next_poll(now), 0
                self._send_next()
            except BaseException as error:
                self._needs_task.set_exception(error)

    async def _finish(self, *, is_only_poll: bool = False) -> None:
        plan, device, requests, clock = (
            self._plan,
            self._device,
            self.requests_left,
            self._device.now,
        )
        while requests:
            request, results, retry_at = requests.pop(0), None, device.retry_at
            ignore = plan.is_ignored(request) or (is_only_poll and device.is_answering)
            read, link = self._resume or request.read, self._locked_link
            self._resume = self._locked_link = None
            try:
                results = await device.request(
                    request.tags, read, ignore_timeout=ignore, locked_link=link
                )
            except Unanswered as error:
                plan.unanswered(request, clock())
                self._fail(request, str(error))
            except Unavailable:
                if device.retry_at != retry_at and plan.unanswered(request, clock()):
                    self._fail(request, device.error or "")
                    self._after_each(request, None)
                raise
            except TagError as error:
                if halves := plan.refused(request, clock()):
                    requests[:0] = halves
                else:
                    self._values.fail(request.indexes, sanitize(str(error)), wall_ms())
            else:
                self._put(request, results)
            self._after_each(request, results)

    def _send_next(self) -> None:
        if not self.requests_left:
            self._on_end(True)
            return
        device = self._device
        if (
            (link := device.link)
            and link.driver
            and (reader := link.callback_reader)
            and not device.error
            and link.lock.try_acquire()
        ):
            self._locked_link, self._reader, self._sent_at = link, reader, time.perf_counter()
            if reader.begin_planned_read(self.requests_left[0].tags, self._on_reply):
                device.asked_at = device.now()
                return
        self._needs_task.set_result(None)

    def _on_reply(self, reply: Any) -> None:
        if self._needs_task.done() or not (link := self._locked_link):
            return
        try:
            if type(reply) is not bytes:
                self._resume = partial(_resume, self._reader, self.requests_left[0], reply)
                self._needs_task.set_result(None)
                return
            request, device = self.requests_left.pop(0), self._device
            device.meter.add(1, time.perf_counter() - self._sent_at)
            device.answered()
            self._put(request, reply)
            self._after_each(request, reply)
            self._locked_link = None
            if link.lock.waiters and self.requests_left:
                # The task must queue the next request before the lock is passed on. Otherwise a
                # failed device would get it, and hold up the rest of this poll for a timeout.
                self._needs_task.set_result(None)
                link.lock.release()
            else:
                link.lock.release()
                self._send_next()
        except BaseException as error:
            # It must reach the worker, and not the driver. A Rust panic is no Exception.
            self._needs_task.set_exception(error)

    def _put(self, request: ReadRequest, results: Results) -> None:
        if not 0 <= (now_ms := wall_ms()) - self._stamp < _SAME_TIME_MS:
            self._stamp = now_ms
        request.put(results, self._values, self._stamp, self._device.now())
        self._plan.answered(request)

    def _fail(self, request: ReadRequest, why: str) -> None:
        name = request.tags.request or "its request"
        text = sanitize(f"others are answered, but not {name}: {why}")
        self._values.fail(request.indexes, text, wall_ms())


def _resume(
    reader: CallbackReader, request: ReadRequest, progress: object, _driver: AnyDriver
) -> Awaitable[Results]:
    return reader.resume_planned_read(request.tags, progress)
