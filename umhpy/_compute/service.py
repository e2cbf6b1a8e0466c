"""Keeps the computed tags of all bridges up to date, and their states in the store."""

import asyncio
from collections.abc import Collection

from umhpy._compute.calculation import NOT_LISTED, Calculation, interval_ms
from umhpy._config.formulas.link import link
from umhpy._config.formulas.scope import Listing
from umhpy._config.program import Program
from umhpy._config.specs import BridgeSpec, Config
from umhpy._tags.registry import StoredTagTable, TagRegistry
from umhpy._tags.schema import discovers
from umhpy._tags.table import TagTable
from umhpy._util.clock import wall_ms

#: A state's key in the store is this and `bridge.tag`. The key alone holds the time of the run.
STATE_PREFIX = "compute/"
# A bridge that has no table this many seconds after a new config counts as not running.
_START_TIME = 5.0


class ComputeService:
    """It is the registry's `observer` for as long as the config has formulas."""

    def __init__(self, tags: TagRegistry) -> None:
        self.calculation: Calculation | None = None
        self._tags, self._store = tags, tags.store
        self._config: Config | None = None
        self._tables: dict[str, StoredTagTable] = {}
        # The tags that the program's patterns were matched against, by bridge.
        self._listed: dict[str, BridgeSpec] = {}
        self._prepared: tuple[Program, dict[str, Listing]] | None = None
        # By bridge: until when its device may take to list these inputs.
        self._awaited: dict[str, tuple[float, list[int]]] = {}
        # By bridge: the open polls that must end before formulas get its table's values.
        self._copied_after: dict[str, set[float]] = {}
        self._started_at = 0.0
        self._clock = asyncio.get_running_loop().time

    async def prepare(self, config: Config) -> None:
        """Links a new config with the tags that devices have listed. Call it before `apply`.

        Otherwise an unrelated edit would make each pattern over such tags bad for a moment.
        """
        self._prepared = None
        if config.program and (listings := self._listings(config.program, config)):
            unusable = config.unusable_in("bridges")
            program = await asyncio.to_thread(link, config.bridges, unusable, listings)
            self._prepared = program, listings

    def apply(self, config: Config) -> None:
        """Runs the config's formulas, and forgets the states of others. It can be repeated."""
        if config is self._config:
            return
        if config.program:
            self._start(*self._prepared or (config.program, {}))
        else:
            self.calculation, self._tags.observer, self._tables = None, None, {}
        self._forget_others(config.bridges, keep=config.unusable_in("bridges"))
        self._config, self._prepared = config, None

    @property
    def needs_linking(self) -> bool:
        """Whether a device has listed tags that a pattern of the program may match."""
        if not (self.calculation and self._config and self._config.program):
            return False
        program, tables = self.calculation.program, self._tags.bridges
        return any(
            table.spec is not self._listed.get(name, table.configured)
            or any(_has_had_value(table, tag) for tag in program.unlisted.get(name, ()))
            for name in self._config.program.listing_bridges
            if (table := tables.get(name)) and table.configured is self._config.bridges[name]
        )

    def is_connected(self, table: TagTable) -> bool:
        return self._tables.get(table.spec.name) is table

    def is_computed(self, bridge: str, tag: str) -> bool:
        return bridge in self._tags.configured and tag in self._tags.configured[bridge].computed

    async def link_again(self) -> None:
        if not ((config := self._config) and config.program):
            return
        listings = self._listings(config.program, config)
        unusable = config.unusable_in("bridges")
        program = await asyncio.to_thread(link, config.bridges, unusable, listings)
        if config is self._config:
            self._start(program, listings)

    def tick(self) -> None:
        """Ends windows and delays, and stores heartbeats. Call it on each whole second."""
        if calculation := self.calculation:
            if len(self._tables) < len(calculation.bridges) and self._is_start_over():
                for name in calculation.number_of.keys() - self._tables.keys():
                    calculation.fail_inputs(name, "its bridge is not running")
            for name in [n for n, (until, _) in self._awaited.items() if until <= self._clock()]:
                calculation.core.fail(self._awaited.pop(name)[1], NOT_LISTED)
            calculation.core.tick(wall_ms(), self._clock())
            self.store_changes()

    def stop(self) -> None:
        """Saves the time, so that the open windows count as covered up to now."""
        if calculation := self.calculation:
            calculation.core.advance(wall_ms(), self._clock())
            self.store_changes(is_stopping=True)

    def store_changes(self, *, is_stopping: bool = False) -> None:
        if not (calculation := self.calculation):
            return
        bridges, states = calculation.core.flush(self._clock(), is_stopping)
        if bridges or states:
            with self._store.one_commit():
                for name, state in states:
                    self._store.set_state(STATE_PREFIX + name, state)
                for number in bridges:
                    self._tables[calculation.bridges[number]].stage_computed()

    # The tables call the methods below.

    def on_table(self, table: StoredTagTable) -> None:
        if self.calculation and self._connect(self.calculation, table):
            self.calculation.core.advance(wall_ms(), self._clock())
            self.store_changes()

    def on_chunk(self, table: StoredTagTable, chunk: bytes) -> None:
        if (calculation := self.calculation) and self._tables.get(name := table.spec.name) is table:
            calculation.core.add_chunk(calculation.number_of[name], chunk)

    def on_finish(self, table: StoredTagTable, interval: float | None) -> list[float | None]:
        calculation, name = self.calculation, table.spec.name
        # No result may go into a closed table, since its schema has been replaced.
        if not calculation or self._tables.get(name) is not table or table.is_closed:
            return [interval]
        if name in self._copied_after:
            self._copied_after[name] &= table.open_polls
            if self._copied_after[name]:
                return []
            del self._copied_after[name]
        calculation.core.advance(wall_ms(), self._clock())
        ended: list[float | None] = [interval]
        if interval is None and table.open_polls:
            ended = list(calculation.inputs_by_interval[name].keys() - table.open_polls)
        for each in ended:
            calculation.core.end_poll(
                calculation.number_of[name], interval_ms(each) if each else None
            )
        self.store_changes()
        return ended

    def _start(self, program: Program, listings: dict[str, Listing]) -> None:
        self.stop()
        running = self.calculation.number_of if self.calculation else {}
        saved = {
            name: state
            for key, state in self._store.state.items()
            if (name := key.removeprefix(STATE_PREFIX)) != key
            and name.partition(".")[0] not in running
        }
        calculation = Calculation(program, wall_ms(), self._clock(), self.calculation, saved)
        self.calculation, self._tables, self._started_at = calculation, {}, self._clock()
        self._listed = {name: listing.spec for name, listing in listings.items()}
        self._tags.observer, self._awaited = self, {}
        for table in self._tags.bridges.values():
            self._connect(calculation, table)
        self.store_changes()

    def _connect(self, calculation: Calculation, table: StoredTagTable) -> bool:
        name = table.spec.name
        if name not in calculation.number_of:
            return False
        spec = self._tags.configured[name]
        if not (table.configured is spec or _can_stand_in(table.spec, spec, calculation.program)):
            return False
        self._tables[name] = table
        missing = calculation.connect(table.spec, table.values, table.index_of, self._clock())
        self._awaited.pop(name, None)
        # The device gets a moment to list its tags, as it does to give their first values.
        if missing and table.spec is table.configured:
            self._awaited[name] = self._clock() + _START_TIME, missing
        calculation.core.fail(missing, None if name in self._awaited else NOT_LISTED)
        # A table in the middle of a poll is copied when that has ended.
        counts = calculation.inputs_by_interval[name]
        self._copied_after[name] = {each for each in table.open_polls if counts[each] > 1}
        is_staged = table.has_open_poll and not table.open_polls
        if not (self._copied_after[name] or is_staged):
            calculation.core.copy_inputs(calculation.number_of[name])
        return True

    def _is_start_over(self) -> bool:
        return self._clock() - self._started_at >= _START_TIME

    def _listings(self, program: Program, config: Config) -> dict[str, Listing]:
        return {
            name: Listing(
                table.spec, {n for n in table.configured.device_tags if _has_had_value(table, n)}
            )
            for name in program.listing_bridges
            if (table := self._tags.bridges.get(name)) and table.configured is config.bridges[name]
        }

    def _forget_others(self, bridges: dict[str, BridgeSpec], keep: Collection[str]) -> None:
        has_formulas = bool(keep) or any(spec.computed for spec in bridges.values())
        for key in [key for key in self._store.state if key.startswith(STATE_PREFIX)]:
            bridge, _, tag = key.removeprefix(STATE_PREFIX).partition(".")
            formula = bridges[bridge].computed.get(tag) if bridge in bridges else None
            if not (bridge in keep or (formula and formula.settings) or (has_formulas and not tag)):
                self._store.set_state(key, None)


def _can_stand_in(old: BridgeSpec, new: BridgeSpec, program: Program) -> bool:
    """Whether the new formulas can use a changed bridge's old table until it gets a new one.

    Each input must mean the same in it, and each of its computed tags must still get results.
    """
    if not (old.active and new.active and old.connection == new.connection):
        return False
    if old.driver is not new.driver or discovers(new):
        return False

    def meaning(spec: BridgeSpec, name: str) -> object:
        formula = spec.computed.get(name)
        return spec.tags.get(name), spec.model_field(name), formula and (formula.kind, formula.type)

    used = (
        *program.inputs.get(new.name, ()),
        *old.computed,
        *(new.computed.keys() & old.tags.keys()),
    )
    return all(meaning(old, name) == meaning(new, name) for name in used)


def _has_had_value(table: StoredTagTable, name: str) -> bool:
    return name in table.index_of and table.values.checked_at(table.index_of[name]) is not None
