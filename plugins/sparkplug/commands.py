"""Reading a host's commands. Every function raises ValueError for one that it cannot read."""

import hashlib

from umhpy._core import SparkplugCodec
from umhpy.plugin import OutputGateway, Received, Value
from umhpy.plugins.sparkplug.device import Datatype, Device
from umhpy.plugins.sparkplug.node import REBIRTH

# As many as a batch of writes may have.
_MAX_METRICS = 100
# The datatypes Int8, Int16, Int32 and Int64 with their bits, and UInt8 to UInt64.
_SIGNED_BITS = {1: 8, 2: 16, 3: 32, 4: 64}
_UNSIGNED = range(5, 9)
_FIELD_BITS = {"int": 32, "long": 64}


def _payload_of(message: Received) -> bytes:
    if message.retained:
        raise ValueError("it is retained, so the broker may have kept it for long")
    if message.payload is None:
        raise ValueError("it is too large")
    return message.payload


def asks_for_rebirth(message: Received) -> bool:
    metrics = SparkplugCodec.decode(_payload_of(message), _MAX_METRICS)
    return any(name == REBIRTH and value is True for name, *_, value in metrics)


def submit_writes(
    message: Received, bridge: str, device: Device | None, gateway: OutputGateway
) -> None:
    """Makes one write request of a DCMD. The gateway checks it, and rejects an unknown tag."""
    payload = _payload_of(message)
    values: list[tuple[str, Value | None]] = []
    timestamps = []
    for name, alias, timestamp, datatype, kind, value in SparkplugCodec.decode(
        payload, _MAX_METRICS
    ):
        tag = _tag_of(name, alias, device)
        if kind in _FIELD_BITS:
            assert isinstance(value, int)
            metric = device.metrics.get(tag) if device else None
            value = _integer(value, _FIELD_BITS[kind], datatype, metric and metric.datatype)
        elif kind not in ("plain", "null"):
            raise ValueError("a metric is historical, or has no number, boolean or string")
        values.append((tag, value))
        timestamps.append(timestamp)
    if not values:
        raise ValueError("it has no metric")
    # The payload has a timestamp, so only a repeat of this very command has the same id.
    digest = hashlib.blake2b(bridge.encode() + b"/" + payload, digest_size=16).hexdigest()
    oldest = None if None in timestamps else min(each or 0 for each in timestamps)
    try:
        gateway.write(bridge, values, request_id=f"dcmd-{digest}", timestamp_ms=oldest)
    except LookupError:
        raise ValueError("its device is not a bridge of this gateway") from None


def _tag_of(name: str | None, alias: int | None, device: Device | None) -> str:
    metric = device.metric_with(alias) if device and alias is not None else None
    if not name:
        return metric.tag.name if metric else f"alias {alias}"
    tag = name.replace("/", ".")
    if metric and metric.tag.name != tag:
        raise ValueError("a metric has the name of one tag and the alias of another")
    return tag


def _integer(bits: int, width: int, stated: int | None, born: Datatype | None) -> int:
    """The number in an unsigned field of this width, by the command's datatype or the birth's."""
    if stated in _SIGNED_BITS:
        # Some hosts fill only the datatype's own bits, and others extend the sign.
        if bits >> _SIGNED_BITS[stated] == 0:
            width = min(width, _SIGNED_BITS[stated])
        return bits - (bits >> width - 1 << width)
    if stated in _UNSIGNED or bits >> width - 1 == 0 or (width, born) == (64, Datatype.UINT64):
        return bits
    if (width, born) == (64, Datatype.INT64):
        return bits - (1 << 64)
    raise ValueError("an integer has no datatype to tell whether it is negative")
