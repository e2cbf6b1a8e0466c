"""A small HTTP/1.1 server on h11. A web framework would add a third to the gateway's memory."""

import asyncio
import contextlib
import errno
import json
import logging
import socket
import ssl
from collections.abc import AsyncGenerator, Iterator
from dataclasses import dataclass, field, replace
from http import HTTPStatus
from itertools import islice
from typing import Any, Protocol
from urllib.parse import parse_qsl

import h11

log = logging.getLogger("umhpy")

MAX_CONNECTIONS = 100
MAX_HEAD = 16 << 10
MAX_BODY = 64 << 10
#: How long a client may take to send a request, or to take a part of the response.
TIMEOUT = 30.0
# Entries of a long list go out in runs of this many, between which the event loop gets a turn.
_RUN = 250
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'"
)


class Quota:
    """How many responses of one costly kind may be under way."""

    def __init__(self, most: int, what: str) -> None:
        self._left = most
        self._refusal = f"there are already {most} {what}"

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        if not self._left:
            raise HttpError(429, self._refusal, ("Retry-After", "5"))
        self._left -= 1
        try:
            yield
        finally:
            self._left += 1


STREAMS = Quota(32, "streams")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: dict[bytes, bytes] = field(repr=False)
    body: bytes


@dataclass(frozen=True)
class Response:
    body: bytes | AsyncGenerator[bytes, None]
    status: int = 200
    content_type: str = "application/json"
    headers: tuple[tuple[str, str], ...] = ()
    quota: Quota | None = None


def as_json(data: object, status: int = 200) -> Response:
    return Response(json.dumps(data).encode() + b"\n", status)


async def in_pieces(
    key: str, entries: Iterator[object], rest: dict[str, int]
) -> AsyncGenerator[bytes, None]:
    """A JSON object with a list of any length under `key`."""
    before = f'{{"{key}": ['
    while len(run := list(islice(entries, _RUN))) == _RUN:
        yield (before + json.dumps(run)[1:-1]).encode()
        before = ", "
    before = before if run or before != ", " else ""
    yield f"{before}{json.dumps(run)[1:]}, {json.dumps(rest)[1:]}\n".encode()


class HttpError(Exception):
    def __init__(self, status: int, message: str, *headers: tuple[str, str]) -> None:
        super().__init__(message)
        self.response = Response(
            json.dumps({"error": message}).encode() + b"\n", status, headers=headers
        )


class Site(Protocol):
    def body_limit(self, head: Request) -> int: ...

    async def handle(self, request: Request) -> Response: ...


