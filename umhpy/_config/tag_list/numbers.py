"""Reads numbers with a decimal point or a decimal comma, with or without thousands separators."""

import re
from collections.abc import Iterable

from umhpy._config.tag_list.xlsx import NumberCell

# 1,000 and 1.000 are a thousand in one country and one in the next.
_AMBIGUOUS = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL = re.compile(r"[-+]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_GROUPED = re.compile(
    r"([-+]?[1-9]\d{0,2}([.,' \xa0\u202f\u2019])\d{3}(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?"
)


class NumberFormat:
    def __init__(self, cells: Iterable[str], separator: str) -> None:
        """Learns the file's decimal mark from the cells in which it is unambiguous."""
        marks = {
            found[1]
            for cell in set(cells)
            if (found := _DECIMAL.fullmatch(cell.replace("\u2212", "-")))
            and not _AMBIGUOUS.fullmatch(found[0])
        }
        self._mark = marks.pop() if len(marks) == 1 else None
        # Where commas separate cells, a point is a decimal point unless the file shows otherwise.
        self._point_is_usual = separator == "," and not marks

    def plain(self, cell: str) -> str:
        """Returns the number with a decimal point and no grouping.

        Raises ValueError if ambiguous.
        """
        if isinstance(cell, NumberCell):
            return str(cell)
        cell = cell.replace("\u2212", "-")
        if ambiguous := _AMBIGUOUS.fullmatch(cell):
            mark = self._mark or ("." if self._point_is_usual and ambiguous[1] == "." else None)
            whole, decimal = cell.replace(ambiguous[1], ""), cell.replace(",", ".")
            if not mark:
                decimal = decimal.rstrip("0").rstrip(".") if decimal[-1] == "0" else decimal + "0"
                raise ValueError(
                    f"{cell} could have a thousands separator or a decimal mark; write {whole} or "
                    f"{decimal}"
                )
            return decimal if ambiguous[1] == mark else whole
        return without_grouping(cell) or (
            cell.replace(",", ".") if _DECIMAL.fullmatch(cell) else cell
        )


def without_grouping(cell: str) -> str | None:
    """Returns the number without its thousands separators, or None if it has none."""
    if found := _GROUPED.fullmatch(cell):
        return found[1].replace(found[2], "") + (f".{found[3]}" if found[3] else "")
    return None
