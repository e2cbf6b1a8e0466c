"""The routes that show the tags as they are now."""

import asyncio
import contextlib
import itertools
from array import array
from collections.abc import AsyncGenerator, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from umhpy._api.http import STREAMS, HttpError, Response, in_pieces
from umhpy._api.routing import Call, Route
from umhpy._config.specs import BridgeSpec
from umhpy._core import Table
from umhpy._outputs.message_renderer import DamagedRow, MessageRenderer
from umhpy._plugin.encoding import typed
from umhpy._store.store import Store
from umhpy._tags.table import TagTable, unchecked_ms
from umhpy._util.clock import wall_ms
from umhpy._writes.request import WriteRejected
from umhpy._writes.writable_tag import WritableTag

# Tags are searched in runs of this many, between which the event loop gets a turn.
_RUN = 1000
_KEEP_ALIVE = 5.0
_SEARCHES_KEPT = 4
# For each grade, a table that turns a tag's rank into 1 if it has that grade. Unread is uncertain.
_GRADES = {
    grade: bytes(rank in ranks for rank in range(256))
    for grade, ranks in {"good": [1], "uncertain": [0, 2], "bad": [3]}.items()
}
# A console asks for the same search every second.
_searches: WeakKeyDictionary[BridgeSpec, dict[str, Sequence[int]]] = WeakKeyDictionary()


class _Selection:
    """Some of a bridge's tags. It stays whole if the bridge gets others meanwhile."""

    def __init__(self, table: TagTable) -> None:
        self.spec, self.names, self.table = table.spec, table.names, table.values
        self.indexes: Sequence[int] = range(len(table.names))

    async def search(self, text: str) -> None:
        spec, known = self.spec, _searches.setdefault(self.spec, {})
        if (found := known.get(text)) is None:
            found = array("I")
            for start in range(0, len(self.names), _RUN):
                found.extend(
                    index
                    for index, name in enumerate(self.names[start : start + _RUN], start)
                    if text
                    in f"{name} {spec.topic(name)} {spec.originals.get(name, '')}".casefold()
                )
                await asyncio.sleep(0)
            known[text] = found
            if len(known) > _SEARCHES_KEPT:
                del known[next(iter(known))]
        self.indexes = found

    def keep_grade(self, grade: str) -> None:
        has_it = self.table.ranks().translate(_GRADES[grade])
        is_all = len(self.indexes) == len(has_it)
        chosen = has_it if is_all else map(has_it.__getitem__, self.indexes)
        self.indexes = array("I", itertools.compress(self.indexes, chosen))


async def _tags(call: Call) -> Response:
    query, bridges = call.request.query, call.services.tags.bridges
    grade, name = call.choice("quality", *_GRADES), query.get("name")
    first, limit = call.number("offset", 0), call.number("limit", 10**9)
    if "bridge" in query and query["bridge"] not in bridges:
        raise HttpError(404, "there is no such bridge")
    if name is not None and "search" in query:
        raise HttpError(400, "give either name or search")
    selections = []
    for table in [bridges[query["bridge"]]] if "bridge" in query else list(bridges.values()):
        selections.append(selection := _Selection(table))
        if name is not None:
            selection.indexes = [table.index_of[name]] if name in table.index_of else []
        elif text := query.get("search"):
            await selection.search(text.casefold())
        if grade:
            selection.keep_grade(grade)
    rest = {"total": sum(len(each.indexes) for each in selections), "now_ms": wall_ms()}
    return Response(in_pieces("tags", _page(selections, first, first + limit), rest))


def _page(selections: list[_Selection], start: int, stop: int) -> Iterator[dict[str, Any]]:
    for each in selections:
        for index in each.indexes[max(start, 0) : max(stop, 0)]:
            yield _entry(each.spec, each.names[index], each.table, index)
        start, stop = start - len(each.indexes), stop - len(each.indexes)


def _entry(spec: BridgeSpec, name: str, table: Table, index: int) -> dict[str, Any]:
    (value, time_ms, quality), tag = table.get(index), spec.tags[name]
    return {
        "bridge": spec.name,
        "name": name,
        "display_name": spec.originals.get(name, name),
        "topic": spec.topic(name),
        "value": value,
        "unit": tag.unit,
        "description": tag.description,
        "timestamp_ms": time_ms,
        "unchecked_ms": unchecked_ms(table, index),
        "quality": quality,
        "write": _writing(WritableTag(spec, name)) if tag.write else None,
    }


def _writing(target: WritableTag) -> dict[str, Any]:
    """What a form needs to know."""
    tag, rule, holds = target.tag, target.rule, None
    with contextlib.suppress(WriteRejected):
        holds = target.kind()
    kind = holds and (holds.kind if holds.kind in ("bool", "text") else "number")
    choices = [typed(text, tag, holds) for text in rule.allowed]
    return {
        "mode": rule.mode,
        "kind": "text" if tag.enum else kind,
        "min": None if rule.min is None else float(rule.min),
        "max": None if rule.max is None else float(rule.max),
        "choices": choices or (list(tag.enum.values()) if tag.enum else None),
        "lease_ms": rule.lease and round(rule.lease * 1000),
    }


async def _tail(call: Call) -> Response:
    lines = _follow(call.services.store, call.request.query.get("search", "").casefold())
    return Response(lines, content_type="application/x-ndjson", quota=STREAMS)


async def _follow(store: Store, search: str) -> AsyncGenerator[bytes, None]:
    feed, position, clock = MessageRenderer(store), store.last_row, asyncio.get_running_loop().time
    quiet_until = clock() + _KEEP_ALIVE
    while True:
        if row := store.row_after(position):
            position = row.id
            with contextlib.suppress(DamagedRow):
                for part in feed.parts(row):
                    lines = b"".join(
                        b'{"topic":"%b",%b\n' % (topic.encode(), payload[1:])
                        for topic, payload, _ in part
                        if payload and search in topic.casefold()
                    )
                    quiet_until = clock() + _KEEP_ALIVE if lines else quiet_until
                    yield lines
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(quiet_until):
                    await store.appended.wait()
        if clock() >= quiet_until:
            quiet_until = clock() + _KEEP_ALIVE
            # Only a write finds out that the client has gone.
            yield b"\n"


_FILTERS = ("bridge", "name", "search", "quality", "offset", "limit")
ROUTES = [
    Route("GET", "/api/v1/tags", _tags, options=_FILTERS),
    Route("GET", "/api/v1/tail", _tail, options=("search",)),
]
