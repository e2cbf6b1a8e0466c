"""A subscription's messages in the order of their sequence numbers, with missing ones fetched."""

import asyncio
import contextlib
from collections import deque

from umhpy.plugin import LinkError
from umhpy.plugins.opcua import wire
from umhpy.plugins.opcua.channel import GRACE, Reply
from umhpy.plugins.opcua.publisher import Publisher
from umhpy.plugins.opcua.session import OpcUaSession
from umhpy.plugins.opcua.status import BadStatus
from umhpy.plugins.opcua.stream import Message, Stream, read_message

_LAST_SEQUENCE = 0xFFFFFFFF
# Of a longer gap only the end is asked for, since servers keep few messages.
_MOST_REPUBLISHED = 500
# How many messages are remembered, to recognise one that comes late or again.
_REMEMBERED = 100


class SubscriptionGone(LinkError):
    """The server no longer has the subscription."""


def _hash(message: Message) -> int:
    return hash((message.sequence, message.sent_at, *message.notifications))


class MessageSequence:
    """Cancelling a call loses no message, so the next call of `subscribe` can go on."""

    def __init__(self, stream: Stream) -> None:
        #: Whether the last message came from Republish.
        self.was_republished = False
        self._stream = stream
        self._expected: int | None = None
        # The originals of these may still be on their way.
        self._recovered = deque[int](maxlen=_REMEMBERED)
        self._given_up = deque[int](maxlen=_REMEMBERED)
        # The hashes of the last messages with changes, and when the last of them was sent.
        self._passed_on = deque[int](maxlen=_REMEMBERED)
        self._last_sent_at = 0

    async def republished(self, session: OpcUaSession, source: Publisher) -> Message | None:
        """The next message, if it was sent on a channel that broke before it arrived."""
        self._expected = self._expected or 1
        if self._stream.inbox:
            return None
        return await self._republish(session, source, self._expected)

    async def next(self, session: OpcUaSession, source: Publisher) -> Message | int:
        """The next message, or how many are lost for good."""
        stream = self._stream
        while True:
            if not stream.inbox:
                await self._wait(session)
            message = stream.inbox[0]
            if not message.notifications:
                break
            if message.sequence in self._recovered:
                self._recovered.remove(source.take(stream).sequence)
            elif self._is_outdated(message):
                source.acknowledge(stream, source.take(stream).sequence)
            else:
                break
        # The first message has the number 1. With one far from that, the server counts otherwise.
        first = message.sequence if message.sequence > _MOST_REPUBLISHED else 1
        expected = self._expected = self._expected or first
        missing = (message.sequence - expected) % _LAST_SEQUENCE
        if 0 < missing < _LAST_SEQUENCE // 2:
            if missing > _MOST_REPUBLISHED:
                return self._advance(missing - _MOST_REPUBLISHED)
            if recovered := await self._republish(session, source, expected):
                return recovered
            self._given_up.append(expected)
            return self._advance(1)
        self.was_republished = False
        if source.take(stream).notifications:
            self._accept(source, message)
        return message._replace(more=True) if stream.inbox else message

    def _is_outdated(self, message: Message) -> bool:
        """Whether it is a repeat, or was overtaken and counted as lost.

        An earlier number alone does not show that, since the server may have begun to count anew.
        """
        is_overtaken = message.sequence in self._given_up and message.sent_at <= self._last_sent_at
        is_behind = message.sequence != self._expected
        return is_behind and (is_overtaken or _hash(message) in self._passed_on)

    def _accept(self, source: Publisher, message: Message) -> None:
        source.acknowledge(self._stream, message.sequence)
        self._passed_on.append(_hash(message))
        self._last_sent_at = message.sent_at
        self._expected = message.sequence % _LAST_SEQUENCE + 1

    def _advance(self, count: int) -> int:
        assert self._expected
        self._expected = (self._expected + count - 1) % _LAST_SEQUENCE + 1
        return count

    async def _republish(
        self, session: OpcUaSession, source: Publisher, sequence: int
    ) -> Message | None:
        try:
            reply = await session.ask("Republish", wire.u32(self._stream.id) + wire.u32(sequence))
            message = read_message(reply, more=True)
        except BadStatus as error:
            if error.name == "BadSubscriptionIdInvalid":
                raise SubscriptionGone(
                    f"the server has ended the subscription ({error.name})"
                ) from None
            return None
        except wire.MALFORMED:
            return None
        if message.sequence != sequence or not message.notifications:
            return None
        self._accept(source, message)
        self._recovered.append(sequence)
        self.was_republished = True
        return message

    async def _wait(self, session: OpcUaSession) -> None:
        """Returns when the inbox has a message."""
        stream, timeout = self._stream, session.settings.timeout
        if await self._arrives(stream.keep_alive + timeout / 2):
            return
        # If the server answers this, the subscription is at fault. Otherwise the link is.
        replies: list[Reply] = []
        session.probe(replies.append)
        if await self._arrives(timeout / 2) or await self._arrives(GRACE):
            return
        limit = stream.keep_alive + timeout
        error = LinkError(
            f"the subscription has sent neither data nor a keep-alive for {limit:g} s"
        )
        if not replies:
            session.interrupt(error)
        raise error

    async def _arrives(self, within: float) -> bool:
        stream = self._stream
        if not (stream.inbox or stream.error):
            stream.arrived.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(within):
                    await stream.arrived.wait()
        if stream.error and not stream.inbox:
            raise stream.error.with_traceback(None)
        return bool(stream.inbox)
