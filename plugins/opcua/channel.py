"""A socket with a secure channel on it, and the matching of replies to requests.

asyncua's own client runs tasks that reconnect, probe and log by themselves. This has none.
"""

import asyncio
import math
import os
import struct
import time
from collections.abc import Callable
from typing import NamedTuple, cast
from urllib.parse import urlsplit

from umhpy.plugin import LinkError
from umhpy.plugins.opcua import handshake, status, wire
from umhpy.plugins.opcua.framing import Framing, WrongChunk
from umhpy.plugins.opcua.standard import ObjectIds, SecurityMode, StatusCodes
from umhpy.plugins.opcua.status import Aborted, BadStatus

#: What follows the header of a good response, or why there is none.
Reply = wire.Reader | BadStatus | LinkError

#: After a stall the event loop runs timers before it reads sockets, so timeouts get this extra.
GRACE = 0.25

_CHUNK = 65535
_LARGEST_MESSAGE = 16 * 2**20
_TOKEN_LIFETIME_MS = 3_600_000
_TICKS_FROM_1601_TO_1970 = 116_444_736_000_000_000
_SHORTEST_RENEWAL = 0.1
# A request that has timed out still waits, since the server may yet answer it.
_MOST_UNANSWERED = 10_000
# The specification numbers the encoding of each response 3 above that of its request.
_REQUEST_TO_RESPONSE = 3
_HELLO = 0
_KINDS = (b"MSG", b"OPN", b"ACK", b"ERR")


class ClosedByServer(LinkError):
    """The server has ended the connection, and said why."""

    def __init__(self, code: int, reason: str) -> None:
        self.name = status.name(code)
        why = f"{self.name} ({reason})" if reason else self.name
        super().__init__(f"the server closed the connection with {why}")


class _Request(NamedTuple):
    service: str
    then: Callable[[Reply], None]


