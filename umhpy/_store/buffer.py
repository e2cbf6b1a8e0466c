"""What waits in memory for the next commit, or for a disk that takes writes again."""

import bisect
from dataclasses import dataclass, field

from umhpy._store import frames
from umhpy._store.frames import LogRow, Position
from umhpy._util.clock import wall_ms

_ROW_BYTES = 64 << 10
MAX_BYTES = 16 << 20


@dataclass(slots=True)
class _Poll:
    """The chunks of a batch that is still being read, each after its count of values."""

    chunks: list[tuple[int, bytes]] = field(default_factory=list)
    #: How many of them are in the log.
    saved: int = 0


class WriteBuffer:
    def __init__(self, end: Position) -> None:
        #: The end of the log, with the rows that are only here.
        self.end = end
        self.rows: list[LogRow] = []
        #: The bytes that those rows will take in the log.
        self.size = 0
        #: The changes to the keyed state.
        self.changes: dict[str, bytes | None] = {}
        self.polls: dict[str, _Poll] = {}
        self._ended_polls: set[str] = set()
        self._batches: list[tuple[int, bytes]] = []

    def stage(self, bridge: str, chunk: bytes, values: int) -> None:
        if bridge not in self.polls:
            self.polls[bridge] = _Poll()
        self.polls[bridge].chunks.append((values, chunk))

    def restore_poll(self, bridge: str, chunks: list[tuple[int, bytes]]) -> None:
        """Makes a batch of the chunks that an earlier run left in the log."""
        self.polls[bridge] = _Poll(chunks, len(chunks))
        self.finish(bridge)

    def finish(self, bridge: str) -> bool:
        """Joins the bridge's chunks into a batch, and tells whether there were any."""
        if poll := self.polls.pop(bridge, None):
            data = b"".join([chunk for _, chunk in poll.chunks])
            values = sum([values for values, _ in poll.chunks])
            self._batches.append((values, len(data).to_bytes(4, "little") + data))
            if poll.saved:
                self._ended_polls.add(bridge)
        return poll is not None

    @property
    def staged_values(self) -> int:
        """The values of unfinished polls that are in the log."""
        return sum([n for poll in self.polls.values() for n, _ in poll.chunks[: poll.saved]])

    def make_rows(self) -> None:
        """Turns the finished batches into rows."""
        parts, size, values = [], 0, 0
        for n, (count, batch) in enumerate(self._batches, 1):
            parts.append(batch)
            size, values = size + len(batch), values + count
            if size >= _ROW_BYTES or n == len(self._batches):
                self._add_row(self.end.row + 1, values, b"".join(parts))
                parts, size, values = [], 0, 0
        self._batches.clear()

    def skip_to(self, row: int, values: int) -> None:
        """Passes over the ids of rows that are lost, so that they are not used again."""
        self._add_row(row, values, b"")

    def row_after(self, row: int) -> LogRow | None:
        n = bisect.bisect_right(self.rows, row, key=lambda unsaved: unsaved.id)
        return self.rows[n] if n < len(self.rows) else None

    def values_after(self, row: int) -> int:
        first = self.row_after(row)
        return self.end.total - first.total + first.values if first else 0

    def trim(self, delivered: int, history_bytes: int) -> int:
        """Drops the oldest rows past the bound, and returns how many undelivered values went.

        Delivered rows go from `history_bytes` on, so that the rest fits on a nearly full disk.
        """
        n = 0
        while self.size > MAX_BYTES or (self.size > history_bytes and self.rows[n].id <= delivered):
            self.size -= frames.ROW_OVERHEAD + len(self.rows[n].data)
            n += 1
        if not (dropped := self.rows[:n]):
            return 0
        self.rows[:n] = [dropped[-1]._replace(values=sum(r.values for r in dropped), data=b"")]
        self.size += frames.ROW_OVERHEAD
        return sum(row.values for row in dropped if row.data and row.id > delivered)

    def new_frames(self) -> list[tuple[int, bytes]]:
        """The frames, apart from rows, that bring the newest segment up to date."""
        found = [(frames.STATE, frames.encode_state(self.changes))] if self.changes else []
        found += [(frames.POLL_END, bridge.encode()) for bridge in self._ended_polls]
        for bridge, poll in self.polls.items():
            found += _chunk_frames(bridge, poll.chunks[poll.saved :])
        return found

    def first_frames(self, state: dict[str, bytes]) -> list[tuple[int, bytes]]:
        """The frames that begin a segment. With them, a start needs no earlier segment."""
        found = [(frames.SNAPSHOT, frames.encode_state(state))]
        for bridge, poll in self.polls.items():
            found += _chunk_frames(bridge, poll.chunks)
        return found

    def mark_saved(self) -> None:
        for poll in self.polls.values():
            poll.saved = len(poll.chunks)
        self.rows, self.size = [], 0
        self.changes.clear()
        self._ended_polls.clear()

    def _add_row(self, row: int, values: int, data: bytes) -> None:
        self.end = Position(row, self.end.total + values)
        self.rows.append(LogRow(row, wall_ms(), values, self.end.total, data))
        self.size += frames.ROW_OVERHEAD + len(data)


def _chunk_frames(bridge: str, chunks: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    return [(frames.CHUNK, frames.encode_chunk(bridge, *chunk)) for chunk in chunks]
