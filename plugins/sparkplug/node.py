"""The edge node: which births, deaths and data messages are due, and in what order."""

import asyncio
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Literal

from umhpy._core import SparkplugCodec
from umhpy.plugin import Batch, DeadLetter, OutputGateway, Sample, TagInfo, Value
from umhpy.plugins.sparkplug.device import Datatype, Device
from umhpy.plugins.sparkplug.link import Link, TooLarge, now_ms

REBIRTH = "Node Control/Rebirth"
# How often the devices are compared with the bridges, in seconds.
_CHECK_INTERVAL = 1.0
# A birth that was made for older values stays until none has been sent for this long.
_HISTORY_ENDS_AFTER = 2.0
# Data flows for this long between two rebirths, so that a flood of requests cannot stop it.
_MIN_REBIRTH_INTERVAL = 1.0


def _node_metrics(*metrics: tuple[str, Value, Datatype]) -> bytes:
    declared, now = [], now_ms()
    for name, value, datatype in metrics:
        tag = TagInfo(bridge="", name=name, location="", contract="", topic="")
        declared.append((Sample(tag, now, value), name, None, datatype))
    return SparkplugCodec().declare(declared)


def death_metrics(bd_seq: int) -> bytes:
    return _node_metrics(("bdSeq", bd_seq, Datatype.INT64))


def _with_backlog_joined(batches: Sequence[Batch]) -> Iterator[Batch]:
    """Joins each bridge's batches of backlog, which come before the live ones, to save messages."""
    groups: dict[tuple[str, int], list[Batch]] = {}
    for batch in batches:
        if batch.is_backlog:
            groups.setdefault((batch.schema.bridge, batch.schema.id), []).append(batch)
    for group in groups.values():
        samples = list(chain.from_iterable(batch.samples for batch in group))
        records = list(chain.from_iterable(batch.records for batch in group))
        yield replace(group[-1], samples=samples, records=records)
    yield from (batch for batch in batches if not batch.is_backlog)


