"""The tags of one bridge, with their current values."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import compress, count
from math import inf
from operator import attrgetter, is_not

from umhpy import _core
from umhpy._config.bulk import once_per_object
from umhpy._config.data_model import ModelField
from umhpy._config.specs import BridgeSpec
from umhpy._plugin.driver import Value
from umhpy._plugin.tag import Tag, common_key, scaling
from umhpy._runtime.meter import Meter
from umhpy._util.clock import wall_ms

_shared_rule: Callable[..., _core.Rule] = lru_cache(maxsize=256)(_core.Rule)
# All keys that `rule_of` reads. Most tags leave them as they are.
_RULE_KEYS = (
    *("scale", "offset", "raw_range", "scaled_range", "clamp"),
    *("enum", "enum_default", "invert", "deadband", "deadband_percent"),
)
_rule_values = attrgetter(*_RULE_KEYS)
_DEFAULT_VALUES = tuple(Tag.model_fields[key].default for key in _RULE_KEYS)
_DEFAULT_RULE = _core.Rule(None, None, 0, None)


def compile_table(
    spec: BridgeSpec, schema_id: int, *, always: bool = False, rules: list[_core.Rule] | None = None
) -> _core.Table:
    always = always or spec.read.publish == "always"
    rules = rules or rules_of(spec)
    return _core.Table(schema_id, rules, spec.read.heartbeat, always, len(spec.computed))


def rules_of(spec: BridgeSpec) -> list[_core.Rule]:
    tags = spec.tags

    def rule(name: str) -> _core.Rule:
        return _DEFAULT_RULE if _rule_values(tags[name]) == _DEFAULT_VALUES else rule_of(tags[name])

    each = once_per_object(rule, tags)
    for index, name in enumerate(spec.tags if spec.model else ()):
        if field := spec.model_field(name):
            each[index] = rule_of(spec.tags[name], field)
    return each


def indexes_of(names: Iterable[str]) -> dict[str, int]:
    return dict(zip(names, count()))


def unchanged_tags(
    old: BridgeSpec, new: BridgeSpec, index_of: Mapping[str, int]
) -> list[int | None]:
    """The new index of each old tag, if it still gives the same values on the same topic."""
    if (old.connection, old.base, old.contract) != (new.connection, new.base, new.contract):
        return []
    indexes = list(map(index_of.get, old.tags))
    doubtful: Iterable[tuple[int, str]] = enumerate(old.tags)
    if not (old.model or new.model or old.computed or new.computed):
        # Comparing two tags takes long, and most are the same object.
        doubtful = compress(doubtful, map(is_not, map(new.tags.get, old.tags), old.tags.values()))
    for at, name in doubtful:
        was = old.tags[name], old.model_field(name), old.computed.get(name)
        if was != (new.tags.get(name), new.model_field(name), new.computed.get(name)):
            indexes[at] = None
    return indexes


def rule_of(tag: Tag, field: ModelField | None = None) -> _core.Rule:
    clamp = None
    if tag.scaled_range and tag.clamp != "none":
        low, high = sorted(map(float, tag.scaled_range))
        clamp = (-inf if tag.clamp == "high" else low, inf if tag.clamp == "low" else high)
    required = (field.type, field.values) if field else None
    deadband, share = tag.deadband, common_key(tag, "deadband_percent") / 100
    if share and tag.scaled_range:
        span = abs(tag.scaled_range[1] - tag.scaled_range[0])
        deadband, share = max(deadband, share * span), 0.0
    # Most tags have one of a few rules. An enum is a dict, and so cannot be a key of the cache.
    make = _core.Rule if tag.enum is not None or required else _shared_rule
    return make(
        scaling(tag),
        clamp,
        deadband,
        tag.enum,
        required,
        deadband_share=share,
        default_name=common_key(tag, "enum_default"),
        invert=common_key(tag, "invert"),
    )


def unchecked_ms(values: _core.Table, index: int) -> int | None:
    """For how long the device has neither given nor confirmed the tag's value."""
    at = values.checked_at(index)
    return None if at is None else round((asyncio.get_running_loop().time() - at) * 1000)


