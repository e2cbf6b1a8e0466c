"""One connection to an MQTT broker. It moves bytes between a socket and the core's client."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import cast

from umhpy.plugin import LinkError, Messages, MqttSession, Output, Received, Refusal, Session
from umhpy.plugins.mqtt.low_water_mark import LowWaterMark
from umhpy.plugins.mqtt.settings import MqttSettings
from umhpy.plugins.mqtt.transport import open_transport

_PING_TIMEOUT = 5.0
# A broker that sends messages and reads nothing would let their acknowledgements pile up.
_MAX_UNSENT = 64 << 20
# For how many seconds incoming messages are handled in one turn of the event loop.
_RECEIVE_SLICE = 0.002
_QUOTA_EXCEEDED = "quota exceeded"
_TAKEN_OVER = "session taken over"
_RETAIN_REFUSED = "refused the connection: retain not supported"


def _refusal(index: int, reason: str, for_good: bool) -> Refusal:
    return Refusal(index, reason, for_good, throttled=reason == _QUOTA_EXCEEDED)


class MqttOutput(Output[MqttSettings], asyncio.Protocol):
    settings_model = MqttSettings

    def __init__(self, settings: MqttSettings, session: Session) -> None:
        super().__init__(settings, session)
        #: Whether the caller waits, under a deadline, for messages that it has sent at QoS 0.
        self.is_awaited: Callable[[], bool] = lambda: False
        self._loop = asyncio.get_running_loop()
        self._client_id = settings.client_id or session.client_id
        self._start_session(retains=settings.broker_retains)

    def _start_session(self, *, retains: bool) -> None:
        settings, session = self.settings, self.session
        topic, payload, retain = session.last_will
        self._mqtt = MqttSession(
            self._client_id,
            keep_alive=round(settings.keep_alive),
            v5=settings.version == "5",
            username=settings.username,
            password=settings.password.get_secret_value() if settings.password else None,
            will=(topic, payload, retain and retains) if session.has_last_will else None,
        )
        self._mqtt.retains = retains
        self._transport: asyncio.Transport | None = None
        self._answers: dict[int, asyncio.Future[Sequence[Refusal]]] = {}
        self._error: Exception | None = None
        # The first is set when the broker accepts the connection, and both are set when it ends.
        self._connect_done, self._ended = asyncio.Event(), asyncio.Event()
        self._socket_closed = asyncio.Event()
        self._flush_is_scheduled = False
        self._low_water_mark = LowWaterMark()
        self._sent_at = self._received_at = 0.0
        self._next_slice: asyncio.Handle | None = None
        self._dropped = 0

    async def connect(self) -> None:
        await self._open()
        if str(self._error).endswith(_RETAIN_REFUSED):
            # Such a broker refuses a retained last will before it can say that it does not retain.
            await self._socket_closed.wait()
            self._start_session(retains=False)
            await self._open()
        if self._error:
            raise self._error
        if self.settings.retain and not self._mqtt.retains:
            raise LinkError("the broker does not offer retained messages; remove `retain: true`")

    async def _open(self) -> None:
        await open_transport(self.settings, self)
        await self._connect_done.wait()

    async def close(self) -> None:
        self._abort(LinkError("the connection was closed"))
        if self._next_slice:
            self._next_slice.cancel()
            if unhandled := len(self._mqtt.inbox()):
                self.session.count_dropped(unhandled)

    async def goodbye(self) -> None:
        if self._transport and not self._error:
            self._transport.write(self._mqtt.goodbye())
            self._transport.close()
            await self._ended.wait()

    def publish(self, messages: Messages) -> Awaitable[Sequence[Refusal]]:
        return self._answer_to(self._mqtt.publish(messages))

    def publish_status(self, messages: Messages) -> Awaitable[Sequence[Refusal]]:
        return self._answer_to(self._mqtt.publish(messages, urgent=True))

    def publish_at_most_once(self, topic: str, payload: bytes) -> None:
        """Sends at QoS 0, for the Sparkplug output. Raises ValueError if it is too large."""
        if self._error:
            raise self._error
        self._mqtt.publish_at_most_once(topic, payload)
        self._schedule_flush()

    @property
    def max_packet_size(self) -> int:
        return self._mqtt.max_packet_size

    def subscribe(self, filters: Sequence[str]) -> Awaitable[Sequence[Refusal]]:
        return self._answer_to(self._mqtt.subscribe(filters))

    def answered_so_far(self, call: Awaitable[Sequence[Refusal]]) -> tuple[int, Sequence[Refusal]]:
        ticket = next((ticket for ticket, answer in self._answers.items() if answer is call), 0)
        answered, refusals = self._mqtt.progress(ticket)
        return answered, [_refusal(*refusal) for refusal in refusals]

    async def watch(self) -> None:
        """Pings whenever the line is quiet, which it is not while the status is published."""
        keep_alive = self.settings.keep_alive
        interval = min(self._mqtt.keep_alive or keep_alive, keep_alive) / 3
        pinged_at = None
        while not await self._ends_within(min(interval, _PING_TIMEOUT)):
            now = self._loop.time()
            if self._transport and self._transport.get_write_buffer_size() > _MAX_UNSENT:
                self._abort(LinkError(f"it has not read the last {_MAX_UNSENT >> 20} MiB"))
            # A ping may wait behind messages, and those have a deadline of their own.
            has_messages = self._answers or self.is_awaited()
            if pinged_at is None or self._received_at >= pinged_at or has_messages:
                pinged_at = None
            elif now - pinged_at > _PING_TIMEOUT:
                self._abort(LinkError(f"it has not answered a ping for {_PING_TIMEOUT:g} s"))
            if now - min(self._sent_at, self._received_at) >= interval:
                pinged_at = now if pinged_at is None else pinged_at
                self._mqtt.ping()
                self.data_received(b"")
        raise self._error or LinkError()

    async def _ends_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ended.wait()
        return self._ended.is_set()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        transport, mqtt, now = self._transport, self._mqtt, self._loop.time()
        if self._error or not transport or transport.is_closing():
            return
        if data:
            self._received_at = now
        try:
            outgoing, receipts = mqtt.exchange(data)
        except ConnectionError as error:
            # Messages may have come just before the error, and the broker will not repeat them.
            if not self._next_slice:
                self._receive_slice()
            self._abort(LinkError(self._explained(str(error))))
            return
        if outgoing:
            self._sent_at = now
            transport.write(outgoing)
        self._low_water_mark.update(transport, mqtt, now)
        for ticket, refusals in receipts:
            if not (answer := self._answers.pop(ticket)).done():
                answer.set_result([_refusal(*refusal) for refusal in refusals])
        if data and not self._next_slice:
            self._receive_slice()
        if not self._answers and mqtt.accepted:
            self._connect_done.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self._socket_closed.set()
        closed = "the broker closed the connection"
        if not self._mqtt.accepted:
            closed += "; it may expect TLS or a client certificate, or not support MQTT 5"
        has_reason = isinstance(exc, OSError | LinkError) and not isinstance(exc, ConnectionError)
        self._abort(exc if exc and has_reason else LinkError(closed))

    def _explained(self, reason: str) -> str:
        if not reason.endswith(_TAKEN_OVER):
            return reason
        return (
            f"{reason}; another client has connected with the client id {self._client_id}, "
            "probably a gateway of the same name"
        )

    def _receive_slice(self) -> None:
        """Hands on the messages that have come. What takes too long is left for the next turn."""
        self._next_slice, stop_at = None, time.perf_counter() + _RECEIVE_SLICE
        while message := self._mqtt.next_received():
            self.session.receive(Received(*message))
            if time.perf_counter() > stop_at:
                self._next_slice = self._loop.call_soon(self._receive_slice)
                break
        if dropped := self._mqtt.dropped - self._dropped:
            self._dropped += dropped
            self.session.count_dropped(dropped)

    def _answer_to(self, ticket: int) -> asyncio.Future[Sequence[Refusal]]:
        """A future for the broker's answer to the call that has returned this ticket."""
        answer: asyncio.Future[Sequence[Refusal]] = self._loop.create_future()
        if self._error:
            answer.set_exception(self._error)
            return answer
        self._answers[ticket] = answer
        self._schedule_flush()
        return answer

    def _schedule_flush(self) -> None:
        """Everything that is published in this iteration of the event loop shares one write."""
        if not self._flush_is_scheduled:
            self._flush_is_scheduled = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_is_scheduled = False
        self.data_received(b"")

    def _abort(self, error: Exception) -> None:
        self._error = self._error or error
        if self._transport:
            self._transport.abort()
        for answer in self._answers.values():
            if not answer.done():
                answer.set_exception(self._error)
        self._connect_done.set()
        self._ended.set()