class EdgeNode:
    def __init__(self, link: Link, gateway: OutputGateway, bd_seq: int) -> None:
        self.devices: dict[str, Device] = {}
        self._link, self._gateway, self._bd_seq = link, gateway, bd_seq
        self._aliases: set[int] = set()
        self._clock = asyncio.get_running_loop().time
        # Held while messages are sent, so that no data comes between the births of a rebirth.
        self._lock = asyncio.Lock()
        self._rebirth_at = math.inf
        self._born_at = self._backlog_at = -math.inf

    def request_rebirth(self) -> None:
        self._rebirth_at = min(self._rebirth_at, self._born_at + _MIN_REBIRTH_INTERVAL)

    async def announce(self) -> None:
        """Publishes the NBIRTH, and a DBIRTH for each bridge that is online."""
        await self._link.until(self._link.has_room)
        metrics = _node_metrics(
            ("bdSeq", self._bd_seq, Datatype.INT64), (REBIRTH, False, Datatype.BOOLEAN)
        )
        # A request that comes from here on needs another rebirth.
        self._rebirth_at, self._born_at = math.inf, self._clock()
        self._link.publish(self._link.topic("NBIRTH"), metrics, is_node_birth=True)
        for device in self.devices.values():
            device.is_born = False
        for name, schema_id in self._gateway.bridges().items():
            if schema_id is not None:
                await self._birth(self._device(name))
        self._born_at = self._clock()
        if self._rebirth_at < math.inf:
            self._rebirth_at = self._born_at + _MIN_REBIRTH_INTERVAL

    async def run(self) -> None:
        """Keeps the host's devices like the gateway's bridges, until the link fails."""
        while True:
            await self._link.until(self._is_rebirth_due, _CHECK_INTERVAL)
            async with self._lock:
                if self._is_rebirth_due():
                    await self.announce()
                await self._reconcile()

    async def write(self, batches: Sequence[Batch]) -> list[DeadLetter]:
        dead_letters: list[DeadLetter] = []
        async with self._lock:
            has_backlog = batches[0].is_backlog
            for batch in _with_backlog_joined(batches) if has_backlog else batches:
                device = self._device(batch.schema.bridge)
                if batch.samples:
                    dead_letters += await self._send_samples(device, batch)
                if batch.records:
                    dead_letters += await self._send_records(device, batch)
            await self._link.until(self._link.is_all_confirmed)
            if has_backlog:
                self._backlog_at = self._clock()
        return dead_letters

    def _is_rebirth_due(self) -> bool:
        return self._rebirth_at < math.inf and self._clock() >= self._rebirth_at

    def _device(self, name: str) -> Device:
        if name not in self.devices:
            self.devices[name] = Device(name, self._link.topic("DDATA", name), self._aliases)
        return self.devices[name]

    async def _reconcile(self) -> None:
        bridges, now = self._gateway.bridges(), self._clock()
        for name, schema_id in bridges.items():
            if schema_id is None:
                continue
            device = self._device(name)
            device.is_born_offline = False
            is_missing = not device.is_born and bool(device.metrics)
            is_outdated = device.is_birth_outdated and not self._may_carry_more(device)
            if is_missing or is_outdated or schema_id != device.schema_id:
                await self._birth(device)
            elif device.is_born and now - self._backlog_at < _CHECK_INTERVAL:
                await self._send_present_values(device)
        for name, device in list(self.devices.items()):
            is_kept = device.is_born_offline and self._may_carry_more(device)
            if bridges.get(name) is None and not is_kept:
                await self._death(device)
                if name not in bridges:
                    self.devices.pop(name).release_aliases()

    def _may_carry_more(self, device: Device) -> bool:
        return self._clock() - max(self._backlog_at, device.carried_at) < _HISTORY_ENDS_AFTER

    async def _birth(self, device: Device, to_carry: Batch | None = None) -> None:
        # This also lets other tasks run between the births of many devices.
        await asyncio.sleep(0)
        await self._link.until(self._link.has_room)
        await self._gateway.prepare_snapshot(device.name)
        snapshot = self._gateway.snapshot(device.name)
        if metrics := await device.make_birth(snapshot, to_carry):
            self._link.publish(self._link.topic("DBIRTH", device.name), metrics)
            device.is_born = True
        else:
            await self._death(device)
        # `_reconcile` clears this if the bridge is online.
        device.is_born_offline = to_carry is not None
        if to_carry:
            device.carried_at = self._clock()

    async def _death(self, device: Device) -> None:
        if device.is_born:
            await self._link.until(self._link.has_room)
            self._link.publish(self._link.topic("DDEATH", device.name), b"")
            device.is_born = False

    async def _send_present_values(self, device: Device) -> None:
        """Sends what has changed at once, so that the host is current while a backlog drains."""
        await asyncio.sleep(0)
        await self._gateway.prepare_snapshot(device.name)
        snapshot = self._gateway.snapshot(device.name)
        if not snapshot:
            return
        sent, room = 0, self._link.room_for_metrics(device.data_topic)
        fits = snapshot.schema.id == device.schema_id and device.has_units_of(snapshot.schema)
        while fits and sent < len(snapshot.samples):
            await self._link.until(self._link.has_room)
            if self._is_rebirth_due():
                return
            metrics, end = device.codec.encode(snapshot.samples, sent, "changes", room)
            if metrics:
                self._link.publish(device.data_topic, metrics)
            elif end == sent:
                break
            sent = end
        if fits and sent == len(snapshot.samples):
            device.position = snapshot.position
        else:
            await self._birth(device)

    async def _send_samples(self, device: Device, batch: Batch) -> list[DeadLetter]:
        if not device.is_born:
            if not self._has_news(device, batch):
                return []
        elif batch.position > device.position:
            if batch.schema.id != device.schema_id:
                await self._birth(device, batch)
            elif batch.is_backlog:
                await self._send_present_values(device)
        return await self._send(device, batch, is_in_snapshots=True)

    def _has_news(self, device: Device, batch: Batch) -> bool:
        """Whether a batch is worth the birth of a dead device.

        Its death has said that its tags are bad, and a computed tag may only repeat its value.
        """
        values = [sample for sample in batch.samples if sample.value is not None]
        if batch.position <= device.position:
            return bool(values)
        return device.codec.encode(values, 0, "changes", 0) != (b"", len(values))

    async def _send_records(self, device: Device, batch: Batch) -> list[DeadLetter]:
        records = {device.record_as_sample(r, batch.schema.location): r for r in batch.records}
        refused = await self._send(
            device, replace(batch, samples=list(records)), is_in_snapshots=False
        )
        reasons = {letter.item: letter.reason for letter in refused}
        for sample in records:
            if sample not in reasons:
                device.remember_record(sample)
        return [
            DeadLetter(r, reasons[sample]) for sample, r in records.items() if sample in reasons
        ]

    async def _send(
        self, device: Device, batch: Batch, *, is_in_snapshots: bool
    ) -> list[DeadLetter]:
        """Sends the samples in as many messages, and under as many births, as they need."""
        link, samples, dead_letters = self._link, batch.samples, []
        sent, born_for, room = 0, -1, link.room_for_metrics(device.data_topic)
        while sent < len(samples):
            if not link.has_room():
                await link.until(link.has_room)
            if self._is_rebirth_due():
                await self.announce()
                born_for = -1
                continue
            is_old = batch.is_backlog or (is_in_snapshots and batch.position <= device.position)
            mode: Literal["historical", "live"] = "historical" if is_old else "live"
            metrics, end = b"", sent
            if device.is_born and device.has_units_of(batch.schema):
                metrics, end = device.codec.encode(samples, sent, mode, room)
            if metrics:
                try:
                    link.publish(device.data_topic, metrics)
                except TooLarge as error:
                    # A message exceeds `room` only if its one value does.
                    sample = samples[end - 1]
                    dead_letters.append(DeadLetter(sample, str(error)))
                    bad = [Sample(sample.tag, sample.timestamp_ms, None, "bad")]
                    link.publish(device.data_topic, device.codec.encode(bad, 0, mode, room)[0])
            elif end == sent and born_for != sent:
                await self._birth(device, replace(batch, samples=samples[sent:]))
                born_for = sent
            elif end == sent:
                # Even a birth that was made for it has no metric for it, so it has no value.
                end += 1
            if device.is_born_offline:
                device.carried_at = self._clock()
            sent = end
        return dead_letters
