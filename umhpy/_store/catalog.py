"""store.db: the schemas, notes and dead letters, which seldom change.

Changes wait in memory for the store's next commit. Every method that uses the file may raise
sqlite3.Error.
"""

import contextlib
import json
import os
import sqlite3
import zlib
from collections import deque
from pathlib import Path
from typing import Any

from umhpy._store import database
from umhpy._store.frames import KEY_BYTES

FORMAT = 2
#: The note that holds the key of the log's frames, and so ties this file to its log.
LOG_KEY = "log_key"
SCHEMAS_TABLE = """
CREATE TABLE IF NOT EXISTS schemas (
    id INTEGER PRIMARY KEY, last_row INTEGER, bridge TEXT, crc INTEGER, json TEXT
)"""
_TABLES = f"""
{SCHEMAS_TABLE};
CREATE TABLE notes (key TEXT PRIMARY KEY, json TEXT) WITHOUT ROWID;
CREATE TABLE set_aside (
    id INTEGER PRIMARY KEY, time_ms INTEGER, output TEXT, reason TEXT, topic TEXT, payload BLOB
);
"""
_MAX_DEAD_LETTERS = 100
_MAX_WAL_BYTES = 64 << 10
# The notes that are lists, with the type of their items.
_LISTS = {"status": str, "outputs": str, "stops": int}


def connect(path: Path) -> sqlite3.Connection:
    return database.connect(path, _TABLES, newest_format=FORMAT)


def schema_checksum(schema_id: int, bridge: object, text: object) -> int:
    return zlib.crc32(f"{schema_id} {bridge} {text}".encode())


def read_notes(db: sqlite3.Connection) -> dict[str, Any]:
    """SQLite checks the structure of its pages and never their content, so this does."""
    rows = db.execute("SELECT key, json FROM notes").fetchall()
    try:
        notes = {key: json.loads(text) for key, text in rows}
        for key, value in notes.items():
            kind = _LISTS.get(key.partition("/")[0])
            if kind and not (isinstance(value, list) and all(isinstance(v, kind) for v in value)):
                raise ValueError(key)
        if LOG_KEY in notes and len(bytes.fromhex(notes[LOG_KEY])) != KEY_BYTES:
            raise ValueError(LOG_KEY)
    except (ValueError, TypeError, AttributeError):
        raise database.damage("a note cannot be read") from None
    return notes


def write_note(db: sqlite3.Connection, key: str, value: Any) -> None:
    if value is None:
        db.execute("DELETE FROM notes WHERE key = ?", (key,))
    else:
        db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (key, json.dumps(value)))


