"""The store as other packages use it: adding batches and state, and reading rows."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from umhpy._store import database
from umhpy._store.buffer import MAX_BYTES
from umhpy._store.committer import Committer
from umhpy._store.database import DISK_ERRORS
from umhpy._store.file_check import check_files
from umhpy._store.frames import LogRow as LogRow
from umhpy._store.frames import Position
from umhpy._store.lock_file import LockFile
from umhpy._store.opening import open_files
from umhpy._store.recovery import LAST_SCHEMA, LOST, START, encode_position
from umhpy._store.saved_rows import SavedRows
from umhpy._store.syncing import Syncer
from umhpy._util.clock import Moment, wall_ms
from umhpy._util.disk_thread import DiskThread
from umhpy._util.errors import format_error

# Polls that end within this time share a commit. It must stay well under the promised 100 ms.
_GATHER = 0.025
_MAX_STOPS = 200


class NotOnDisk(Exception):
    """The store cannot promise that a row would outlive a power loss. The text says why."""


class Store:
    """Changes wait in memory for the next commit, and stay there for as long as that fails.

    Only opening it raises for a fault of the disk, with CannotOpen. Later faults are in `error`.
    Opening and closing block. Between `use_threads` and `close`, nothing does.
    """

    def __init__(self, data_dir: Path) -> None:
        #: Why the last write or read failed, until a write works.
        self.error: str | None = None
        self.is_disk_full = False
        #: Whether `error` is about reading.
        self.is_read_error = False
        #: Gives the last row that no cursor needs. `Cursors` sets it.
        self.delivered_row: Callable[[], int] = lambda: 0
        #: Whether store.db seems to be damaged, and is still in use.
        self.is_catalog_damaged = False
        #: When values were last counted as lost, on the event loop's clock.
        self.lost_at: float | None = None
        self.opened = Moment()
        #: Every write to the files runs in this thread.
        self.writing = DiskThread("umhpy-store")
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._commit_by = 0.0
        self._is_commit_deferred = False
        # Whether a commit was asked for while the previous one was being written.
        self._is_commit_waiting = False
        self._lock = LockFile(data_dir)
        try:
            opened = open_files(data_dir, self._lock)
        except BaseException:
            self._lock.close()
            raise
        self.catalog, self.log, self._state = opened.catalog, opened.log, opened.state
        #: What `check_files` has last found.
        self.files = check_files(self.catalog, self.log)
        #: The last row that the previous run has saved, and when that was, or 0.
        self.previous_run_row, self.previous_run_ms = self.log.end.row, opened.last_time_ms
        self.syncer = Syncer(self.catalog, self.log)
        self.saved = SavedRows(self.log, self.catalog, self.writing, self._on_read)
        self._threads = (self.syncer.thread, self.saved.reading, self.writing)
        self._buffer = opened.buffer
        self._committer = committer = Committer(
            opened, self._lock, self.writing, self.saved, self.syncer, self._on_written
        )
        #: Fires when `row_after` may have more to give.
        self.appended = committer.appended
        self.meter, self.recent_commits = committer.meter, committer.recent
        self.count_lost(opened.lost)
        if self.last_row not in (0, *(stops := self.notes.get("stops", []))):
            self.set_note("stops", [*stops, self.last_row][-_MAX_STOPS:])
        self.commit()
        if not self.error:
            committer.mark(self.delivered_row)()
        self._lock.sync()

    def use_threads(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        for thread in self._threads:
            thread.stop()
        for bridge in list(self._buffer.polls):
            self.finish(bridge)
        self._save_state_if_removed()
        self.commit()
        if self.syncer.sync_now() and not self.is_dirty:
            self._lock.write_mark(self.log.start, self.log.end, is_closed=True)
        self.log.close()
        self.catalog.close()
        self._lock.close()

    @property
    def id(self) -> str:
        """The store's identity. It changes whenever a row's id might be used a second time."""
        return self._lock.store_id.hex()

    # Rows

    @property
    def last_row(self) -> int:
        return self._buffer.end.row

    @property
    def readable_row(self) -> int:
        """The last row that readers may have. Those after it are still being written."""
        return self._committer.readable_row

    @property
    def total(self) -> int:
        """How many values all rows up to the last have held."""
        return self._buffer.end.total

    def stage(self, bridge: str, chunk: bytes, values: int) -> None:
        """Takes a chunk of a poll. The next commit saves it, and readers get it after `finish`."""
        self._buffer.stage(bridge, chunk, values)
        if not self._timer:
            self.commit_soon()
        elif self._loop.time() > self._commit_by:
            self.commit()

    def finish(self, bridge: str) -> None:
        """Ends the bridge's poll, whose chunks become one batch."""
        if self._buffer.finish(bridge):
            self.commit_soon()

    def add_batch(self, bridge: str, chunk: bytes, values: int) -> None:
        """Does what `stage` and then `finish` do, in fewer steps."""
        if bridge in self._buffer.polls:
            self.stage(bridge, chunk, values)
            self.finish(bridge)
            return
        self._buffer.batches.append((chunk, values))
        if not self._timer:
            self.commit_soon()
        elif self._loop.time() > self._commit_by:
            self.commit()

    def row_after(self, row: int) -> LogRow | None:
        """The next row that the store still has. None if there is none, or it is not at hand yet.

        A row that is being written or read comes a moment later, and `appended` then fires. A
        reader that is given a damaged row must pass its values to `count_lost`.
        """
        if (row := max(row, self.log.start.row)) < self.saved.end.row:
            return self.saved.row_after(row)
        found = self._buffer.row_after(row)
        return found if found and found.id <= self.readable_row else None

    async def summary_after(self, row: int) -> LogRow | None:
        """Waits for the next row, which may lack its data. Raises OSError and sqlite3.Error."""
        return await self.saved.summary_after(row) or self._buffer.row_after(row)

    async def wait_on_disk(self, row: int) -> None:
        """Returns once this row, and the state committed with it, would outlive a power loss.

        It syncs at once, and callers that wait together share the sync. Raises NotOnDisk. For the
        id of a row that was just finished, call `commit` and take `last_row`.
        """
        await self.flush()
        if row > self.saved.end.row:
            raise NotOnDisk(self.error or f"there is no row {row}")
        if row > self.log.start.row:
            found = None
            with contextlib.suppress(*DISK_ERRORS):
                found = await self.saved.read_row_after(row - 1)
            if not (found and found.data):
                raise NotOnDisk(f"row {row} was dropped or cannot be read")
        if row > self.syncer.synced_row:
            await self.syncer.sync()
        await self.check_files()
        if self.files.fault:
            raise NotOnDisk(self.files.fault)
        if not self.syncer.is_on_disk(row):
            raise NotOnDisk(self.syncer.error or "the disk has failed to confirm a write")

    # Schemas

    @property
    def schemas(self) -> Mapping[str, tuple[int, str]]:
        """The id and text of each bridge's present schema."""
        return self.catalog.current

    def set_schema(self, bridge: str, text: str | None) -> None:
        """Makes this the bridge's schema from now on. None is for a bridge that was removed."""
        self.finish(bridge)
        self._buffer.make_rows()
        if old := self.catalog.current.pop(bridge, None):
            self.catalog.end_schema(old[0], self.last_row)
        if text:
            self.catalog.add_schema(bridge, text)
            # If store.db loses this schema, the log's rows must not be read under a later one.
            self.set_state(LAST_SCHEMA, b"%d" % self.catalog.last_schema)

    def schema_text(self, schema_id: int) -> str | None:
        """None if it is missing. The schemas of a row that was just given out are in memory."""
        if text := self.catalog.text_in_memory(schema_id):
            return text
        if schema_id in (read_with_rows := self.saved.cache.schemas):
            return read_with_rows[schema_id]
        try:
            return self.catalog.read_schema(schema_id)
        except sqlite3.Error as error:
            self.record_error(error, is_read=True)
            return None

    # State, notes and dead letters

    @property
    def state(self) -> Mapping[str, bytes]:
        """Small values by key that may change with every row, such as cursors and totals."""
        return self._state

    def set_state(self, key: str, value: bytes | None) -> None:
        """The change goes into the next commit, within a second. None removes the key.

        Begin the key with the name of its owner and a slash, as in `compute/press/parts`.
        """
        if self._state.get(key) == value:
            return
        if value is None:
            del self._state[key]
        else:
            self._state[key] = value
        self._buffer.changes[key] = value

    async def save_state(self, key: str, value: bytes) -> None:
        """Like `set_state`, but returns once the whole state would outlive a power loss.

        Callers that wait together share a sync. Raises NotOnDisk.
        """
        # It is written even if it is unchanged, since a failed sync may have lost it.
        self._state[key] = self._buffer.changes[key] = value
        failures = self.syncer.failures
        await self.flush()
        if self.error:
            raise NotOnDisk(self.error)
        await self.syncer.sync()
        await self.check_files()
        if self.files.fault:
            raise NotOnDisk(self.files.fault)
        if self.syncer.failures != failures:
            raise NotOnDisk(self.syncer.error or "the disk has failed to confirm a write")

    @contextlib.contextmanager
    def one_commit(self) -> Iterator[None]:
        """Puts the block's batches, state and cursors into the same commit.

        After a crash they are all there or none is. The block must not await, and must finish each
        poll that it stages. An exception does not undo what the block has done so far.
        """
        was_deferred, self._is_commit_deferred = self._is_commit_deferred, True
        try:
            yield
        finally:
            self._is_commit_deferred = was_deferred
            self.commit_soon()

    @property
    def notes(self) -> Mapping[str, Any]:
        """JSON values by key that seldom change."""
        return self.catalog.notes

    def set_note(self, key: str, value: Any) -> None:
        """Saves a note with the next commit. None removes it."""
        self.catalog.set_note(key, value)

    def dead_letter(self, output: str, reason: str, topic: str, payload: bytes) -> None:
        """Keeps a message that an output's target will never take, for a person to look at."""
        self.catalog.add_dead_letter(wall_ms(), output, reason, topic, payload)

    # Loss and faults

    @property
    def lost(self) -> int:
        return int(self._state.get(LOST, 0))

    def count_lost(self, values: int) -> None:
        """Counts values that were dropped before every output had them."""
        if values:
            self.set_state(LOST, b"%d" % (self.lost + values))
            self.lost_at = self._loop.time()

    async def check_files(self) -> None:
        self.files = await self.writing.call(lambda: check_files(self.catalog, self.log))

    @property
    def is_disk_slow(self) -> bool:
        return any(thread.is_slow for thread in self._threads)

    def record_error(self, error: BaseException, *, is_read: bool = False) -> None:
        self.error, self.is_read_error = format_error(error), is_read
        self.meter.errors += 1
        self.is_disk_full = database.is_disk_full(error)
        self.is_catalog_damaged |= database.is_damage(error)

    async def replace_catalog(self) -> None:
        """Replaces store.db if it is damaged. Rows of schemas that are not in use are then lost."""
        try:
            await self.writing.call(self.catalog.reopen_file)
        finally:
            self.catalog.mark_all_changed()
        await self.check_files()
        self.is_catalog_damaged = False
        self.commit()

    # Committing and removing

    @property
    def is_dirty(self) -> bool:
        return bool(self._buffer.rows or self._buffer.changes) or self.catalog.is_dirty

    @property
    def unsaved_bytes(self) -> int:
        return self._buffer.size

    def commit(self) -> None:
        """Has what is waiting written. It then outlives the process, and readers get it."""
        if self._is_commit_deferred:
            return
        if self._timer:
            self._timer.cancel()
            self._timer = None
        buffer, committer = self._buffer, self._committer
        buffer.make_rows()
        if self.error or committer.is_writing:
            history_bytes = self.log.segment_bytes if self.error else MAX_BYTES
            self.count_lost(buffer.trim(self.delivered_row(), history_bytes))
        self._is_commit_waiting = committer.is_writing
        if not committer.write(self.delivered_row):
            self.appended.fire()

    def commit_soon(self) -> None:
        """Like `commit`, but polls that end in the next few milliseconds share the write."""
        if not self._timer:
            self._timer = self._loop.call_later(_GATHER, self.commit)
            self._commit_by = self._loop.time() + _GATHER

    async def flush(self) -> None:
        """Commits, and returns when that write has ended, whether it has worked or not."""
        committer = self._committer
        self.commit()
        last = committer.begun + self._is_commit_waiting
        while committer.is_writing and committer.ended < last:
            await self.appended.wait()

    async def retry(self) -> None:
        """Tries again what has failed: the commit, and the reads that outputs wait for."""
        if self.is_read_error or not (self.is_dirty or self._committer.is_writing):
            self.error, self.is_read_error, self.is_disk_full = None, False, False
        await self.flush()

    def free_memory(self) -> None:
        """Drops the rows and schemas that nobody seems to need. Call it every few seconds."""
        self.saved.cache.forget_unused()
        self.saved.cache.forget_saved(self.catalog.forget_ended(self.saved.end.row))

    async def remove_rows(self, up_to: Position, undelivered: int) -> None:
        """Removes saved rows, and deletes the segments and schemas that only they needed.

        Raises OSError and sqlite3.Error.
        """
        log = self.log
        log.start = max(log.start, up_to)
        self.set_state(START, encode_position(log.start))
        self.count_lost(undelivered)
        # The loss is saved before the rows go. On a full disk that fails, and they go anyway.
        await self.flush()
        start, is_saved = log.start.row, not self.error
        write_mark = self._committer.mark(self.delivered_row)

        def remove() -> None:
            # A commit that has worked has written the mark itself.
            if not is_saved:
                write_mark()
            while self.syncer.may_remove_oldest and log.segments[1].start.row <= start:
                log.remove(0)
            if is_saved:
                self.catalog.delete_schemas(start)

        await self.writing.call(remove)
        self.catalog.forget_ended(start)
        if self.catalog.is_unsynced:
            self.syncer.note_write()

    def _save_state_if_removed(self) -> None:
        """Without the cursors, the next start would count the delivered rows as lost too."""
        with contextlib.suppress(OSError):
            if self.log.fault():
                self.log.close()
                self.log.folder.mkdir(exist_ok=True)
                self._buffer.changes.update(self._state)

    def _on_written(self, error: BaseException | None) -> None:
        if error:
            self.record_error(error)
        else:
            self.error, self.is_read_error, self.is_disk_full = None, False, False
        if self._is_commit_waiting:
            self.commit()

    def _on_read(self, error: Exception | None) -> None:
        if error:
            self.record_error(error, is_read=True)
        else:
            self.appended.fire()
