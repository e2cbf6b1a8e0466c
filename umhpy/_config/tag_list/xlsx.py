"""Reads the cells of an xlsx workbook as text.

calamine does the reading, ten times as fast as openpyxl. But it returns an empty cell for an error
and for a formula with no saved result, and it allocates a sheet's whole bounding rectangle. So each
sheet's XML is searched for those cases first.
"""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from umhpy._config.problems import BadConfig, Place, bad, suggest

_MAX_UNPACKED = 512 << 20
_MAX_AREA = 20_000_000
_CELL = rb"<(?:\w+:)?c "
_POSITION = rb"""\br=["']([A-Z]{1,3})(\d{1,9})["']"""
_FILLED = re.compile(_CELL + rb"[^>]*?" + _POSITION + rb"[^>/]*>")
# Up to column Z and row 699,999, a sheet cannot be too large.
_DISTANT_CELL = re.compile(rb"""r=["'][A-Z](?:[A-Z]|\d{7}|[7-9]\d{5})""")
_ERROR = re.compile(_CELL + rb"""(?=[^>]*\bt=["']e["'])([^>]*)>""")
_FORMULA = re.compile(_CELL + rb"([^>]*)>\s*<(?:\w+:)?f[ >/](.*?)</(?:\w+:)?c>", re.DOTALL)
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,9}):[A-Z]{1,3}(\d{1,9})["']""")
_HAS_RESULT = re.compile(rb"""<(?:\w+:)?v>[^<]|\bt=["']str["']""")


class UnreadableCell(str):
    """A cell that has no usable value. Its text is the reason."""


class NumberCell(str):
    """A cell that the spreadsheet holds as a number, so its point is a decimal point."""


class Merge(NamedTuple):
    """A range of merged cells: its left column (from 0), and its first and last row (from 1)."""

    position: int
    first: int
    last: int


class Worksheet(NamedTuple):
    name: str
    rows: Iterator[list[str]]
    merges: list[Merge]


def sheets(data: bytes, file: str, wanted: str | None) -> list[Worksheet]:
    """Returns the wanted sheet, or every visible sheet if none is named."""
    try:
        return _sheets(data, file, wanted)
    except (BadConfig, KeyboardInterrupt):
        raise
    except BaseException:
        # A damaged file can make the readers raise nearly anything, even a Rust panic.
        raise bad(
            Place(file), "this xlsx file is damaged or incomplete; save it again as xlsx or CSV"
        ) from None


def _sheets(data: bytes, file: str, wanted: str | None) -> list[Worksheet]:
    from python_calamine import CalamineWorkbook

    archive = zipfile.ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED:
        raise bad(Place(file), f"the unpacked workbook is larger than {_MAX_UNPACKED >> 20} MiB")
    paths = _sheet_paths(archive, hidden_too=bool(wanted))
    if wanted and wanted not in paths:
        raise bad(Place(file), f"there is no sheet {wanted}; {suggest(wanted, paths)}")
    book, found = CalamineWorkbook.from_filelike(io.BytesIO(data)), []
    for name in [wanted] if wanted else paths:
        xml = archive.read(paths[name])
        if _DISTANT_CELL.search(xml) and _area(xml) > _MAX_AREA:
            cause = (
                f"the sheet {name} spans more than {_MAX_AREA:,} cells; delete the cells far "
                "outside the list"
            )
            raise bad(Place(file), cause)
        values = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        found.append(Worksheet(name, _rows(values, _unreadable_cells(xml)), _merges(xml)))
    return found


def _sheet_paths(archive: zipfile.ZipFile, *, hidden_too: bool) -> dict[str, str]:
    """Maps each sheet's name to its path in the archive."""
    from xml.etree.ElementTree import fromstring

    targets = {
        link.get("Id"): posixpath.join("/xl", link.get("Target", ""))[1:]
        for link in fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        if link.get("Type", "").endswith("/worksheet")
    }
    return {
        sheet.attrib["name"]: targets[link]
        for sheet in fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        if hidden_too or sheet.get("state", "visible") == "visible"
        for key, link in sheet.items()
        if key.endswith("}id") and link in targets
    }


def _column(letters: bytes) -> int:
    return sum((letter - 64) * 26**place for place, letter in enumerate(reversed(letters)))


def _area(xml: bytes) -> int:
    filled = _FILLED.findall(xml) or [(b"A", b"1")]
    return max(map(_column, {letters for letters, _ in filled})) * max(int(n) for _, n in filled)


def _merges(xml: bytes) -> list[Merge]:
    return [
        Merge(_column(letters) - 1, int(first), int(last))
        for letters, first, last in _MERGE.findall(xml)
        if first != last
    ]


def _unreadable_cells(xml: bytes) -> dict[int, dict[int, UnreadableCell]]:
    """Finds error cells and formulas with no saved result, by row and column (from 0)."""
    cells = []
    if b'"e"' in xml or b"'e'" in xml:
        cells += [(found[1], "shows an error, such as #REF!") for found in _ERROR.finditer(xml)]
    if re.search(rb"<f[ >/]", xml) or re.search(rb":f[ >/]", xml):
        unsaved = "is a formula with no saved result; open and save the file in a spreadsheet"
        cells += [(f[1], unsaved) for f in _FORMULA.finditer(xml) if not _HAS_RESULT.search(f[0])]
    unreadable: dict[int, dict[int, UnreadableCell]] = {}
    for attributes, why in cells:
        ((letters, row),) = re.findall(_POSITION, attributes)
        unreadable.setdefault(int(row) - 1, {})[_column(letters) - 1] = UnreadableCell(why)
    return unreadable


def _rows(
    values: Sequence[Sequence[object]], unreadable: dict[int, dict[int, UnreadableCell]]
) -> Iterator[list[str]]:
    for number, row in enumerate(values):
        cells = [value.strip() if isinstance(value, str) else _text(value) for value in row]
        for column, cell in unreadable.get(number, {}).items():
            cells += [""] * (column + 1 - len(cells))
            cells[column] = cell
        yield cells


def _text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, int | float):
        return UnreadableCell(
            "has been turned into a date or time; format it as text, and retype it"
        )
    return str(int(value)) if value % 1 == 0 else NumberCell(f"{value:.15g}")
