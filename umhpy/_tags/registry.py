"""The tag table of every bridge, and its connection to the store."""

import asyncio
from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple, Protocol

from umhpy import _core
from umhpy._config.specs import BridgeSpec
from umhpy._store.store import Store
from umhpy._store.tag_schema import StoredTag, TagSchema
from umhpy._tags.schema import SchemaChange, discovers, schema_change, schema_of
from umhpy._tags.table import TagTable, compile_table, indexes_of, rules_of, unchanged_tags
from umhpy._tags.unlisted import UnlistedTags, already_removed, parent_of, removed_key
from umhpy._util.clock import wall_ms

_LARGE_BRIDGE = 2000
_STOPPED = "the bridge is stopped"


class StoredSchema(NamedTuple):
    id: int
    unlisted: UnlistedTags | None
    #: For a driver that discovers tags: those that the earlier schema did not have.
    new_names: set[str]


class Prepared(NamedTuple):
    """The parts of a bridge's new table that take long to work out if it has many tags."""

    spec: BridgeSpec
    schema: SchemaChange
    rules: list[_core.Rule]
    index_of: dict[str, int]
    #: The bridge as its table had it then, and which tags the new table takes over from that.
    earlier: BridgeSpec | None
    unchanged: list[int | None]


def _prepare(spec: BridgeSpec, earlier: BridgeSpec | None, old_text: str | None) -> Prepared:
    index_of = indexes_of(spec.tags)
    unchanged = unchanged_tags(earlier, spec, index_of) if earlier else []
    schema = schema_change(spec, old_text, earlier)
    return Prepared(spec, schema, rules_of(spec), index_of, earlier, unchanged)


class TableObserver(Protocol):
    """Follows all tables, to compute tags from them."""

    def on_table(self, table: "StoredTagTable") -> None:
        """The bridge has a new table, or its table has other tags."""

    def on_chunk(self, table: "StoredTagTable", chunk: bytes) -> None: ...
    def on_finish(self, table: "StoredTagTable", interval: float | None) -> list[float | None]:
        """Returns the intervals whose values formulas have been given. None stands for all."""


class StoredTagTable(TagTable):
    def __init__(
        self, configured: BridgeSpec, registry: "TagRegistry", prepared: Prepared | None = None
    ) -> None:
        self._registry = registry
        self._prepared = prepared
        if prepared:
            self.index_of = prepared.index_of
        self._store: Store | None = registry.store
        self._unlisted: UnlistedTags | None = None
        # The tags that came with the current schema, if the device may yet replace them.
        self._new_names: set[str] = set()
        super().__init__(configured)

    def _compile(self, spec: BridgeSpec) -> _core.Table:
        if not self._store:
            return compile_table(spec, 0)
        # A folder's own name is a tag until it is listed. Unless it was bad, nobody has seen it.
        ranks = self.values.ranks() if self._new_names else b""
        unseen = {
            name
            for name, rank in zip(self.spec.tags, ranks, strict=False)
            if not rank and name in self._new_names
        }
        prepared, self._prepared = self._prepared, None
        change, rules = (prepared.schema, prepared.rules) if prepared else (None, None)
        stored = self._registry.store_schema(spec.name, spec, unseen, change)
        self._unlisted = stored.unlisted
        self._new_names = stored.new_names if spec is self.configured else set()
        return compile_table(spec, stored.id, rules=rules)

    def remove_below(self, names: Iterable[str]) -> None:
        if self._store and self._unlisted:
            self._unlisted.remove(names)

    def _put(self, chunk: bytes, count: int) -> None:
        if self._store:
            self.meter.total += count
            self._store.stage(self.spec.name, chunk, count)
            if observer := self._registry.observer:
                observer.on_chunk(self, chunk)
            for listener in self._registry.listeners.get(self.spec.name, ()):
                listener(self, chunk)

    def stage_and_finish(self, interval: float) -> None:
        """Most polls are one chunk that only the store needs, which takes far fewer steps."""
        store, registry, name = self._store, self._registry, self.spec.name
        is_followed = registry.observer or self._unlisted or name in registry.listeners
        if not store or self.has_open_poll or is_followed:
            super().stage_and_finish(interval)
            return
        self._failed_for = None
        if taken := self.values.take():
            chunk, count = taken
            self.meter.total += count
            store.add_batch(name, chunk, count)

    def stage_computed(self) -> None:
        """Stores the new results as a batch of their own, since a poll may be under way."""
        if (taken := self.values.take()) and self._store:
            (chunk, count), key = taken, f"{self.spec.name}/computed"
            self.meter.total += count
            self._store.stage(key, chunk, count)
            self._store.finish(key)
            for listener in self._registry.listeners.get(self.spec.name, ()):
                listener(self, chunk)

    def set_tags(self, spec: BridgeSpec) -> None:
        super().set_tags(spec)
        if self._store and (observer := self._registry.observer):
            observer.on_table(self)

    def finish(self, interval: float | None = None) -> None:
        self._end_poll(interval)
        if self._store:
            if self._unlisted:
                self._unlisted.follow(self)
            self._store.finish(self.spec.name)
            observer = self._registry.observer
            for ended in observer.on_finish(self, interval) if observer else ():
                self.poll_ended_at[ended] = asyncio.get_running_loop().time()

    def close(self) -> None:
        """From now on, results of this config are dropped."""
        # The schema that they are in may have been replaced already.
        self._unlisted, self.is_closed = None, True
        self.finish()
        self._store = None

    async def neighbours(self) -> set[str]:
        others = self._registry.at(self.spec.base, but=self.spec.name)
        return {name for spec in others for name in spec.tags}.union(self.spec.computed)


