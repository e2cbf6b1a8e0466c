"""What waits in memory for the next commit, or for a disk that takes writes again."""

import bisect
from dataclasses import dataclass

from umhpy._store import frames
from umhpy._store.frames import LogRow, Position
from umhpy._util.clock import wall_ms

_ROW_BYTES = 64 << 10
MAX_BYTES = 16 << 20


@dataclass(slots=True)
class _Poll:
    """The chunks of a batch that is still being read, each after its count of values."""

    chunks: list[tuple[int, bytes]]
    #: How many of them are in the log, or are being written.
    saved: int = 0


@dataclass(slots=True)
class Commit:
    """What one write adds to the log."""

    #: The frames that come before the rows, by kind and payload.
    frames: list[tuple[int, bytes]]
    rows: list[LogRow]
    starts_segment: bool
    # These three go back into the buffer if the write fails.
    changes: dict[str, bytes | None]
    ended_polls: set[str]
    saved_chunks: list[tuple[_Poll, int]]
    is_written: bool = False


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
        #: The finished polls that are in no row yet, each with its count of values.
        self.batches: list[tuple[bytes, int]] = []
        self._ended_polls: set[str] = set()
        # How many of the first rows are being written, and their share of `size`.
        self._taken_rows = self._taken_size = 0

    @property
    def is_dirty(self) -> bool:
        """Whether a commit would have anything to write."""
        if self.rows or self.changes or self._ended_polls:
            return True
        return any(poll.saved < len(poll.chunks) for poll in self.polls.values())

    def stage(self, bridge: str, chunk: bytes, values: int) -> None:
        if poll := self.polls.get(bridge):
            poll.chunks.append((values, chunk))
        else:
            self.polls[bridge] = _Poll([(values, chunk)])

    def restore_poll(self, bridge: str, chunks: list[tuple[int, bytes]]) -> None:
        """Makes a batch of the chunks that an earlier run left in the log."""
        self.polls[bridge] = _Poll(chunks, len(chunks))
        self.finish(bridge)

    def finish(self, bridge: str) -> bool:
        """Joins the bridge's chunks into a batch, and tells whether there were any."""
        if poll := self.polls.pop(bridge, None):
            data = b"".join([chunk for _, chunk in poll.chunks])
            self.batches.append((data, sum([values for values, _ in poll.chunks])))
            if poll.saved:
                self._ended_polls.add(bridge)
        return poll is not None

    @property
    def staged_values(self) -> int:
        """The values of unfinished polls that are in the log."""
        return sum([n for poll in self.polls.values() for n, _ in poll.chunks[: poll.saved]])

    def make_rows(self) -> None:
        """Turns the finished batches into rows."""
        parts: list[bytes] = []
        size = values = 0
        for batch, count in self.batches:
            length = len(batch)
            parts += (length.to_bytes(4, "little"), batch)
            size, values = size + 4 + length, values + count
            if size >= _ROW_BYTES:
                self._add_row(self.end.row + 1, values, b"".join(parts))
                parts, size, values = [], 0, 0
        if parts:
            self._add_row(self.end.row + 1, values, b"".join(parts))
        self.batches.clear()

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
        first = n = self._taken_rows
        while (size := self.size - self._taken_size) > MAX_BYTES or (
            size > history_bytes and self.rows[n].id <= delivered
        ):
            self.size -= frames.ROW_OVERHEAD + len(self.rows[n].data)
            n += 1
        if not (dropped := self.rows[first:n]):
            return 0
        self.rows[first:n] = [dropped[-1]._replace(values=sum(r.values for r in dropped), data=b"")]
        self.size += frames.ROW_OVERHEAD
        return sum(row.values for row in dropped if row.data and row.id > delivered)

    def take(self, whole_state: dict[str, bytes] | None) -> Commit:
        """What is waiting, as a commit. Its rows stay here until `end_commit`.

        With `whole_state` the commit begins a segment, and a start then needs no earlier one.
        """
        polls, starts_segment = self.polls, whole_state is not None and self.is_dirty
        if whole_state is not None and starts_segment:
            found = [(frames.SNAPSHOT, frames.encode_state(whole_state))]
        else:
            found = [(frames.STATE, frames.encode_state(self.changes))] if self.changes else []
            found += [(frames.POLL_END, bridge.encode()) for bridge in self._ended_polls]
        saved = [(poll, poll.saved) for poll in polls.values()]
        for bridge, poll in polls.items():
            found += _chunk_frames(bridge, poll.chunks[0 if starts_segment else poll.saved :])
            poll.saved = len(poll.chunks)
        commit = Commit(found, [*self.rows], starts_segment, self.changes, self._ended_polls, saved)
        self.changes, self._ended_polls = {}, set()
        self._taken_rows, self._taken_size = len(self.rows), self.size
        return commit

    def end_commit(self, commit: Commit) -> None:
        if commit.is_written:
            del self.rows[: self._taken_rows]
            self.size -= self._taken_size
        else:
            self.changes = commit.changes | self.changes
            self._ended_polls |= commit.ended_polls
            for poll, saved in commit.saved_chunks:
                poll.saved = saved
        self._taken_rows = self._taken_size = 0

    def _add_row(self, row: int, values: int, data: bytes) -> None:
        self.end = Position(row, self.end.total + values)
        self.rows.append(LogRow(row, wall_ms(), values, self.end.total, data))
        self.size += frames.ROW_OVERHEAD + len(data)


def _chunk_frames(bridge: str, chunks: list[tuple[int, bytes]]) -> list[tuple[int, bytes]]:
    return [(frames.CHUNK, frames.encode_chunk(bridge, *chunk)) for chunk in chunks]
