"""Turns the bytes of a CSV, TSV or xlsx file into rows of text, and finds the header row."""

import bisect
import csv
import io
import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import NamedTuple

from umhpy._config.limits import MAX_COLUMNS, MAX_LINE, MAX_ROWS, too_large
from umhpy._config.problems import BadConfig, Place, bad
from umhpy._config.tag_list import xlsx
from umhpy._config.tag_list.budget import Budget
from umhpy._config.tag_list.columns import Rules, SheetColumn, heading_for, renamed
from umhpy._config.tags_file import setting
from umhpy._config.text import slices

COMMENT_MARKS = ("#", "//", ";", "```")
#: Work on so many rows is done in one call, which holds the GIL.
ROWS_AT_ONCE = 2000
_MAX_HEADER_ROW = 100
_SEPARATORS = ",;\t|"
# Of all lists together, so many cells may be read while they are measured. They take about 60 MB.
_READ_EARLY = 1_000_000
# A row takes about as much memory as so many cells, and a cell as so many bytes of text.
_ROW_AS_CELLS, _CELL_AS_BYTES = 3, 50
_NO_HEADER = (
    f"none of the first {_MAX_HEADER_ROW} rows is a header with a column for the name "
    "(such as `name` or `Tag Name`) and one for the address (`address` or `Register`); "
    "name other headings in tags_file, as in `columns: {Bezeichner: name, Reg.-Nr: address}`"
)


class Source(NamedTuple):
    """A list's file, with what is needed to find its rows."""

    data: bytes
    #: Its path, as messages show it.
    file: str
    sheet: str | None
    rules: Rules
    #: The setting `columns`, with folded keys.
    chosen: Mapping[str, str]
    encoding: str | None

    def texts(self) -> Iterator[str]:
        fix = ", or name its encoding in tags_file, as in `encoding: gbk`"
        return slices(self.data, self.file, self.encoding, fix)

    def position_of(self, meaning: str, cells: list[str]) -> int | None:
        headings = renamed(cells, self.chosen)
        found = heading_for(meaning, headings, self.rules)
        return None if found is None else headings.index(found)


@dataclass(slots=True)
class SheetRow:
    number: int
    #: The line in the file. It is greater than `number` after a cell that spans several lines.
    line: int
    cells: list[str]


class Remark(NamedTuple):
    """What a format says about a row. See `TagListRow`."""

    problem: str | None = None
    skip: str | None = None
    warning: str | None = None


class Sheet(NamedTuple):
    #: The rows above the header that are not blank.
    titles: list[SheetRow]
    header: SheetRow
    #: The rows below the header that are not blank, padded to at least the header's length.
    rows: list[SheetRow]
    separator: str
    #: The row number and position of each cell that has its text from a merged cell above.
    merged: frozenset[tuple[int, int]] = frozenset()
    #: Its name in the workbook.
    name: str = ""
    #: The name of the format that has made or changed it, and its remarks by row number.
    format: str = ""
    remarks: Mapping[int, Remark] = MappingProxyType({})
    #: The format's own `columns` and `device_column`.
    meanings: Mapping[str, str] = MappingProxyType({})
    device_column: str | None = None
    #: False if a format has made it from a file that has no rows of its own.
    is_table: bool = True

    def cells(self, column: SheetColumn) -> list[str]:
        position = column.position
        return [row.cells[position] for row in self.rows]


