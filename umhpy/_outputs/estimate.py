"""Estimating from the config alone how much an output sends in a day, for `umhpy check`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, compress, repeat
from typing import Any, NamedTuple

from umhpy._config.fingerprint import FILES_HASH_LENGTH
from umhpy._config.formula_settings import AlarmSettings, Shifts
from umhpy._config.specs import BridgeSpec, Config, OutputSpec
from umhpy._outputs.downsampling import ALARM_CONTRACT, not_aggregated
from umhpy._outputs.status_publisher import online_message
from umhpy._plugin.output import Output, OutputSettings
from umhpy._plugin.traffic import TrafficSettings, status_interval, traffic_settings
from umhpy._plugin.typed_output import TypedOutputBase
from umhpy._store.reader import topic_matcher
from umhpy._util.capabilities import overrides

DAY = 86_400
# Every value is taken to be as long as 23.45.
_VALUE_BYTES = len('{"timestamp_ms":1733904005123,"value":23.45}')
_BATCH_BYTES = len('{"timestamp_ms":1733904005123,"values":{}}')
_BATCH_MEMBER_BYTES = len('"":23.45,')


class Traffic(NamedTuple):
    """What is sent in a day."""

    #: For an output that has no messages, such as a database, these are its values.
    messages: int
    #: None if the output's plugin does not tell the size of a value.
    size: int | None


class Estimate(NamedTuple):
    has_messages: bool
    #: If every poll changes every tag, and if no tag ever changes.
    changing: Traffic
    steady: Traffic


#: A tag, or one of its aggregates: its name, its topic, and the seconds between two of its values.
#: Those of one bridge and period are sent together.
_Series = tuple[str, str, float]
#: Each active bridge, with the name and topic of each tag that the output takes.
_Wanted = list[tuple[BridgeSpec, dict[str, str]]]


def estimate(output: OutputSpec, config: Config) -> Estimate:
    """It leaves out what follows from events: changes of state, records and writes."""
    is_wanted = topic_matcher(output.settings.include, output.settings.exclude)
    active = {bridge: bridge.topics for bridge in config.bridges.values() if bridge.active}
    bridges = [
        (bridge, dict(compress(zip(bridge.tags, topics, strict=True), map(is_wanted, topics))))
        for bridge, topics in active.items()
    ]
    if issubclass(kind := output.kind, TypedOutputBase):
        changing, steady = (_typed(kind, bridges, each) for each in (True, False))
        return Estimate(bool(kind.bytes_per_poll), changing, steady)
    assert isinstance(output.settings, OutputSettings)
    settings = traffic_settings(output.settings)
    plain = not_aggregated(chain.from_iterable(active.values()), settings.aggregate)
    changing, steady = (
        _to_broker(output, settings, bridges, plain, each) for each in (True, False)
    )
    return Estimate(True, changing, steady)


def _stored(bridge: BridgeSpec, topics: dict[str, str], changes: bool) -> Iterator[_Series]:
    if topics and len(bridge.intervals) == 1 and not bridge.computed:
        period = _period(bridge, next(iter(topics)), changes)
        return zip(topics, topics.values(), repeat(period))
    return _stored_with_own_periods(bridge, topics, changes)


def _stored_with_own_periods(
    bridge: BridgeSpec, topics: dict[str, str], changes: bool
) -> Iterator[_Series]:
    # A device's tags have the same period if they have the same interval.
    by_interval: dict[float | None, float] = {}
    tags, computed = bridge.tags, bridge.computed
    for name, topic in topics.items():
        if name in computed:
            period = _period(bridge, name, changes)
        elif not (period := by_interval.get(tags[name].interval, 0)):
            period = by_interval[tags[name].interval] = _period(bridge, name, changes)
        yield name, topic, period


def _period(bridge: BridgeSpec, name: str, changes: bool) -> float:
    """A computed tag is taken to change as often as its own bridge polls."""
    keys = bridge.computed[name].settings if name in bridge.computed else None
    if isinstance(keys, AlarmSettings):
        changes = False
    elif keys and keys.window and not keys.running:
        return DAY / len(keys.window.starts) if isinstance(keys.window, Shifts) else keys.window
    read = bridge.read
    interval = bridge.tags[name].interval or read.interval
    if changes or read.publish == "always":
        return interval
    return math.ceil(read.heartbeat / interval) * interval


def _typed(kind: type[TypedOutputBase[Any]], bridges: _Wanted, changes: bool) -> Traffic:
    polls = values = 0.0
    for bridge, topics in bridges:
        periods = Counter(period for _, _, period in _stored(bridge, topics, changes))
        for period, tags in periods.items():
            polls, values = polls + DAY / period, values + tags * DAY / period
    size = round(polls * kind.bytes_per_poll + values * kind.bytes_per_value)
    messages = round(polls if kind.bytes_per_poll else values)
    return Traffic(messages, size if kind.bytes_per_value else None)


def _to_broker(
    output: OutputSpec, settings: TrafficSettings, bridges: _Wanted, plain: set[str], changes: bool
) -> Traffic:
    is_allowed = topic_matcher((), settings.exclude)
    # The period and the size of each message that comes again and again.
    messages: list[tuple[float, int]] = []
    for bridge, topics in bridges:
        series = _stored(bridge, topics, changes)
        if settings.every:
            reduced = _downsampled(bridge, series, settings, plain, changes)
            series = ((name, topic, every) for name, topic, every in reduced if is_allowed(topic))
        if settings.format == "tag":
            messages += [(period, len(topic) + _VALUE_BYTES) for _, topic, period in series]
        elif is_allowed(topic := f"{bridge.base}/_batch/{bridge.name}"):
            members: dict[float, int] = defaultdict(int)
            for name, _, period in series:
                members[period] += len(name) + _BATCH_MEMBER_BYTES
            messages += [(period, len(topic) + _BATCH_BYTES + n) for period, n in members.items()]
    health = {"health": "healthy"} if settings.status == "full" else {}
    topic, payload, _ = online_message(
        output, settings, True, config_hash="0" * FILES_HASH_LENGTH, backlog_values=0, **health
    )
    has_status = overrides(output.kind, Output.publish_status) and settings.status != "off"
    if has_status and is_allowed(topic):
        messages.append((status_interval(settings), len(topic) + len(payload)))
    return Traffic(
        round(sum(DAY / period for period, _ in messages)),
        round(sum(size * DAY / period for period, size in messages)),
    )


def _downsampled(
    bridge: BridgeSpec,
    series: Iterable[_Series],
    settings: TrafficSettings,
    plain: set[str],
    changes: bool,
) -> Iterator[_Series]:
    for name, topic, interval in series:
        period = max(interval, settings.every or 0)
        is_number = bridge.published_type(name) not in ("boolean", "string")
        is_alarm = name in bridge.computed and bridge.computed[name].kind == "alarm"
        if is_alarm or (bridge.tags[name].contract or bridge.contract) == ALARM_CONTRACT:
            yield name, topic, interval
        elif not changes:
            continue
        elif settings.aggregate and is_number and topic not in plain:
            for function in settings.aggregate:
                yield f"{name}.{function}", f"{topic}/{function}", period
        else:
            yield name, topic, period
