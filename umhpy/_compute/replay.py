"""Runs a config's formulas over the history in its data folder, for `umhpy replay`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from umhpy import _core
from umhpy._compute.calculation import Calculation
from umhpy._config import tag_references
from umhpy._config.formulas.link import link
from umhpy._config.formulas.scope import Listing
from umhpy._config.specs import BridgeSpec, Config
from umhpy._plugin.driver import Driver
from umhpy._plugin.tag import Tag
from umhpy._store.frames import LogRow
from umhpy._store.read_only import ReadOnlyStore
from umhpy._store.reader import tag_infos
from umhpy._store.tag_schema import TagSchema
from umhpy._tags.schema import schema_of
from umhpy._tags.table import compile_table
from umhpy._util.capabilities import overrides

_NOT_STORED = "the history does not have it"
_AS_STORED = _core.Rule(None, None, 0, None)
_LISTED = Tag(address="")


class _Inputs(NamedTuple):
    """A bridge's stored tags under one schema."""

    schema_id: int
    index_of: dict[str, int]
    table: _core.Table


class Replay:
    """The engine's clocks follow the times of the rows. Its methods raise Unreadable."""

    def __init__(self, config: Config, from_ms: int) -> None:
        assert config.program
        self.damaged_rows = 0
        self._config, self._from_ms = config, from_ms
        self._store = ReadOnlyStore(config.data_dir)
        # Every tag is stored once in each heartbeat, so one before the start has all inputs.
        heartbeats = [config.bridges[name].read for name in config.program.inputs]
        self._lead = max((each.heartbeat + 2 * each.interval for each in heartbeats), default=0.0)
        self._program = config.program
        self._schemas: dict[int, TagSchema | None] = {}
        self._inputs: dict[str, _Inputs] = {}
        self._listings: dict[str, Listing] = {}
        self._results = {name: _Results(s) for name, s in config.bridges.items() if s.computed}
        self._calculation: Calculation | None = None
        self._saved: dict[str, bytes] = {}
        self._time_ms, self._now = 0, 0.0

    def results(self) -> Iterator[_core.Sample]:
        """The values and the turns to bad that a gateway would have stored, in that order."""
        previous: LogRow | None = None
        for row in self._store.rows(self._from_ms - round(self._lead * 1000)):
            if previous and (previous.id in self._store.stops or row.id != previous.id + 1):
                yield from self._stop()
            yield from self._move_to(row.time_ms)
            previous = row
            try:
                for schema_id, batch in _core.split_row(row.data):
                    self._add(schema_id, batch)
                    yield from self._flush()
            except ValueError:
                self.damaged_rows += 1

    def _move_to(self, time_ms: int) -> Iterator[_core.Sample]:
        """Passes through each whole second up to this time."""
        # Rows come at least once in each heartbeat. After a longer gap, nothing is known of it.
        is_continuous = 0 <= time_ms - self._time_ms <= max(self._lead, 60) * 1000
        if self._calculation and is_continuous:
            for second in range(self._time_ms // 1000 + 1, time_ms // 1000 + 1):
                self._set_time(second * 1000)
                self._calculation.core.tick(self._time_ms, self._now)
                yield from self._flush()
        self._set_time(time_ms)
        if self._calculation:
            self._calculation.core.advance(self._time_ms, self._now)
        elif time_ms >= self._from_ms:
            self._start()
        yield from self._flush()

    def _set_time(self, time_ms: int) -> None:
        self._now += max(time_ms - self._time_ms, 0) / 1000
        self._time_ms = time_ms

    def _start(self) -> None:
        """Starts with the inputs' last stored values, and goes on from any earlier calculation."""
        config, earlier = self._config, self._calculation
        if self._listings:
            self._program = link(config.bridges, config.unusable_in("bridges"), self._listings)
        self._calculation = Calculation(
            self._program, self._time_ms, self._now, earlier, self._saved
        )
        for name in self._calculation.bridges:
            self._connect(self._calculation, name)

    def _stop(self) -> Iterator[_core.Sample]:
        """As at a restart of the gateway, the states remain and the inputs are forgotten."""
        yield from self._flush(is_stopping=True)
        self._calculation, self._inputs = None, {}

    def _add(self, schema_id: int, batch: bytes) -> None:
        if schema_id not in self._schemas:
            self._schemas[schema_id] = self._store.schema(schema_id)
        if not (schema := self._schemas[schema_id]):
            raise ValueError("the schema is missing")
        if not (spec := self._config.bridges.get(schema.bridge)):
            return
        if spec.name not in self._inputs or self._inputs[spec.name].schema_id != schema_id:
            self._change_schema(spec, schema_id, schema)
        table = self._inputs[spec.name].table
        table.absorb_stored(batch, self._now)
        chunk, calculation = table.take(), self._calculation
        if chunk and calculation and (number := calculation.number_of.get(spec.name)) is not None:
            calculation.core.add_chunk(number, chunk[0])
            calculation.core.end_poll(number, None)

    def _change_schema(self, spec: BridgeSpec, schema_id: int, schema: TagSchema) -> None:
        index_of = {tag.name: index for index, tag in enumerate(schema.tags)}
        table = _core.Table(0, [_AS_STORED] * len(schema.tags), spec.read.heartbeat, True)
        if old := self._inputs.get(spec.name):
            kept = index_of.keys() & old.index_of.keys()
            table.adopt(old.table, [index_of[n] if n in kept else None for n in old.index_of])
        self._inputs[spec.name] = _Inputs(schema_id, index_of, table)
        assert self._config.program
        if spec.name in self._config.program.listing_bridges:
            self._listings[spec.name] = _listing(spec, schema)
            if self._calculation:
                self._start()
        elif self._calculation and spec.name in self._calculation.number_of:
            self._connect(self._calculation, spec.name)

    def _connect(self, calculation: Calculation, name: str) -> None:
        spec, now = self._config.bridges[name], self._now
        stored = self._inputs.get(name)
        if not stored:
            # Its tags are unread for now, and turn bad unless its first row comes soon.
            names = {tag: index for index, tag in enumerate(calculation.program.inputs[name])}
            stored = _Inputs(0, names, _core.Table(0, [_AS_STORED] * len(names), 1, True))
        missing = calculation.connect_inputs(spec, stored.table, stored.index_of, now, self._lead)
        # Until a device has listed its tags, the history has only the configured ones.
        is_listing = (
            overrides(spec.driver, Driver.discover) and stored.index_of.keys() == spec.tags.keys()
        )
        calculation.core.fail(missing, None if is_listing else _NOT_STORED)
        calculation.core.copy_inputs(calculation.number_of[name])
        if results := self._results.get(name):
            calculation.connect_results(results.spec, results.table, results.index_of)

    def _flush(self, *, is_stopping: bool = False) -> Iterator[_core.Sample]:
        if calculation := self._calculation:
            bridges, states = calculation.core.flush(self._now, is_stopping)
            self._saved.update(states)
            for number in bridges:
                yield from self._results[calculation.bridges[number]].take()


class _Results:
    """A table of one bridge's computed tags, which filters them as the gateway's would."""

    def __init__(self, spec: BridgeSpec) -> None:
        self.spec = replace(spec, tags={name: spec.tags[name] for name in spec.computed})
        self.index_of = {name: index for index, name in enumerate(spec.computed)}
        self.table = compile_table(self.spec, 1)
        self._decoder = _core.BatchDecoder(1, list(tag_infos(schema_of(self.spec))))

    def take(self) -> list[_core.Sample]:
        chunk = self.table.take()
        return self._decoder.decode(chunk[0])[0] if chunk else []


def _listing(spec: BridgeSpec, schema: TagSchema) -> Listing:
    """The tags that the device had listed, as far as a stored schema tells."""
    names = [tag.name for tag in schema.tags]
    below = (n for n in names if n in spec.device_tags or tag_references.may_have(spec, n))
    tags = {n: spec.tags.get(n, _LISTED) for n in below if n not in spec.computed}
    has_listed = not tags.keys() >= spec.device_tags.keys()
    return Listing(spec.with_device_tags(tags, {}), tags.keys() if has_listed else ())
