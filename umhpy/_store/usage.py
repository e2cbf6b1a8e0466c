"""How full the store is, what waits in it, and how long it would last without a broker."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from umhpy._config.models import StoreSettings
from umhpy._store.cursors import Cursor, Cursors
from umhpy._store.database import PAGE
from umhpy._store.store import Store
from umhpy._store.worker import StoreConfig
from umhpy._util.clock import wall_ms

# The rate is that of the newest rows.
_SAMPLE = 500
# What SQLite adds to a row's data, and keeps of a page for itself.
_ROW_HEAD, _PAGE_HEAD = 30, 8


@dataclass(frozen=True)
class Backlog:
    name: str
    backlog_values: int
    oldest_undelivered_ms: int | None
    held_topics: int


@dataclass(frozen=True)
class Usage:
    size_bytes: int
    max_bytes: int
    disk_free_bytes: int
    bytes_per_second: float
    values_per_second: float
    oldest_ms: int | None
    lost_values: int
    #: Until undelivered values would be dropped, if no broker took any from now on.
    outage_ms: int | None
    outputs: list[Backlog]


def usage(store: Store, cursors: Cursors, settings: StoreSettings) -> Usage:
    size = free = 0
    with contextlib.suppress(OSError):
        free = shutil.disk_usage(store.path.parent).free
        size = store.path.stat().st_size
        size += Path(f"{store.path}-wal").stat().st_size
    outputs = [_backlog(store, name, cursor) for name, cursor in cursors.items()]
    values, written, seconds = _lately(store)
    # Delivered history makes way, so only the backlog takes room.
    waiting = max((output.backlog_values for output in outputs), default=0)
    room = min(StoreConfig(store, cursors, settings).budget, size + free)
    room -= waiting * written // max(values, 1)
    first = store.row_after(0)
    return Usage(
        size_bytes=size,
        max_bytes=settings.max_size,
        disk_free_bytes=free,
        bytes_per_second=round(written / seconds, 1),
        values_per_second=round(values / seconds, 2),
        oldest_ms=_whole(first.time_ms) if first else None,
        lost_values=store.notes.get("lost", 0),
        outage_ms=round(max(room, 0) / written * seconds * 1000) if written else None,
        outputs=outputs,
    )


def _backlog(store: Store, name: str, cursor: Cursor) -> Backlog:
    row, oldest = store.row_after(cursor.done), store.row_after(cursor.delivered)
    values = store.total - _whole(row.total) + _whole(row.values) if row else 0
    since_ms = _whole(oldest.time_ms) if oldest else None
    return Backlog(name, max(values, 0), since_ms, len(cursor.blocked_topics))


def _lately(store: Store) -> tuple[int, int, float]:
    """How many values have been stored, in how many bytes of the file, in how many seconds."""
    sql = "SELECT time_ms, count, length(data) FROM log ORDER BY id DESC LIMIT ?"
    rows = [tuple(map(_whole, row)) for row in store.query(sql, _SAMPLE) or []]
    # The oldest only marks the start. It may be the first of a run, with every tag's quality.
    rows = [row for row in rows if row[0] >= store.opened_ms]
    seconds = max(wall_ms() - rows.pop()[0], 1000) / 1000 if rows else 1.0
    return sum(row[1] for row in rows), sum(_on_disk(row[2]) for row in rows), seconds


def _on_disk(size: int) -> int:
    """A small row is not split, so a page that holds one of 2,100 bytes holds no second."""
    in_a_page = (PAGE - _PAGE_HEAD) // (size + _ROW_HEAD)
    return PAGE // in_a_page if in_a_page else size + _ROW_HEAD


def _whole(column: object) -> int:
    """A damaged row may hold anything."""
    return column if isinstance(column, int) else 0
