"""Finding damage that SQLite does not: it checks its pages' structure, and never their content."""

import contextlib
import json
import os
import struct
from typing import Any

from umhpy._store.database import damage
from umhpy._store.tag_schema import TagSchema

_MARK = struct.Struct("<QQ")
_NOTES = {"cursor": int, "held": dict, "status": list, "outputs": list, "lost": int, "stops": list}


def notes_of(rows: list[tuple[Any, Any]]) -> dict[str, Any]:
    """Raises sqlite3.DatabaseError."""
    with contextlib.suppress(ValueError, TypeError, AttributeError):
        notes = {key: json.loads(text) for key, text in rows}
        fit = (isinstance(v, _NOTES.get(k.partition("/")[0], object)) for k, v in notes.items())
        if all(fit) and all(f"cursor/{name}" in notes for name in notes.get("outputs", [])):
            return notes
    raise damage("a note cannot be read")


def layouts_of(rows: list[tuple[int, Any]]) -> dict[str, tuple[int, str]]:
    """Each id and text by its bridge. Raises sqlite3.DatabaseError."""
    try:
        return {TagSchema.loads(text).bridge: (layout, text) for layout, text in rows}
    except (ValueError, TypeError, KeyError):
        raise damage("a layout cannot be read") from None


def mark(lock: int, last_row: int, total: int) -> None:
    """Notes in the lock file how far the log has come.

    SQLite takes a file that is cut to nothing for a new one, and drops the rest of a write-ahead
    log from the first bad byte on. Neither leaves a trace in the store itself.
    """
    with contextlib.suppress(OSError):
        os.pwrite(lock, _MARK.pack(last_row % 2**64, total % 2**64), 0)


def missing(lock: int, last_row: int, total: int) -> int:
    """About how many values the log has lost from its end."""
    with contextlib.suppress(OSError, struct.error):
        had_row, had_total = _MARK.unpack(os.pread(lock, _MARK.size, 0))
        if had_row > last_row:
            return max(int(had_total) - total, 1)
    return 0