class Server:
    def __init__(self, site: Site) -> None:
        #: Both may be replaced. `tls` then holds for new connections.
        self.tls: ssl.SSLContext | None = None
        self.site = site
        # In the order in which they were last sent something.
        self._clients: dict[asyncio.Task[Any], None] = {}
        self._listener: socket.socket | None = None

    async def listen(self, host: str, port: int) -> int:
        """Returns the port."""
        loop = asyncio.get_running_loop()
        found = await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        # IPv4 first, which is what `localhost` means to most clients.
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        self._listener = listener = socket.create_server(
            address, family=family, dualstack_ipv6=address[0] == "::"
        )
        listener.setblocking(False)
        # asyncio's own server would start any number of TLS handshakes, each with large buffers.
        loop.add_reader(listener, self._accept, listener)
        bound: int = listener.getsockname()[1]
        return bound

    def close(self) -> None:
        if self._listener:
            asyncio.get_running_loop().remove_reader(self._listener)
            self._listener.close()
            self._listener = None
        self.hang_up()

    def hang_up(self) -> None:
        for task in self._clients:
            task.cancel()

    def _accept(self, listener: socket.socket) -> None:
        try:
            client, _ = listener.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                # The connection stays in the queue, and would call this again at once.
                loop = asyncio.get_running_loop()
                loop.remove_reader(listener)
                loop.call_later(1, self._resume, listener)
            return
        if len(self._clients) >= MAX_CONNECTIONS:
            # The longest idle goes, so that idle clients cannot lock out a health check.
            idle = next(iter(self._clients))
            del self._clients[idle]
            idle.cancel()
        task = asyncio.create_task(self._converse(client))
        self._clients[task] = None
        task.add_done_callback(lambda _: self._clients.pop(task, None))
        task.add_done_callback(lambda _: client.close())

    def _resume(self, listener: socket.socket) -> None:
        if listener is self._listener:
            asyncio.get_running_loop().add_reader(listener, self._accept, listener)

    async def _converse(self, client: socket.socket) -> None:
        loop, reader = asyncio.get_running_loop(), asyncio.StreamReader()
        protocol, transport = asyncio.StreamReaderProtocol(reader), None
        peer = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD)
        try:
            async with asyncio.timeout(TIMEOUT):
                transport, _ = await loop.connect_accepted_socket(
                    lambda: protocol, client, ssl=self.tls
                )
            writer = asyncio.StreamWriter(transport, protocol, reader, loop)
            while True:
                with contextlib.ExitStack() as stack:
                    if not await self._exchange(peer, reader, writer, stack):
                        break
                peer.start_next_cycle()
            # Once the last bytes are out, or else a client that reads nothing would keep them.
            writer.close()
            async with asyncio.timeout(TIMEOUT):
                await writer.wait_closed()
        except (OSError, h11.ProtocolError):
            pass
        except Exception:
            log.exception("an HTTP response failed")
        finally:
            if transport:
                transport.abort()

    async def _exchange(
        self,
        peer: h11.Connection,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        stack: contextlib.ExitStack,
    ) -> bool:
        """Serves one request, and tells whether the connection can take another."""
        request = None
        try:
            async with asyncio.timeout(TIMEOUT):
                request = await _receive(peer, reader, writer, self.site)
            if not request:
                return False
            response = await self.site.handle(request)
            if response.quota:
                stack.enter_context(response.quota.taken())
        except h11.RemoteProtocolError as error:
            response = HttpError(error.error_status_hint, "this is no valid HTTP request").response
        except HttpError as refused:
            response = refused.response
        await self._respond(peer, writer, response, bool(request and request.method == "HEAD"))
        return peer.our_state is h11.DONE and peer.their_state is h11.DONE

    async def _respond(
        self,
        peer: h11.Connection,
        writer: asyncio.StreamWriter,
        response: Response,
        head_only: bool,
    ) -> None:
        async def send(event: h11.Event) -> None:
            if writer.is_closing():
                raise ConnectionResetError
            if (task := asyncio.current_task()) in self._clients:
                self._clients[task] = self._clients.pop(task)
            writer.write(peer.send(event) or b"")
            async with asyncio.timeout(TIMEOUT):
                await writer.drain()

        body = response.body
        headers = [
            ("Content-Type", response.content_type),
            ("Cache-Control", "no-store"),
            ("X-Content-Type-Options", "nosniff"),
            ("Content-Security-Policy", _POLICY),
            ("Cross-Origin-Resource-Policy", "same-origin"),
            ("Referrer-Policy", "same-origin"),
            *response.headers,
        ]
        if isinstance(body, bytes):
            headers.append(("Content-Length", str(len(body))))
        phrase = HTTPStatus(response.status).phrase
        await send(h11.Response(status_code=response.status, reason=phrase, headers=headers))
        if head_only:
            pass
        elif isinstance(body, bytes):
            await send(h11.Data(body))
        else:
            async with contextlib.aclosing(body):
                async for chunk in body:
                    await send(h11.Data(chunk))
                    # However fast the client is, the control loops get their turn.
                    await asyncio.sleep(0)
        await send(h11.EndOfMessage())


async def _receive(
    peer: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, site: Site
) -> Request | None:
    head, body, limit = None, bytearray(), 0
    while True:
        event = peer.next_event()
        if event is h11.NEED_DATA:
            if peer.they_are_waiting_for_100_continue:
                writer.write(peer.send(h11.InformationalResponse(status_code=100, headers=[])))
            peer.receive_data(await reader.read(MAX_HEAD))
        elif isinstance(event, h11.Request):
            if len(event.target) + sum(len(a) + len(b) for a, b in event.headers) > MAX_HEAD:
                raise HttpError(431, f"a request's head may have {MAX_HEAD:,} bytes at most")
            path, _, query = event.target.decode("latin-1").partition("?")
            options = dict(parse_qsl(query, keep_blank_values=True))
            head = Request(event.method.decode(), path, options, dict(event.headers), b"")
        elif head and isinstance(event, h11.Data):
            body += event.data
            if len(body) > (limit := limit or site.body_limit(head)):
                raise HttpError(413, f"this body may have {limit:,} bytes at most")
        elif head and isinstance(event, h11.EndOfMessage):
            return replace(head, body=bytes(body))
        else:
            return None
