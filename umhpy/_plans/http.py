"""Asking a gateway's API without holding up the event loop."""

import asyncio
import json
import ssl
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import h11

from umhpy._plans.messages import Unreachable
from umhpy._util.errors import format_error
from umhpy._util.text import sanitize

_MAX_ANSWER = 32 << 20


class NotSent(Unreachable):
    """The request has certainly not arrived."""


class Reply(NamedTuple):
    status: int
    body: bytes

    def json(self) -> dict[str, Any]:
        try:
            return dict(json.loads(self.body))
        except (ValueError, TypeError, RecursionError):
            raise Unreachable(f"what answers is no umhpy gateway (HTTP {self.status})") from None

    @property
    def error(self) -> str:
        return sanitize(str(self.json().get("error", f"HTTP {self.status}")))


def trusting(certificates: str | None, *, any_name: bool = False) -> ssl.SSLContext:
    """These PEM certificates, or else the system's. Raises ValueError and ssl.SSLError."""
    context = ssl.create_default_context(cadata=certificates)
    if certificates:
        context.check_hostname, context.verify_flags = not any_name, ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


class Api:
    """One request at a time. It follows no redirect, so the token goes nowhere else."""

    def __init__(self, url: str, token: str | None, tls: ssl.SSLContext | None = None) -> None:
        self._url = parts = urlsplit(url)
        self._tls = (tls or trusting(None)) if parts.scheme == "https" else None
        self._headers = [("Host", parts.netloc.encode("idna").decode())]
        self._headers += [("Authorization", f"Bearer {token}")] if token else []
        self._open: tuple[h11.Connection, asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def ask(self, method: str, route: str, body: bytes, timeout: float) -> Reply:
        """Raises Unreachable."""
        failure: type[Unreachable] = NotSent
        try:
            async with asyncio.timeout(timeout):
                if not self._open or self._open[1].at_eof():
                    self.close()
                    port = self._url.port or (443 if self._tls else 80)
                    streams = await asyncio.open_connection(self._url.hostname, port, ssl=self._tls)
                    self._open = (h11.Connection(h11.CLIENT), *streams)
                failure = Unreachable
                return await self._exchange(method, route, body)
        except OSError as error:
            raise failure(f"cannot reach {self._url.netloc}: {format_error(error)}") from None
        except h11.ProtocolError:
            raise failure(f"{self._url.netloc} gives no HTTP answer") from None
        finally:
            if self._open and set(self._open[0].states.values()) == {h11.DONE}:
                self._open[0].start_next_cycle()
            else:
                self.close()

    def close(self) -> None:
        if self._open:
            self._open[2].transport.abort()
        self._open = None

    async def _exchange(self, method: str, route: str, body: bytes) -> Reply:
        assert self._open
        peer, reader, writer = self._open
        headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
        target = self._url.path.rstrip("/") + route
        head = h11.Request(method=method, target=target, headers=self._headers + headers)
        writer.write(
            b"".join(peer.send(e) or b"" for e in (head, h11.Data(body), h11.EndOfMessage()))
        )
        status, answer = 0, bytearray()
        while not isinstance(event := peer.next_event(), h11.EndOfMessage):
            if event is h11.NEED_DATA:
                peer.receive_data(await reader.read(1 << 16))
            elif isinstance(event, h11.Response | h11.InformationalResponse):
                status = event.status_code
            elif isinstance(event, h11.Data) and len(answer) < _MAX_ANSWER:
                answer += event.data
            else:
                raise h11.RemoteProtocolError("it is cut off, or too long")
        return Reply(status, bytes(answer))