class SheetReader:
    """Reads the tag lists of one config. Each must pass `measure` before it is read.

    A list of the usual size is read while it is measured. Of a larger one, measuring keeps no
    rows, so a file that is too large is refused quickly and in little memory.
    """

    def __init__(self) -> None:
        self.budget = Budget()
        self._workbooks: dict[str, xlsx.Workbook] = {}
        # By the id of its source, which is kept so that no other gets that id.
        self._read_early: dict[int, tuple[Source, Sheet]] = {}
        self._room = _READ_EARLY

    def measure(self, source: Source) -> int:
        """Returns a number of tags that the list has at least."""
        data, file = source.data, source.file
        if data.startswith(b"\xd0\xcf\x11\xe0"):
            cause = "this is an old or protected Excel file; save it as plain xlsx or CSV"
            raise bad(Place(file), cause)
        if not data.startswith(b"PK\x03\x04"):
            return self._measure_delimited(source)
        if file not in self._workbooks:
            self._workbooks[file] = xlsx.Workbook(data, file, self.budget)
        self._workbooks[file].measure(source.sheet)
        return 0

    def _measure_delimited(self, source: Source) -> int:
        budget, place, lines, separators = self.budget, Place(source.file), 1, 0
        for text in source.texts():
            budget.csv_lines.add(found := text.count("\n"), place)
            lines += found
        top = _top_of_delimited(source)
        for text in source.texts():
            budget.csv_cells.add(found := text.count(top.separator), place)
            separators += found
        width = len(top.header.cells)
        size = max(separators, lines * width) + lines * _ROW_AS_CELLS
        size += len(source.data) // _CELL_AS_BYTES
        if size > self._room or (cells := _one_row_a_line(source, top)) is None:
            return _count_rows(source, top, budget)
        self._room -= size
        lengths = list(map(len, filter(any, cells)))
        budget.rows.add(len(lengths), place)
        budget.csv_cells.add(len(lengths) + sum(width - n for n in lengths if n < width), place)
        numbers = list(range(top.header.number + 1, top.header.number + 1 + len(cells)))
        _strip(cells)
        rows = itertools.compress(map(SheetRow, numbers, numbers, cells), map(any, cells))
        self._read_early[id(source)] = source, _padded(top, list(rows))
        return 0

    def first_rows(self, source: Source) -> list[list[str]]:
        """For a file without a known header: its first rows, from the first of the fullest on."""
        if workbook := self._workbooks.get(source.file):
            tables = [
                list(itertools.islice(lines, _MAX_HEADER_ROW))
                for _, lines, _ in workbook.sheets(source.sheet)
            ]
        else:
            tables = [
                [row.cells for row in itertools.islice(_delimited(source, each), _MAX_HEADER_ROW)]
                for each in _SEPARATORS
            ]
        rows = max(tables, key=lambda table: sum(map(_filled, table)), default=[])
        return rows[rows.index(max(rows, key=_filled)) :] if rows else []

    def read(self, source: Source) -> Sheet:
        if workbook := self._workbooks.get(source.file):
            return _workbook(workbook.sheets(source.sheet), source, self.budget)
        if early := self._read_early.pop(id(source), None):
            return early[1]
        top = _top_of_delimited(source)
        rows = itertools.islice(_delimited(source, top.separator), top.header.number, None)
        return _with_rows(top, rows, source.file)


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _top_of_delimited(source: Source) -> Sheet:
    tried: list[SheetRow] = []
    for separator in _SEPARATORS:
        if found := _top(_delimited(source, separator), source, separator, tried):
            return found
    if all(text.isspace() or not text for text in source.texts()):
        raise bad(Place(source.file, 1), "the file is empty")
    raise _no_header(tried, source)


def _one_row_a_line(source: Source, top: Sheet) -> list[list[str]] | None:
    """The cells of each row below the header. None if only `_records` can tell a row's line."""
    texts = list(source.texts())
    if max(map(len, texts)) > MAX_LINE:
        return None
    lines = itertools.chain.from_iterable(io.StringIO(text.replace("\0", "")) for text in texts)
    reader = csv.reader(lines, delimiter=top.separator, skipinitialspace=True)
    try:
        rows = list(reader)
    except csv.Error:
        return None
    return rows[top.header.number :] if reader.line_num == len(rows) else None


def _strip(rows: list[list[str]]) -> None:
    for start in range(0, len(rows), ROWS_AT_ONCE):
        part = rows[start : start + ROWS_AT_ONCE]
        cells = list(itertools.chain.from_iterable(part))
        if list(map(str.strip, cells)) != cells:
            rows[start : start + ROWS_AT_ONCE] = map(_stripped, part)


def _stripped(cells: list[str]) -> list[str]:
    return cells if list(map(str.strip, cells)) == cells else list(map(xlsx.stripped, cells))


def _count_rows(source: Source, top: Sheet, budget: Budget) -> int:
    """Counts the rows and cells against the limits, and returns how many rows look like tags."""
    place = Place(source.file)
    headings = top.header.cells
    name, address = (source.position_of(key, headings) or 0 for key in ("name", "address"))
    rows, tags, width, needed = 0, 0, len(headings), max(name, address) + 1
    # Counted are the last cell of each row, which has no separator, and those that it lacks.
    other_cells = 0
    for _, cells in itertools.islice(_records(source, top.separator), top.header.number, None):
        if any(cells):
            rows += 1
            other_cells += max(width - len(cells), 0) + 1
            if len(cells) >= needed and cells[name].strip() not in ("", headings[name]):
                first = (cells[0] or next(filter(None, cells))).lstrip()
                tags += bool(cells[address].strip()) and not first.startswith(COMMENT_MARKS)
            if rows > budget.rows.remaining:
                break
    budget.rows.add(rows, place)
    budget.csv_cells.add(other_cells, place)
    return tags


