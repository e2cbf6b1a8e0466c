"""A socket with asyncua's secure channel on it, and the matching of replies to requests.

asyncua's own client runs tasks that reconnect, probe and log by themselves. This has none.
"""

import asyncio
import os
import struct
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, cast
from urllib.parse import urlsplit

from asyncua import ua
from asyncua.common.connection import SecureConnection, TransportLimits
from asyncua.common.utils import Buffer
from asyncua.ua.object_ids import ObjectIds
from asyncua.ua.ua_binary import header_from_binary, struct_from_binary, struct_to_binary

from umhpy.plugin import LinkError
from umhpy.plugins.opcua import status, wire
from umhpy.plugins.opcua.security import Policy
from umhpy.plugins.opcua.status import BadStatus

#: What follows the header of a good response, or why there is none.
Reply = wire.Reader | BadStatus | LinkError

#: After a stall the event loop runs timers before it reads sockets, so timeouts get this extra.
GRACE = 0.25

_CHUNK = 65535
_LARGEST_MESSAGE = 64 * 2**20
_TOKEN_LIFETIME_MS = 3_600_000
_TICKS_FROM_1601_TO_1970 = 116_444_736_000_000_000
_HELLO = 0
_KINDS = (b"MSG", b"OPN", b"ACK", b"ERR")


class ClosedByServer(LinkError):
    """The server has ended the connection, and said why."""

    def __init__(self, code: int) -> None:
        super().__init__(f"the server closed the connection with {status.name(code)}")
        self.name = status.name(code)


def encoded(structure: object) -> bytes:
    return struct_to_binary(structure)


def decoded(kind: type, reader: wire.Reader) -> Any:
    buffer = Buffer(reader.data, reader.at)
    try:
        structure: Any = struct_from_binary(kind, buffer)
    except Exception:
        raise LinkError(f"the server sent a malformed {kind.__name__}") from None
    reader.at = buffer.cur_pos
    return structure


