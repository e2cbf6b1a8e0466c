"""Numbers with a decimal point or comma, and perhaps with marks between the thousands."""

import re
from collections.abc import Iterable

from umhpy._config.tag_list.xlsx import NumberCell

# 1,000 and 1.000 are a thousand in one country and one in the next.
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(
    r"([-+]?[1-9]\d{0,2}([.,' \xa0\u202f\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?"
)


class Numbers:
    def __init__(self, cells: Iterable[str], separator: str) -> None:
        """Learns the file's decimal mark from the cells that leave no doubt."""
        marks = {
            found[1]
            for cell in set(cells)
            if (found := _DECIMAL.fullmatch(cell.replace("\u2212", "-")))
            and not _EITHER.fullmatch(found[0])
        }
        self._mark = marks.pop() if len(marks) == 1 else None
        # Where commas separate cells, a point is a decimal point unless the file shows otherwise.
        self._point_is_usual = separator == "," and not marks

    def plain(self, cell: str) -> str:
        """The number with a point and no grouping. Raises ValueError if it could be two."""
        if isinstance(cell, NumberCell):
            return str(cell)
        cell = cell.replace("\u2212", "-")
        if either := _EITHER.fullmatch(cell):
            mark = self._mark or ("." if self._point_is_usual and either[1] == "." else None)
            whole, decimal = cell.replace(either[1], ""), cell.replace(",", ".")
            if not mark:
                decimal = decimal.rstrip("0").rstrip(".") if decimal[-1] == "0" else decimal + "0"
                raise ValueError(f"{cell} may be two numbers; write {whole} or {decimal}")
            return decimal if either[1] == mark else whole
        return ungrouped(cell) or (cell.replace(",", ".") if _DECIMAL.fullmatch(cell) else cell)


def ungrouped(cell: str) -> str | None:
    if found := _GROUPED.fullmatch(cell):
        return found[1].replace(found[2], "") + (f".{found[3]}" if found[3] else "")
    return None