class SecureChannel(asyncio.Protocol):
    def __init__(self, framing: Framing) -> None:
        #: Why the channel has failed, or None while it works.
        self.error: LinkError | None = None
        self.sent_at = self.renew_at = 0.0
        #: Whether a request has timed out, and nothing has arrived since.
        self.is_silent = False
        self._framing = framing
        self._is_open = False
        self._chunk_size = _CHUNK
        self._largest_request = math.inf
        self._most_chunks = math.inf
        # The message whose chunks are arriving. It is None once it is too large.
        self._message: bytearray | None = bytearray()
        self._message_id: int | None = None
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._received = bytearray()
        self._waiting: dict[int, _Request] = {}
        self._last_id = _HELLO
        self._nonce = b""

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
            request = _Request("Hello", then)
            self._write(_HELLO, b"HELF" + wire.u32(8 + len(hello)) + hello, request)

        await self._exchange(greet, timeout)
        await self.renew(timeout)

    async def renew(self, timeout: float) -> None:
        """Gets the first security token, or the next."""
        self._nonce = os.urandom(self._framing.nonce_size)
        request = handshake.open_channel(
            renews=self._is_open,
            mode=self._framing.mode,
            nonce=self._nonce,
            lifetime_ms=_TOKEN_LIFETIME_MS,
        )
        await self.ask("OpenSecureChannel", request, wire.NULL, timeout)

    def post(
        self,
        service: str,
        body: bytes,
        token: wire.Node,
        then: Callable[[Reply], None] = lambda _: None,
        timeout: float = 0,
    ) -> None:
        """Sends a request. `timeout` is only a hint to the server."""
        if len(self._waiting) >= _MOST_UNANSWERED:
            error = LinkError(f"the server has left {_MOST_UNANSWERED:,} requests unanswered")
            self._loop.call_soon(self.fail, error)
        if self.error:
            self._loop.call_soon(then, self.error)
            return
        number = self._last_id = self._last_id % 0xFFFFFFFF + 1
        now = time.time_ns() // 100 + _TICKS_FROM_1601_TO_1970
        header = struct.pack("<qIIiI3x", now, number, 0, -1, int(timeout * 1000))
        message = wire.short_node(_type_id(service)) + (b"\0\0" if token == wire.NULL else token)
        kind = {"OpenSecureChannel": b"OPN", "CloseSecureChannel": b"CLO"}.get(service, b"MSG")
        message += header + body
        if kind == b"MSG" and not self._fits(len(message)):
            self._loop.call_soon(then, BadStatus(StatusCodes.BadRequestTooLarge))
            return
        chunks = self._framing.chunks(kind, number, message, self._chunk_size)
        self._write(number, chunks, _Request(service, then))

    def limit_requests(self, size: int) -> None:
        """Takes note of a limit that the server has stated. 0 means none."""
        self._largest_request = min(self._largest_request, size or math.inf)

    async def ask(self, service: str, body: bytes, token: wire.Node, timeout: float) -> wire.Reader:
        return await self._exchange(
            lambda then: self.post(service, body, token, then, timeout), timeout
        )

    def close(self) -> None:
        if self._is_open:
            self.post("CloseSecureChannel", b"", wire.NULL)
        self.fail(LinkError("the session was closed"))

    def fail(self, error: LinkError) -> None:
        self.error = self.error or error
        if transport := self._transport:
            self._transport = None
            # A normal close would wait for ever if a frozen server never reads the rest.
            transport.abort() if transport.get_write_buffer_size() else transport.close()
        waiting, self._waiting = self._waiting, {}
        for request in waiting.values():
            request.then(self.error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        if self.error:
            self.fail(self.error)

    def connection_lost(self, exc: Exception | None) -> None:
        self._transport = None
        self.fail(LinkError("the server closed the connection"))

    def data_received(self, data: bytes) -> None:
        received, self.is_silent = self._received, False
        received += data
        try:
            while len(received) >= 8 and not self.error:
                size = int.from_bytes(received[4:8], "little")
                if not received.startswith(_KINDS) or not 8 <= size <= _CHUNK:
                    raise self._no_chunk(size)
                if len(received) < size:
                    break
                chunk = bytes(received[:size])
                del received[:size]
                self._take(chunk)
        except LinkError as error:
            self.fail(error)
        except WrongChunk as error:
            self.fail(LinkError(f"the server broke the protocol ({error})"))
        except Exception as error:
            # asyncua and cryptography have no common class for a message that they reject.
            what = f"malformed or wrongly signed message ({type(error).__name__})"
            is_signed = self._framing.mode != SecurityMode.None_
            self.fail(LinkError(f"the server sent a {what if is_signed else 'malformed message'}"))

    def _no_chunk(self, size: int) -> LinkError:
        # Some servers, such as SSH, send their greeting before the Hello has gone out.
        if self._last_id == _HELLO:
            return LinkError("what answers there is not OPC UA; check the host and port")
        if self._received.startswith(_KINDS):
            return LinkError(f"the server sent a chunk of {size:,} bytes; the limit is {_CHUNK:,}")
        return LinkError("the server sent bytes that are no OPC UA message")

    def _fits(self, size: int) -> bool:
        in_chunks = self._most_chunks * self._framing.largest_body(self._chunk_size)
        return size <= min(self._largest_request, in_chunks)

    def _write(self, number: int, data: bytes, request: _Request) -> None:
        self._waiting[number] = request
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
        self.is_silent = True
        raise TimeoutError(f"no reply within {timeout:g} s")

    def _take(self, chunk: bytes) -> None:
        if chunk.startswith(b"ERR"):
            # The reason is the rest of the chunk, after its length.
            reason = chunk[16:].decode(errors="replace").strip("\0 ")
            raise ClosedByServer(int.from_bytes(chunk[8:12], "little"), reason)
        if chunk.startswith(b"ACK"):
            if _HELLO not in self._waiting:
                raise LinkError("the server acknowledged the connection twice")
            chunk_size, _, message_size, chunks = struct.unpack_from("<4I", chunk, 12)
            self._chunk_size = min(max(chunk_size, 1024), _CHUNK)
            self._most_chunks = chunks or math.inf
            self.limit_requests(message_size)
            self._waiting.pop(_HELLO).then(wire.Reader(b""))
            return
        if chunk.startswith(b"MSG") and not self._is_open:
            raise LinkError("the server sent a message before the channel was secured")
        number, body = self._framing.verified(chunk)
        message = self._add_chunk(number, chunk[3:4], body)
        if message is None or not (request := self._waiting.get(number)):
            return
        reply: Reply
        if isinstance(message, Aborted):
            reply = message
        else:
            reply = _reply(message, number, request.service, opens=chunk.startswith(b"OPN"))
        # The token is used at once, since the next chunk may already need the new keys.
        if chunk.startswith(b"OPN") and isinstance(reply, wire.Reader):
            self._use_token(handshake.channel_token(reply))
        self._waiting.pop(number).then(reply)

    def _add_chunk(self, number: int, kind: bytes, body: bytes) -> bytes | Aborted | None:
        """Returns the message if this chunk is its last."""
        if self._message_id not in (None, number) or kind not in (b"C", b"F", b"A"):
            raise WrongChunk("the chunk does not continue the message")
        message = self._message
        if message is not None and len(message) + len(body) <= _LARGEST_MESSAGE:
            message += body
        else:
            message = None
        if kind == b"C":
            self._message, self._message_id = message, number
            return None
        self._message, self._message_id = bytearray(), None
        if kind == b"A":
            # Only its request fails, and the channel stays open: OPC 10000-6, section 6.7.3.
            code = wire.Reader(body).u32()
            return Aborted(code if status.is_bad(code) else StatusCodes.BadUnexpectedError)
        if message is None:
            return Aborted(StatusCodes.BadResponseTooLarge)
        return bytes(message)

    def _use_token(self, token: handshake.ChannelToken) -> None:
        lifetime_ms = token.lifetime_ms or _TOKEN_LIFETIME_MS
        self._framing.use_token(token._replace(lifetime_ms=lifetime_ms), self._nonce)
        self._is_open = True
        self.renew_at = self._loop.time() + max(lifetime_ms * 0.7 / 1000, _SHORTEST_RENEWAL)


def _type_id(service: str) -> int:
    type_id: int = getattr(ObjectIds, f"{service}Request_Encoding_DefaultBinary")
    return type_id


def _reply(body: bytes, number: int, service: str, *, opens: bool) -> Reply:
    """Raises LinkError unless it answers this request. `opens` says that it came as an `OPN`."""
    reader = wire.Reader(body)
    kind, _, handle, code = reader.node(), reader.i64(), reader.u32(), reader.u32()
    # Some servers leave the handle at 0.
    if handle not in (number, 0):
        raise LinkError(f"the server answered {service} with the reply to another request")
    if status.is_bad(code):
        return BadStatus(code)
    expected = wire.node(_type_id(service) + _REQUEST_TO_RESPONSE)
    if kind != expected or opens != (service == "OpenSecureChannel"):
        raise LinkError(f"the server answered {service} with another service's reply")
    reader.diagnostics()
    reader.array(reader.blob)
    reader.packed()
    return reader
