"""Finding a running gateway's API, and calling it from a command that is not async."""

import argparse
import asyncio
import contextlib
import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from umhpy._cli import DEFAULT_CONFIG
from umhpy._cli.errors import BadInput, Failure
from umhpy._config import api_locator
from umhpy._util.http_client import MAX_RESPONSE, HttpClient, RequestFailed, tls_context
from umhpy._util.text import sanitize

_DEFAULT_URL = "http://127.0.0.1:8080"


@dataclass(frozen=True)
class StreamedResponse:
    """`json` reads the whole body. Iterating yields its lines as they arrive."""

    status: int
    read_chunk: Callable[[], bytes]

    def json(self) -> Any:
        body = bytearray()
        for chunk in iter(self.read_chunk, b""):
            body += chunk
            _check_size(body)
        return json.loads(body)

    def __iter__(self) -> Iterator[bytes]:
        unfinished = b""
        for chunk in iter(self.read_chunk, b""):
            *lines, unfinished = (unfinished + chunk).split(b"\n")
            _check_size(unfinished)
            yield from lines
        if unfinished:
            yield unfinished


def _check_size(data: bytes | bytearray) -> None:
    if len(data) > MAX_RESPONSE:
        raise Failure(f"the gateway's response is larger than {MAX_RESPONSE >> 20} MiB")


class Client:
    def __init__(self, arguments: argparse.Namespace) -> None:
        config: Path | None = arguments.config
        if config and not config.is_file():
            raise BadInput(f"there is no file {config}")
        if not (config or arguments.url) and DEFAULT_CONFIG.is_file():
            config = DEFAULT_CONFIG
        self._config = config
        self._url: str | None = arguments.url
        self._token: str | None = arguments.token

    @contextlib.contextmanager
    def ask(self, route: str, timeout: float, body: object = None) -> Iterator[StreamedResponse]:
        """Sends a GET, or a POST if there is a body. `timeout` applies to each wait for data.

        Raises Failure, also when the block finds that the response lacks the expected JSON.
        """
        http = self._http_client()
        method, data = ("POST", json.dumps(body).encode()) if body is not None else ("GET", b"")
        with asyncio.Runner() as runner, contextlib.closing(http):
            try:
                status = runner.run(http.start(method, route, data, timeout))
                response = StreamedResponse(status, lambda: runner.run(http.read_chunk(timeout)))
                if status == 401:
                    raise Failure(f"the gateway at {http.address} needs its token; set UMHPY_TOKEN")
                if status != 200 and body is None:
                    cause = response.json()["error"]
                    raise Failure(sanitize(f"the gateway at {http.address} says: {cause}"))
                yield response
            except RequestFailed as error:
                raise Failure(str(error)) from None
            except (ValueError, KeyError, TypeError):
                raise Failure(f"the server at {http.address} is not a umhpy gateway") from None

    def _http_client(self) -> HttpClient:
        # It is looked up for each request: under `--watch`, the gateway may restart on a new port.
        found = api_locator.find(self._config) if self._config else api_locator.ApiLocation()
        if self._config and not (self._url or found.url):
            raise Failure(
                f"no gateway is running for {self._config}, "
                "or its log says why its API does not listen; "
                "for another gateway, give its config file as the first argument"
            )
        url = self._url or found.url or _DEFAULT_URL
        token = self._token or found.token or os.environ.get("UMHPY_TOKEN")
        if token and not (token.isascii() and token.isprintable()):
            raise BadInput("a token holds only printable ASCII characters")
        # The gateway's own certificate is trusted, under whatever name the gateway is reached.
        pinned = found.certificate if url.startswith("https") and not self._url else None
        tls = tls_context(pinned, check_hostname=False) if pinned else None
        try:
            return HttpClient(url if "//" in url else f"http://{url}", token, tls)
        except ValueError:
            raise BadInput("--url must be like http://127.0.0.1:8080") from None
