"""Fits the worker tree on a small screen, and keeps the cause of each fault readable."""

import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from umhpy._util.text import printable

Reports = Sequence[Mapping[str, Any]]

_COLOUR = re.compile(r"\x1b\[\d+m")
_RAIL_BELOW = str.maketrans("├└─", "│  ")
_LEAST_ROOM = 20


def fit_tree(
    reports: Reports, draw: Callable[[Reports], list[str]], width: int, height: int
) -> list[str]:
    """Leaves out idle workers, and then the least important ones until the rest fit.

    `draw` gives a line for each report, depth first, that ends with its reason.
    """
    parents = {report["parent"] for report in reports}
    rows = [r for r in _depth_first(reports, None) if r["path"] in parents or r["state"] != "idle"]
    leaves = [row for row in rows if row["path"] not in parents]
    # A worker's first degraded child has the cause, and the others follow from it.
    causes = {r["parent"]: r for r in reversed(leaves) if r["health"] == "degraded"}
    causes |= {
        r["path"]: r for r in leaves if r["health"] == "degraded" and r["parent"] == "instance"
    }
    spare = [row for row in leaves if row not in causes.values()]
    spare.sort(key=lambda row: (row["health"] != "degraded", row["parent"] == "instance"))
    while True:
        heads = draw([{**row, "reason": ""} for row in rows])
        lines = []
        for head, row in zip(heads, rows, strict=True):
            lines += _with_reason(head, row["reason"], width, whole=row in causes.values())
        if len(lines) <= height or not spare:
            return lines
        rows.remove(spare.pop())


def _depth_first(reports: Reports, parent: str | None) -> Reports:
    children = [report for report in reports if report["parent"] == parent]
    return [row for child in children for row in (child, *_depth_first(reports, child["path"]))]


def _with_reason(head: str, reason: str, width: int, *, whole: bool) -> list[str]:
    plain, reason = _COLOUR.sub("", head), printable(reason)
    room = max(width - len(plain), _LEAST_ROOM)
    if not whole or len(reason) <= room:
        return [head + (reason if len(reason) <= room else reason[: room - 1] + "…")]
    rail = re.sub("[^│]", " ", plain.translate(_RAIL_BELOW))
    first, *more = textwrap.wrap(reason, room)
    return [head + first, *(rail + line for line in more)]
