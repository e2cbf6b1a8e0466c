"""Converts the cells of one row to a tag's keys, as they would be written in the config file."""

import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

from umhpy._config.tag_list import cells
from umhpy._config.tag_list.cells import EMPTY_CELLS, LIMITS, RANGE_ENDS, SWITCHES
from umhpy._config.tag_list.columns import Header, SheetColumn, how_to_ignore
from umhpy._config.tag_list.numbers import NumberFormat
from umhpy._config.tag_list.sheets import Sheet
from umhpy._config.tag_list.xlsx import UnreadableCell
from umhpy._config.tags_file import TagsFile
from umhpy._plugin.tag_list import TagListColumn
from umhpy._util.capabilities import overrides

Keys = dict[str, Any]

#: Stands in `headings` for a key that only the setting `defaults` has.
FROM_DEFAULTS = "\0defaults"
_CONVERSIONS = {"scale", "divider", "scaling", "scale_tag", "enum", "clamp", *RANGE_ENDS} | {
    "raw_range",
    "scaled_range",
}
_BIT_TYPES = ("bit", "bool", "boolean")
_AS_FLOAT = re.compile(r"\d+h?\.0")
# Tag keys that can come from a column of another meaning. An error in the key names that column.
_SOURCE_COLUMNS = (
    ("scale", "divider"),
    ("scale", "scaling"),
    ("scale_tag", "scale"),
    ("raw_range", "raw_low"),
    ("scaled_range", "scaled_low"),
    ("write", "write_mode"),
)


class BadCell(Exception):
    def __init__(self, column: SheetColumn, cause: str) -> None:
        self.column = column
        self.cause = cause