class TagTable(ABC):
    """One bridge's tags under one config."""

    def __init__(self, configured: BridgeSpec) -> None:
        #: The bridge as the config has it.
        self.configured = configured
        #: The same, but with the tags that the device has listed.
        self.spec = configured
        self.names = list(configured.tags)
        self.values = self._compile(configured)
        #: It counts the values that are stored, and times the polls.
        self.meter = Meter("values")
        #: The config has changed. Until its workers get the new table, they must not read.
        self.is_closed = False
        #: Chunks have been staged since the last `finish`, or there are `open_polls`.
        self.has_open_poll = False
        #: The intervals of the polls of several requests that have brought only part of their tags.
        self.open_polls: set[float] = set()
        #: When formulas were last given a poll of each interval. None stands for any interval.
        self.poll_ended_at: dict[float | None, float] = {}
        self._failed_for: str | None = None

    @cached_property
    def index_of(self) -> dict[str, int]:
        return indexes_of(self.names)

    def value(self, name: str) -> Value | None:
        """The tag's value, if there is such a tag and it is good."""
        value, _, quality = (
            self.values.get(self.index_of[name]) if name in self.index_of else (None, 0, "")
        )
        return value if quality == "good" else None

    def stage(self) -> None:
        """Hands the changes so far to the store, as one chunk of the current poll."""
        self._failed_for = None
        if chunk := self.values.take():
            self.has_open_poll = True
            self._put(*chunk)

    def stage_and_finish(self, interval: float) -> None:
        self.stage()
        self.finish(interval)

    def open_poll(self, interval: float) -> None:
        """Says that the tags of this interval do not fit together until `finish` is given it."""
        self.open_polls.add(interval)
        self.has_open_poll = True

    def _end_poll(self, interval: float | None) -> None:
        self.open_polls.discard(interval)
        self.has_open_poll = bool(self.open_polls)

    def confirm(self, indexes: Sequence[int], time_ms: int, now: float) -> None:
        """The device says that these tags are as they were."""
        self.values.confirm(indexes, time_ms, now)

    def fail(self, why: str) -> None:
        """Makes every tag of the device bad."""
        if why != self._failed_for:
            self.values.fail(None, why, wall_ms())
            self.open_polls.clear()
            self.stage()
            self.finish()
            self._failed_for = why

    def announce(self, *, values: bool) -> None:
        """Stores the quality of every tag again, and with `values` its value too."""
        self.values.announce(wall_ms(), values)
        self.stage()
        self.finish()

    def set_tags(self, spec: BridgeSpec) -> None:
        earlier = (self.spec, self.values)
        self.spec, self.names, self.values = spec, list(spec.tags), self._compile(spec)
        vars(self).pop("index_of", None)
        self._failed_for = None
        self.open_polls.clear()
        self.adopt(*earlier)

    def adopt(self, old: BridgeSpec, values: _core.Table) -> None:
        """Takes over the tags that have not changed, so they are not published again."""
        self.values.adopt(values, unchanged_tags(old, self.spec, self.index_of))

    @abstractmethod
    def finish(self, interval: float | None = None) -> None:
        """Ends the current poll. Its chunks become one batch in the log.

        With `interval`, polls of other intervals may still be under way.
        """

    @abstractmethod
    def remove_below(self, names: Iterable[str]) -> None:
        """The device does not have these tags, so what it once listed below them has left."""

    @abstractmethod
    async def neighbours(self) -> set[str]:
        """The names of other bridges' tags at this location."""

    @abstractmethod
    def _compile(self, spec: BridgeSpec) -> _core.Table: ...

    @abstractmethod
    def _put(self, chunk: bytes, count: int) -> None: ...
