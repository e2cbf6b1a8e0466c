"""The worker that keeps the store on the disk and within its limits, and reports its health."""

import asyncio
import shutil
import sqlite3
from dataclasses import dataclass
from typing import NamedTuple

from umhpy._config.models import StoreSettings
from umhpy._runtime.builtin import BuiltinWorker, PerConfig
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.meter import Meter
from umhpy._runtime.verdict import Degraded, Running, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._store.cursors import Cursors
from umhpy._store.opening import orphaned_logs
from umhpy._store.retention import Retention, segment_bytes
from umhpy._store.store import Store
from umhpy._util.text import count

# How long a commit may wait for its sync. Each sync writes at least a page, and at just over a
# second two polls at the default interval share one.
_SYNC_DELAY = 1.05
_SLOW_SYNC = 5.0
# How long the store stays degraded after it has dropped undelivered values.
_LOSS_SHOWN = 300.0


@dataclass(frozen=True)
class StoreConfig:
    store: Store
    cursors: Cursors
    settings: StoreSettings


class StoreSeen(NamedTuple):
    error: str | None
    is_read_error: bool
    is_catalog_damaged: bool
    #: Names a file that was removed while in use.
    removed: str | None
    #: Where a damaged file was put.
    damaged_file: str | None
    needs_maintenance: bool
    disk_is_slow: bool
    lost: int
    has_lost_recently: bool


class StoreWorker(BuiltinWorker[StoreConfig, StoreSeen]):
    # Cursors that have moved since the last row are committed at this interval.
    interval = 1.0
    _expiry_checked_at = PerConfig[float]()
    # The size of the log when `max_size` was last enforced.
    _checked_size = PerConfig[int]()

    @property
    def meter(self) -> Meter:
        return self.config.store.meter

    async def observe(self) -> StoreSeen:
        store, now = self.config.store, asyncio.get_running_loop().time()
        has_grown = store.log.size != self._checked_size
        syncing_since, damaged_file = store.syncer.syncing_since, store.damaged_file
        return StoreSeen(
            error=store.error or store.syncer.error,
            is_read_error=bool(store.error) and store.is_read_error,
            is_catalog_damaged=store.is_catalog_damaged,
            removed=store.fault(),
            damaged_file=str(damaged_file) if damaged_file and damaged_file.exists() else None,
            needs_maintenance=has_grown or store.is_dirty or bool(store.error) or self._is_due(now),
            disk_is_slow=syncing_since is not None and now - syncing_since > _SLOW_SYNC,
            lost=store.lost,
            has_lost_recently=store.lost_at is not None and now - store.lost_at < _LOSS_SHOWN,
        )

    @staticmethod
    def decide(s: Snapshot[StoreConfig, StoreSeen]) -> Verdict:
        seen = s.seen
        if seen.is_catalog_damaged:
            return Degraded(f"the file is damaged: {seen.error}", do=StoreWorker.replace_catalog)
        do = StoreWorker.maintain if seen.needs_maintenance else None
        if seen.removed:
            advice = "restart the gateway once every output has caught up"
            return Degraded(f"{seen.removed}, so a stop may lose the backlog; {advice}", do)
        if seen.is_read_error:
            return Degraded(f"cannot read the stored values ({seen.error})", do)
        if seen.error:
            return Degraded(f"cannot write ({seen.error}); new values are in memory only", do)
        if seen.disk_is_slow:
            return Degraded(f"the disk has not confirmed a write for {_SLOW_SYNC:g} s", do)
        if seen.damaged_file:
            lost = "the file was damaged, and what it still had to deliver may be lost"
            return Degraded(f"{lost}; remove {seen.damaged_file} to clear this", do)
        dropped = f"has dropped {count(seen.lost, 'undelivered value')}"
        if seen.has_lost_recently:
            return Degraded(f"it is full or damaged, and {dropped}", do)
        return Running("storing values" + (f"; it {dropped} in the past" if seen.lost else ""), do)

    def compare(self, seen: StoreSeen) -> list[Comparison]:
        settings, fault = self.config.settings, seen.removed or seen.error
        on_disk = not (fault or seen.disk_is_slow)
        return [
            expect("values", "reach the disk", on_disk, fault or "wait for the disk"),
            expect(
                "file", "whole", not (seen.is_catalog_damaged or seen.damaged_file), "was damaged"
            ),
            Comparison("values dropped", 0, seen.lost),
            Comparison("max_size", f"{settings.max_size / 1e6:,g} MB", None),
            Comparison("keep", f"{settings.keep / 3600:g} h", None),
        ]

    async def run(self) -> None:
        """Syncs the store a moment after each first write since the last sync."""
        store, clock = self.config.store, asyncio.get_running_loop().time
        syncer = store.syncer
        store.log.segment_bytes = segment_bytes(self.config.settings)
        while True:
            if syncer.unsynced_since is None:
                await syncer.written.wait()
            elif (delay := syncer.unsynced_since + _SYNC_DELAY - clock()) > 0.001:
                await asyncio.sleep(delay)
            else:
                await syncer.sync()

    async def replace_catalog(self) -> None:
        if self.config.store.is_catalog_damaged:
            self.config.store.replace_catalog()

    async def maintain(self) -> None:
        """Commits what is waiting, and removes the rows that must go."""
        config, now = self.config, asyncio.get_running_loop().time()
        store, retention = config.store, Retention(config.store, config.cursors, config.settings)
        try:
            if store.is_dirty or store.error:
                store.retry()
            if store.is_disk_full:
                await retention.make_room()
            await retention.enforce_max_size()
            self._checked_size = store.log.size
            if self._is_due(now):
                self._expiry_checked_at = now
                await retention.remove_expired()
                if folders := orphaned_logs(store.catalog.path):
                    await asyncio.to_thread(shutil.rmtree, folders[0], ignore_errors=True)
        except (sqlite3.Error, OSError) as error:
            # Commits record their own errors, so an OSError here comes from reading old rows.
            store.record_error(error, is_read=isinstance(error, OSError) and not store.error)

    def _is_due(self, now: float) -> bool:
        every = min(60.0, max(self.config.settings.keep / 4, 1.0))
        return self._expiry_checked_at is None or now > self._expiry_checked_at + every
