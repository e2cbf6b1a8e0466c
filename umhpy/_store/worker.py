"""The worker that keeps the store on the disk and within its limits."""

import asyncio
import sqlite3
from dataclasses import dataclass
from typing import NamedTuple

from umhpy._config.models import StoreSettings
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.meter import Meter
from umhpy._runtime.verdict import Degraded, Running, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._store import database
from umhpy._store.cursors import Cursors
from umhpy._store.database import PAGE
from umhpy._store.store import Store
from umhpy._util.clock import wall_ms
from umhpy._util.text import count

# Rows deleted in one go, between which the event loop gets a turn.
_STEP = 64
# How long the store stays degraded after it has dropped undelivered values.
_LOSS_SHOWN = 300.0
_SLOW_SYNC = 5.0


@dataclass(frozen=True)
class StoreConfig:
    store: Store
    cursors: Cursors
    settings: StoreSettings

    @property
    def log_limit(self) -> int:
        """How large the write-ahead log may get before a checkpoint."""
        return min(4 << 20, self.settings.max_size // 16)

    @property
    def budget(self) -> int:
        """What `max_size` leaves for the database file."""
        return self.settings.max_size - 4 * self.log_limit


class StoreSeen(NamedTuple):
    error: str | None
    damaged: bool
    gone: str | None
    aside: str | None
    needs_upkeep: bool
    disk_is_slow: bool
    lost: int
    lost_lately: bool


class StoreWorker(BuiltinWorker[StoreConfig, StoreSeen]):
    # A commit reaches the disk at the next tick.
    interval = 1.0
    _syncing_since: float | None = None
    _pruned: tuple[StoreConfig, float] | None = None

    @property
    def meter(self) -> Meter:
        return self.config.store.meter

    async def observe(self) -> StoreSeen:
        store, now = self.config.store, asyncio.get_running_loop().time()
        return StoreSeen(
            error=store.error,
            damaged=store.damaged,
            gone=store.presence.fault(),
            aside=str(store.aside) if store.aside and store.aside.exists() else None,
            needs_upkeep=store.unsynced or store.dirty or bool(store.error) or self._is_due(now),
            disk_is_slow=now - (self._syncing_since or now) > _SLOW_SYNC,
            lost=store.notes.get("lost", 0),
            lost_lately=store.lost_at is not None and now - store.lost_at < _LOSS_SHOWN,
        )

    @staticmethod
    def decide(s: Snapshot[StoreConfig, StoreSeen]) -> Verdict:
        seen = s.seen
        if seen.damaged:
            return Degraded(f"the file is damaged: {seen.error}", do=StoreWorker.start_afresh)
        do = StoreWorker.upkeep if seen.needs_upkeep else None
        if seen.gone:
            advice = "restart the gateway once every output has caught up"
            return Degraded(f"{seen.gone}, so a stop may lose the backlog; {advice}", do)
        if seen.error:
            return Degraded(f"cannot write ({seen.error}); new values are in memory only", do)
        if seen.disk_is_slow:
            return Degraded(f"the disk has not confirmed a write for {_SLOW_SYNC:g} s", do)
        if seen.aside:
            lost = "the file was damaged, and what it still had to deliver is lost"
            return Degraded(f"{lost}; remove {seen.aside} to clear this", do)
        dropped = f"has dropped {count(seen.lost, 'undelivered value')}"
        if seen.lost_lately:
            return Degraded(f"it is full or damaged, and {dropped}", do)
        return Running("storing values" + (f"; it {dropped} in the past" if seen.lost else ""), do)

    def compare(self, seen: StoreSeen) -> list[Comparison]:
        settings, fault = self.config.settings, seen.gone or seen.error
        on_disk = not (fault or seen.disk_is_slow)
        return [
            expect("values", "reach the disk", on_disk, fault or "wait for the disk"),
            expect("file", "whole", not (seen.damaged or seen.aside), "was damaged"),
            Comparison("values dropped", 0, seen.lost),
            Comparison("max_size", f"{settings.max_size / 1e6:,g} MB", None),
            Comparison("keep", f"{settings.keep / 3600:g} h", None),
        ]

    async def start_afresh(self) -> None:
        if self.config.store.damaged:
            self.config.store.start_afresh()

    async def upkeep(self) -> None:
        store, now = self.config.store, asyncio.get_running_loop().time()
        try:
            if store.dirty:
                store.commit()
            store.trim_unsaved(self.config.cursors.delivered)
            if self._is_due(now) or store.error or self._used() > self.config.budget:
                self._pruned = (self.config, now)
                await self._prune(make_room=bool(store.error))
            await self._sync()
        except (sqlite3.Error, OSError) as error:
            store.failed(error)
        finally:
            self._syncing_since = None

    def _is_due(self, now: float) -> bool:
        every = min(60.0, max(self.config.settings.keep / 4, 1.0))
        return not self._pruned or self._pruned[0] != self.config or now > self._pruned[1] + every

    def _used(self) -> int:
        return self._bytes("page_count") - self._bytes("freelist_count")

    def _bytes(self, pragma: str) -> int:
        pages: int = self.config.store.db.execute(f"PRAGMA {pragma}").fetchone()[0]
        return pages * PAGE

    async def _sync(self) -> None:
        store, limit = self.config.store, self.config.log_limit
        self._syncing_since = asyncio.get_running_loop().time()
        if store.presence.fault():
            # Only the open connection still reaches the files, and its log must not grow for ever.
            store.unsynced = False
            if store.written > limit:
                store.written = 0
                store.db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        elif store.written > limit or store.error:
            store.written, store.unsynced = 0, False
            store.db.execute(f"PRAGMA journal_size_limit = {2 * limit}")
            if await asyncio.to_thread(database.checkpoint, store.path) > 2 * limit:
                # The log starts over only after a checkpoint that no commit has overtaken.
                store.db.execute("PRAGMA wal_checkpoint(PASSIVE)")
        elif store.unsynced:
            store.unsynced = False
            await asyncio.to_thread(database.sync, store.path)
        if not store.dirty:
            store.error = None

    async def _prune(self, make_room: bool) -> None:
        config, store = self.config, self.config.store
        expired = wall_ms() - config.settings.keep * 1000
        # On a full disk, history makes room. Undelivered data goes only for `max_size`.
        while rows := store.db.execute(
            "SELECT id, time_ms, count, length(data) FROM log ORDER BY id LIMIT ?", (_STEP,)
        ).fetchall():
            delivered, excess = config.cursors.delivered, self._used() - config.budget
            last = lost = 0
            for row, time_ms, values, size in rows:
                if excess <= 0 and not (row <= delivered and (make_room or time_ms < expired)):
                    break
                last, excess = row, excess - size
                lost += values if row > delivered else 0
            if not last:
                break
            store.db.execute("DELETE FROM log WHERE id <= ?", (last,))
            store.db.execute("DELETE FROM layouts WHERE last_row <= ?", (last,))
            store.written += 8 * PAGE
            store.lose(lost)
            config.cursors.forget_before(last)
            make_room = False
            await asyncio.sleep(0)
        if self._bytes("page_count") > config.budget + config.log_limit:
            store.db.executescript("PRAGMA incremental_vacuum(1024)")
            store.written += config.log_limit + 1
            self._pruned = None
