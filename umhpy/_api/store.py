"""The routes that show the store: how full it is, and a tag's past."""

import asyncio
import csv
import io
import json
from collections.abc import AsyncGenerator, Callable
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

from umhpy._api.http import HttpError, Quota, Response, as_json
from umhpy._api.routing import Call, Route
from umhpy._config.tag_list.export import as_cell
from umhpy._store.history import Point, TagHistory, Unreadable
from umhpy._store.usage import usage
from umhpy._util.clock import wall_ms

MAX_POINTS = 5000
_HOUR_MS = 3_600_000
_QUERIES = Quota(3, "history queries")
_EPOCH = datetime.fromtimestamp(0, UTC)


async def _store(call: Call) -> Response:
    services = call.services
    return as_json(
        {
            "now_ms": wall_ms(),
            **asdict(usage(services.store, services.cursors, services.config.store)),
        }
    )


async def _history(call: Call) -> Response:
    bridge, tag = call.parts["bridge"], call.parts["tag"]
    to_ms = call.number("to_ms", wall_ms())
    from_ms, points = call.number("from_ms", max(to_ms - _HOUR_MS, 0)), call.number("points", 0)
    as_csv = call.choice("format", "json", "csv") == "csv"
    if from_ms > to_ms or points > MAX_POINTS:
        raise HttpError(400, f"from_ms must not be after to_ms, nor points above {MAX_POINTS:,}")
    store = call.services.store
    history = TagHistory(store.path, from_ms, to_ms, points, store.notes.get("stops", ()))
    with _QUERIES.taken():
        try:
            if not await asyncio.to_thread(history.find, bridge, tag):
                raise HttpError(404, "the store has nothing of such a bridge or tag")
        except Unreadable as error:
            raise HttpError(503, f"the store cannot be read: {error}") from None
    if not as_csv:
        return Response(_as_json(history), quota=_QUERIES)
    # Names that the store knows hold only letters, digits, and `_-.`.
    saving = ("Content-Disposition", f'attachment; filename="{bridge}.{tag}.csv"')
    kind = "text/csv; charset=utf-8"
    return Response(_as_csv(history), content_type=kind, headers=(saving,), quota=_QUERIES)


async def _texts(
    history: TagHistory, render: Callable[[list[Point]], str]
) -> AsyncGenerator[bytes, None]:
    while not history.is_done:
        yield await asyncio.to_thread(lambda: render(history.next()).encode())


async def _as_json(history: TagHistory) -> AsyncGenerator[bytes, None]:
    def render(points: list[Point]) -> str:
        entries = [
            {"timestamp_ms": at, "quality": quality}
            if quality
            else {"timestamp_ms": at, "value": v}
            for at, v, quality in points
        ]
        return json.dumps(entries)[1:-1]

    yield b'{"history": ['
    comma = b""
    async for text in _texts(history, render):
        yield comma + text if text else b""
        comma = b", " if text else comma
    yield b"]}\n"


async def _as_csv(history: TagHistory) -> AsyncGenerator[bytes, None]:
    def render(points: list[Point]) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(
            (_in_utc(at), at, as_cell("" if value is None else value), as_cell(quality or ""))
            for at, value, quality in points
        )
        return text.getvalue()

    # Without the mark, Excel takes it for the local code page.
    yield "time_utc,timestamp_ms,value,quality\r\n".encode("utf-8-sig")
    async for text in _texts(history, render):
        yield text


def _in_utc(time_ms: int) -> str:
    """In the form that spreadsheets take for a time."""
    try:
        return (_EPOCH + timedelta(milliseconds=time_ms)).isoformat(" ", "milliseconds")[:-6]
    except OverflowError:
        return ""


ROUTES = [
    Route("GET", "/api/v1/store", _store),
    Route(
        "GET",
        "/api/v1/bridges/{bridge}/tags/{tag}/history",
        _history,
        options=("from_ms", "to_ms", "points", "format"),
    ),
]
