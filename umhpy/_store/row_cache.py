"""The saved rows that are in memory, so that readers on the event loop never wait for the disk."""

import bisect
from dataclasses import dataclass
from operator import attrgetter

from umhpy._store.frames import LogRow

# Outputs that keep up read only these newest rows.
_RECENT_BYTES = 256 << 10
_RECENT_ROWS = 500
_MAX_SEGMENTS = 16
_ID = attrgetter("id")


@dataclass(slots=True)
class RowRun:
    """All rows that follow the row `after`, up to some point."""

    after: int
    rows: list[LogRow]
    #: The texts of the schemas that the rows use. None is for one that is missing.
    schemas: dict[int, str | None]
    was_used: bool = True

    def row_after(self, row: int) -> LogRow | None:
        if not (self.rows and self.after <= row < self.rows[-1].id):
            return None
        self.was_used = True
        return self.rows[bisect.bisect_right(self.rows, row, key=_ID)]


class RowCache:
    def __init__(self, last_row: int) -> None:
        self._recent = RowRun(last_row, [], {})
        self._recent_bytes = 0
        self._segments: list[RowRun] = []

    def row_after(self, row: int) -> LogRow | None:
        if found := self._recent.row_after(row):
            return found
        return next(filter(None, (run.row_after(row) for run in self._segments)), None)

    @property
    def schemas(self) -> dict[int, str | None]:
        return {key: text for run in self._segments for key, text in run.schemas.items()}

    def add_saved(self, rows: list[LogRow]) -> None:
        """Takes the rows of a commit. They stay at least until the next one."""
        recent = self._recent.rows
        while recent and (self._recent_bytes > _RECENT_BYTES or len(recent) > _RECENT_ROWS):
            self._drop_oldest()
        recent += rows
        self._recent_bytes += sum([len(row.data) for row in rows])

    def add_segment(self, run: RowRun) -> None:
        self._segments = [run, *self._segments[: _MAX_SEGMENTS - 1]]

    def forget_saved(self, up_to: int) -> None:
        """Drops those of the newest rows that are not after this one."""
        while self._recent.rows and self._recent.rows[0].id <= up_to:
            self._drop_oldest()

    def forget_unused(self) -> None:
        """Drops the segments that nobody has read since the last call."""
        self._segments = [run for run in self._segments if run.was_used]
        for run in self._segments:
            run.was_used = False

    def _drop_oldest(self) -> None:
        oldest = self._recent.rows.pop(0)
        self._recent.after = oldest.id
        self._recent_bytes -= len(oldest.data)
