"""Turns the bytes of a CSV, TSV or xlsx file into rows of text, and finds the header row."""

import bisect
import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from umhpy._config.files import decode
from umhpy._config.problems import BadConfig, Place, bad
from umhpy._config.tag_list import xlsx
from umhpy._config.tag_list.columns import Rules, SheetColumn, heading_for

MAX_ROWS = 500_000
MAX_COLUMNS = 500
_MAX_HEADER_ROW = 100
_NO_HEADER = (
    f"none of the first {_MAX_HEADER_ROW} rows is a header with a column for the name "
    "(such as `name` or `Tag Name`) and one for the address (`address` or `Register`)"
)


class SheetRow(NamedTuple):
    number: int
    #: The line in the file. It is greater than `number` after a cell that spans several lines.
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    #: The rows above the header that are not blank.
    titles: list[SheetRow]
    header: SheetRow
    #: The rows below the header that are not blank, padded to at least the header's length.
    rows: list[SheetRow]
    separator: str
    #: The row number and position of each cell that has its text from a merged cell above.
    merged: frozenset[tuple[int, int]] = frozenset()

    def cells(self, column: SheetColumn) -> list[str]:
        position = column.position
        return [row.cells[position] for row in self.rows]


def read(data: bytes, file: str, sheet: str | None, rules: Rules) -> Sheet:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise bad(
            Place(file), "this is an old or protected Excel file; save it as plain xlsx or CSV"
        )
    if data.startswith(b"PK\x03\x04"):
        return _workbook(data, file, sheet, rules)
    text = decode(data, file)
    tried: list[SheetRow] = []
    for separator in ",;\t|":
        if found := _from_header(_delimited(text, separator, file), file, separator, tried, rules):
            return found
    raise (
        _no_header(tried, file, rules) if text.strip() else bad(Place(file, 1), "the file is empty")
    )


def _no_header(rows: list[SheetRow], file: str, rules: Rules) -> BadConfig:
    """Builds the error for a file with no header, from the row that is most like one."""
    for row in rows:
        if address := heading_for("address", row.cells, rules):
            other = heading_for("description", row.cells, rules)
            fix = (
                f'rename "{other}" to Name, or add such a column'
                if other
                else "add a column headed Name"
            )
            cause = f'has a column for the address ("{address}") but none for the name; {fix}'
            return bad(Place(file, row.line), f"row {row.number} {cause}")
    for row in rows:
        if name := heading_for("name", row.cells, rules):
            cause = f'has a column for the name ("{name}") but none for the address'
            return bad(
                Place(file, row.line), f"row {row.number} {cause}; add a column headed Address"
            )
    return bad(Place(file, 1), _NO_HEADER)


def _from_header(
    rows: Iterable[SheetRow], file: str, separator: str, tried: list[SheetRow], rules: Rules
) -> Sheet | None:
    """Returns the sheet. If there is no header, adds the rows to `tried` and returns None."""
    rows, titles = iter(rows), []
    for header in itertools.islice(rows, _MAX_HEADER_ROW):
        cells = header.cells[:MAX_COLUMNS]
        if heading_for("name", cells, rules) and heading_for("address", cells, rules):
            break
        if any(cells):
            titles.append(header._replace(cells=cells))
    else:
        tried += titles
        return None
    below = list(itertools.islice((row for row in rows if any(row.cells)), MAX_ROWS + 1))
    if len(below) > MAX_ROWS:
        raise bad(Place(file, below[-1].line), f"a tag list may have {MAX_ROWS:,} rows at most")
    if any(header.cells[MAX_COLUMNS:]):
        raise bad(Place(file, header.line), f"a tag list may have {MAX_COLUMNS} columns at most")
    for row in below:
        if len(row.cells) < len(cells):
            row.cells.extend([""] * (len(cells) - len(row.cells)))
    return Sheet(titles, header._replace(cells=cells), below, separator)


def _delimited(text: str, separator: str, file: str) -> Iterator[SheetRow]:
    reader = csv.reader(
        io.StringIO(text.replace("\0", "")), delimiter=separator, skipinitialspace=True
    )
    line = 1
    try:
        for number, cells in enumerate(reader, 1):
            yield SheetRow(number, line, list(map(str.strip, cells)))
            line = reader.line_num + 1
    except csv.Error:
        raise bad(Place(file, line), 'a cell is too long; is a closing " missing?') from None


def _workbook(data: bytes, file: str, wanted: str | None, rules: Rules) -> Sheet:
    found = {}
    tried: list[SheetRow] = []
    for name, lines, merges in xlsx.sheets(data, file, wanted):
        rows = (SheetRow(number, number, cells) for number, cells in enumerate(lines, 1))
        if sheet := _from_header(rows, file, "", tried, rules):
            found[name] = _unmerged(sheet, merges)
    if len(found) > 1:
        cause = f"several sheets hold tags ({', '.join(found)}); choose one, as FILE.xlsx#SHEET"
        raise bad(Place(file), cause)
    if not found:
        raise _no_header(tried, file, rules)
    return found.popitem()[1]


def _unmerged(sheet: Sheet, merges: list[xlsx.Merge]) -> Sheet:
    """Copies each merged cell to all of its rows. The file stores it only in the first."""
    numbers = [row.number for row in sheet.rows] if merges else []
    merged = set()
    for position, first, last in merges:
        rows = sheet.rows[bisect.bisect_left(numbers, first) : bisect.bisect_right(numbers, last)]
        # A merge that begins in the header or in a blank row has no value to copy.
        if rows and rows[0].number == first and position < len(sheet.header.cells):
            for row in rows[1:]:
                row.cells[position] = rows[0].cells[position]
                merged.add((row.number, position))
    # A row is blank now if its only text was hidden under an empty merged cell.
    rows = [row for row in sheet.rows if any(row.cells)] if merged else sheet.rows
    return sheet._replace(rows=rows, merged=frozenset(merged))