class RowReader:
    """Converts rows. It picks the steps that the sheet's columns need once, so rows are cheap."""

    def __init__(
        self, sheet: Sheet, header: Header, tag_keys: Collection[str], settings: TagsFile
    ) -> None:
        self._columns = columns = header.columns
        self._defaults = settings.defaults
        self._required = ("address",) if settings.names == "numbered" else ("name", "address")
        rules = header.rules
        numeric = [columns[meaning] for meaning in cells.NUMERIC if meaning in columns]
        numbers = NumberFormat((cell for c in numeric for cell in sheet.cells(c)), sheet.separator)
        self._converters = [
            (meaning, column, cells.converter(meaning, column.hint, numbers, rules.get(meaning)))
            for meaning, column in columns.items()
        ]
        self._duplicates = [
            (meaning, column, cells.converter(meaning, column.hint, numbers, rules.get(meaning)))
            for meaning, column in header.duplicates
        ]
        self._rules = [
            rule
            for meaning, rule in rules.items()
            if meaning in columns and overrides(type(rule), TagListColumn.finish_row)
        ]
        #: The distinct values of the device column and of the driver's columns, by meaning.
        self.values: dict[str, set[str]] = {m: set() for m in columns.keys() & {"device", *rules}}
        may_name_tags = "scale_tag" in tag_keys and "scale" in columns
        self._names = set(sheet.cells(columns["name"])) if may_name_tags else set()
        read = [*columns.items(), *header.duplicates]
        self._others = [column.position for meaning, column in read if meaning != "name"]
        self._is_name_apart = len(read) - len(self._others) == 1 and not (
            self._rules or "name" in rules
        )
        steps = {
            self._apply_factor: ("scale",),
            self._apply_ranges: ("scaling", *SWITCHES, *RANGE_ENDS),
            self._apply_divider: ("divider",),
            self._drop_neutral: ("scale", "scaling", "divider", "offset"),
            self._apply_write: ("write_mode",),
        }
        self._steps = [step for step, meanings in steps.items() if columns.keys() & meanings]
        #: The heading of the column that each key comes from.
        self.headings = {meaning: column.heading for meaning, column in columns.items()}
        for key, source in _SOURCE_COLUMNS:
            if source in columns:
                self.headings.setdefault(key, columns[source].heading)
        for key in self._defaults:
            self.headings.setdefault(key, FROM_DEFAULTS)

    def keys(self, row: list[str]) -> Keys:
        """Returns the tag's keys, with its name under `name`. Raises BadCell."""
        keys: Keys = {}
        try:
            for meaning, column, convert in self._converters:
                cell = row[column.position]
                if type(cell) is UnreadableCell:
                    raise ValueError(cell)
                if cell not in EMPTY_CELLS:
                    keys[meaning] = convert(cell)
                elif meaning in self._required:
                    fix = "; `names: numbered` would use the address" if meaning == "name" else ""
                    raise ValueError(f"is empty{fix}")
            for meaning, column, convert in self._duplicates:
                if (cell := row[column.position]) not in EMPTY_CELLS:
                    self._compare(meaning, column, keys.get(meaning, ""), convert(cell))
        except ValueError as error:
            raise BadCell(column, str(error)) from None
        for meaning, values in self.values.items():
            if meaning in keys:
                values.add(keys[meaning])
        if "name" not in keys:
            keys["name"] = as_name(keys["address"])
        defaults = self._defaults and self._defaults_for(keys)
        if "bit" in keys or "." in keys["address"]:
            _apply_bit(keys, defaults)
        for step in self._steps:
            step(keys)
        for rule in self._rules:
            try:
                if rule.key in keys:
                    rule.finish_row(keys)
            except ValueError as error:
                raise BadCell(self._columns[rule.key], str(error)) from None
        keys.pop("device", None)
        return defaults | keys if defaults else keys

    def cells_of_keys(self, columns: Sequence[Sequence[str]]) -> list[tuple[str, ...]] | None:
        """For each row of these columns, the cells that its keys depend on, apart from its name.

        It is None unless each name is taken as it stands, and equal cells give equal keys.
        """
        names = columns[self._columns["name"].position]
        others = [columns[position] for position in self._others]
        is_plain = (
            self._is_name_apart
            and EMPTY_CELLS.isdisjoint(names)
            and "'" not in "".join(names)
            # A workbook's number, or a cell with spaces at its end, equals text but is none.
            and all({*map(type, cells)} == {str} for cells in (names, *others))
        )
        return list(zip(*others, strict=True)) if is_plain else None

    def _defaults_for(self, keys: Keys) -> Keys:
        """A row with a conversion of its own, even a factor of 1, gets none from the defaults."""
        own = keys.keys() - ({*RANGE_ENDS} if "scaling" in self._columns else set())
        if keys.get("scaling", "").lower() == "none":
            own.discard("scaling")
        taken = own | (_CONVERSIONS if own & _CONVERSIONS else set())
        return {key: value for key, value in self._defaults.items() if key not in taken}

    def _compare(self, meaning: str, column: SheetColumn, first: object, second: object) -> None:
        if not cells.agree(str(first), str(second)):
            heading = self._columns[meaning].heading
            raise ValueError(
                f'differs from "{heading}"; ignore one of them, as with {how_to_ignore(column)}'
            )

    def _apply_factor(self, keys: Keys) -> None:
        if not (factor := keys.get("scale")):
            return
        column = self._columns["scale"]
        # The cell may name the tag that holds the power of ten. One called *_SF may be in another
        # list.
        is_name = factor in self._names or (self._names and factor.upper().endswith("_SF"))
        if is_name and factor[0].isalpha() and "scale_tag" not in keys:
            keys["scale_tag"] = keys.pop("scale")
        elif column.hint == "10^n":
            if not (power := re.fullmatch(r"([-+]?\d\d?)(?:\.0+)?", factor)):
                raise BadCell(column, "must be a power of ten, such as -2 for 0.01")
            keys["scale"] = f"1e{power[1]}"

    def _apply_ranges(self, keys: Keys) -> None:
        ends = [keys.pop(end, None) for end in RANGE_ENDS]
        negate, low, high = (keys.pop(switch, False) for switch in SWITCHES)
        # Kepware leaves the ranges filled in when scaling is off.
        is_kepware = "scaling" in self._columns
        kind = keys.pop("scaling", "none" if is_kepware or not any(ends) else "linear").lower()
        if kind == "linear":
            self._require_both_ranges(ends)
            if negate:
                ends[2:], low, high = [_negated(end) for end in ends[2:]], high, low
            keys["raw_range"], keys["scaled_range"] = tuple(ends[:2]), tuple(ends[2:])
            if low or high:
                keys["clamp"] = "both" if low and high else "low" if low else "high"
        elif kind != "none":
            if not kind[-1].isdigit() or keys.setdefault("scale", kind) != kind:
                raise BadCell(
                    self._columns["scaling"],
                    "must be None, Linear, or a factor that agrees with the scale column",
                )
        elif negate and not is_kepware:
            keys["scale"] = _negated(keys.get("scale", "1"))
            if "offset" in keys:
                keys["offset"] = _negated(keys["offset"])

    def _require_both_ranges(self, ends: list[str | None]) -> None:
        if None in ends:
            candidates = (RANGE_ENDS[ends.index(None)], "scaling", *RANGE_ENDS)
            column = next(self._columns[name] for name in candidates if name in self._columns)
            cause = "linear scaling needs Raw Low, Raw High, Scaled Low and Scaled High"
            raise BadCell(column, cause)

    def _apply_divider(self, keys: Keys) -> None:
        if divider := keys.pop("divider", None):
            keys["scale"] = f"{keys.get('scale', 1)}/{divider}"

    def _drop_neutral(self, keys: Keys) -> None:
        """Drops a scale of 1 and an offset of 0, which vendors fill in even for text and bits."""
        if "scale" in keys and _value(keys["scale"]) == 1:
            del keys["scale"]
        if "offset" in keys and _value(keys["offset"]) == 0:
            del keys["offset"]

    def _apply_write(self, keys: Keys) -> None:
        limits = {key.removeprefix("write_"): keys.pop(key) for key in LIMITS if key in keys}
        if "write_mode" in keys:
            keys["write"] = {"mode": keys.pop("write_mode"), **limits}
        elif limits:
            raise BadCell(self._columns["write_mode"], "is empty, but the row has a write limit")


def as_name(text: object) -> str:
    """Makes an address or a type into a part of a name, without a new topic level."""
    return re.sub(r"\W+", "_", str(text)).strip("_")


def _apply_bit(keys: Keys, defaults: Keys) -> None:
    data_type = str(keys.get("type", defaults.get("type", "bit")))
    may_be_bit = "bits" in keys or data_type.lower() in _BIT_TYPES
    # Tools that keep every number as a float write address 100 as 100.0.
    if _AS_FLOAT.fullmatch(keys["address"]) and ("bit" in keys or not may_be_bit):
        keys["address"] = keys["address"].removesuffix(".0")
    if "bit" in keys:
        keys["address"] += f".{keys.pop('bit')}"


@lru_cache(maxsize=1024)
def _value(number: str) -> float | None:
    numerator, _, denominator = number.partition("/")
    try:
        return float(numerator) / float(denominator or 1)
    except (ValueError, ZeroDivisionError):
        return None


def _negated(number: str) -> str:
    return number[1:] if number.startswith("-") else f"-{number.removeprefix('+')}"
