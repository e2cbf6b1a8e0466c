"""From the text of one cell to the value of a key. Each function raises ValueError with why not."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

from umhpy._config.tag_list.export import unguarded
from umhpy._config.tag_list.numbers import Numbers, ungrouped
from umhpy._config.tag_list.xlsx import NumberCell

NOTHING = frozenset({"", "-", "--", "---", "\u2013", "\u2014", "n/a", "N/A"})
RANGE_ENDS = ("raw_low", "raw_high", "scaled_low", "scaled_high")
SWITCHES = ("negate", "clamp_low", "clamp_high")
LIMITS = ("write_min", "write_max")
NUMERIC = ("scale", "offset", "deadband", "divider", "scaling", *RANGE_ENDS, *LIMITS)

_YES, _NO = {"1", "true", "yes", "x"}, {"0", "false", "no"}
_WITH_BIT = re.compile(r"(\d+)[.,](\d{1,2})")
_HEX_ADDRESS = re.compile(r"([a-z_ ]+: *|[134]x:?)?(?:0x)?([0-9a-f]+)h?(?:[.,](\d{1,2}))?")
_FUNCTION_CODE = re.compile(r"(?:\b|(?<=fc))(?:0x)?(\d{1,2}|0f)h?\b")
_READS = {"1": "coil", "2": "discrete", "3": "holding", "4": "input"}
# In decimal and in hex, since manuals write both without saying which.
_WRITES = dict.fromkeys(("5", "15", "f"), "coil") | dict.fromkeys(
    ("6", "16", "10", "22", "23", "17"), "holding"
)
_TABLE_WORDS = {
    "coil": "coil",
    "discrete": "discrete|input ?status|^di$",
    "holding": "holding|^hr$",
    "input": "input|^ir$",
}


def converter(meaning: str, hint: str, numbers: Numbers) -> Callable[[str], Any]:
    """What reads the cells of one column."""
    if meaning == "address":
        return partial(address, hint)
    if meaning in ("name", "description"):
        return unguarded
    by_meaning: dict[str, Callable[[str], Any]] = {
        **dict.fromkeys(NUMERIC, numbers.plain),
        **dict.fromkeys(LIMITS, lambda cell: _number(numbers.plain(cell))),
        **dict.fromkeys(SWITCHES, _switch),
        **dict.fromkeys(("bit", "bits", "array"), _whole),
        "length": partial(_registers, hint),
        "interval": partial(_interval, hint),
        "invalid": partial(_invalid, hint),
        "enum": _enum,
        "function": table_of_function,
        "write_mode": str.lower,
    }
    convert = by_meaning.get(meaning, str)
    # Most columns hold few different cells. A Number equals its text, but is read otherwise.
    return lru_cache(maxsize=1024, typed=True)(lambda cell: convert(unguarded(cell)))


def address(hint: str, cell: str) -> str:
    if hint != "hex" and cell.isdigit():
        return cell
    if isinstance(cell, NumberCell) and cell.endswith(".1"):
        raise ValueError(
            "as a number this is bit 1 or bit 10; format the cell as text, and type it anew"
        )
    cell = unguarded(str(cell))
    if hint == "hex":
        return _hex_address(cell)
    if found := _WITH_BIT.fullmatch(cell):
        return f"{found[1]}.{found[2]}"
    return ungrouped(cell) or cell


def _hex_address(cell: str) -> str:
    if not (found := _HEX_ADDRESS.fullmatch(cell.lower())):
        raise ValueError("must be a hex address, such as 001A, or 001A.3 for a bit")
    table, digits, bit = found.groups("")
    # Not 0x0010, which under Modicon addressing is coil 10.
    return f"{table}0{digits.lstrip('0')}h" + (f".{bit}" if bit else "")


def agree(one: str, other: str) -> bool:
    """Whether two columns for one key say the same, if only in different bases."""
    if one.casefold() == other.casefold():
        return True
    try:
        return _integer(one.lower()) == _integer(other.lower())
    except ValueError:
        return False


def _integer(text: str) -> int:
    return int(text.removesuffix("h"), 10 if text.isdigit() else 16)


def table_named(cell: str) -> str | None:
    found = (table for table, words in _TABLE_WORDS.items() if re.search(words, cell.lower()))
    return next(found, None)


def table_of_function(cell: str) -> str:
    """The table that Modbus function codes lead to. Empty if the device has the value in two."""
    codes = {code.lstrip("0") for code in _FUNCTION_CODE.findall(cell.lower())}
    if not codes and (table := table_named(cell)):
        return table
    if not codes or not codes <= _READS.keys() | _WRITES.keys():
        raise ValueError("must be a function code that reads: 01, 02, 03 or 04")
    tables = {_READS[code] for code in codes & _READS.keys()} or {_WRITES[code] for code in codes}
    if tables == {"holding", "input"}:
        return ""
    if len(tables) > 1:
        raise ValueError("names the functions of several tables; leave the one to read with")
    return tables.pop()


def _number(text: str) -> str:
    if not re.fullmatch(r"[-+]?[\d.][\d.eE+/-]*", text):
        raise ValueError("must be a number")
    return text


def _whole(cell: str) -> str:
    return re.sub(r"[.,]0+$", "", cell)


def _switch(cell: str) -> bool:
    word = _whole(cell).lower()
    if word not in _YES | _NO:
        raise ValueError("must be 1 or 0")
    return word in _YES


def _registers(hint: str, cell: str) -> str:
    cell = _whole(cell)
    if hint not in ("bytes", "bits"):
        return cell
    if not re.fullmatch(r"[0-9]{1,9}", cell):
        raise ValueError(f"must be a whole number of {hint}")
    bits = int(cell) * (8 if hint == "bytes" else 1)
    if bits % 8 and bits != 1:
        raise ValueError("is no whole number of bytes; a bit field needs a column headed bits")
    return str((bits + 15) // 16)


def _interval(hint: str, cell: str) -> str:
    if hint == "ms":
        cell = ungrouped(cell) or cell
    return cell.replace(",", ".") + (hint if cell[-1].isdigit() else "")


def _invalid(hint: str, cell: str) -> str:
    if hint == "hex":
        return re.sub(r"(?i)\b(?:0x)?([0-9a-f]+)h?\b", r"0x\1", cell)
    cell = cell.replace("\u2212", "-")
    # A spreadsheet with decimal commas makes this of -999.9.
    return cell.replace(",", ".") if re.fullmatch(r"-?\d+,\d{1,2}", cell) else cell


def _enum(cell: str) -> dict[str, str]:
    entries = filter(None, map(str.strip, re.split(r"[;|\n]", cell)))
    pairs = [re.split(r" *[=:] *", entry, maxsplit=1) for entry in entries]
    if any(len(pair) != 2 or re.search(r", *\d+ *[=:]", pair[1]) for pair in pairs):
        raise ValueError("must be like 0=off; 1=on")
    return dict(pairs)
