"""Sorting a sheet's rows into tags, problems and notes."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from umhpy._config.problems import Place, Problem
from umhpy._config.tag_list import column_warnings
from umhpy._config.tag_list.cells import NOTHING, table_of_function
from umhpy._config.tag_list.columns import FOR_DISPLAY, Header, SheetColumn
from umhpy._config.tag_list.keys import BadCell, RowReader
from umhpy._config.tag_list.sheets import Sheet, SheetRow
from umhpy._config.tag_list.xlsx import UnreadableCell

_COMMENT = ("#", "//", ";")
# The settings of `addressing` that go with each hint of the address column.
_ADDRESSING = {"zero-based": ("zero-based", None), "one-based": ("one-based", "modicon")}


class ListedTag(NamedTuple):
    name: str
    keys: dict[str, Any]
    place: Place
    row: int
    #: The heading of the column that each key comes from.
    headings: Mapping[str, str]

    def where(self, key: str) -> str:
        heading = self.headings.get(key) or self.headings["address"]
        return f'row {self.row} ({self.name[:60]}), column "{heading}"'


class TagList:
    """Every row ends up in `tags`, `problems` or `notes`."""

    def __init__(self, sheet: Sheet, file: str, keys: Collection[str]) -> None:
        self.tags: list[ListedTag] = []
        self.problems: list[Problem] = []
        self.notes: list[Problem] = []
        self._file = file
        self._sheet = sheet
        self._header = header = Header(sheet.header.cells, keys)
        self._columns = header.columns
        self._devices: set[str] = set()
        if not {"name", "address"} <= header.columns.keys():
            self._complain(sheet.header, None, "the name or the address column begins with #")
            return
        if self._function_is_prose():
            header.unused.append(header.columns.pop("function"))
        self._width = len(sheet.header.cells)
        self._reader = RowReader(sheet, header, keys)
        self._tag_rows: list[SheetRow] = []
        for title in sheet.titles:
            self._note(title, "is above the header, and is taken for a title")
        for row in sheet.rows:
            self._read(row)
        self._check_columns(sheet._replace(rows=self._tag_rows))

    def conflicts(self, connection: object) -> Iterator[Problem]:
        """Where the list says other things of the device than a bridge's connection does."""
        header, unit = self._sheet.header, getattr(connection, "unit_id", None)
        if unit is not None and len(self._devices) == 1 and self._devices != {str(unit)}:
            cause = (
                f"says {min(self._devices)[:20]}, but the bridge's unit_id is {unit}; "
                "correct one, or put # before the heading"
            )
            yield self._problem(header, self._columns["device"], cause)
        column = self._columns.get("address")
        if column and column.hint in _ADDRESSING:
            fitting = _ADDRESSING[column.hint]
            if getattr(connection, "addressing", column.hint) not in fitting:
                yield self._problem(header, column, f"needs `addressing: {column.hint}`")

    def _problem(self, row: SheetRow, column: SheetColumn | None, cause: str) -> Problem:
        where = f'row {row.number}, column "{column.heading}"' if column else f"row {row.number}"
        return Problem(Place(self._file, row.line), f"{where}: {cause}")

    def _complain(self, row: SheetRow, column: SheetColumn | None, cause: str) -> None:
        self.problems.append(self._problem(row, column, cause))

    def _note(self, row: SheetRow, text: str) -> None:
        self.notes.append(Problem(Place(self._file, row.line), f"row {row.number} {text}"))

    def _function_is_prose(self) -> bool:
        """A column headed only Function may say what each value is for."""
        column = self._columns.get("function")
        if not column or column.heading.lower() != "function":
            return False
        return not any(map(_is_function, set(self._sheet.cells(column))))

    def _read(self, row: SheetRow) -> None:
        if "\n" in "".join(row.cells) and any(map(self._swallows_rows, row.cells)):
            self._complain(row, None, 'a cell runs on into the next rows; is a closing " missing?')
        elif why := self._why_no_tag(row):
            self._note(row, why)
        elif len(row.cells) > self._width and any(row.cells[self._width :]):
            quote = f"a cell that holds {self._sheet.separator!r} needs quotes around it"
            self._complain(row, None, f"it has more cells than the header; {quote}")
        else:
            self._tag_rows.append(row)
            try:
                keys = self._reader.keys(row.cells)
            except BadCell as fault:
                self._complain(row, fault.column, fault.cause)
            else:
                name, place = keys.pop("name"), Place(self._file, row.line)
                self.tags.append(ListedTag(name, keys, place, row.number, self._reader.headings))

    def _why_no_tag(self, row: SheetRow) -> str | None:
        cells, sheet = row.cells, self._sheet
        first = cells[0] or next(filter(None, cells))
        name, address = self._columns["name"].position, self._columns["address"].position
        if cells[name] == sheet.header.cells[name] and cells[: self._width] == sheet.header.cells:
            return "repeats the header"
        if first.startswith(_COMMENT) and not isinstance(first, UnreadableCell):
            return "is taken for a comment"
        if cells[name] and cells[address]:
            is_continued = sheet.merged and self._only_continues(row)
            return "is merged with the row above, and adds no tag" if is_continued else None
        is_alone = len(cells) - cells.count("") == 1
        if is_alone and " " in first and self._width > 2 and not (address and cells[address]):
            return "has only text, and is taken for a heading or a remark"
        if row is sheet.rows[0] and not (cells[name] or cells[address]):
            return "has no name and no address, and is taken for part of the header"
        return None

    def _only_continues(self, row: SheetRow) -> bool:
        return all(
            (row.number, column.position) in self._sheet.merged or not row.cells[column.position]
            for meaning, column in self._columns.items()
            if meaning == "name" or meaning not in FOR_DISPLAY
        )

    def _swallows_rows(self, cell: str) -> bool:
        separator, later_lines = self._sheet.separator, cell.split("\n")[1:]
        return bool(separator) and any(n.count(separator) >= self._width - 1 for n in later_lines)

    def _check_columns(self, sheet: Sheet) -> None:
        """`sheet` has only the rows that are meant as tags."""
        if unused := [f'"{c.heading}"' for c in self._header.unused if any(sheet.cells(c))]:
            self._note(sheet.header, f"has columns that are passed over: {', '.join(unused)}")
        for column, advice, harmless in self._header.unwelcome:
            blank = NOTHING | harmless
            if row := next((r for r in sheet.rows if r.cells[column.position] not in blank), None):
                self._complain(row, column, advice)
        if device := self._columns.get("device"):
            self._devices = {_device(cell) for cell in set(sheet.cells(device)) - NOTHING}
            if len(self._devices) > 1:
                cause = "names several devices; each needs a bridge and a list"
                self._complain(sheet.header, device, cause)
        addresses = [tag.keys["address"] for tag in self.tags]
        for column, cause in column_warnings.about_columns(sheet, self._columns, addresses):
            self._complain(sheet.header, column, cause)
        causes = column_warnings.about_addresses(addresses)
        for tag in self.tags if causes else ():
            if doubt := causes.get(tag.keys["address"]):
                self.problems.append(Problem(tag.place, f"{tag.where('address')}: {doubt}"))


def _is_function(cell: str) -> bool:
    """Whether it holds nothing but function codes, or their names."""
    words = r"(?i)\b(read|write|holding|input|discrete|status|registers?|coils?|or|and)\b"
    if not re.fullmatch(r"(?i)[\W\dxfch]*", re.sub(words, "", cell)):
        return False
    try:
        table_of_function(cell)
    except ValueError:
        return any(map(str.isdigit, cell))
    return True


def _device(cell: str) -> str:
    if found := re.fullmatch(r"(?i)([0-9]{1,9})(?:[.,]0+)?|0x([0-9a-f]{1,8})", cell):
        return str(int(found[1]) if found[1] else int(found[2], 16))
    return cell
