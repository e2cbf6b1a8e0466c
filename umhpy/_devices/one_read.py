"""Reads a bridge's tags once and stores nothing, for `umhpy read` and for the console's trials."""

import asyncio
import time
from collections.abc import Callable
from operator import methodcaller
from typing import Any, NamedTuple

from umhpy._config.specs import BridgeSpec
from umhpy._core import Table
from umhpy._devices.link import Device
from umhpy._devices.poll import Poll
from umhpy._devices.poll_plan import PollPlan, ReadRequest, plan_requests
from umhpy._plugin.driver import Driver, Results
from umhpy._plugin.errors import TagError
from umhpy._tags.discovery import DiscoveredTags, Found, discovered
from umhpy._tags.table import compile_table
from umhpy._util.capabilities import overrides

Entry = dict[str, Any]


class Polled(NamedTuple):
    #: The bridge with the tags that its device has listed.
    spec: BridgeSpec
    table: Table
    entries: list[Entry]
    withheld: str | None = None
    replies: tuple[tuple[ReadRequest, Results | None], ...] = ()


def _all_tags(spec: BridgeSpec) -> list[str]:
    return list(spec.device_tags)


async def read_once(
    spec: BridgeSpec,
    device: Device,
    *,
    verify: bool = False,
    choose: Callable[[BridgeSpec], list[str]] = _all_tags,
) -> Polled:
    """Reads the tags that `choose` names. Raises Unavailable."""
    listed = None
    if overrides(spec.driver, Driver.discover):
        listed = await device.call(methodcaller("discover", spec.whole().part(choose(spec))))

    def prepare(listed: Found | None) -> tuple[DiscoveredTags, Table, PollPlan, dict[str, int]]:
        found = DiscoveredTags(spec, {}, None) if listed is None else discovered(spec, listed)
        table, names = compile_table(found.spec, 0), choose(found.spec)
        index_of = {name: index for index, name in enumerate(found.spec.device_tags)}
        for name, why in found.failed.items():
            table.fail([index_of[name]], why, 0)
        plan = PollPlan(found.spec, [n for n in names if n not in found.failed], index_of)
        return found, table, plan, {name: index_of[name] for name in names}

    found, table, plan, chosen = await asyncio.to_thread(prepare, listed)
    replies: list[tuple[ReadRequest, Results | None]] = []
    await Poll(plan, device, table, lambda *reply: replies.append(reply)).run_once()
    entries = {index: entry_of(found.spec, name, table, index) for name, index in chosen.items()}
    for call, results in replies:
        if isinstance(results, bytes):
            _add_raw(found.spec, call, results, entries)
        if verify and results is not None:
            await _verify(found.spec, call, device, entries)
    for entry in entries.values() if verify else ():
        entry.setdefault("verify", "unread")
    return Polled(found.spec, table, list(entries.values()), found.withheld, tuple(replies))


def entry_of(spec: BridgeSpec, name: str, table: Table, index: int) -> Entry:
    value, time_ms, quality = table.get(index)
    tag = spec.tags[name]
    return {
        "name": name,
        "value": value,
        "unit": tag.unit,
        "address": tag.address,
        "raw": None,
        "timestamp_ms": time_ms,
        "quality": quality,
    }


def _add_raw(spec: BridgeSpec, call: ReadRequest, reply: bytes, entries: dict[int, Entry]) -> None:
    # Planned again, because a call has handed its fields over to the core.
    parts = plan_requests(spec, call.tags)
    if len(parts) == 1 and (fields := parts[0].fields):
        for name, index in zip(call.tags, call.indexes, strict=True):
            field = fields[name]
            entries[index]["raw"] = reply[field.offset :][: field.size].hex(" ", 2).upper()


async def _verify(
    spec: BridgeSpec, call: ReadRequest, device: Device, entries: dict[int, Entry]
) -> None:
    """Reads singly, as a block, and singly again. Only an unchanged value can differ."""
    tables = []
    for method in ("read_singly", "read", "read_singly"):
        tables.append(table := compile_table(spec, 0))
        try:
            results = await device.call(methodcaller(method, call.tags))
            call.put(results, table, 0, time.monotonic())
        except TagError as error:
            table.fail(call.indexes, str(error), 0)
    for index in call.indexes:
        before, block, after = (table.get(index)[0] for table in tables)
        if before is None or after is None:
            verdict = "unread"
        elif block in (before, after):
            verdict = "same"
        else:
            verdict = "differs" if before == after else "changing"
        entries[index] |= {"verify": verdict, "singly": before if verdict == "differs" else None}
