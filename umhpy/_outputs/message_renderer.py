"""Reading rows of the log as the topics and payloads that a broker gets."""

import contextlib
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from umhpy._config.specs import topic_of
from umhpy._core import Messages, Renderer
from umhpy._store.reader import DamagedRow as DamagedRow
from umhpy._store.reader import (
    decoding,
    schema_cache_limit,
    schema_text,
    topic_matcher,
    verified_data,
)
from umhpy._store.store import LogRow, Store
from umhpy._store.tag_schema import TAGS_AT_ONCE, TagSchema

# Delivery sends a row in parts: small enough for a slow line, and large enough to be cheap.
PART_MESSAGES = 256
PART_BYTES = 64 << 10
# The core reads a schema of this size in about 30 ms.
_CHARACTERS_IN_ONE_STEP = 8 << 20

#: A tag's name, contract and unit, and whether it has a `_quality` topic. None leaves it out.
_Route = tuple[str, str, str, bool] | None
#: A message's bridge and unit. Either may be empty.
Label = tuple[str, str]


class Rendered(NamedTuple):
    messages: Messages
    #: One for each message, or empty if the output takes no labels.
    labels: list[Label]
    size: int


class MessageRenderer:
    """Renders rows for one output. Without the name of an `output`, it skips results of writes."""

    def __init__(
        self,
        store: Store,
        *,
        output: str | None = None,
        labelled: bool = False,
        batched: bool = False,
        retain: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
        aggregates: Sequence[str] = (),
    ) -> None:
        self._aggregates = aggregates
        self._store = store
        self._labelled = labelled
        self._is_wanted = topic_matcher(include, exclude)
        # `include` picks tags and records, while `exclude` applies to every topic.
        self._is_allowed = topic_matcher((), exclude)
        self._has_exclude = bool(exclude)
        self._wants_all = not (include or exclude)
        # The id of a schema that is partly loaded, and the remaining steps.
        self._loading: tuple[int, Iterator[bool]] | None = None
        self._renderer = Renderer(
            output,
            self._is_wanted,
            self._is_allowed,
            batched=batched,
            retain=retain,
            labelled=labelled,
        )

    def prepare(self, row: LogRow) -> bool:
        """Takes a step in loading the row's schemas, and returns whether that is done.

        Call it until then and let other tasks run in between, since `render` would load a large
        schema in one go. It leaves damage for `render` to report.
        """
        with contextlib.suppress(DamagedRow), decoding():
            return not any(map(self._take_step, self._renderer.missing_schemas(verified_data(row))))
        return True

    def parts(self, row: LogRow) -> list[Messages]:
        """The row's messages in order. Raises DamagedRow rather than give a wrong value."""
        return [messages for messages, _ in self.labelled_parts(row)]

    def labelled_parts(self, row: LogRow) -> list[tuple[Messages, list[Label]]]:
        """Like `parts`, with a label for each message. There are none unless it is `labelled`."""
        return [(part.messages, part.labels) for part in self.render(row)]

    def results(self, row: LogRow) -> tuple[Messages, list[Label]]:
        """Only the results of writes. A damaged row has none."""
        with contextlib.suppress(DamagedRow), decoding():
            messages = self._renderer.stored_messages(verified_data(row))
            return messages, [("", "")] * len(messages) if self._labelled else []
        return Messages([]), []

    def render(
        self,
        row: LogRow,
        max_messages: int = PART_MESSAGES,
        max_bytes: int = PART_BYTES,
        *,
        with_results: bool = True,
    ) -> list[Rendered]:
        """The row's messages in parts of at most this size. Raises DamagedRow."""
        data = verified_data(row)
        with decoding():
            for schema_id in self._renderer.missing_schemas(data):
                while self._take_step(schema_id):
                    pass
            parts = self._renderer.render(data, max_messages, max_bytes, with_results)
        if len(self._renderer) > schema_cache_limit(self._store):
            self._renderer.clear()
        return [Rendered(*part) for part in parts]

    def _take_step(self, schema_id: int) -> bool:
        """Returns whether there are more steps to take."""
        loading, self._loading = self._loading, None
        steps = loading[1] if loading and loading[0] == schema_id else self._load(schema_id)
        if has_more := next(steps, False):
            self._loading = schema_id, steps
        return has_more

    def _load(self, schema_id: int) -> Iterator[bool]:
        schema, stored = TagSchema.load_lazily(text := schema_text(self._store, schema_id))
        if self._wants_all and not self._aggregates and self._add_whole(schema_id, schema, text):
            return
        tags: list[_Route] = []
        while part := list(islice(stored, TAGS_AT_ONCE)):
            tags += self._routes(schema.base, part)
            if len(part) == TAGS_AT_ONCE:
                yield True
        if self._aggregates:
            tags += self._aggregate_tags(schema, tags)
        has_batches = self._is_allowed(f"{schema.base}/_batch/{schema.bridge}")
        self._renderer.add_schema(schema_id, schema.base, schema.bridge, tags, has_batches)

    def _add_whole(self, schema_id: int, schema: TagSchema, text: str) -> bool:
        """Has the core read the tags, which makes no Python object for each."""
        if len(text) > _CHARACTERS_IN_ONE_STEP or not (found := TagSchema.find_tags(text)):
            return False
        tags = text[found[0] - len("[") : found[1] + len("]")]
        return self._renderer.add_whole_schema(schema_id, schema.base, schema.bridge, tags)

    def _routes(self, base: str, stored: list[list[Any]]) -> list[_Route]:
        return [
            (
                tag[0],
                tag[1],
                tag[2].encode(errors="replace").decode() if self._labelled else "",
                not self._has_exclude or self._is_allowed(topic_of(base, "_quality", tag[0])),
            )
            if self._wants_all or self._is_wanted(topic_of(base, tag[1], tag[0]))
            else None
            for tag in stored
        ]

    def _aggregate_tags(self, schema: TagSchema, tags: list[_Route]) -> list[_Route]:
        """The downsampler numbers each tag's aggregates after all of the schema's own tags."""
        return [
            (f"{tag[0]}.{function}", tag[1], tag[2], False)
            if tag and self._is_allowed(topic_of(schema.base, tag[1], f"{tag[0]}.{function}"))
            else None
            for tag in tags
            for function in self._aggregates
        ]
