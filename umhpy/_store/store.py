"""Writing and reading the log.

All writes wait in memory for the next commit. If that fails, as on a full disk, they stay there
within a bound and readers are served from there, so values still reach the brokers.
"""

import asyncio
import json
import os
import sqlite3
import time
import uuid
import zlib
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from umhpy._runtime.meter import Meter
from umhpy._store import database, integrity
from umhpy._store.database import PAGE, CannotOpen
from umhpy._util.clock import wall_ms
from umhpy._util.signal import Signal

# Polls that end within this time share a commit. It must stay well under the promised 100 ms.
_GATHER = 0.025
_ROW_BYTES = 64 << 10
_MAX_UNSAVED_BYTES = 16 << 20
_MAX_SET_ASIDE = 100
_MAX_STOPS = 200
_SCHEMA = """
CREATE TABLE log (
    id INTEGER PRIMARY KEY, time_ms INTEGER, count INTEGER, total INTEGER, crc INTEGER, data BLOB
);
CREATE TABLE staged (id INTEGER PRIMARY KEY, bridge TEXT, count INTEGER, piece BLOB);
CREATE TABLE layouts (id INTEGER PRIMARY KEY, last_row INTEGER, json TEXT);
CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT) WITHOUT ROWID;
CREATE TABLE set_aside (
    id INTEGER PRIMARY KEY, time_ms INTEGER, output TEXT, reason TEXT, topic TEXT, payload BLOB
);
"""


class LogRow(NamedTuple):
    id: int
    time_ms: int
    values: int
    #: The values of all rows up to this one, so that a backlog is counted without reading it.
    total: int
    crc: int
    data: bytes


@dataclass
class _Poll:
    """The pieces of a batch that is still being read."""

    pieces: list[tuple[int, bytes]] = field(default_factory=list)
    saved: int = 0


