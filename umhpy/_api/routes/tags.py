"""The routes that show the tags' current values, and follow new ones."""

import asyncio
import contextlib
import itertools
from array import array
from collections.abc import AsyncGenerator, Iterator, Sequence
from typing import Annotated, Literal
from weakref import WeakKeyDictionary

from pydantic import Field
from typing_extensions import TypedDict

from umhpy._api.http import HttpError, Json, JsonLines, StreamedList, in_slices
from umhpy._api.route import RouteGroup
from umhpy._api.routes.common import MAX_COUNT, BridgeName, Count, Value
from umhpy._config.specs import BridgeSpec
from umhpy._gateway.services import Services
from umhpy._outputs.message_renderer import DamagedRow, MessageRenderer
from umhpy._plugin.encoding import typed
from umhpy._store.store import Store
from umhpy._tags.table import TagTable, unchecked_ms
from umhpy._util.clock import wall_ms
from umhpy._writes.request import WriteRejected
from umhpy._writes.writable_tag import WritableTag

# A search gives the event loop a turn after this many tags.
_TAGS_PER_TURN = 1000
_KEEP_ALIVE_SECONDS = 5.0
_CACHED_SEARCHES = 4
# For each quality, a `bytes.translate` table that turns a tag's rank into 1 if it has that quality.
# A tag that has not been read yet has rank 0, and counts as uncertain.
_HAS_QUALITY = {
    quality: bytes(rank in ranks for rank in range(256))
    for quality, ranks in {"good": [1], "uncertain": [0, 2], "bad": [3]}.items()
}
# The console repeats its search every second, so the last results are kept for each bridge.
_search_cache: WeakKeyDictionary[BridgeSpec, dict[str, Sequence[int]]] = WeakKeyDictionary()

routes = RouteGroup()


class WriteOptions(TypedDict):
    """What a form needs to know to write the tag."""

    mode: Literal["hold", "once", "heartbeat"]
    kind: Literal["bool", "number", "text", None]
    min: float | None
    max: float | None
    choices: Sequence[Value] | None
    lease_ms: int | None


class TagEntry(TypedDict):
    bridge: str
    name: str
    display_name: str
    topic: str
    value: Value | None
    unit: str
    description: str
    timestamp_ms: int | None
    unchecked_ms: Annotated[
        int | None, Field(description="How long ago the device last gave or confirmed the value.")
    ]
    quality: str
    write: WriteOptions | None


class TagList(TypedDict):
    tags: StreamedList[TagEntry]
    total: Annotated[int, Field(description="How many tags match, before offset and limit.")]
    now_ms: int


@routes.add("GET", "/api/v1/tags")
async def list_tags(
    services: Services,
    bridge: BridgeName | None = None,
    name: str | None = None,
    search: str | None = None,
    quality: Literal["good", "uncertain", "bad"] | None = None,
    offset: Count = 0,
    limit: Count = MAX_COUNT,
) -> Json[TagList]:
    """The tags' current values and qualities.

    A bad tag keeps its last good value, with that value's time. `name` selects the tag with exactly
    this name, and `search` those with this text in their name or topic, ignoring case.
    """
    tables = services.tags.bridges
    if bridge is not None and bridge not in tables:
        raise HttpError(404, "there is no such bridge")
    if name is not None and search is not None:
        raise HttpError(400, "give either name or search")
    selections = []
    for table in list(tables.values()) if bridge is None else [tables[bridge]]:
        selection = _Selection(table)
        if name is not None:
            selection.indexes = [table.index_of[name]] if name in table.index_of else []
        elif search:
            await selection.search(search.casefold())
        if quality:
            selection.keep_quality(quality)
        selections.append(selection)
    entries = StreamedList(in_slices(_page(selections, offset, offset + limit)))
    total = sum(len(selection.indexes) for selection in selections)
    return Json({"tags": entries, "total": total, "now_ms": wall_ms()})


