"""One bridge as a Sparkplug device: its metrics, with their datatypes and aliases."""

import asyncio
import enum
import json
import math
import zlib
from collections.abc import AsyncIterator, Sequence
from operator import attrgetter
from typing import NamedTuple, TypeVar

from umhpy._core import SparkplugCodec
from umhpy.plugin import Batch, Record, Sample, Schema, TagInfo, Value
from umhpy.plugins.sparkplug.link import now_ms

# No tag's name has a space, so these cannot collide with one.
_RECORD_FOLDER = "Last Record"
_SLICE = 2000
# Some hosts keep an alias in a signed 32-bit integer.
_ALIAS_LIMIT = 1 << 31

_T = TypeVar("_T")


class Datatype(enum.IntEnum):
    """The datatypes that births use. Decoders disagree about negative numbers in smaller ones."""

    INT64 = 4
    UINT64 = 8
    DOUBLE = 10
    BOOLEAN = 11
    STRING = 12


_BY_TAG_TYPE: dict[str | None, Datatype] = {
    "boolean": Datatype.BOOLEAN,
    "integer": Datatype.INT64,
    "number": Datatype.DOUBLE,
    "string": Datatype.STRING,
}
_INTEGERS_OF = {
    Datatype.INT64: range(-(1 << 63), 1 << 63),
    Datatype.UINT64: range(1 << 64),
    Datatype.DOUBLE: range(-(1 << 53), (1 << 53) + 1),
}


class Metric(NamedTuple):
    tag: TagInfo
    alias: int
    datatype: Datatype


async def _in_slices(items: Sequence[_T]) -> AsyncIterator[Sequence[_T]]:
    """Lets other tasks run before each slice, if there are several."""
    for start in range(0, len(items), _SLICE):
        if len(items) > _SLICE:
            await asyncio.sleep(0)
        yield items[start : start + _SLICE]


def _datatype_for(value: Value | None, preferred: Datatype | None) -> Datatype | None:
    """The preferred datatype if it holds the value exactly, or else one that does."""
    match value:
        case None:
            return preferred
        case bool():
            return Datatype.BOOLEAN
        case int():
            choices = (preferred, Datatype.INT64, Datatype.UINT64)
            fitting = (each for each in choices if each and value in _INTEGERS_OF.get(each, ()))
            return next(fitting, Datatype.STRING)
        case float():
            return Datatype.DOUBLE
    return Datatype.STRING