class Store:
    db: sqlite3.Connection
    presence: database.Presence

    def __init__(self, data_dir: Path) -> None:
        self.path = data_dir / "store.db"
        #: Fires when there are new rows.
        self.appended = Signal()
        #: Why the last write failed, until one works.
        self.error: str | None = None
        self.damaged = False
        #: Where a damaged file was put, until someone removes it.
        self.aside: Path | None = None
        self.last_row = self.total = 0
        self.opened_ms = wall_ms()
        self.meter = Meter("values")
        self.unsynced = False
        #: About how much has gone into the write-ahead log since the last checkpoint.
        self.written = 0
        #: The id and text of each bridge's present layout.
        self.layouts: dict[str, tuple[int, str]] = {}
        self.notes: dict[str, Any] = {}
        self.lost_at: float | None = None
        self._loop = asyncio.get_running_loop()
        self._lock = database.lock(data_dir)
        self._last_layout = 0
        self._polls: dict[str, _Poll] = {}
        self._unstage: set[str] = set()
        self._batches: list[tuple[int, bytes]] = []
        self._unsaved: deque[LogRow] = deque()
        self._unsaved_bytes = 0
        self._unsaved_layouts: dict[int, tuple[int | None, str]] = {}
        self._unsaved_notes: set[str] = set()
        self._dead_letters: deque[tuple[object, ...]] = deque(maxlen=_MAX_SET_ASIDE)
        self._timer: asyncio.TimerHandle | None = None
        self._commit_by = 0.0
        try:
            self._open()
        except BaseException:
            os.close(self._lock)
            raise

    @property
    def id(self) -> str:
        """Tells this log from any other. It changes whenever the log starts afresh."""
        return str(self.notes["id"])

    def close(self) -> None:
        for bridge in list(self._polls):
            self.finish(bridge)
        self.commit()
        database.close(self.db, self.path)
        os.close(self._lock)

    def stage(self, bridge: str, piece: bytes, values: int) -> None:
        """Takes a piece of a poll. It is made safe at once, and delivered after `finish`."""
        if bridge not in self._polls:
            self._polls[bridge] = _Poll()
        self._polls[bridge].pieces.append((values, piece))
        if not self._timer:
            self._commit_soon()
        elif self._loop.time() > self._commit_by:
            self.commit()

    def finish(self, bridge: str) -> None:
        if poll := self._polls.pop(bridge, None):
            data = b"".join([piece for _, piece in poll.pieces])
            values = sum([values for values, _ in poll.pieces])
            self._batches.append((values, len(data).to_bytes(4, "little") + data))
            if poll.saved:
                self._unstage.add(bridge)
            self._commit_soon()

    def note(self, key: str, value: Any) -> None:
        """Keeps a small fact with the next commit. None removes it."""
        if value is None:
            self.notes.pop(key, None)
        else:
            self.notes[key] = value
        self._unsaved_notes.add(key)

    def dead_letter(self, output: str, reason: str, topic: str, payload: bytes) -> None:
        self._dead_letters.append((wall_ms(), output, reason, topic, payload))

    def lose(self, values: int) -> None:
        """Counts values that were dropped before every output had them."""
        if values:
            self.note("lost", self.notes.get("lost", 0) + values)
            self.lost_at = self._loop.time()

    def use_layout(self, bridge: str, text: str | None) -> None:
        """Makes this the bridge's layout from now on."""
        self.finish(bridge)
        self._pack()
        if old := self.layouts.pop(bridge, None):
            self._unsaved_layouts[old[0]] = (self.last_row, old[1])
        if text:
            self._last_layout += 1
            self.layouts[bridge] = (self._last_layout, text)
            self._unsaved_layouts[self._last_layout] = (None, text)

    def layout_text(self, layout: int) -> str | None:
        if layout in self._unsaved_layouts:
            return self._unsaved_layouts[layout][1]
        found = self.query("SELECT json FROM layouts WHERE id = ?", layout)
        return found[0][0] if found else None

    def row_after(self, row: int) -> LogRow | None:
        """The next row that the store still has, if that can be told now."""
        if row >= self.last_row:
            return None
        if not (self._unsaved and self._unsaved[0].id <= row + 1):
            if found := self.query("SELECT * FROM log WHERE id > ? ORDER BY id LIMIT 1", row):
                if row < found[0][0] <= self.last_row:
                    return LogRow(*found[0])
                # A cursor that followed it would go round in circles, or pass all that is to come.
                self.failed(database.damage("its rows are out of order"))
                return None
            if found is None:
                return None
        return next((unsaved for unsaved in self._unsaved if unsaved.id > row), None)

    def query(self, sql: str, *arguments: object) -> list[Any] | None:
        """The result, or None after noting the error."""
        try:
            return self.db.execute(sql, arguments).fetchall()
        except sqlite3.Error as error:
            self.failed(error)
            return None

    def failed(self, error: Exception) -> None:
        self.error = str(error)
        self.meter.errors += 1
        self.damaged |= database.is_damage(error)

    @property
    def dirty(self) -> bool:
        return bool(
            self._unsaved or self._unsaved_notes or self._unsaved_layouts or self._dead_letters
        )

    def commit(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        self._pack()
        try:
            self._write()
        except sqlite3.Error as error:
            self.failed(error)
            if self.db.in_transaction:
                self.query("ROLLBACK")
        self.appended.fire()

    def trim_unsaved(self, delivered: int) -> None:
        """Keeps the rows that could not be written within their bound."""
        while self._unsaved_bytes > _MAX_UNSAVED_BYTES:
            row = self._unsaved.popleft()
            self._unsaved_bytes -= len(row.data)
            self.lose(row.values if row.id > delivered else 0)

    def start_afresh(self) -> None:
        """Moves a damaged file aside, and goes on in a new one with what is known in memory."""
        for layout, text in self.layouts.values():
            self._unsaved_layouts[layout] = (None, text)
        self.db.close()
        self.aside = database.move_aside(self.path)
        self.db = database.connect(self.path, _SCHEMA)
        self.presence = database.Presence(self.path)
        self.damaged = False
        self.note("id", uuid.uuid4().hex)
        self._unsaved_notes.update(self.notes)
        self.commit()

    def _open(self) -> None:
        is_known = self.path.exists()
        try:
            try:
                self._read_back()
            except sqlite3.DatabaseError as error:
                if not database.is_damage(error):
                    raise
                database.move_aside(self.path)
                self._read_back()
                is_known = False
        except (sqlite3.Error, OSError) as error:
            raise CannotOpen(f"cannot open {self.path}: {error}") from None
        self.aside = database.moved_aside(self.path)
        if "id" not in self.notes:
            self.note("id", uuid.uuid4().hex)
        if is_known and self.notes.get("outputs") != []:
            self.lose(integrity.missing(self._lock, self.last_row, self.total))
        if self.last_row not in (0, *(stops := self.notes.get("stops", []))):
            self.note("stops", [*stops, self.last_row][-_MAX_STOPS:])
        self.commit()

    def _read_back(self) -> None:
        self.db = db = database.connect(self.path, _SCHEMA)
        try:
            notes = integrity.notes_of(db.execute("SELECT key, json FROM notes").fetchall())
            newest = "SELECT id, CAST(total AS INTEGER) FROM log ORDER BY id DESC LIMIT 1"
            last_row, total = db.execute(newest).fetchone() or (0, 0)
            last_layout = db.execute("SELECT max(id) FROM layouts").fetchone()[0] or 0
            in_use = "SELECT id, json FROM layouts WHERE last_row IS NULL"
            layouts = integrity.layouts_of(db.execute(in_use).fetchall())
            staged = db.execute("SELECT bridge, count, piece FROM staged ORDER BY id").fetchall()
        except BaseException:
            db.close()
            raise
        self.notes, self.layouts = notes, layouts
        self.presence = database.Presence(self.path)
        self._last_layout, self.total = last_layout, total or 0
        # An emptied log must not hand out ids again that a cursor has passed.
        self.last_row = max([last_row, *(v for k, v in self.notes.items() if k[:7] == "cursor/")])
        for bridge, values, piece in staged:
            self._polls.setdefault(bridge, _Poll(saved=1)).pieces.append((values, piece))
        for bridge in list(self._polls):
            self.finish(bridge)

    def _commit_soon(self) -> None:
        if not self._timer:
            self._timer = self._loop.call_later(_GATHER, self.commit)
            self._commit_by = self._loop.time() + _GATHER

    def _pack(self) -> None:
        """Turns the finished batches into rows."""
        now, parts, size, values = wall_ms(), [], 0, 0
        for n, (count, batch) in enumerate(self._batches, 1):
            parts.append(batch)
            size, values = size + len(batch), values + count
            if size >= _ROW_BYTES or n == len(self._batches):
                self.last_row += 1
                self.total += values
                data = b"".join(parts)
                row = LogRow(self.last_row, now, values, self.total, zlib.crc32(data), data)
                self._unsaved.append(row)
                self._unsaved_bytes += size
                parts, size, values = [], 0, 0
        self._batches.clear()

    def _write(self) -> None:
        polls = self._polls.items()
        staged = [(b, *piece) for b, poll in polls for piece in poll.pieces[poll.saved :]]
        if not (self.dirty or staged or self._unstage):
            return
        db, began = self.db, time.perf_counter()
        db.execute("BEGIN IMMEDIATE")
        db.executemany("INSERT OR REPLACE INTO log VALUES (?, ?, ?, ?, ?, ?)", self._unsaved)
        for bridge in self._unstage:
            db.execute("DELETE FROM staged WHERE bridge = ?", (bridge,))
        if staged:
            db.executemany("INSERT INTO staged VALUES (NULL, ?, ?, ?)", staged)
        for layout, fields in self._unsaved_layouts.items():
            db.execute("INSERT OR REPLACE INTO layouts VALUES (?, ?, ?)", (layout, *fields))
        for key in self._unsaved_notes:
            if key in self.notes:
                text = json.dumps(self.notes[key])
                db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, text))
            else:
                db.execute("DELETE FROM notes WHERE key = ?", (key,))
        if self._dead_letters:
            db.executemany("INSERT INTO set_aside VALUES (NULL, ?, ?, ?, ?, ?)", self._dead_letters)
            newest = "(SELECT max(id) FROM set_aside)"
            db.execute(f"DELETE FROM set_aside WHERE id <= {newest} - {_MAX_SET_ASIDE}")
        db.execute("COMMIT")
        integrity.mark(self._lock, self.last_row, self.total)
        self.meter.add(sum([row.values for row in self._unsaved]), time.perf_counter() - began)
        self.written += self._unsaved_bytes + 4 * PAGE
        self.error, self.unsynced, self._unsaved_bytes = None, True, 0
        for poll in self._polls.values():
            poll.saved = len(poll.pieces)
        self._unsaved.clear()
        self._unstage.clear()
        self._unsaved_layouts.clear()
        self._unsaved_notes.clear()
        self._dead_letters.clear()
