"""Turning rows into lines of JSON or CSV."""

import json
import re
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple

from umhpy.plugin import Value

# A spreadsheet would take text that starts like this for a formula, number, date or boolean.
# Text that starts with an apostrophe gets one too, so that a reader can always remove one.
_NEEDS_APOSTROPHE = re.compile(
    r"\s*[=+@'#\uff1d\uff0b\uff0d\uff20-]|\W*\d|\s*(?:true|false)\s*$"
    r"|\s*(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\W*\d",
    re.IGNORECASE,
)
# A spreadsheet keeps 15 digits of a number, and would show the rest as zeros.
_FIRST_INEXACT = 10**15
_to_json = json.JSONEncoder(separators=(",", ":"), default=dict, check_circular=False).encode


class Row(NamedTuple):
    kind: Literal["sample", "removal", "record"]
    timestamp_ms: int
    location: str
    bridge: str
    name: str
    value: Value | Mapping[str, Value] | None = None
    unit: str | None = None
    quality: str | None = None
    reason: str | None = None
    id: str | None = None


class Format(NamedTuple):
    suffix: str
    header: bytes
    #: What ends each line. It occurs nowhere else, so it shows where a torn line begins.
    line_end: bytes
    encode: Callable[[Row], bytes]


def _json_line(row: Row) -> bytes:
    keys = {key: cell for key, cell in zip(Row._fields, row, strict=True) if cell is not None}
    return _to_json(keys).encode() + b"\n"


def _csv_line(row: Row) -> bytes:
    value = _cell(row.value) if not isinstance(row.value, str) else _text_cell(row.value)
    names, notes = map(_name_cell, row[2:5]), map(_name_cell, row[6:])
    cells = [_time_cell(row.timestamp_ms), row.kind, str(row.timestamp_ms), *names, value, *notes]
    return ",".join(cells).encode(errors="replace") + b"\r\n"


def _cell(value: bool | int | float | Mapping[str, Value] | None) -> str:
    if value is None:
        return ""
    if isinstance(value, int) and abs(value) >= _FIRST_INEXACT:
        return _text_cell(str(value))
    return str(value).lower() if isinstance(value, int | float) else _text_cell(_to_json(value))


def _text_cell(text: str) -> str:
    apostrophe = "'" if _NEEDS_APOSTROPHE.match(text) else ""
    # Only the end of a row may be CR LF, and many programs stop reading at a NUL.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\0", "\ufffd")
    return '"' + apostrophe + text.replace('"', '""') + '"'


@lru_cache(maxsize=16_384)
def _name_cell(text: str | None) -> str:
    return _text_cell(text) if text else ""


@lru_cache(maxsize=64)
def _time_cell(timestamp_ms: int) -> str:
    try:
        time = datetime(1970, 1, 1) + timedelta(milliseconds=timestamp_ms)
    except OverflowError:
        # A device's clock can give any time at all.
        return ""
    return time.isoformat(timespec="milliseconds") + "Z"


# Without the byte order mark, Excel takes the file to be in the local code page.
_CSV_HEADER = ",".join(["time", *Row._fields]).encode("utf-8-sig") + b"\r\n"
FORMATS = {
    "jsonl": Format(".jsonl", b"", b"\n", _json_line),
    "csv": Format(".csv", _CSV_HEADER, b"\r\n", _csv_line),
}
