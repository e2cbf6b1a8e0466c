"""Colours, tables and the worker tree for terminal output."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

from umhpy._util.text import printable

CLEAR = "\x1b[H\x1b[J"
_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
# Each health has a sign as well as a colour, so that it can be read without colours.
HEALTH_SIGNS = {
    "healthy": ("✓", "green"),
    "degraded": ("✗", "red"),
    "neutral": ("·", "dim"),
    "unknown": ("?", "yellow"),
}


def paint(text: str, style: str) -> str:
    wanted = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    return (
        f"\x1b[{_CODES[style]}m{text}\x1b[0m" if wanted and not os.environ.get("NO_COLOR") else text
    )


def shown(value: object) -> str:
    """Formats a value as JSON, so that text can be told from a number."""
    return printable(json.dumps(value, ensure_ascii=False))


def table(rows: Iterable[Sequence[object]], indent: str = "") -> list[str]:
    return _side_by_side(zip(*rows, strict=True), indent)


def _side_by_side(columns: Iterable[Iterable[object]], indent: str) -> list[str]:
    """It works on whole columns, because `umhpy check` may print 100,000 rows."""
    padded = []
    for column in columns:
        cells = list(map(str, column))
        if not "".join(cells).isprintable():
            cells = list(map(printable, cells))
        padded.append(map(str.ljust, cells, repeat(min(max(map(len, cells)), 60))))
    return [indent + line.rstrip() for line in map("  ".join, zip(*padded, strict=True))]


def records(entries: Sequence[dict[str, Any]], indent: str = "") -> list[str]:
    """A table with a heading, and a column for each key that any entry fills."""
    return headed(as_columns(entries), indent)


def as_columns(entries: Sequence[dict[str, Any]]) -> dict[str, Sequence[Any]]:
    """The cells below each key that any entry has."""
    keys = dict.fromkeys(
        chain.from_iterable(dict(zip(map(id, entries), entries, strict=True)).values())
    )
    return {key: list(map(dict.get, entries, repeat(key), repeat(""))) for key in keys}


def headed(cells_by_key: Mapping[str, Sequence[Any]], indent: str = "") -> list[str]:
    """A table with a heading. It leaves out the columns that are empty."""
    columns = []
    for key, cells in cells_by_key.items():
        if None in cells:
            cells = ["" if cell is None else cell for cell in cells]
        if cells.count("") < len(cells):
            columns.append([key.replace("_", " "), *cells])
    lines = _side_by_side(columns, indent)
    return [paint(lines[0], "dim"), *lines[1:]] if lines else []


def as_of(reports: Iterable[Mapping[str, Any]], now_ms: int) -> list[Mapping[str, Any]]:
    """Returns the reports, with the expired ones marked as unknown."""
    unknown = {"state": "unknown", "health": "unknown", "reason": "its last report has run out"}
    return [r if r["valid_until_ms"] >= now_ms else {**r, **unknown} for r in reports]


def tree(reports: Iterable[Mapping[str, Any]]) -> list[str]:
    below: dict[str | None, list[Mapping[str, Any]]] = {}
    for report in reports:
        below.setdefault(report["parent"], []).append(report)
    rows: list[tuple[str, Mapping[str, Any]]] = []

    def add(parent: str | None, rail: str) -> None:
        for report in (children := below.get(parent, [])):
            branch, onward = ("└─ ", "   ") if report is children[-1] else ("├─ ", "│  ")
            name = printable(report["path"].removeprefix(f"{parent}/"))
            rows.append((rail + branch * bool(parent) + name, report))
            add(report["path"], rail + onward * bool(parent))

    add(None, "")
    width = max((len(label) for label, _ in rows), default=0)
    lines = []
    for label, report in rows:
        sign, style = HEALTH_SIGNS[report["health"]]
        state = paint(f"{sign} {printable(report['state']):8}", style)
        lines.append(f"{label:{width}}  {state}  {printable(report['reason'])}")
    return lines