class Device:
    def __init__(self, name: str, data_topic: str, node_aliases: set[int]) -> None:
        self.name, self.data_topic = name, data_topic
        #: Whether the host has had a birth, and no death since.
        self.is_born = False
        #: It was born to carry values, and its bridge has not been seen online since.
        self.is_born_offline = False
        #: Its birth was made for older values, and does not describe the bridge as it is now.
        self.is_birth_outdated = False
        #: When a birth of either kind was last needed, by the event loop's clock.
        self.carried_at = -math.inf
        #: The schema of its birth.
        self.schema_id: int | None = None
        #: The host has current values that are newer than the log up to here.
        self.position = 0
        self.codec = SparkplugCodec()
        #: The metrics of its last birth, by the tag's name.
        self.metrics: dict[str, Metric] = {}
        self._by_alias: dict[int, Metric] = {}
        self._schemas_with_same_units: set[int] = set()
        self._node_aliases = node_aliases
        self._last_records: dict[str, Sample] = {}

    def metric_with(self, alias: int) -> Metric | None:
        return self._by_alias.get(alias)

    def has_units_of(self, schema: Schema) -> bool:
        """Whether its birth states the units that this schema's values were read in."""
        if schema.id not in self._schemas_with_same_units:
            born = self.metrics
            if any(t.name in born and born[t.name].tag.unit != t.unit for t in schema.tags):
                return False
            self._schemas_with_same_units.add(schema.id)
        return True

    def release_aliases(self) -> None:
        self._node_aliases.difference_update(self._by_alias)

    def record_as_sample(self, record: Record, location: str) -> Sample:
        """A record is one string, so that a host cannot mix the fields of two."""
        name = f"{_RECORD_FOLDER}.{record.name}"
        tag = TagInfo(
            bridge=self.name,
            name=name,
            location=location,
            contract="",
            topic=record.topic,
            type="string",
        )
        content = {"timestamp_ms": record.timestamp_ms, "id": record.id, **record.fields}
        text = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        self._last_records.setdefault(name, Sample(tag, record.timestamp_ms, None, "bad"))
        return Sample(tag, record.timestamp_ms, text)

    def remember_record(self, sample: Sample) -> None:
        """Makes a record that was sent the value of its metric in later births."""
        self._last_records[sample.tag.name] = sample

    async def make_birth(self, snapshot: Batch | None, to_carry: Batch | None) -> bytes:
        """Encodes the metrics of a new birth, which has the snapshot's values. It may be empty.

        `to_carry` has older samples that are to be sent under it. Each of their tags gets a metric
        for its first value among them. If that cannot hold the present value, it is born as bad.
        """
        current = await self._current_samples(snapshot)
        old_tags = self._old_tags(current, to_carry) if to_carry else {}
        current |= {name: Sample(tag, now_ms(), None, "bad") for name, tag in old_tags.items()}
        is_outdated = bool(old_tags)
        to_send = to_carry.samples if to_carry else ()
        carried = {s.tag.name: s for s in reversed(to_send) if s.value is not None}
        # The specification wants a birth's values in the order of their timestamps.
        samples = sorted(current.values(), key=attrgetter("timestamp_ms"))
        codec, metrics, by_alias, pieces = SparkplugCodec(), {}, {}, []
        async for some in _in_slices(samples):
            declared = []
            for sample in some:
                tag = sample.tag
                datatype = _datatype_for(sample.value, self._usual_datatype(tag))
                if older := carried.get(tag.name):
                    datatype = _datatype_for(older.value, datatype)
                    is_outdated |= datatype != _datatype_for(sample.value, datatype)
                # A tag whose type only its device knows is left out until it has had a value.
                if datatype:
                    metric = Metric(tag, self._alias_of(tag.name), datatype)
                    metrics[tag.name] = by_alias[metric.alias] = metric
                    declared.append((sample, tag.name.replace(".", "/"), metric.alias, datatype))
            pieces.append(codec.declare(declared))
        self._node_aliases.difference_update(self._by_alias.keys() - by_alias.keys())
        self.codec, self.metrics, self.is_birth_outdated = codec, metrics, is_outdated
        self._by_alias, self._schemas_with_same_units = by_alias, set()
        self.schema_id = snapshot.schema.id if snapshot else None
        self.position = snapshot.position if snapshot else self.position
        return b"".join(pieces)

    async def _current_samples(self, snapshot: Batch | None) -> dict[str, Sample]:
        """A sample for each tag and record. A tag that has not been read yet is bad."""
        current, now = dict(self._last_records), now_ms()
        if snapshot:
            async for samples in _in_slices(snapshot.samples):
                current |= {sample.tag.name: sample for sample in samples}
            async for tags in _in_slices(snapshot.schema.tags):
                unread = [tag for tag in tags if tag.name not in current]
                current |= {tag.name: Sample(tag, now, None, "bad") for tag in unread}
        return current

    def _old_tags(self, current: dict[str, Sample], batch: Batch) -> dict[str, TagInfo]:
        """The tags that the batch needs, and that have since been removed or changed their unit."""
        old = {}
        if any(s.tag.name not in current and s.value is not None for s in batch.samples):
            tags = [*batch.schema.tags, *(sample.tag for sample in batch.samples)]
            old = {tag.name: tag for tag in tags if tag.name not in current}
        for tag in batch.schema.tags:
            if tag.name in current and current[tag.name].tag.unit != tag.unit:
                old[tag.name] = tag
        return old

    def _usual_datatype(self, tag: TagInfo) -> Datatype | None:
        """A metric keeps its datatype from birth to birth, unless the tag's own type says more."""
        known, stated = self.metrics.get(tag.name), _BY_TAG_TYPE.get(tag.type)
        if known and (not stated or (stated, known.datatype) == (Datatype.INT64, Datatype.UINT64)):
            return known.datatype
        return stated

    def _alias_of(self, name: str) -> int:
        if known := self.metrics.get(name):
            return known.alias
        alias = zlib.crc32(f"{self.name}/{name}".encode()) % _ALIAS_LIMIT
        while alias in self._node_aliases:
            alias = (alias + 1) % _ALIAS_LIMIT
        self._node_aliases.add(alias)
        return alias