class SecureChannel(asyncio.Protocol):
    def __init__(self, policy: Policy) -> None:
        #: Why the channel has failed, or None while it works.
        self.error: LinkError | None = None
        self.sent_at = self.renew_at = 0.0
        self._policy = policy
        self._limits = TransportLimits(_CHUNK, _CHUNK, 0, _LARGEST_MESSAGE)
        self._secure = SecureConnection(policy, self._limits)
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._waiting: dict[int, Callable[[Reply], None]] = {}
        self._last_id = _HELLO
        self._opening: Any = None

    async def open(self, url: str, timeout: float) -> None:
        parts = urlsplit(url)
        try:
            async with asyncio.timeout(timeout):
                await self._loop.create_connection(
                    lambda: self, parts.hostname or "", parts.port or 0
                )
        except TimeoutError:
            raise TimeoutError(f"no reply within {timeout:g} s") from None
        hello = struct.pack("<5I", 0, _CHUNK, _CHUNK, _LARGEST_MESSAGE, 0) + wire.blob(url.encode())

        def greet(then: Callable[[Reply], None]) -> None:
            self._write(_HELLO, b"HELF" + wire.u32(8 + len(hello)) + hello, then)

        await self._exchange(greet, timeout)
        await self.renew(timeout)

    async def renew(self, timeout: float) -> None:
        """Gets the first security token, or the next."""
        kinds = ua.SecurityTokenRequestType
        request: Any = ua.OpenSecureChannelParameters()
        request.RequestType = kinds.Renew if self._opening else kinds.Issue
        request.SecurityMode = self._policy.Mode
        request.ClientNonce = os.urandom(self._policy.secure_channel_nonce_length)
        request.RequestedLifetime = _TOKEN_LIFETIME_MS
        self._opening = request
        await self.ask("OpenSecureChannel", encoded(request), wire.NULL, timeout)

    def post(
        self,
        service: str,
        body: bytes,
        token: wire.Node,
        then: Callable[[Reply], None] = lambda _: None,
        timeout: float = 0,
    ) -> None:
        """Sends a request. `timeout` is only a hint to the server."""
        if self.error:
            self._loop.call_soon(then, self.error)
            return
        number = self._last_id = self._last_id % 0xFFFFFFFF + 1
        now = time.time_ns() // 100 + _TICKS_FROM_1601_TO_1970
        type_id = getattr(ObjectIds, f"{service}Request_Encoding_DefaultBinary")
        header = struct.pack("<qIIiI3x", now, number, 0, -1, int(timeout * 1000))
        message = struct.pack("<BBH", 1, 0, type_id) + (b"\0\0" if token == wire.NULL else token)
        kind: Any = {"OpenSecureChannel": b"OPN", "CloseSecureChannel": b"CLO"}.get(service, b"MSG")
        self._write(
            number, self._secure.message_to_binary(message + header + body, kind, number), then
        )

    async def ask(self, service: str, body: bytes, token: wire.Node, timeout: float) -> wire.Reader:
        return await self._exchange(
            lambda then: self.post(service, body, token, then, timeout), timeout
        )

    def close(self) -> None:
        if self._secure.is_open():
            self.post("CloseSecureChannel", b"", wire.NULL)
        self.fail(LinkError("the session was closed"))

    def fail(self, error: LinkError) -> None:
        self.error = self.error or error
        if transport := self._transport:
            self._transport = None
            # A normal close would wait for ever if a frozen server never reads the rest.
            transport.abort() if transport.get_write_buffer_size() else transport.close()
        waiting, self._waiting = self._waiting, {}
        for then in waiting.values():
            then(self.error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.error:
            self.fail(self.error)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.fail(LinkError("the server closed the connection"))

    def data_received(self, data: bytes) -> None:
        received = self._received
        received += data
        try:
            while len(received) >= 8 and not self.error:
                size = int.from_bytes(received[4:8], "little")
                if not received.startswith(_KINDS) or not 8 <= size <= _CHUNK:
                    raise LinkError("what answers there is not OPC UA; check the host and port")
                if len(received) < size:
                    break
                chunk = bytes(received[:size])
                del received[:size]
                self._take(chunk)
        except LinkError as error:
            self.fail(error)
        except Exception as error:
            # asyncua and cryptography have no common class for a message that they reject.
            kind = type(error).__name__
            self.fail(LinkError(f"the server sent a malformed or wrongly signed message ({kind})"))

    def _write(self, number: int, data: bytes, then: Callable[[Reply], None]) -> None:
        self._waiting[number] = then
        self.sent_at = self._loop.time()
        if self._transport and not self._transport.is_closing():
            self._transport.write(data)
        else:
            self._loop.call_soon(self.fail, LinkError("the server closed the connection"))

    async def _exchange(
        self, send: Callable[[Callable[[Reply], None]], None], timeout: float
    ) -> wire.Reader:
        answer: asyncio.Future[Reply] = self._loop.create_future()
        send(answer.set_result)
        for limit in (timeout, GRACE):
            await asyncio.wait([answer], timeout=limit)
            if answer.done():
                if isinstance(reply := answer.result(), Exception):
                    raise reply.with_traceback(None)
                return reply
        raise TimeoutError(f"no reply within {timeout:g} s")

    def _take(self, chunk: bytes) -> None:
        if chunk.startswith(b"ERR"):
            raise ClosedByServer(int.from_bytes(chunk[8:12], "little"))
        if chunk.startswith(b"ACK"):
            then = self._waiting[_HELLO]
            self._limits.max_send_buffer = min(
                max(struct.unpack_from("<I", chunk, 12)[0], 1024), _CHUNK
            )
            del self._waiting[_HELLO]
            then(wire.Reader(b""))
            return
        if chunk.startswith(b"MSG") and not self._secure.is_open():
            raise LinkError("the server sent a message before the channel was secured")
        buffer = Buffer(chunk)
        message = self._secure.receive_from_header_and_body(header_from_binary(buffer), buffer)
        if chunk[3:4] == b"A":
            raise LinkError("the server broke off a reply; it may have been too large for it")
        if message:
            reply = _reply(bytes(message.body()))
            # The token is used at once, since the next chunk may already need the new keys.
            if chunk.startswith(b"OPN") and isinstance(reply, wire.Reader):
                self._use_token(decoded(ua.OpenSecureChannelResult, reply))
            if waiting := self._waiting.pop(message.request_id(), None):
                waiting(reply)

    def _use_token(self, result: Any) -> None:
        # asyncua compares this with our clock, from which a PLC's may be years away.
        result.SecurityToken.CreatedAt = datetime.now(UTC)
        self._secure.set_channel(result, self._opening.RequestType, self._opening.ClientNonce)
        if self._opening.RequestType == ua.SecurityTokenRequestType.Renew:
            self._secure.revolve_tokens()
        lifetime_ms = result.SecurityToken.RevisedLifetime or _TOKEN_LIFETIME_MS
        self.renew_at = self._loop.time() + max(lifetime_ms * 0.7 / 1000, 0.5)


def _reply(body: bytes) -> Reply:
    reader = wire.Reader(body)
    reader.node()
    reader.take(12)
    code = reader.u32()
    if status.is_bad(code):
        return BadStatus(code)
    reader.diagnostics()
    reader.array(reader.blob)
    reader.packed()
    return reader