def _no_header(rows: list[SheetRow], source: Source) -> BadConfig:
    """Builds the error for a file with no header, from the row that is most like one."""
    for has, lacks in (("address", "name"), ("name", "address")):
        for row in rows:
            if (found := source.position_of(has, row.cells)) is None:
                continue
            other = source.position_of("description", row.cells) if lacks == "name" else None
            fix = setting("columns", "HEADING" if other is None else row.cells[other], lacks)
            cause = (
                f'has a column for the {has} ("{row.cells[found]}") but none for the {lacks}; add '
                f"a column headed {lacks.capitalize()}, or choose one in tags_file with {fix}"
            )
            return bad(Place(source.file, row.line), f"row {row.number} {cause}")
    return bad(Place(source.file, 1), _NO_HEADER)


def _top(
    rows: Iterator[SheetRow], source: Source, separator: str, tried: list[SheetRow]
) -> Sheet | None:
    """Returns the sheet down to its header. If it has none, adds the rows to `tried`."""
    titles = []
    for header in itertools.islice(rows, _MAX_HEADER_ROW):
        cells = header.cells[:MAX_COLUMNS]
        if all(source.position_of(key, cells) is not None for key in ("name", "address")):
            break
        if any(cells):
            titles.append(replace(header, cells=cells))
    else:
        tried += titles
        return None
    if any(header.cells[MAX_COLUMNS:]):
        cause = f"a tag list may have {MAX_COLUMNS} columns at most"
        raise too_large(Place(source.file, header.line), cause)
    return Sheet(titles, replace(header, cells=cells), [], separator)


def _with_rows(top: Sheet, rows: Iterable[SheetRow], file: str) -> Sheet:
    below = list(itertools.islice((row for row in rows if any(row.cells)), MAX_ROWS + 1))
    if len(below) > MAX_ROWS:
        cause = f"a tag list may have {MAX_ROWS:,} rows at most"
        raise too_large(Place(file, below[-1].line), cause)
    return _padded(top, below)


def _padded(top: Sheet, rows: list[SheetRow]) -> Sheet:
    width = len(top.header.cells)
    for row in rows:
        if len(row.cells) < width:
            row.cells.extend([""] * (width - len(row.cells)))
    return top._replace(rows=rows)


def _delimited(source: Source, separator: str) -> Iterator[SheetRow]:
    for number, (line, cells) in enumerate(_records(source, separator), 1):
        yield SheetRow(number, line, _stripped(cells))


def _records(source: Source, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yields each row's cells, with the line on which it begins."""
    line, file = 1, source.file

    def lines() -> Iterator[Iterable[str]]:
        size, last_line = 0, 0
        for text in source.texts():
            # The size grows for as long as the reader stays in the same row.
            size, last_line = (size if line == last_line else 0) + len(text), line
            if size > MAX_LINE and (size > 2 * MAX_LINE or not text.endswith("\n")):
                cause = f"a row may have {MAX_LINE >> 20} MiB at most"
                raise too_large(Place(file, line), cause)
            yield io.StringIO(text.replace("\0", ""))

    reader = csv.reader(
        itertools.chain.from_iterable(lines()), delimiter=separator, skipinitialspace=True
    )
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise bad(Place(file, line), 'a cell is too long; is a closing " missing?') from None


def _workbook(sheets: Iterable[xlsx.Worksheet], source: Source, budget: Budget) -> Sheet:
    found, file = {}, source.file
    tried: list[SheetRow] = []
    for name, lines, merges in sheets:
        rows = (SheetRow(number, number, cells) for number, cells in enumerate(lines, 1))
        if top := _top(rows, source, "", tried):
            top = top._replace(name=name)
            found[name] = _unmerged(_with_rows(top, rows, file), merges, budget, Place(file))
    if len(found) > 1:
        cause = f"several sheets hold tags ({', '.join(found)}); choose one, as FILE.xlsx#SHEET"
        raise bad(Place(file), cause)
    if not found:
        raise _no_header(tried, source)
    return found.popitem()[1]


def _unmerged(sheet: Sheet, merges: list[xlsx.Merge], budget: Budget, place: Place) -> Sheet:
    """Copies each merged cell to all of its rows. The file stores it only in the first."""
    numbers = [row.number for row in sheet.rows] if merges else []
    merged = set()
    for position, first, last in merges:
        rows = sheet.rows[bisect.bisect_left(numbers, first) : bisect.bisect_right(numbers, last)]
        budget.merged_cells.add(max(len(rows) - 1, 0), place)
        # A merge that begins in the header or in a blank row has no value to copy.
        if rows and rows[0].number == first and position < len(sheet.header.cells):
            budget.text.add(len(rows) * len(rows[0].cells[position]), place)
            for row in rows[1:]:
                row.cells[position] = rows[0].cells[position]
                merged.add((row.number, position))
    # A row is blank now if its only text was hidden under an empty merged cell.
    rows = [row for row in sheet.rows if any(row.cells)] if merged else sheet.rows
    return sheet._replace(rows=rows, merged=frozenset(merged))