class _Selection:
    """Some of a bridge's tags. It stays consistent if the bridge's tags change meanwhile."""

    def __init__(self, table: TagTable) -> None:
        self._spec, self._names, self._values = table.spec, table.names, table.values
        self.indexes: Sequence[int] = range(len(table.names))

    async def search(self, text: str) -> None:
        spec, cache = self._spec, _search_cache.setdefault(self._spec, {})
        if (found := cache.get(text)) is None:
            found = array("I")
            for start in range(0, len(self._names), _TAGS_PER_TURN):
                found.extend(
                    index
                    for index, name in enumerate(self._names[start : start + _TAGS_PER_TURN], start)
                    if text
                    in f"{name} {spec.topic(name)} {spec.originals.get(name, '')}".casefold()
                )
                await asyncio.sleep(0)
            cache[text] = found
            if len(cache) > _CACHED_SEARCHES:
                del cache[next(iter(cache))]
        self.indexes = found

    def keep_quality(self, quality: str) -> None:
        # This avoids a Python loop over what may be 100,000 tags.
        matches = self._values.ranks().translate(_HAS_QUALITY[quality])
        has_all_tags = len(self.indexes) == len(matches)
        selectors = matches if has_all_tags else map(matches.__getitem__, self.indexes)
        self.indexes = array("I", itertools.compress(self.indexes, selectors))

    def entry(self, index: int) -> TagEntry:
        spec, name = self._spec, self._names[index]
        tag = spec.tags[name]
        value, time_ms, quality = self._values.get(index)
        return {
            "bridge": spec.name,
            "name": name,
            "display_name": spec.originals.get(name, name),
            "topic": spec.topic(name),
            "value": value,
            "unit": tag.unit,
            "description": tag.description,
            "timestamp_ms": time_ms,
            "unchecked_ms": unchecked_ms(self._values, index),
            "quality": quality,
            "write": _write_options(WritableTag(spec, name)) if tag.write else None,
        }


def _page(selections: list[_Selection], start: int, stop: int) -> Iterator[TagEntry]:
    for selection in selections:
        yield from map(selection.entry, selection.indexes[max(start, 0) : max(stop, 0)])
        start, stop = start - len(selection.indexes), stop - len(selection.indexes)


def _write_options(writable: WritableTag) -> WriteOptions:
    tag, rule, value_type = writable.tag, writable.rule, None
    # Some devices tell a tag's type only once they are connected.
    with contextlib.suppress(WriteRejected):
        value_type = writable.kind()
    kind: Literal["bool", "number", "text", None] = None
    if tag.enum or (value_type and value_type.kind == "text"):
        kind = "text"
    elif value_type:
        kind = "bool" if value_type.kind == "bool" else "number"
    choices = [typed(text, tag, value_type) for text in rule.allowed]
    return {
        "mode": rule.mode,
        "kind": kind,
        "min": None if rule.min is None else float(rule.min),
        "max": None if rule.max is None else float(rule.max),
        "choices": choices or (list(tag.enum.values()) if tag.enum else None),
        "lease_ms": round(rule.lease * 1000) if rule.lease else None,
    }


class TailLine(TypedDict):
    topic: str
    timestamp_ms: int
    value: Value


@routes.add("GET", "/api/v1/tail")
async def stream_values(services: Services, search: str = "") -> JsonLines[TailLine]:
    """An endless stream of values and qualities as they are stored.

    `search` selects the topics with this text, ignoring case. After 5 s without a line, an empty
    line comes.
    """
    return JsonLines(_tail_lines(services.store, search.casefold()))


async def _tail_lines(store: Store, search: str) -> AsyncGenerator[bytes, None]:
    renderer, position = MessageRenderer(store), store.last_row
    clock = asyncio.get_running_loop().time
    keep_alive_at = clock() + _KEEP_ALIVE_SECONDS
    while True:
        if row := store.row_after(position):
            position = row.id
            with contextlib.suppress(DamagedRow):
                for messages in renderer.parts(row):
                    # The payloads are JSON already. Parsing each one would cost several times more.
                    lines = b"".join(
                        b'{"topic":"%b",%b\n' % (topic.encode(), payload.removeprefix(b"{"))
                        for topic, payload, _ in messages
                        if payload and search in topic.casefold()
                    )
                    if lines:
                        keep_alive_at = clock() + _KEEP_ALIVE_SECONDS
                    yield lines
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(keep_alive_at):
                    await store.appended.wait()
        if clock() >= keep_alive_at:
            keep_alive_at = clock() + _KEEP_ALIVE_SECONDS
            # The server finds out that the client has gone only when it sends something.
            yield b"\n"
