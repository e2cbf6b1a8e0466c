"""Finding a running gateway's API, and asking it."""

import argparse
import contextlib
import http.client
import json
import os
import ssl
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import SplitResult, urlsplit

from umhpy._cli import DEFAULT_CONFIG
from umhpy._cli.errors import BadInput, Failure
from umhpy._config import api_locator
from umhpy._util.errors import format_error
from umhpy._util.text import sanitize

_DEFAULT_URL = "http://127.0.0.1:8080"


def _connection(url: SplitResult, timeout: float, own: str | None) -> http.client.HTTPConnection:
    if url.scheme == "http":
        return http.client.HTTPConnection(url.hostname or "", url.port, timeout=timeout)
    if url.scheme != "https":
        raise ValueError
    context = ssl.create_default_context(cadata=own)
    if own:
        # The gateway's very certificate is trusted, under whatever name it is reached.
        context.check_hostname, context.verify_flags = False, ssl.VERIFY_X509_PARTIAL_CHAIN
    return http.client.HTTPSConnection(
        url.hostname or "", url.port, timeout=timeout, context=context
    )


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
    def ask(
        self, route: str, timeout: float, body: object = None
    ) -> Iterator[http.client.HTTPResponse]:
        """GETs, or POSTs a body. What goes wrong while the response is read is a Failure too."""
        # Looked up each time: under `--watch` the gateway may come back on another port.
        found = api_locator.find(self._config) if self._config else api_locator.ApiLocation()
        url = self._url or found.url or _DEFAULT_URL
        if self._config and not (self._url or found.url):
            unless = "or its log says why its API does not listen"
            raise Failure(f"no gateway is running for {self._config}, {unless}")
        token = self._token or found.token or os.environ.get("UMHPY_TOKEN")
        try:
            parts = urlsplit(url if "//" in url else f"http://{url}")
            connection = _connection(parts, timeout, None if self._url else found.certificate)
        except (ValueError, http.client.InvalidURL):
            raise BadInput("--url must be like http://127.0.0.1:8080") from None
        where = f"{connection.host}:{connection.port}"
        if token and not (token.isascii() and token.isprintable()):
            raise BadInput("a token holds only printable ASCII characters")
        with contextlib.closing(connection):
            try:
                headers = {"Authorization": f"Bearer {token}"} if token else {}
                method, data = ("POST", json.dumps(body)) if body else ("GET", None)
                connection.request(method, parts.path.rstrip("/") + route, data, headers)
                response = connection.getresponse()
                if response.status == 401:
                    raise Failure(f"the gateway at {where} needs its token; set UMHPY_TOKEN")
                if response.status != 200 and not body:
                    cause = json.loads(response.read(10_000))["error"]
                    raise Failure(sanitize(f"the gateway at {where} says: {cause}"))
                yield response
            except BrokenPipeError:
                raise
            except OSError as error:
                raise Failure(
                    f"cannot reach the gateway at {where}: {format_error(error)}"
                ) from None
            except http.client.IncompleteRead:
                raise Failure(f"the gateway at {where} has closed the connection") from None
            except (http.client.HTTPException, ValueError, KeyError, TypeError):
                raise Failure(f"what answers at {where} is no umhpy gateway") from None
