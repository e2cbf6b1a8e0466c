"""A bridge's `write` worker. It runs the write loops, and is healthy only by what they observe."""

import asyncio
import contextlib
import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from umhpy._plugin.driver import Value
from umhpy._runtime.builtin import BuiltinWorker, PerConfig
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.meter import Meter
from umhpy._runtime.poll_clock import PollClock
from umhpy._runtime.verdict import Affected, Degraded, Idle, Running, Starting, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._tags.registry import TagRegistry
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

if TYPE_CHECKING:
    from umhpy._writes.follower import Follower

_NO_WRITABLE_TAGS = Idle("it has no writable tags")
_HOLDS_SHOWN = 100
_FLOOD_SHOWN = 30.0
_COMPARING = "looking at what the device holds"


@dataclass(frozen=True)
class WriteConfig:
    device: DeviceState
    access: DeviceAccess
    table: TagTable
    service: WriteService
    poll_clock: PollClock
    #: Where followed tags are found.
    tags: TagRegistry


class WriteSeen(NamedTuple):
    #: Whether the held values have been compared with the device under this config.
    has_compared: bool = False
    journal_error: str | None = None
    damaged_journal: str | None = None
    is_journal_slow: bool = False
    is_journal_full: bool = False
    #: An origin that has sent too many requests of late, and how many have been dropped.
    flood: tuple[str, int] | None = None
    device_error: str | None = None
    expected_offline: bool = False
    #: The comparison is overdue.
    is_overdue: bool = False
    #: How many tags are held, followed or heartbeats, and how many have reached the device.
    kept: int = 0
    on_device: int = 0
    #: The first tag that has a problem, and that problem.
    problem: tuple[str, str] | None = None
    #: What must be decided after a restore, if anything.
    undecided: str | None = None


class _Loops(NamedTuple):
    reconciler: HoldReconciler
    watchdog: LeaseWatchdog
    heartbeats: list[Heartbeat]
    followers: "list[Follower]"


def _decision_needed(
    bridge: str, undecided: list[tuple[str, Value | None, Value | None]]
) -> str | None:
    if not undecided:
        return None
    tag, restored, on_device = undecided[0]
    more = f" (and {len(undecided) - 1} more)" if len(undecided) > 1 else ""
    return (
        f"{tag}{more} waits for a decision: the restored value is {json.dumps(restored)[:30]}, "
        f"and the device has {json.dumps(on_device)[:30]}; choose on the console's Writes page, "
        f"or with `umhpy write {bridge} {tag} VALUE`"
    )


