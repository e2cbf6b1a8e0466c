"""The HTTP client with which the command line and plans call a gateway's API.

It is built on h11, which the API server loads anyway. The standard library's client blocks, so a
plan could not cancel a request, and httpx would add 7 MB. It follows no redirect and uses no proxy,
so the token goes only to the URL that it was given.
"""

import asyncio
import contextlib
import json
import ssl
from collections.abc import AsyncIterator
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import h11

from umhpy._util.errors import format_error

MAX_RESPONSE = 32 << 20


class RequestFailed(Exception):
    """There is no usable response. The gateway may or may not have received the request."""


class NotSent(RequestFailed):
    """No connection was made, so the gateway has certainly not received the request."""


class Response(NamedTuple):
    status: int
    body: bytes

    def json(self) -> dict[str, Any]:
        """Raises RequestFailed unless the body is a JSON object."""
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(parsed := json.loads(self.body), dict):
                return parsed
        raise RequestFailed(f"the response (HTTP {self.status}) is not from a umhpy gateway")


def tls_context(certificates: str | None, *, check_hostname: bool = True) -> ssl.SSLContext:
    """Trusts these PEM certificates, or else the system's. Raises ValueError and ssl.SSLError.

    Only with `certificates` can the host name go unchecked, which pins a gateway's own certificate.
    """
    context = ssl.create_default_context(cadata=certificates)
    if certificates:
        context.check_hostname = check_hostname
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class _Connection(NamedTuple):
    http: h11.Connection
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


class HttpClient:
    """Makes one request at a time, and reuses its connection. Requests raise RequestFailed."""

    def __init__(self, url: str, token: str | None, tls: ssl.SSLContext | None = None) -> None:
        """`tls` is used only for https. Raises ValueError for a URL that cannot be requested."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("the URL must begin with http:// or https:// and a host")
        self._tls = (tls or tls_context(None)) if parts.scheme == "https" else None
        self._host, self._port = parts.hostname, parts.port or (443 if self._tls else 80)
        self._base_path = parts.path.rstrip("/")
        #: The host and port, for messages. It leaves out a user and password in the URL.
        self.address = parts.netloc.rpartition("@")[2]
        self._headers = [("Host", self.address.encode("idna").decode())]
        if token:
            self._headers.append(("Authorization", f"Bearer {token.strip()}"))
        self._connection: _Connection | None = None

    async def request(self, method: str, route: str, body: bytes, timeout: float) -> Response:
        """Reads the whole response. `timeout` covers connecting, sending and reading together."""
        deadline = asyncio.get_running_loop().time() + timeout
        status = await self.start(method, route, body, timeout)
        content = bytearray()
        while chunk := await self.read_chunk(deadline - asyncio.get_running_loop().time()):
            content += chunk
            if len(content) > MAX_RESPONSE:
                self.close()
                limit = f"{MAX_RESPONSE >> 20} MiB"
                raise RequestFailed(f"the response from {self.address} is larger than {limit}")
        return Response(status, bytes(content))

    async def start(self, method: str, route: str, body: bytes, timeout: float) -> int:
        """Sends a request and returns the status. `read_chunk` then streams the body."""
        deadline = asyncio.get_running_loop().time() + timeout
        async with self._guard(NotSent, deadline):
            connection = await self._connect()
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        async with self._guard(RequestFailed, deadline):
            target = self._base_path + route
            head = h11.Request(method=method, target=target, headers=self._headers + headers)
            events = (head, h11.Data(body), h11.EndOfMessage())
            connection.writer.write(b"".join(connection.http.send(e) or b"" for e in events))
            while not isinstance(event := await self._next_event(), h11.Response):
                pass  # Informational responses (1xx) come before the real one.
            return event.status_code

    async def read_chunk(self, timeout: float) -> bytes:
        """The next part of the response's body. It is empty at the end."""
        async with self._guard(RequestFailed, asyncio.get_running_loop().time() + timeout):
            event = await self._next_event()
            return bytes(event.data) if isinstance(event, h11.Data) else b""

    def close(self) -> None:
        if self._connection:
            self._connection.writer.transport.abort()
        self._connection = None

    async def _connect(self) -> _Connection:
        old = self._connection
        if old and set(old.http.states.values()) == {h11.DONE} and not old.reader.at_eof():
            old.http.start_next_cycle()
            return old
        self.close()
        streams = await asyncio.open_connection(self._host, self._port, ssl=self._tls)
        self._connection = _Connection(h11.Connection(h11.CLIENT), *streams)
        return self._connection

    async def _next_event(self) -> object:
        assert self._connection
        http, reader, _ = self._connection
        try:
            while (event := http.next_event()) is h11.NEED_DATA:
                http.receive_data(await reader.read(1 << 16))
        except h11.RemoteProtocolError:
            _, was_closed = http.trailing_data
            if was_closed:
                raise ConnectionError("it has closed the connection") from None
            raise
        if event is h11.PAUSED or isinstance(event, h11.ConnectionClosed):
            raise ConnectionError("it has closed the connection")
        return event

    @contextlib.asynccontextmanager
    async def _guard(self, failure: type[RequestFailed], deadline: float) -> AsyncIterator[None]:
        """Enforces the deadline. After an error or a cancellation, the connection is closed."""
        try:
            async with asyncio.timeout_at(deadline):
                yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                cause = format_error(error)
                raise failure(f"cannot reach the gateway at {self.address}: {cause}") from None
            if isinstance(error, h11.ProtocolError):
                raise failure(f"there is no valid HTTP response from {self.address}") from None
            raise
