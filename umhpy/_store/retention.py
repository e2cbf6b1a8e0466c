"""Which rows go: delivered ones after `keep` or on a full disk, and any past `max_size`."""

import asyncio
import bisect

from umhpy._config.models import StoreSettings
from umhpy._store.cursors import Cursors
from umhpy._store.frames import Position
from umhpy._store.log import MAX_SEGMENT_BYTES
from umhpy._store.store import Store
from umhpy._util.clock import wall_ms


def budget(settings: StoreSettings) -> int:
    """What the log and store.db may use. The rest of `max_size` is for growth between checks."""
    return settings.max_size - min(16 << 20, settings.max_size // 4)


def segment_bytes(settings: StoreSettings) -> int:
    """A segment is deleted as a whole, so it should be a small share of the store."""
    return min(max(settings.max_size // 32, 16 << 10), MAX_SEGMENT_BYTES)


class Retention:
    """Its methods raise OSError and sqlite3.Error. They let the event loop run between segments."""

    def __init__(self, store: Store, cursors: Cursors, settings: StoreSettings) -> None:
        self._store, self._log = store, store.log
        self._cursors, self._settings = cursors, settings

    async def remove_expired(self) -> None:
        """Removes the delivered rows that are older than `keep`."""
        log, expired_ms = self._log, wall_ms() - self._settings.keep * 1000

        def is_kept(after: int) -> bool:
            row = log.row_after(after)
            return not row or row.time_ms >= expired_ms or row.id > self._cursors.delivered

        while not is_kept(log.start.row):
            in_segment = range(log.start.row, log.end_of_segment_after(log.start.row).row)
            last = log.row_after(in_segment[bisect.bisect(in_segment, False, key=is_kept) - 1])
            if not last:
                break
            self._remove(last.position)
            await asyncio.sleep(0)
        if self._can_remove_segment(up_to=log.start.row):
            self._remove(log.start)

    async def make_room(self) -> None:
        """Deletes delivered segments until the rows that wait in memory would fit."""
        log = self._log
        target = log.size - self._store.unsaved_bytes - 1
        while log.size > target and self._can_remove_segment(up_to=self._cursors.delivered):
            self._remove(log.segments[1].start)
            await asyncio.sleep(0)

    async def enforce_max_size(self) -> None:
        """Removes the oldest rows, delivered or not, until the store is within its budget."""
        store, log = self._store, self._log
        while log.size + store.catalog.used_bytes > budget(self._settings):
            if len(log.segments) > 1 and not store.syncer.may_remove_oldest:
                await store.syncer.sync()
            if store.syncer.may_remove_oldest:
                self._remove(log.segments[1].start)
            else:
                # Only the schemas of earlier configs are left to delete.
                end = store.catalog.earliest_schema_end()
                last = log.row_after(end - 1) if end and end > log.start.row else None
                self._remove(last.position if last else log.start)
                if not last:
                    break
            await asyncio.sleep(0)

    def _can_remove_segment(self, up_to: int) -> bool:
        return self._store.syncer.may_remove_oldest and self._log.segments[1].start.row <= up_to

    def _remove(self, up_to: Position) -> None:
        undelivered, needed = 0, max(self._cursors.delivered, self._log.start.row)
        if needed < up_to.row and (first := self._log.row_after(needed)):
            undelivered = up_to.total - first.total + first.values
        self._cursors.forget_before(up_to.row)
        self._store.remove_rows(up_to, undelivered)