class Catalog:
    def __init__(self, path: Path, db: sqlite3.Connection) -> None:
        self.path = path
        self.notes = read_notes(db)
        #: Whether the file has never had a log.
        self.is_new = LOG_KEY not in self.notes
        if self.is_new and self.notes:
            raise database.damage("the key of its log is missing")
        if self.is_new:
            self.notes[LOG_KEY] = os.urandom(KEY_BYTES).hex()
            write_note(db, LOG_KEY, self.notes[LOG_KEY])
        self.log_key = bytes.fromhex(self.notes[LOG_KEY])
        #: The id and text of each bridge's present schema.
        self.current: dict[str, tuple[int, str]] = {}
        #: Schemas that the last run left in use, but that are damaged or never took effect.
        self.abandoned: list[int] = []
        in_use = "SELECT id, bridge, crc, json FROM schemas WHERE last_row IS NULL ORDER BY id"
        for schema_id, bridge, crc, text in db.execute(in_use).fetchall():
            if bridge in self.current or crc != schema_checksum(schema_id, bridge, text):
                self.abandoned.append(schema_id)
            else:
                self.current[bridge] = (schema_id, text)
        self.last_schema: int = db.execute("SELECT max(id) FROM schemas").fetchone()[0] or 0
        self._new_schemas: dict[int, tuple[str, str]] = {}
        self._dead_letters: deque[tuple[object, ...]] = deque(maxlen=_MAX_DEAD_LETTERS)
        self._ended_schemas: dict[int, int] = {}
        self._changed_notes: set[str] = set()
        self._use(db)

    def close(self) -> None:
        database.close(self._db, self.path)

    def replace_file(self) -> Path:
        """Moves the damaged file aside, and returns where to. What is in memory goes on."""
        self._db.close()
        aside = database.move_aside(self.path)
        self._use(connect(self.path))
        write_note(self._db, LOG_KEY, self.notes[LOG_KEY])
        self._new_schemas |= {id_: (bridge, text) for bridge, (id_, text) in self.current.items()}
        self._changed_notes.update(self.notes)
        return aside

    def set_note(self, key: str, value: Any) -> None:
        if value is None:
            self.notes.pop(key, None)
        else:
            self.notes[key] = value
        self._changed_notes.add(key)

    def add_dead_letter(self, *columns: object) -> None:
        self._dead_letters.append(columns)

    def add_schema(self, bridge: str, text: str) -> None:
        self.last_schema += 1
        self.current[bridge] = (self.last_schema, text)
        self._new_schemas[self.last_schema] = (bridge, text)

    def end_schema(self, schema_id: int, last_row: int) -> None:
        self._ended_schemas[schema_id] = last_row

    def schema_text(self, schema_id: int) -> str | None:
        """None if the schema is missing or damaged."""
        if schema_id in self._new_schemas:
            return self._new_schemas[schema_id][1]
        sql = "SELECT bridge, crc, json FROM schemas WHERE id = ?"
        bridge, crc, text = self._db.execute(sql, (schema_id,)).fetchone() or (None, None, None)
        return text if crc == schema_checksum(schema_id, bridge, text) else None

    def earliest_schema_end(self) -> int | None:
        """The first row after which a schema can be deleted."""
        sql = "SELECT min(last_row) FROM schemas WHERE typeof(last_row) = 'integer'"
        row: int | None = self._db.execute(sql).fetchone()[0]
        return row

    def delete_schemas(self, up_to_row: int) -> None:
        if self._db.execute("DELETE FROM schemas WHERE last_row <= ?", (up_to_row,)).rowcount:
            self._db.executescript("PRAGMA incremental_vacuum(1024)")
            self.is_unsynced = self._has_schema_changes = True

    @property
    def used_bytes(self) -> int:
        return database.used_bytes(self._db)

    @property
    def is_dirty(self) -> bool:
        return bool(
            self._new_schemas or self._dead_letters or self._ended_schemas or self._changed_notes
        )

    def write_before_log(self) -> None:
        """Writes the schemas that new rows need, and the dead letters that cursors have passed."""
        if not (self._new_schemas or self._dead_letters):
            return
        with database.transaction(self._db) as db:
            for schema_id, (bridge, text) in self._new_schemas.items():
                columns = (schema_id, bridge, schema_checksum(schema_id, bridge, text), text)
                db.execute("INSERT INTO schemas VALUES (?, NULL, ?, ?, ?)", columns)
            db.executemany("INSERT INTO set_aside VALUES (NULL, ?, ?, ?, ?, ?)", self._dead_letters)
            newest = "(SELECT max(id) FROM set_aside)"
            db.execute(f"DELETE FROM set_aside WHERE id <= {newest} - {_MAX_DEAD_LETTERS}")
        self.is_unsynced = True
        self._has_schema_changes |= bool(self._new_schemas)
        self._new_schemas.clear()
        self._dead_letters.clear()

    def write_after_log(self) -> None:
        """Writes the notes and the ends of schemas, which refer to what is now in the log."""
        if not (self._ended_schemas or self._changed_notes):
            return
        with database.transaction(self._db) as db:
            for schema_id, row in self._ended_schemas.items():
                db.execute("UPDATE schemas SET last_row = ? WHERE id = ?", (row, schema_id))
            for key in self._changed_notes:
                write_note(db, key, self.notes.get(key))
        self.is_unsynced = True
        self._ended_schemas.clear()
        self._changed_notes.clear()

    def sync(self) -> None:
        """Waits until the writes so far are on the disk. It may run in another thread."""
        wal = Path(f"{self.path}-wal")
        if self.presence.fault():
            return
        database.sync(self.path)
        # Rows need their schema for days, so it should not depend on the write-ahead log as well.
        if self._has_schema_changes or wal.stat().st_size > 2 * _MAX_WAL_BYTES:
            self._has_schema_changes = False
            with contextlib.closing(sqlite3.connect(self.path)) as db:
                db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def checkpoint_if_removed(self) -> None:
        """Only the open connection reaches a removed file, whose log must not grow for ever."""
        if self.presence.fault():
            self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _use(self, db: sqlite3.Connection) -> None:
        self._db = db
        db.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")
        self.presence = database.Presence(self.path)
        self.is_unsynced = self._has_schema_changes = True
