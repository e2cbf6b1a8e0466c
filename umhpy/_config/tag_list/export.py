"""Writes a tag list that reads back the same, and is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Mapping

from umhpy._plugin.driver import Value

# A spreadsheet would run such a cell as a formula. An apostrophe before it keeps it text.
_FORMULA = re.compile(r"'*[=+@\t\r-]")


def unescape_formula(cell: str) -> str:
    """Removes the apostrophe that `as_cell` puts before text that looks like a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def as_cell(value: Value) -> str:
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return str(value).lower()


def as_csv(tags: Mapping[str, Mapping[str, Value]]) -> bytes:
    columns = list(dict.fromkeys(key for keys in tags.values() for key in keys))
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["name", *columns])
    for name, keys in tags.items():
        writer.writerow([as_cell(name), *(as_cell(keys.get(column, "")) for column in columns)])
    # Without a byte order mark, Excel reads the file in the local code page.
    return text.getvalue().encode("utf-8-sig", "replace")
