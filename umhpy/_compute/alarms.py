"""What operators see of alarms, and do with them."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, cast

from umhpy._compute.calculation import Calculation
from umhpy._compute.service import STATE_PREFIX, ComputeService
from umhpy._config.formula_settings import AlarmSettings, Severity
from umhpy._tags.registry import TagRegistry
from umhpy._util.clock import wall_ms

AlarmState = Literal["normal", "active", "active_acknowledged", "cleared_unacknowledged", "shelved"]


@dataclass(frozen=True)
class AlarmEntry:
    """While its `quality` is bad, `state` is only the last known one, and never `normal`."""

    bridge: str
    name: str
    topic: str
    state: AlarmState | None
    quality: str
    severity: Severity
    message: str
    when: str
    until: str | None
    #: When it entered its state, if it has ever left `normal`.
    since_ms: int | None
    shelved_until_ms: int | None


class Alarms:
    """Its methods raise LookupError for an alarm that the config does not have."""

    def __init__(self, service: ComputeService, tags: TagRegistry) -> None:
        self._service, self._tags = service, tags

    def names(self, bridge: str | None = None) -> Iterator[tuple[str, str]]:
        for spec in list(self._tags.configured.values()):
            if bridge in (None, spec.name):
                alarms = (name for name, each in spec.computed.items() if each.kind == "alarm")
                yield from ((spec.name, name) for name in alarms)

    def entry(self, bridge: str, name: str) -> AlarmEntry:
        calculation, node, settings = self._find(bridge, name)
        state, since_ms, shelved_until_ms = calculation.core.alarm(node)
        table, quality = self._tags.bridges.get(bridge), "uncertain: not read yet"
        if table and self._service.is_connected(table) and name in table.index_of:
            quality = table.values.get(table.index_of[name])[2]
        is_known = not quality.startswith(("bad", "uncertain: not read yet"))
        return AlarmEntry(
            bridge=bridge,
            name=name,
            topic=self._tags.configured[bridge].topic(name),
            state=cast(AlarmState, state) if is_known or state != "normal" else None,
            quality=quality,
            severity=settings.severity,
            message=settings.message,
            when=settings.when,
            until=settings.until,
            since_ms=since_ms,
            shelved_until_ms=shelved_until_ms,
        )

    def acknowledge(self, bridge: str, name: str) -> None:
        self._change(bridge, name, lambda calculation, node: calculation.core.acknowledge(node))

    def shelve(self, bridge: str, name: str, seconds: float) -> None:
        """0 seconds ends the shelving."""
        for_ms = round(seconds * 1000)
        self._change(bridge, name, lambda calculation, node: calculation.core.shelve(node, for_ms))

    async def save(self, bridge: str, name: str) -> None:
        """Returns once the alarm's state would outlive a power loss. Raises NotOnDisk."""
        store, key = self._tags.store, f"{STATE_PREFIX}{bridge}.{name}"
        await store.save_state(key, store.state[key])

    def _change(self, bridge: str, name: str, change: Callable[[Calculation, int], None]) -> None:
        calculation, node, _ = self._find(bridge, name)
        calculation.core.advance(wall_ms(), asyncio.get_running_loop().time())
        change(calculation, node)
        self._service.store_changes()

    def _find(self, bridge: str, name: str) -> tuple[Calculation, int, AlarmSettings]:
        settings = self._tags.configured[bridge].computed[name].settings
        if not (isinstance(settings, AlarmSettings) and (calculation := self._service.calculation)):
            raise LookupError(name)
        return calculation, calculation.program.results[bridge][name], settings
