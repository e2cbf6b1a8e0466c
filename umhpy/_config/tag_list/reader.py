"""Reads a sheet, and sorts its rows into tags, problems and notes."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from pathlib import PurePath
from typing import Any

from umhpy._config.limits import check_problem_count
from umhpy._config.problems import Place, Problem
from umhpy._config.tag_list import ambiguities, suspicions, units_row
from umhpy._config.tag_list.cells import EMPTY_CELLS
from umhpy._config.tag_list.columns import (
    DISPLAY_ONLY,
    Header,
    SheetColumn,
    how_to_ignore,
    how_to_read,
)
from umhpy._config.tag_list.rows import FROM_DEFAULTS, BadCell, Keys, RowReader
from umhpy._config.tag_list.selection import Selection
from umhpy._config.tag_list.settings_check import check_settings
from umhpy._config.tag_list.sheets import (
    COMMENT_MARKS,
    ROWS_AT_ONCE,
    Remark,
    Sheet,
    SheetRow,
    Source,
)
from umhpy._config.tag_list.xlsx import UnreadableCell
from umhpy._config.tags_file import ListUse, setting
from umhpy._config.text import detect_encoding
from umhpy._util.text import count

# Each bridge that uses the list keeps its notes.
_MAX_NOTES = 200
_COMMENT_LINES = tuple(f"\n{mark}" for mark in COMMENT_MARKS)
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])")
# Words of western languages have few letters with accents in a row.
_NOT_WESTERN = re.compile(rb"[\x80-\xff]{4}|(?:[\x81-\x9f][\x40-\xfc]){3}")


@dataclass(slots=True)
class ListedTag:
    """One row of a tag list, converted to keys but not yet validated."""

    name: str
    keys: dict[str, Any]
    file: str
    row: SheetRow
    #: The heading of the column that each key comes from.
    headings: Mapping[str, str]

    @property
    def place(self) -> Place:
        return Place(self.file, self.row.line)

    def where(self, key: str) -> str:
        """Names the row and column that `key` came from, for an error message."""
        heading = self.headings.get(key) or self.headings["address"]
        source = f"defaults.{key}" if heading == FROM_DEFAULTS else f'column "{heading}"'
        return f"row {self.row.number} ({self.name[:60]}), {source}"

    def how_to_exclude(self) -> str:
        return _how_to_exclude(self.headings["name"], self.name)


def _is_comment(row: SheetRow) -> bool:
    first = row.cells[0] or next(filter(None, row.cells))
    return first.startswith(COMMENT_MARKS) and not isinstance(first, UnreadableCell)


def _how_to_exclude(heading: str, cell: str) -> str:
    return f"; to leave this row out, set {setting('exclude', heading, cell)}"


class TagList:
    """The contents of one tag list. Every row ends up in `tags`, `problems` or `notes`."""

    def __init__(self, sheet: Sheet, source: Source, use: ListUse, keys: Collection[str]) -> None:
        """`keys` are those that a tag can have. Raises BadConfig if a setting does not fit."""
        #: Each tag's name, and where its keys are in `keys`. Equal rows may share their keys.
        self.names: list[str] = []
        self.positions: list[int] = []
        self.keys: list[Keys] = []
        self._rows: list[SheetRow] = []
        self._position_of: dict[tuple[str, ...], int] = {}
        self.problems: list[Problem] = []
        self.notes: list[Problem] = []
        #: What is read in one way, but could be meant in another.
        self.warnings: list[Problem] = []
        self.is_numbered = use.settings.names == "numbered"
        self._file, rules = source.file, source.rules
        self._unlisted = self._left_out = 0
        self._sheet = sheet
        self._chosen = {**sheet.meanings, **source.chosen}
        self._header = header = Header(sheet.header.cells, keys, rules, self._chosen)
        #: Whether a `scale_tag` may be given as `@` and an address.
        self.has_references = "scale_tag" in header.columns
        self._values: Mapping[str, set[str]] = {}
        self._labels = [f"{PurePath(source.file).stem} {sheet.name}".strip(), sheet.format]
        # For each problem and warning of the format: the first row that has it, and how many do.
        self._remarked: dict[Remark, tuple[SheetRow, int]] = {}
        # A bridge keeps its notes while the list is unchanged, so they give no line of the config.
        unused = check_settings(use, sheet.header.cells, header, keys)
        self.notes += (Problem(Place(self._file, sheet.header.line), note) for note in unused)
        if not {"name", "address"} <= header.columns.keys():
            self._add_problem(
                sheet.header,
                None,
                "the name and address columns cannot be ignored; remove the # before the heading",
            )
            return
        for title in sheet.titles:
            self._skip(title, "is skipped, because it is above the header")
        if sheet.is_table and sheet.rows and units_row.is_units_row(sheet.rows[0].cells, header):
            self._take_units_row(source, keys)
            sheet, header = self._sheet, self._header
        self._columns = header.columns
        for meaning, rule in rules.items():
            column = header.columns.get(meaning)
            is_guessed = column and not column.is_chosen
            if column and is_guessed and not rule.matches(column.heading, set(sheet.cells(column))):
                header.ignore(meaning)
        self._width = len(sheet.header.cells)
        self._selection = Selection(use, sheet.header.cells)
        self._reader = RowReader(sheet, header, keys, use.settings)
        self._values = self._reader.values
        self._tag_rows: list[SheetRow] = []
        self._name_at, self._address_at = (self._columns[k].position for k in ("name", "address"))
        is_plain = self._selection.is_everything and not (sheet.remarks or sheet.merged)
        for start in range(0, len(sheet.rows), ROWS_AT_ONCE):
            rows = sheet.rows[start : start + ROWS_AT_ONCE]
            if is_plain and self._take_all(rows):
                continue
            for row in rows:
                if is_plain and self._is_ordinary(row.cells):
                    self._take(row)
                else:
                    self._read(row)
        self._check_columns(sheet._replace(rows=self._tag_rows), keys)
        self._check_encoding(source)
        self._report_remarks()
        if self._left_out:
            text = f"`where` and `exclude` leave out {count(self._left_out, 'row')}"
            is_all = not (self._tag_rows or self.problems)
            (self.problems if is_all else self.notes).append(Problem(Place(self._file), text))
        if self._unlisted:
            self.notes.append(
                Problem(Place(self._file), f"skipped {count(self._unlisted, 'more row')}")
            )

    @cached_property
    def tags(self) -> list[ListedTag]:
        return [
            ListedTag(name, dict(self.keys[position]), self._file, row, self._reader.headings)
            for name, position, row in zip(self.names, self.positions, self._rows, strict=True)
        ]

    @property
    def layout(self) -> tuple[Sheet, Header]:
        """Its rows, and how its columns were understood."""
        return self._sheet, self._header

    @property
    def why_empty(self) -> str:
        if self._sheet.is_table:
            return "there is no tag below the header"
        return "it has no tag" + "".join(f"; {note.cause}" for note in self.notes[:1])

    def _take_units_row(self, source: Source, keys: Collection[str]) -> None:
        row, *rest = self._sheet.rows
        self._sheet = sheet = self._sheet._replace(rows=rest)
        units = units_row.units(row.cells)
        self._header = Header(sheet.header.cells, keys, source.rules, self._chosen, units)
        self._note(row, "is skipped as part of the header, because it has no name and no address")
        meanings = {column.position: meaning for meaning, column in self._header.columns.items()}
        for column in self._header.unclear_units:
            fix = how_to_read(column, meanings.get(column.position, "ignore"))
            cause = f'"{units[column.position][:40]}" is not understood; if it changes nothing, set'
            self.warnings.append(self._problem(row, column, f"{cause} {fix}"))

    def check_missing_keys(self, connection: object) -> tuple[list[Problem], list[Problem]]:
        """The problems and the warnings that the driver has about keys that the rows lack."""
        problems, warnings, place = [], [], Place(self._file, self._sheet.header.line)
        for key, rule in self._header.rules.items():
            rows = (each for each in map(self.keys.__getitem__, self.positions) if key not in each)
            try:
                if warning := rule.check_missing(self._labels, rows, connection):
                    warnings.append(Problem(place, warning))
            except ValueError as error:
                problems.append(Problem(place, str(error)))
        return problems, warnings

    def conflicts(self, connection: object) -> Iterator[Problem]:
        """Yields what the driver finds when it checks the list against a bridge's connection."""
        for meaning, rule in self._header.rules.items():
            if meaning in self._values:
                column = self._columns[meaning]
                try:
                    rule.check(self._values[meaning], column.hint, connection)
                except ValueError as error:
                    fix = f"; to ignore the column, set {how_to_ignore(column)}"
                    fix = fix if meaning != "address" else ""
                    yield self._problem(self._sheet.header, column, f"{error}{fix}")

    def _problem(self, row: SheetRow, column: SheetColumn | None, cause: str) -> Problem:
        # The header that a format has made up has the number 0.
        parts = (row.number and f"row {row.number}", column and f'column "{column.heading}"')
        where = ", ".join(part for part in parts if part)
        return Problem(Place(self._file, row.line), f"{where}: {cause}")

    def _add_problem(self, row: SheetRow, column: SheetColumn | None, cause: str) -> None:
        self.problems.append(self._problem(row, column, cause))
        check_problem_count(self.problems)

    def _note(self, row: SheetRow, text: str) -> None:
        # The one note on the header is about ignored columns, so it is never left out.
        if len(self.notes) < _MAX_NOTES or row is self._sheet.header:
            self.notes.append(Problem(Place(self._file, row.line), f"row {row.number} {text}"))
        else:
            self._unlisted += 1

    def _skip(self, row: SheetRow, reason: str) -> None:
        self._note(row, reason)
        if _SPREADSHEET_ERROR.fullmatch(row.cells[0]) and len(self.warnings) < _MAX_NOTES:
            fix = setting("exclude", self._sheet.header.cells[0], row.cells[0])
            cause = "is skipped, because it begins with a spreadsheet's error; to accept that, set"
            self.warnings.append(self._problem(row, None, f"{cause} {fix}"))
        if len(self._labels) < _MAX_NOTES and row.cells.count("") >= len(row.cells) - 2:
            self._labels.append(" ".join(filter(None, row.cells))[:200])

    def _refuse_row(self, row: SheetRow, column: SheetColumn | None, cause: str) -> None:
        """The first refusal of a list says how to do without a row."""
        for key in () if self.problems else ("name", "address"):
            if cell := row.cells[self._columns[key].position]:
                cause += _how_to_exclude(self._columns[key].heading, cell)
                break
        self._add_problem(row, column, cause)

    def _is_ordinary(self, cells: list[str]) -> bool:
        """A quick test that most rows pass. `_read` would have no reason to leave them out."""
        first, name = cells[0], cells[self._name_at]
        return (
            len(cells) == self._width
            and bool(first and name and cells[self._address_at])
            and not first.startswith(COMMENT_MARKS)
            and name != self._sheet.header.cells[self._name_at]
            and "\n" not in "".join(cells)
        )

    def _are_ordinary(self, columns: Sequence[Sequence[str]]) -> bool:
        """`_is_ordinary` for all rows of these columns."""
        first, names = columns[0], columns[self._name_at]
        return (
            all(map(all, (first, names, columns[self._address_at])))
            and not any(map("\n".join(["", *first]).__contains__, _COMMENT_LINES))
            and self._sheet.header.cells[self._name_at] not in names
            and not any("\n" in "".join(cells) for cells in columns)
        )

    def _take_all(self, rows: list[SheetRow]) -> bool:
        """Takes the rows column by column, which is faster. It takes none unless all are tags."""
        cells = [row.cells for row in rows]
        if {*map(len, cells)} != {self._width}:
            return False
        columns, known = list(zip(*cells, strict=True)), self._position_of
        if not (self._are_ordinary(columns) and (own := self._reader.cells_of_keys(columns))):
            return False
        new = dict.fromkeys(filterfalse(known.__contains__, own))
        cells_of = dict(zip(own, cells, strict=True)) if new else {}
        try:
            converted = [self._reader.keys(cells_of[each]) for each in new]
        except BadCell:
            return False
        for each, keys in zip(new, converted, strict=True):
            del keys["name"]
            known[each] = len(self.keys)
            self.keys.append(keys)
        self.names += columns[self._name_at]
        self.positions += map(known.__getitem__, own)
        self._rows += rows
        self._tag_rows += rows
        return True

    def _read(self, row: SheetRow) -> None:
        selection = None if self._selection.is_everything else self._selection
        remark = self._sheet.remarks.get(row.number)
        if "\n" in "".join(row.cells) and any(map(self._contains_whole_rows, row.cells)):
            self._add_problem(
                row, None, 'a cell runs on into the next rows; is a closing " missing?'
            )
        elif selection and selection.excludes(row.cells):
            self._left_out += 1
        elif remark and (remark.problem or remark.skip) and not self._is_commented_out(row):
            self._leave_out(row, remark)
        elif self._sheet.is_table and (reason := self._reason_to_skip(row)):
            self._skip(row, reason)
        elif len(row.cells) > self._width and any(row.cells[self._width :]):
            quote = f"a cell that holds {self._sheet.separator!r} needs quotes around it"
            self._refuse_row(row, None, f"it has more cells than the header; {quote}")
        elif selection and not selection.takes(row.cells):
            self._left_out += 1
        else:
            if remark:
                self._count_remark(row, remark)
            self._take(row)

    def _take(self, row: SheetRow) -> None:
        self._tag_rows.append(row)
        try:
            keys = self._reader.keys(row.cells)
        except BadCell as error:
            self._refuse_row(row, error.column, error.cause)
        else:
            self.names.append(keys.pop("name"))
            self.positions.append(len(self.keys))
            self.keys.append(keys)
            self._rows.append(row)

    def _is_commented_out(self, row: SheetRow) -> bool:
        return self._sheet.is_table and _is_comment(row)

    def _leave_out(self, row: SheetRow, remark: Remark) -> None:
        name = row.cells[self._columns["name"].position][:60]
        is_incomplete = remark.problem and not self._sheet.is_table
        if not (self._selection.may_take if is_incomplete else self._selection.takes)(row.cells):
            self._left_out += 1
        elif remark.skip:
            self._note(row, f"({name}) is skipped, because {remark.skip}")
        else:
            self._count_remark(row, Remark(problem=remark.problem))

    def _count_remark(self, row: SheetRow, remark: Remark) -> None:
        first, times = self._remarked.get(remark, (row, 0))
        self._remarked[remark] = first, times + 1

    def _report_remarks(self) -> None:
        for remark, (row, times) in self._remarked.items():
            name = row.cells[self._columns["name"].position][:60]
            rows = f"{name} and {count(times - 1, 'more row')}" if times > 1 else name
            if remark.problem and times == 1:
                self._refuse_row(row, None, f"{rows}: {remark.problem}")
            elif remark.problem:
                self._add_problem(row, None, f"{rows}: {remark.problem}")
            elif len(self.warnings) < _MAX_NOTES:
                self.warnings.append(self._problem(row, None, f"{rows}: {remark.warning}"))

    def _reason_to_skip(self, row: SheetRow) -> str | None:
        cells, sheet = row.cells, self._sheet
        first = cells[0] or next(filter(None, cells))
        name, address = self._name_at, self._address_at
        if cells[name] == sheet.header.cells[name] and cells[: self._width] == sheet.header.cells:
            return "is skipped, because it repeats the header"
        if _is_comment(row):
            return "is skipped as a comment"
        if cells[name] and cells[address]:
            is_continued = sheet.merged and self._continues_row_above(row)
            return "is skipped, because it is merged with the row above" if is_continued else None
        is_alone = len(cells) - cells.count("") == 1
        if is_alone and " " in first and self._width > 2 and not (address and cells[address]):
            return "is skipped as a heading or remark, because it has only one cell of text"
        return None

    def _continues_row_above(self, row: SheetRow) -> bool:
        return all(
            (row.number, column.position) in self._sheet.merged or not row.cells[column.position]
            for meaning, column in self._columns.items()
            if meaning == "name" or meaning not in DISPLAY_ONLY
        )

    def _contains_whole_rows(self, cell: str) -> bool:
        if not self._sheet.is_table:
            return False
        separator, later_lines = self._sheet.separator, cell.split("\n")[1:]
        return bool(separator) and any(n.count(separator) >= self._width - 1 for n in later_lines)

    def _check_encoding(self, source: Source) -> None:
        is_guessed = not source.encoding and self._sheet.separator
        if not (is_guessed and detect_encoding(source.data) == "windows-1252"):
            return
        if found := _NOT_WESTERN.search(source.data, 0, 1 << 20):
            cause = (
                f'is read as Windows-1252, which gives "{found[0].decode("cp1252", "replace")}"; '
                "name the file's encoding in tags_file, as in `encoding: gbk` or `windows-1251`"
            )
            line = source.data.count(b"\n", 0, found.start()) + 1
            self.warnings.append(Problem(Place(self._file, line), cause))

    def _refuse_several_devices(self, sheet: Sheet, column: SheetColumn) -> None:
        fix = setting("where", column.heading, next(filter(None, sheet.cells(column))))
        cause = f"names several devices; give each its own bridge, and pick its rows with {fix}"
        self._add_problem(sheet.header, column, cause)

    def _check_columns(self, sheet: Sheet, keys: Collection[str]) -> None:
        """Checks whole columns. `sheet` has only the rows that are meant to be tags."""
        if ignored := [f'"{c.heading}"' for c in self._header.ignored if any(sheet.cells(c))]:
            self._note(sheet.header, f"has columns that are ignored: {', '.join(ignored)}")
        for column, reason, harmless in self._header.refused:
            blank = EMPTY_CELLS | harmless
            if row := next((r for r in sheet.rows if r.cells[column.position] not in blank), None):
                self._add_problem(row, column, reason)
        if len(self._values.get("device", ())) > 1:
            self._refuse_several_devices(sheet, self._columns["device"])
        if sheet.device_column in sheet.header.cells:
            heading = str(sheet.device_column)
            device = SheetColumn(sheet.header.cells.index(heading), heading.removeprefix("#"))
            if len(set(sheet.cells(device))) > 1:
                self._refuse_several_devices(sheet, device)
        addresses = list(map([each["address"] for each in self.keys].__getitem__, self.positions))
        untyped = () if "type" in self._reader.headings else addresses
        header = self._header
        for column, cause in ambiguities.in_columns(sheet, self._columns, header.ignored, untyped):
            self._add_problem(sheet.header, column, cause)
        for column, cause in suspicions.in_columns(sheet, header, keys, self._selection.positions):
            self.warnings.append(self._problem(sheet.header, column, cause))
        causes = ambiguities.in_addresses(addresses)
        for tag in self.tags if causes else ():
            if reason := causes.get(tag.keys["address"], ""):
                self.problems.append(Problem(tag.place, f"{tag.where('address')}: {reason}"))
