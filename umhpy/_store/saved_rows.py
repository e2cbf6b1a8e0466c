"""Finding the rows that have been saved: in memory, or by reading their segment in a thread."""

import asyncio
import contextlib
from collections.abc import Callable
from concurrent.futures import Future

from umhpy._core import split_row
from umhpy._store.catalog import Catalog
from umhpy._store.database import DISK_ERRORS
from umhpy._store.frames import LogRow, Position
from umhpy._store.log import Log, damaged_row
from umhpy._store.row_cache import RowCache, RowRun
from umhpy._util.disk_thread import DiskThread

_MAX_SUMMARIES = 64


class SavedRows:
    """It calls `on_read` when a read has ended, with its error if it has failed."""

    def __init__(
        self,
        log: Log,
        catalog: Catalog,
        writing: DiskThread,
        on_read: Callable[[Exception | None], None],
    ) -> None:
        #: The end of the last commit that has been written. `log.end` changes during a write.
        self.end = log.end
        self.cache = RowCache(log.end.row)
        #: It has a thread of its own, so that reading a backlog does not delay commits.
        self.reading = DiskThread("umhpy-store-read")
        self._log, self._catalog, self._writing = log, catalog, writing
        self._on_read = on_read
        # By segment number: the reads that are under way. Each ends with its error, or None.
        self._reads: dict[int, asyncio.Future[Exception | None]] = {}
        self._summaries: dict[int, LogRow] = {}

    def add(self, rows: list[LogRow]) -> None:
        self.cache.add_saved(rows)
        self.end = rows[-1].position

    def row_after(self, row: int) -> LogRow | None:
        """The next row if it is in memory. Otherwise this begins to read it, and returns None."""
        if found := self._in_memory(row):
            return found
        self._read(row)
        return self._in_memory(row)

    async def read_row_after(self, row: int) -> LogRow | None:
        """Waits for the next row. None if there is none. Raises OSError and sqlite3.Error."""
        while (row := max(row, self._log.start.row)) < self.end.row:
            if found := self._in_memory(row):
                return found
            if error := await asyncio.shield(self._read(row)):
                raise error
        return None

    async def summary_after(self, row: int) -> LogRow | None:
        """Like `read_row_after` without the data, for a row that is asked about again and again."""
        row = max(row, self._log.start.row)
        if row not in self._summaries and (found := await self.read_row_after(row)):
            if len(self._summaries) >= _MAX_SUMMARIES:
                self._summaries.clear()
            self._summaries[row] = found._replace(data=b"")
        return self._summaries.get(row)

    def _in_memory(self, row: int) -> LogRow | None:
        if found := self.cache.row_after(row):
            return found
        if not self._log.segment_after(row):
            return damaged_row(self._log.start, self._end_of_segment_after(row), 0)
        return None

    def _end_of_segment_after(self, row: int) -> Position:
        return min(self._log.start_of_next_segment(row) or self.end, self.end)

    def _read(self, row: int) -> asyncio.Future[Exception | None]:
        log, catalog = self._log, self._catalog
        segment, end = log.segment_after(row), self._end_of_segment_after(row)
        assert segment
        if segment.number in self._reads:
            return self._reads[segment.number]
        loop = asyncio.get_running_loop()
        self._reads[segment.number] = ended = loop.create_future()
        # The present schemas are kept with the rows too, since an edit may end them at any time.
        known, now = self.cache.schemas | dict(catalog.current.values()), loop.time()

        def read() -> RowRun:
            rows = log.rows_of(segment, end, now)
            schemas = {key: known.get(key) or catalog.read_schema(key) for key in _schema_ids(rows)}
            return RowRun(segment.start.row, rows, schemas)

        def on_ended(call: Future[RowRun]) -> None:
            del self._reads[segment.number]
            try:
                self.cache.add_segment(call.result())
            except DISK_ERRORS as error:
                ended.set_result(error)
            else:
                ended.set_result(None)
            self._on_read(ended.result())

        # The newest segment is read through the writer's descriptor, in case it has been removed.
        thread = self._writing if segment is log.segments[-1] else self.reading
        thread.submit(read, on_ended)
        return ended


def _schema_ids(rows: list[LogRow]) -> set[int]:
    found: set[int] = set()
    for row in rows:
        # Whoever decodes a damaged row finds that out, and counts it.
        with contextlib.suppress(ValueError):
            found.update([schema_id for schema_id, _ in split_row(row.data)])
    return found