class TagRegistry:
    def __init__(self, store: Store) -> None:
        self.store = store
        #: The bridges of the config. Each gets its table when its own worker calls `set_bridge`.
        self.configured: Mapping[str, BridgeSpec] = {}
        #: By bridge: functions that get each chunk as it is stored. See `watch.py`.
        self.listeners: dict[str, list[Callable[[TagTable, bytes], None]]] = {}
        self.observer: TableObserver | None = None
        self._tables: dict[str, StoredTagTable] = {}
        self._prepared: dict[str, Prepared] = {}
        self._is_sorted = True
        # The rows after this one have every tag's value and quality, as they do after a start.
        self._complete_after = store.last_row
        self._by_location: dict[str, list[BridgeSpec]] = {}

    @property
    def bridges(self) -> Mapping[str, StoredTagTable]:
        """The table of each bridge, in the order of the config."""
        if not self._is_sorted:
            self._tables = {n: self._tables[n] for n in self.configured if n in self._tables}
            self._is_sorted = True
        return self._tables

    def retain(self, specs: Mapping[str, BridgeSpec]) -> None:
        """Takes note of a new config, and removes the bridges that are not in it."""
        self._by_location = {}
        for spec in specs.values():
            self._by_location.setdefault(spec.base, []).append(spec)
        for name in self._tables.keys() - specs.keys():
            self._tables.pop(name).close()
        self.configured, self._is_sorted = specs, False
        self._prepared = {n: p for n, p in self._prepared.items() if specs.get(n) is p.spec}
        # The store also knows the bridges of the last run, which may have been removed since.
        for name in self.store.schemas.keys() - specs.keys():
            self.store_schema(name, None)

    async def prepare(self, spec: BridgeSpec) -> None:
        """Does most of the work of `set_bridge` in a thread, if it would hold up the event loop."""
        table = self._tables.get(spec.name)
        earlier = table.spec if table else None
        size = max(len(spec.tags), len(earlier.tags) if earlier else 0)
        is_done = (table and table.configured is spec) or self._prepared_for(spec)
        if size > _LARGE_BRIDGE and not is_done:
            old_text = self._schema_text(spec.name)
            self._prepared[spec.name] = await asyncio.to_thread(_prepare, spec, earlier, old_text)

    def _prepared_for(self, spec: BridgeSpec) -> Prepared | None:
        """None if it is outdated, as when the device has listed other tags meanwhile."""
        prepared, table = self._prepared.get(spec.name), self._tables.get(spec.name)
        is_current = (
            prepared
            and prepared.spec is spec
            and prepared.earlier is (table.spec if table else None)
            and prepared.schema.old_text is self._schema_text(spec.name)
        )
        return prepared if is_current else None

    def set_bridge(self, spec: BridgeSpec) -> TagTable:
        """The table for this config of the bridge. It replaces the table of an earlier config."""
        earlier = self._tables.get(spec.name)
        if earlier and earlier.configured is spec:
            return earlier
        if len(spec.tags) > _LARGE_BRIDGE:
            # Values that are waiting for their commit must not wait for the table to be built.
            self.store.commit()
        prepared = self._prepared_for(spec)
        self._prepared.pop(spec.name, None)
        table = StoredTagTable(spec, self, prepared)
        if earlier:
            earlier.close()
            table.meter = earlier.meter
        if not spec.active:
            table.values.fail(range(len(spec.device_tags), len(spec.tags)), _STOPPED, wall_ms())
            table.fail(_STOPPED)
        elif earlier and earlier.spec.active:
            if prepared:
                table.values.adopt(earlier.values, prepared.unchanged)
            else:
                table.adopt(earlier.spec, earlier.values)
            # A poll that the edit has cut short is made again by the new table's poller.
            if earlier.open_polls and earlier.spec.connection == spec.connection:
                for interval in earlier.open_polls.intersection(spec.intervals):
                    table.open_poll(interval)
        self._tables[spec.name] = table
        self._is_sorted &= earlier is not None
        if self.observer:
            self.observer.on_table(table)
        return table

    def are_all_stored_after(self, row: int) -> bool:
        """Whether a reader of the rows after `row` gets every tag's value and quality."""
        return row <= self._complete_after and self.store.log.start.row <= self._complete_after

    def at(self, base: str, *, but: str) -> list[BridgeSpec]:
        """The other bridges at a location, with the tags that their devices have listed."""
        return [self.current_spec(s) for s in self._by_location.get(base, []) if s.name != but]

    def current_spec(self, configured: BridgeSpec) -> BridgeSpec:
        """The bridge with the tags that its device has listed under this config."""
        table = self._tables.get(configured.name)
        return table.spec if table and table.configured is configured else configured

    def store_schema(
        self,
        bridge: str,
        spec: BridgeSpec | None,
        unseen: Container[str] = (),
        change: SchemaChange | None = None,
    ) -> StoredSchema:
        """Stores the bridge's schema, if that has changed, and removes the tags that have left.

        Nothing was ever stored for the `unseen` tags, so they need no removal.
        """
        text, old_text, base, left, new_names = change or schema_change(
            spec, self._schema_text(bridge)
        )
        schema_id, _ = self.store.schemas.get(bridge, (0, None))
        if text == old_text:
            return StoredSchema(schema_id, None, set())
        unlisted: dict[str, list[StoredTag]] = {}
        if left:
            gone, others = already_removed(self.store, bridge), self.at(base, but=bridge)
            parents = spec.tags if spec and spec.base == base and discovers(spec) else None
            removed = []
            for index, tag in left:
                if index in gone or tag.name in unseen:
                    continue
                if others and any(tag.name in other.tags for other in others):
                    continue
                if parents and (parent := parent_of(tag.name, parents)):
                    unlisted.setdefault(parent, []).append(tag)
                else:
                    removed.append(index)
            # Without a removal, a broker would keep a removed tag's retained quality for ever.
            if removed:
                self.store.stage(bridge, _core.encode_tombstones(schema_id, removed, wall_ms()), 0)
        if spec and unlisted:
            return self._store_with_unlisted(schema_of(spec), unlisted, new_names)
        self._replace_schema(bridge, text)
        return StoredSchema(self.store.schemas[bridge][0] if text else 0, None, new_names)

    def _schema_text(self, bridge: str) -> str | None:
        return self.store.schemas.get(bridge, (0, None))[1]

    def _store_with_unlisted(
        self, schema: TagSchema, unlisted: dict[str, list[StoredTag]], new_names: set[str]
    ) -> StoredSchema:
        below = {}
        for parent, tags in unlisted.items():
            below[parent] = range(len(schema.tags), len(schema.tags) + len(tags))
            schema.tags.extend(tags)
        self._replace_schema(schema.bridge, schema.dumps())

        def is_taken(name: str) -> bool:
            return any(name in other.tags for other in self.at(schema.base, but=schema.bridge))

        kept = UnlistedTags(self.store, schema, below, is_taken)
        return StoredSchema(self.store.schemas[schema.bridge][0], kept, new_names)

    def _replace_schema(self, bridge: str, text: str | None) -> None:
        if text != self._schema_text(bridge):
            self.store.set_schema(bridge, text)
            self.store.set_state(removed_key(bridge), None)
