"""The worker that writes a bridge's tags, and is proven by what it reads back."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import NamedTuple

from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.meter import Meter
from umhpy._runtime.poll_clock import PollClock
from umhpy._runtime.verdict import Affected, Degraded, Idle, Running, Starting, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._tags.table import TagTable
from umhpy._util.text import count
from umhpy._writes.access import DeviceAccess, DeviceState
from umhpy._writes.device_writer import DeviceWriter
from umhpy._writes.executor import WriteExecutor
from umhpy._writes.heartbeat import Heartbeat
from umhpy._writes.hold_reconciler import HoldReconciler
from umhpy._writes.lease_watchdog import LeaseWatchdog
from umhpy._writes.request import WriteRejected
from umhpy._writes.service import WriteService
from umhpy._writes.writable_tag import WritableTag

_NOTHING = Idle("it has no writable tags")
_HOLDS_SHOWN = 100
_LOOKING = "looking at what the device holds"


@dataclass(frozen=True)
class WriteConfig:
    device: DeviceState
    access: DeviceAccess
    table: TagTable
    service: WriteService
    poll_clock: PollClock


class WriteSeen(NamedTuple):
    has_looked: bool = False
    journal_error: str | None = None
    journal_aside: str | None = None
    device_error: str | None = None
    expected_offline: bool = False
    stuck: bool = False
    #: Held values and heartbeats, and how many of them have been seen to work.
    kept: int = 0
    proven: int = 0
    problem: tuple[str, str] | None = None


class WriteFlow(BuiltinWorker[WriteConfig, WriteSeen | None]):
    initial = Starting(_LOOKING)
    start_timeout = 30.0
    _parts: tuple[WriteConfig, HoldReconciler, LeaseWatchdog, list[Heartbeat]] | None = None

    @property
    def meter(self) -> Meter | None:
        queue = self.config.service.queues.get(self.config.table.configured.name)
        return queue.meter if queue and queue.configured.writable else None

    async def run(self) -> None:
        config = self.config
        if not (tags := config.table.configured.writable):
            await asyncio.Event().wait()
        queue = config.service.queues[config.table.configured.name]
        wire = DeviceWriter(config.device, config.access, config.table, queue)
        keeper = HoldReconciler(config.service, queue, wire, self.wake)
        locker = LeaseWatchdog(config.service.holds, queue, wire, self.wake)
        beats = [Heartbeat(name, wire) for name, rule in tags.items() if rule.mode == "heartbeat"]
        self._parts = config, keeper, locker, beats
        self.wake()
        async with config.device.write_lock:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(WriteExecutor(config.service, queue, wire).run())
                    tasks.create_task(keeper.run(config.poll_clock))
                    tasks.create_task(locker.run())
                    for beat in beats:
                        tasks.create_task(beat.run(config.poll_clock, self.wake))
            except asyncio.CancelledError:
                await locker.finish()
                raise

    async def observe(self) -> WriteSeen | None:
        config = self.config
        if not config.table.configured.writable:
            return None
        if not self._parts or self._parts[0] is not config:
            return WriteSeen()
        _, keeper, locker, beats = self._parts
        journal, device, now = (
            config.service.journal,
            config.device,
            asyncio.get_running_loop().time(),
        )
        problems = list(locker.problems.items())
        problems += [(name, w.problem) for name, w in keeper.watches.items() if w.problem]
        problems += [(beat.name, beat.problem) for beat in beats if beat.problem]
        proven = sum(watch.seen_at is not None for watch in keeper.watches.values())
        return WriteSeen(
            has_looked=keeper.cycled_at is not None,
            journal_error=journal.error or journal.gone,
            journal_aside=str(journal.aside) if journal.aside and journal.aside.exists() else None,
            device_error=device.error,
            expected_offline=device.is_expected_offline,
            stuck=now - (keeper.cycled_at or now) > keeper.interval + 2 * device.timeout + 3,
            kept=len(keeper.watches) + len(beats),
            proven=proven + sum(beat.has_beaten for beat in beats),
            problem=problems[0] if problems else None,
        )

    @staticmethod
    def decide(s: Snapshot[WriteConfig, WriteSeen | None]) -> Verdict:
        if not (seen := s.seen):
            return _NOTHING
        if seen.journal_error:
            refuses = f"writes are refused, because the journal fails: {seen.journal_error}"
            return Degraded(refuses, do=WriteFlow.try_journal)
        if seen.journal_aside:
            lost = "the journal was damaged, and the held values and the audit log are lost"
            return Degraded(f"{lost}; remove {seen.journal_aside} to clear this")
        if not seen.has_looked:
            return Starting(_LOOKING)
        if not seen.kept:
            return Idle("nothing is held")
        if seen.expected_offline:
            return Idle("the device is offline, as expected at this time")
        if seen.device_error:
            return Affected(f"cannot keep {count(seen.kept, 'value')}: {seen.device_error}")
        if seen.problem:
            return Degraded(f"cannot keep {seen.problem[0]}: {seen.problem[1]}")
        if seen.stuck:
            return Degraded("its reads wait too long for their turn on the link")
        if not seen.proven:
            return Idle(f"about to write {count(seen.kept, 'value')}")
        return Running(f"keeping {count(seen.proven, 'value')}")

    def compare(self, seen: WriteSeen | None) -> list[Comparison]:
        table, holds = self.config.table, self.config.service.holds
        rows = [Comparison("writable tags", len(table.configured.writable), None)]
        if seen:
            rows.append(expect("journal", "works", not seen.journal_error, "fails"))
        names = [name for name, rule in table.configured.writable.items() if rule.mode == "hold"]
        for name in names[:_HOLDS_SHOWN]:
            with contextlib.suppress(WriteRejected, KeyError):
                target = WritableTag(table.spec, name)
                if (held := holds[table.spec.name, name].desired(target)) is not None:
                    value, desired = table.value(name), target.shown(target.raw(held), name)
                    rows.append(Comparison(name, desired, "not known" if value is None else value))
        return rows

    async def try_journal(self) -> None:
        await self.config.service.journal.write([("UPDATE horizon SET time_ms = time_ms + 1", ())])