class WriteWorker(BuiltinWorker[WriteConfig, WriteSeen | None]):
    initial = Starting(_COMPARING)
    start_timeout = 30.0
    has_immutable_snapshots = True
    _loops = PerConfig[_Loops]()

    @property
    def meter(self) -> Meter | None:
        queue = self.config.service.queues.get(self.config.table.configured.name)
        return queue.meter if queue and queue.configured.writable else None

    @property
    def interval(self) -> float:  # type: ignore[override]
        """Without writable tags there is nothing to observe, and a new config wakes it."""
        return 1.0 if self.config.table.configured.writable else 60.0

    async def run(self) -> None:
        config = self.config
        if not (tags := config.table.configured.writable):
            await asyncio.Event().wait()
        queue = config.service.queues[config.table.configured.name]
        writer = DeviceWriter(config.device, config.access, config.table, queue)
        reconciler = HoldReconciler(queue, writer, self.wake)
        watchdog = LeaseWatchdog(queue, writer, self.wake)
        heartbeats = [
            Heartbeat(name, writer) for name, rule in tags.items() if rule.mode == "heartbeat"
        ]
        followers = []
        if names := [name for name, rule in tags.items() if rule.mode == "follow"]:
            from umhpy._writes.follower import Follower

            followers = [Follower(name, writer, queue, config.tags) for name in names]
        self._loops = _Loops(reconciler, watchdog, heartbeats, followers)
        self.wake()
        async with config.device.write_lock:
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(WriteExecutor(queue, writer).run())
                    tasks.create_task(reconciler.run(config.poll_clock))
                    tasks.create_task(watchdog.run(config.poll_clock.note_delay))
                    for heartbeat in heartbeats:
                        tasks.create_task(heartbeat.run(config.poll_clock, self.wake))
                    for follower in followers:
                        tasks.create_task(follower.run(config.poll_clock, self.wake))
            except asyncio.CancelledError:
                await watchdog.finish()
                raise

    async def observe(self) -> WriteSeen | None:
        config = self.config
        if not config.table.configured.writable:
            return None
        if not self._loops:
            return WriteSeen()
        reconciler, watchdog, heartbeats, followers = self._loops
        journal, device = config.service.journal, config.device
        journal.check_files()
        config.service.restore_point.update()
        now, queue = (
            asyncio.get_running_loop().time(),
            config.service.queues.get(config.table.spec.name),
        )
        flood = None
        if queue and queue.dropped_from and now - queue.dropped_at < _FLOOD_SHOWN:
            flood = (queue.dropped_from.source, queue.dropped)
        problems = list(watchdog.problems.items())
        problems += [(name, w.problem) for name, w in reconciler.statuses.items() if w.problem]
        problems += [
            (heartbeat.name, heartbeat.problem) for heartbeat in heartbeats if heartbeat.problem
        ]
        problems += [(each.name, problem) for each in followers if (problem := each.problem)]
        on_device = sum(status.seen_at is not None for status in reconciler.statuses.values())
        on_device += sum(follower.is_on_device for follower in followers)
        return WriteSeen(
            has_compared=reconciler.cycled_at is not None and all(f.has_started for f in followers),
            journal_error=journal.error or journal.file_error,
            damaged_journal=str(journal.damaged_file) if journal.damaged_file else None,
            is_journal_slow=journal.is_slow,
            is_journal_full=journal.is_full,
            flood=flood,
            device_error=device.error,
            expected_offline=device.is_expected_offline,
            is_overdue=now - (reconciler.cycled_at or now)
            > reconciler.interval + 2 * device.timeout + 3,
            kept=len(reconciler.statuses) + len(heartbeats) + len(followers),
            on_device=on_device + sum(heartbeat.was_sent for heartbeat in heartbeats),
            problem=problems[0] if problems else None,
            undecided=_decision_needed(config.table.spec.name, reconciler.undecided()),
        )

    @staticmethod
    def decide(s: Snapshot[WriteConfig, WriteSeen | None]) -> Verdict:
        if not (seen := s.seen):
            return _NO_WRITABLE_TAGS
        if seen.journal_error:
            reason = f"writes are refused, because the journal fails: {seen.journal_error}"
            return Degraded(reason, do=WriteWorker.try_journal)
        if seen.damaged_journal:
            lost = "the journal was damaged, and the held values and the audit log are lost"
            return Degraded(f"{lost}; remove {seen.damaged_journal} to clear this")
        if seen.is_journal_full:
            reason = "commands are refused until earlier ones expire, because the journal is full"
            return Degraded(reason, do=WriteWorker.prune_journal)
        if seen.is_journal_slow:
            return Degraded("requests are late or refused, because the journal's disk is slow")
        if seen.flood and not seen.problem:
            source, dropped = seen.flood
            return Degraded(f"{source} sends too many requests; {dropped:,} have been dropped")
        if not seen.has_compared:
            return Starting(_COMPARING)
        if not seen.kept:
            return Idle("nothing is held")
        if seen.expected_offline:
            return Idle("the device is offline, as expected at this time")
        if seen.device_error:
            return Affected(f"cannot keep {count(seen.kept, 'value')}: {seen.device_error}")
        if seen.problem:
            return Degraded(f"cannot keep {seen.problem[0]}: {seen.problem[1]}")
        if seen.undecided:
            return Degraded(seen.undecided)
        if seen.is_overdue:
            return Degraded("the link is too busy to check the held values in time")
        if not seen.on_device:
            return Idle(f"about to check {count(seen.kept, 'value')} on the device")
        return Running(f"keeping {count(seen.on_device, 'value')}")

    def compare(self, seen: WriteSeen | None) -> list[Comparison]:
        table, queues = self.config.table, self.config.service.queues
        rows = [Comparison("writable tags", len(table.configured.writable), None)]
        if seen:
            rows.append(expect("journal", "works", not seen.journal_error, "fails"))
        names = [name for name, rule in table.configured.writable.items() if rule.mode == "hold"]
        for name in names[:_HOLDS_SHOWN]:
            with contextlib.suppress(WriteRejected, KeyError):
                tag = WritableTag(table.spec, name)
                if (held := queues[table.spec.name].hold_of(name).desired(tag)) is not None:
                    value, desired = table.value(name), tag.published(tag.raw(held), name)
                    rows.append(Comparison(name, desired, "not known" if value is None else value))
        for follower in self._loops.followers[:_HOLDS_SHOWN] if self._loops else ():
            value = table.value(follower.name)
            rows.append(
                Comparison(follower.name, follower.desired, "not known" if value is None else value)
            )
        return rows

    async def prune_journal(self) -> None:
        self.config.service.journal.prune()

    async def try_journal(self) -> None:
        """Makes a harmless change, to find out whether the journal can be written again."""
        await self.config.service.journal.write([("UPDATE horizon SET time_ms = time_ms + 1", ())])
