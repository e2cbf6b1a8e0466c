"""How full the store is, what waits in it, and how long it would last without a broker."""

import contextlib
import shutil
from dataclasses import dataclass
from pathlib import Path

from umhpy._config.models import StoreSettings
from umhpy._store.cursors import Cursor, Cursors
from umhpy._store.retention import budget
from umhpy._store.store import Store
from umhpy._util.clock import wall_ms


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
    size, free, path = store.log.size, 0, store.catalog.path
    with contextlib.suppress(OSError):
        free = shutil.disk_usage(path.parent).free
        size += path.stat().st_size
        size += Path(f"{path}-wal").stat().st_size
    outputs = [_backlog(store, name, cursor) for name, cursor in cursors.items()]
    values, written, seconds = _recent_growth(store)
    # Delivered history is deleted when room is needed, so only the backlog counts.
    waiting = max((output.backlog_values for output in outputs), default=0)
    room = min(budget(settings), size + free) - waiting * written // max(values, 1)
    return Usage(
        size_bytes=size,
        max_bytes=settings.max_size,
        disk_free_bytes=free,
        bytes_per_second=round(written / seconds, 1),
        values_per_second=round(values / seconds, 2),
        oldest_ms=_time_after(store, 0),
        lost_values=store.lost,
        outage_ms=round(max(room, 0) / written * seconds * 1000) if written else None,
        outputs=outputs,
    )


def _backlog(store: Store, name: str, cursor: Cursor) -> Backlog:
    row = store.row_after(cursor.done)
    values = store.total - row.total + row.values if row else 0
    return Backlog(name, values, _time_after(store, cursor.delivered), len(cursor.blocked_topics))


def _time_after(store: Store, position: int) -> int | None:
    row = store.row_after(position)
    # The time of a damaged row may be unknown.
    return row.time_ms if row and row.time_ms else None


def _recent_growth(store: Store) -> tuple[int, int, float]:
    """How many values the newest commits have stored, in how many bytes, in how many seconds."""
    if not store.recent_commits:
        return 0, 0, 1.0
    # The oldest only marks the start. It may be the first of a run, with every tag's quality.
    (since_ms, _, _), *commits = store.recent_commits
    seconds = max(wall_ms() - since_ms, 1000) / 1000
    return sum(values for _, values, _ in commits), sum(size for _, _, size in commits), seconds
