"""One connection to an MQTT broker. It moves bytes between a socket and the core's client."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import cast
from urllib.parse import urlsplit

from umhpy.plugin import LinkError, Messages, MqttSession, Output, Received, Refusal, Session
from umhpy.plugins.mqtt.low_water_mark import LowWaterMark
from umhpy.plugins.mqtt.settings import MqttSettings, Tls

# The gateway renews its status far more often than this, so there is no need for pings.
_KEEP_ALIVE = 10


class MqttOutput(Output[MqttSettings], asyncio.Protocol):
    settings_model = MqttSettings

    def __init__(self, settings: MqttSettings, session: Session) -> None:
        super().__init__(settings, session)
        self._loop = asyncio.get_running_loop()
        self._mqtt = MqttSession(
            settings.client_id or session.client_id,
            keep_alive=_KEEP_ALIVE,
            v5=settings.version == "5",
            username=settings.username,
            password=settings.password.get_secret_value() if settings.password else None,
            will=session.last_will,
        )
        self._transport: asyncio.Transport | None = None
        self._answers: dict[int, asyncio.Future[Sequence[Refusal]]] = {}
        self._error: Exception | None = None
        # The first is set when the broker accepts the connection, and both are set when it ends.
        self._connect_done, self._ended = asyncio.Event(), asyncio.Event()
        self._flush_is_scheduled = False
        self._low_water_mark = LowWaterMark()

    async def connect(self) -> None:
        url, tls = urlsplit(self.settings.url), self.settings.tls or Tls()
        host, port = url.hostname or "", url.port or 0
        if url.scheme == "mqtts":
            context, name = await asyncio.to_thread(tls.context), tls.server_name or host
            await self._loop.create_connection(
                lambda: self, host, port, ssl=context, server_hostname=name
            )
        else:
            await self._loop.create_connection(lambda: self, host, port)
        await self._connect_done.wait()
        if self._error:
            raise self._error

    async def close(self) -> None:
        self._abort(LinkError("the connection was closed"))

    async def goodbye(self) -> None:
        if self._transport and not self._error:
            self._transport.write(self._mqtt.goodbye())
            self._transport.close()
            await self._ended.wait()

    def publish(self, messages: Messages) -> Awaitable[Sequence[Refusal]]:
        return self._answer_to(self._mqtt.publish(messages))

    def publish_status(self, messages: Messages) -> Awaitable[Sequence[Refusal]]:
        return self._answer_to(self._mqtt.publish(messages, urgent=True))

    def subscribe(self, filters: Sequence[str]) -> Awaitable[Sequence[Refusal]]:
        return self._answer_to(self._mqtt.subscribe(filters))

    async def watch(self) -> None:
        await self._ended.wait()
        raise self._error or LinkError()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.data_received(b"")

    def data_received(self, data: bytes) -> None:
        if self._error or not self._transport or self._transport.is_closing():
            return
        try:
            outgoing, receipts = self._mqtt.exchange(data)
        except ConnectionError as error:
            self._abort(LinkError(str(error)))
            return
        if outgoing:
            self._transport.write(outgoing)
        self._low_water_mark.update(self._transport, self._mqtt)
        for ticket, refusals in receipts:
            if not (answer := self._answers.pop(ticket)).done():
                answer.set_result([Refusal(*refusal) for refusal in refusals])
        for message in self._mqtt.inbox():
            self.session.receive(Received(*message))
        if not self._answers and self._mqtt.accepted:
            self._connect_done.set()

    def connection_lost(self, exc: Exception | None) -> None:
        closed = "the broker closed the connection"
        if not self._mqtt.accepted:
            closed += "; it may expect TLS or a client certificate, or not support MQTT 5"
        was_closed = exc is None or isinstance(exc, ConnectionError)
        self._abort(LinkError(closed) if was_closed or not isinstance(exc, OSError) else exc)

    def _answer_to(self, ticket: int) -> asyncio.Future[Sequence[Refusal]]:
        """A future for the broker's answer to the call that has returned this ticket."""
        answer: asyncio.Future[Sequence[Refusal]] = self._loop.create_future()
        if self._error:
            answer.set_exception(self._error)
            return answer
        self._answers[ticket] = answer
        # Everything that is published in this iteration of the event loop shares one write.
        if not self._flush_is_scheduled:
            self._flush_is_scheduled = True
            self._loop.call_soon(self._flush)
        return answer

    def _flush(self) -> None:
        self._flush_is_scheduled = False
        self.data_received(b"")

    def _abort(self, error: Exception) -> None:
        self._error = self._error or error
        if self._transport:
            self._transport.abort()
        while self._answers:
            if not (answer := self._answers.popitem()[1]).done():
                answer.set_exception(self._error)
        self._connect_done.set()
        self._ended.set()
