"""The requests and responses that the server and the routes exchange."""

import contextlib
import json
from collections.abc import AsyncGenerator, AsyncIterable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import Any, Generic, TypeVar, get_args

from pydantic import BaseModel, GetCoreSchemaHandler
from pydantic_core import CoreSchema
from typing_extensions import TypedDict

_Item = TypeVar("_Item")
_Document = TypeVar("_Document")

_ITEMS_PER_SLICE = 250


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    #: The names are in lower case.
    headers: dict[bytes, bytes] = field(repr=False)
    body: bytes


class ConcurrencyLimit:
    """Limits how many requests of one costly kind are served at the same time."""

    def __init__(self, maximum: int, kind: str) -> None:
        self._available = maximum
        self._message = f"there are already {maximum} {kind}; try again later"

    @contextlib.contextmanager
    def acquire(self) -> Iterator[None]:
        """It never waits: at the limit, the request is answered with 429."""
        if not self._available:
            raise HttpError(429, self._message, {"Retry-After": "5"})
        self._available -= 1
        try:
            yield
        finally:
            self._available += 1


_STREAMS = ConcurrencyLimit(32, "streams")


class Response:
    """Each subclass is one media type. The server holds `limit` while it sends the body."""

    content_type: str

    def __init__(
        self,
        body: bytes | AsyncGenerator[bytes, None],
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        limit: ConcurrencyLimit | None = None,
    ) -> None:
        self.body = body
        self.status = status
        self.headers = headers or {}
        self.limit = limit


class Json(Response, Generic[_Document]):
    """A TypedDict, dataclass or model as JSON. It is streamed if it has a `StreamedList`."""

    content_type = "application/json"

    def __init__(
        self,
        document: _Document,
        status: int = 200,
        headers: Mapping[str, str] | None = None,
        limit: ConcurrencyLimit | None = None,
    ) -> None:
        if isinstance(document, Mapping) and _streamed_keys(document):
            super().__init__(encode_in_slices(document), status, headers, limit)
        else:
            super().__init__(f"{_dumps(document)}\n".encode(), status, headers, limit)


class JsonLines(Response, Generic[_Document]):
    """An endless stream with one JSON object on each line."""

    content_type = "application/x-ndjson"

    def __init__(self, chunks: AsyncGenerator[bytes, None]) -> None:
        super().__init__(chunks, limit=_STREAMS)


class StreamedList(Generic[_Item]):
    """A JSON array of any length, of which only one slice is in memory at a time."""

    def __init__(self, slices: AsyncIterable[Sequence[_Item]]) -> None:
        self.slices = slices

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        (item,) = get_args(source)
        return handler.generate_schema(list[item])  # type: ignore[valid-type]


async def in_slices(items: Iterable[_Item]) -> AsyncGenerator[list[_Item], None]:
    remaining = iter(items)
    while next_slice := list(islice(remaining, _ITEMS_PER_SLICE)):
        yield next_slice


async def encode_in_slices(document: Mapping[str, Any]) -> AsyncGenerator[bytes, None]:
    """Serializes an object that has one `StreamedList` to a line, with a chunk for each slice."""
    (key,) = _streamed_keys(document)
    others = {name: value for name, value in document.items() if name != key}
    before, _, after = _dumps({key: [], **others}).partition("[]")
    unsent, separator = f"{before}[", ""
    async for items in document[key].slices:
        if items:
            unsent += separator + _dumps(items).removeprefix("[").removesuffix("]")
            separator = ", "
        yield unsent.encode()
        unsent = ""
    yield f"{unsent}]{after}\n".encode()


def _streamed_keys(document: Mapping[str, object]) -> list[str]:
    return [key for key, value in document.items() if isinstance(value, StreamedList)]


def _dumps(value: object) -> str:
    return json.dumps(value, default=_fields)


def _fields(value: Any) -> dict[str, Any]:
    return value.model_dump() if isinstance(value, BaseModel) else asdict(value)


class Error(TypedDict):
    error: str


class HttpError(Exception):
    """Ends a request with an `Error`, to which `details` adds further keys."""

    def __init__(
        self, status: int, message: str, headers: Mapping[str, str] | None = None, **details: object
    ) -> None:
        super().__init__(message)
        self.response = Json({**Error(error=message), **details}, status, headers)
