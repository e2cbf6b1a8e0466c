"""The SQLite files in `data_dir`: the lock, their format, and getting them onto the disk."""

import contextlib
import fcntl
import os
import sqlite3
import time
from pathlib import Path

from umhpy._util.errors import format_error

FORMAT = 1
PAGE = 4096
#: SQLite would fill 2 MB for each connection, with pages that are seldom read twice.
SMALL_CACHE = "PRAGMA cache_size = -256"
_APPLICATION = int.from_bytes(b"umhp")
# What SQLite needs of a disk to open a file: the first part of its `-shm`.
_ROOM_TO_OPEN = 32 << 10
# Damage that has no code of its own.
_SIGNS = ("Could not decode", "no such table", "no such column", "unsupported file format")


class CannotOpen(Exception):
    """The gateway cannot start on this `data_dir`."""


class Presence:
    """Notices that a file of an open database is gone. SQLite would go on writing to it."""

    def __init__(self, path: Path) -> None:
        self._inodes = {name: _inode(name) for name in (path, Path(f"{path}-wal"))}

    def fault(self) -> str | None:
        for name, inode in self._inodes.items():
            if _inode(name) != inode:
                return f"{name} was removed or replaced while in use"
        return None


def _inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def is_damage(error: Exception) -> bool:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) or str(error).startswith(_SIGNS)


def damage(what: str) -> sqlite3.DatabaseError:
    error = sqlite3.DatabaseError(what)
    error.sqlite_errorcode = sqlite3.SQLITE_CORRUPT
    return error


def lock(data_dir: Path) -> int:
    """Keeps a second gateway out for as long as the returned descriptor is open."""
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(data_dir / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    except OSError as error:
        raise CannotOpen(f"cannot use {data_dir} as data_dir: {format_error(error)}") from None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise CannotOpen(f"another gateway is running on {data_dir}") from None
    return descriptor


def connect(path: Path, schema: str, *, durable: bool = False) -> sqlite3.Connection:
    """With `durable`, a commit waits for the disk, and the connection is for another thread."""
    timeout = 5 if durable else 0.05
    db = sqlite3.connect(path, isolation_level=None, timeout=timeout, check_same_thread=not durable)
    try:
        version = db.execute("PRAGMA user_version").fetchone()[0]
        application = db.execute("PRAGMA application_id").fetchone()[0]
        new = not db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        if not new and application != _APPLICATION:
            raise CannotOpen(f"{path} is no file of umhpy; it was left untouched")
        if version > FORMAT:
            raise CannotOpen(
                f"{path} has format {version}, and this umhpy reads up to {FORMAT}; "
                "it was left untouched"
            )
        if new:
            db.executescript(f"PRAGMA page_size = {PAGE}; PRAGMA auto_vacuum = INCREMENTAL")
        db.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF")
        db.execute(SMALL_CACHE)
        if durable:
            db.execute("PRAGMA synchronous = FULL")
        else:
            # A commit is then a plain write, which outlives the process. `sync` and `checkpoint`
            # do the waiting for the disk, off the event loop.
            db.executescript("PRAGMA synchronous = NORMAL; PRAGMA wal_autocheckpoint = 0")
        if new:
            marks = f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {FORMAT};"
            db.executescript(f"BEGIN; {schema} {marks} COMMIT;")
    except BaseException as error:
        db.close()
        if isinstance(error, UnicodeDecodeError):
            # SQLite's complaint quotes the bytes that it could not parse.
            raise damage("its schema cannot be read") from None
        raise
    return db


def close(db: sqlite3.Connection, path: Path) -> None:
    """Keeps hold of the room that the next start needs, since the disk may be full by then."""
    db.close()
    # Only if SQLite has removed its own, as it does when nobody else has the file open.
    with contextlib.suppress(OSError), Path(f"{path}-shm").open("xb") as room:
        room.write(bytes(_ROOM_TO_OPEN))


def move_aside(path: Path) -> Path:
    """Renames a damaged file. Only the newest is kept, so that they cannot fill the disk."""
    for old in path.parent.glob(f"{path.name}.damaged-*"):
        old.unlink()
    aside = path.with_name(f"{path.name}.damaged-{time.strftime('%Y%m%dT%H%M%S')}")
    for suffix in ("-shm", "-wal", ""):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").replace(f"{aside}{suffix}")
    return aside


def moved_aside(path: Path) -> Path | None:
    return next(path.parent.glob(f"{path.name}.damaged-*[0-9]"), None)


def sync(path: Path) -> None:
    """Makes all commits so far safe from power loss. Blocks."""
    # Never the database file itself: closing any descriptor of it would drop SQLite's locks.
    descriptor = os.open(f"{path}-wal", os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def checkpoint(path: Path) -> int:
    """Copies the write-ahead log into the database, and returns the log's size. Blocks."""
    with contextlib.closing(sqlite3.connect(path)) as db:
        pages: int = db.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()[1]
    return pages * PAGE
