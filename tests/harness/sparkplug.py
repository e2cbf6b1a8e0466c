"""Reads an edge node's messages with pysparkplug, and checks them against Sparkplug B 3.0."""

import time
from typing import NamedTuple

import pysparkplug as psp
from pysparkplug._protobuf import Payload

BAD, GOOD, STALE = 0, 192, 500
REBIRTH = "Node Control/Rebirth"
_INT32, _STRING = 3, 12


class Seen(NamedTuple):
    """One metric of a DBIRTH or DDATA."""

    kind: str
    device: str
    name: str
    value: object
    quality: int
    is_historical: bool
    timestamp_ms: int
    datatype: str
    unit: str | None


def command(*metrics, timestamp_ms=None):
    """Encodes an NCMD or DCMD. Each metric is a dict of protobuf fields."""
    return Payload(timestamp=timestamp_ms, metrics=metrics).SerializeToString()


def state(online, timestamp):
    return psp.State(timestamp=timestamp, online=online).encode()


def _properties(metric):
    keys, values = metric.properties.keys, metric.properties.values
    found = {}
    for key, value in zip(keys, values, strict=True):
        assert value.type == (_INT32 if key == "Quality" else _STRING)
        found[key] = value.int_value if key == "Quality" else value.string_value
    assert found.get("Quality", GOOD) in (BAD, GOOD, STALE)
    return found


class Conformance:
    """Takes a node's messages in order, and asserts every rule that they can show."""

    def __init__(self, group="cologne", node="edge1"):
        #: Each message as `(kind, device)`, and each metric of a device.
        self.messages, self.metrics = [], []
        #: That of each NBIRTH.
        self.bd_seqs = []
        #: The birth of each device that is alive.
        self.births = {}
        #: Each topic, and the names of the metrics and properties in each birth.
        self.names = set()
        self._ids = group, node
        self._seq = self._born_ms = None
        self._began_ms = time.time() * 1000
        self._units = {}

    def values(self, name, historical=None):
        """A metric's distinct values, in the order of their first arrival."""
        found = (m for m in self.metrics if m.name == name and m.value is not None)
        return list(dict.fromkeys(m.value for m in found if historical in (None, m.is_historical)))

    def current(self, name):
        """What a host shows for the metric. None if no live device has it."""
        alive = {d for d, birth in self.births.items() if name in (m.name for m in birth.metrics)}
        live = (m for m in self.metrics[::-1] if m.device in alive and not m.is_historical)
        return next((m for m in live if m.name == name), None)

    def alias(self, device, name):
        return next(m.alias for m in self.births[device].metrics if m.name == name)

    def count(self, kind):
        return sum(each == kind for each, _ in self.messages)

    def take(self, topic, payload, qos, retain):
        parsed = psp.Topic.from_str(topic)
        kind, device = parsed.message_type.value, parsed.device_id
        assert (parsed.namespace, parsed.group_id, parsed.edge_node_id) == ("spBv1.0", *self._ids)
        assert kind in ("NBIRTH", "NDEATH", "DBIRTH", "DDATA", "DDEATH")
        assert (device is None) == kind.startswith("N")
        assert (qos, retain) == (1 if kind == "NDEATH" else 0, False)
        raw = Payload.FromString(payload)
        assert self._began_ms - 1000 <= raw.timestamp <= time.time() * 1000 + 1000
        assert kind != "DDATA" or device in self.births, f"data of {device} without a birth"
        decoded = parsed.message_type.payload.decode(payload, birth=self.births.get(device))
        self.messages.append((kind, device))
        self.names.add(topic.removesuffix(device) + "<bridge>" if device else topic)
        for metric in raw.metrics if kind != "DDATA" else ():
            self.names.add(f"{kind} has {metric.name}")
            self.names |= {f"{kind} has the property {key}" for key in metric.properties.keys}
        if kind == "NDEATH":
            self._check_ndeath(raw)
            return
        # Hosts ignore an NBIRTH that is no newer than the last, and data that is older.
        if self._seq is not None:
            assert raw.timestamp >= self._born_ms + (kind == "NBIRTH")
        if kind == "NBIRTH":
            self._born_ms = raw.timestamp
        assert raw.HasField("seq")
        assert kind == "NBIRTH" or self._seq is not None, f"{kind} without an NBIRTH"
        assert raw.seq == (0 if kind == "NBIRTH" else (self._seq + 1) % 256)
        self._seq = raw.seq
        self._check_metrics(raw, is_birth=kind.endswith("BIRTH"))
        if kind == "NBIRTH":
            self._check_nbirth(raw, decoded)
        elif kind == "DDEATH":
            del self.births[device]
        else:
            self._record(kind, device, raw, decoded)

    def _check_ndeath(self, raw):
        (metric,) = raw.metrics
        assert not raw.HasField("seq")
        assert (metric.name, metric.datatype) == ("bdSeq", psp.DataType.INT64)
        if self.bd_seqs[-1:] == [metric.long_value]:
            self._seq, self.births = None, {}

    def _check_nbirth(self, raw, decoded):
        own = {m.name: (m.datatype, m.value) for m in decoded.metrics}
        assert own[REBIRTH] == (psp.DataType.BOOLEAN, False)
        assert own["bdSeq"][0] == psp.DataType.INT64
        assert 0 <= own["bdSeq"][1] <= 255
        assert not any(metric.HasField("alias") for metric in raw.metrics)
        self.bd_seqs.append(own["bdSeq"][1])
        self.births = {}

    @staticmethod
    def _check_metrics(raw, is_birth):
        for metric in raw.metrics:
            assert metric.HasField("timestamp")
            assert metric.HasField("name") == metric.HasField("datatype") == is_birth
            assert metric.is_null == (metric.WhichOneof("value") is None)
            assert not (is_birth and metric.is_historical)
        times = [metric.timestamp for metric in raw.metrics if not metric.is_historical]
        assert times == sorted(times)

    def _record(self, kind, device, raw, decoded):
        assert raw.metrics
        assert all(metric.HasField("alias") for metric in raw.metrics)
        if kind == "DBIRTH":
            self.births[device] = decoded
            aliases = [m.alias for birth in self.births.values() for m in birth.metrics]
            assert len(set(aliases)) == len(aliases)
            assert len({m.name for m in decoded.metrics}) == len(decoded.metrics)
        for encoded, m in zip(raw.metrics, decoded.metrics, strict=True):
            properties = _properties(encoded)
            quality = properties.get("Quality", GOOD)
            assert (quality == BAD) == m.is_null
            assert m.is_null or encoded.WhichOneof("value") == m.datatype.field
            if kind == "DBIRTH":
                self._units[m.alias] = properties.get("engUnit")
            how = m.is_historical, m.timestamp, m.datatype.name, self._units[m.alias]
            self.metrics.append(Seen(kind, device, m.name, m.value, quality, *how))
