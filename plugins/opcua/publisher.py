"""A session's Publish requests, which all of its subscriptions share."""

import asyncio
import contextlib
import struct
from collections.abc import AsyncIterator
from functools import partial
from typing import NamedTuple

from umhpy.plugin import LinkError
from umhpy.plugins.opcua import wire
from umhpy.plugins.opcua.channel import Reply
from umhpy.plugins.opcua.session import LIFETIME, OpcUaSession
from umhpy.plugins.opcua.status import BadStatus
from umhpy.plugins.opcua.wire import Packed, Reader

_KEEP_ALIVE = 1.0
# Bounds the time for which one message holds the event loop.
_NOTIFICATIONS_A_MESSAGE = 5000
# Requests beyond one a subscription, so that the server never waits for the next.
_SPARE = 2
_PAUSE_AFTER_FAULT = 0.1


class Message(NamedTuple):
    sequence: int
    #: Empty in a keep-alive, whose sequence number is that of the next message.
    notifications: list[Packed]
    #: Whether the server has more waiting.
    more: bool


class Stream(NamedTuple):
    """A subscription, as the server has granted it."""

    id: int
    publishing_interval: float
    keep_alive: float
    #: It is bounded by the number of open requests: it is emptied before the socket is read again.
    inbox: asyncio.Queue[Message | LinkError]


def message(reader: Reader, *, more: bool) -> Message:
    sequence, _ = reader.u32(), reader.i64()
    return Message(sequence, [each for each in reader.array(reader.packed) if each], more)


class Publisher:
    def __init__(self, session: OpcUaSession) -> None:
        self._session = session
        self._streams: dict[int, Stream] = {}
        self._creating = 0
        self._outstanding = 0
        self._most_outstanding = 100
        self._acknowledgements: list[bytes] = []
        self._pause: asyncio.TimerHandle | None = None

    @contextlib.asynccontextmanager
    async def subscribed(self, interval: float) -> AsyncIterator[Stream]:
        """Raises BadStatus if the server grants none."""
        stream = await self._create(interval)
        if stream.publishing_interval > interval and stream.keep_alive > 2 * _KEEP_ALIVE:
            # Keep-alives are counted in publishing intervals, which the server has lengthened.
            self._delete(stream.id)
            stream = await self._create(stream.publishing_interval)
        self._streams[stream.id] = stream
        try:
            self._request()
            yield stream
        finally:
            if self._streams.get(stream.id) is stream:
                del self._streams[stream.id]
                self._delete(stream.id)
            if not self._streams and self._pause:
                self._pause.cancel()
                self._pause = None

    async def _create(self, interval: float) -> Stream:
        lifetime = max(round(LIFETIME / interval), 3)
        keep_alive = max(int(_KEEP_ALIVE / interval), 1)
        request = struct.pack(
            "<dIII?B", interval * 1000, lifetime, keep_alive, _NOTIFICATIONS_A_MESSAGE, True, 0
        )
        self._creating += 1
        try:
            reply = await self._session.ask("CreateSubscription", request)
            number, interval_ms, _, keep_alive = struct.unpack_from("<IdII", reply.data, reply.at)
        except struct.error:
            raise LinkError("the server's reply to CreateSubscription is malformed") from None
        finally:
            self._creating -= 1
        interval = min(interval_ms / 1000, 86400) if interval_ms >= 1 else interval
        return Stream(number, interval, interval * max(keep_alive, 1), asyncio.Queue())

    def acknowledge(self, stream: Stream, sequence: int) -> None:
        self._acknowledgements.append(wire.u32(stream.id) + wire.u32(sequence))

    def _delete(self, number: int) -> None:
        self._session.post("DeleteSubscriptions", wire.array([wire.u32(number)]))

    def _request(self) -> None:
        wanted = min(len(self._streams) + _SPARE, self._most_outstanding) if self._streams else 0
        while self._outstanding < wanted and not self._pause:
            self._outstanding += 1
            body, self._acknowledgements = wire.array(self._acknowledgements), []
            self._session.post("Publish", body, partial(self._answered, [*self._streams.values()]))

    def _resume(self) -> None:
        self._pause = None
        self._request()

    def _answered(self, known: list[Stream], reply: Reply) -> None:
        """`known` are the subscriptions that there were when the request was sent."""
        self._outstanding -= 1
        if isinstance(reply, LinkError):
            for stream in self._streams.values():
                stream.inbox.put_nowait(reply)
        elif isinstance(reply, BadStatus):
            self._refused(known, reply)
        else:
            number = reply.u32()
            reply.array(reply.u32)
            more = bool(reply.u8())
            if found := self._streams.get(number):
                found.inbox.put_nowait(message(reply, more=more))
            elif not self._creating:
                # This subscription was created by a call that was cancelled before its answer.
                self._delete(number)
            self._request()

    def _refused(self, known: list[Stream], error: BadStatus) -> None:
        if error.name == "BadTooManyPublishRequests":
            self._most_outstanding = max(self._outstanding, 1)
        elif error.name != "BadTimeout":
            for stream in known:
                stream.inbox.put_nowait(
                    LinkError(f"the server has ended the subscription ({error.name})")
                )
        if self._streams and not self._pause:
            self._pause = asyncio.get_running_loop().call_later(_PAUSE_AFTER_FAULT, self._resume)
