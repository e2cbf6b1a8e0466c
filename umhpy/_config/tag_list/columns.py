"""What a column's heading means."""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from umhpy._config.tag_list import hints

# Under each meaning, its headings without case, spaces and signs; the likeliest first.
_HEADINGS = {
    "name": "name tagname tag variablename variable varname pointname point datapoint signalname "
    "signal parametername parameter symbol registername label bezeichnung",
    "address": "address addr register registeraddress modbusaddress modbusregister startaddress "
    "registernumber registerno reg tagaddress logicaladdress nodeid node adresse",
    "type": "type datatype dataformat format datentyp typ valuetype encoding",
    "unit": "unit units engunits engunit engineeringunits engineeringunit uom einheit",
    "scale": "scale factor multiplier scalefactor scalingfactor multiplicator resolution faktor sf",
    "description": "description desc comment comments note notes remark remarks beschreibung "
    "kommentar",
    "interval": "interval scanrate pollinterval pollrate pollinginterval updaterate",
    "table": "table registertype regtype objecttype area",
    "order": "order byteorder wordorder",
    "length": "length len size count quantity registers registercount words bytes",
    "array": "array arraysize arraylength",
    "invalid": "invalid novalue",
    "enum": "enum enumeration",
    "divider": "divider divisor teiler",
    "bit": "bit bitnumber bitno bitoffset bitposition",
    "scaling": "scaling",
    "raw_low": "rawlow rawmin",
    "raw_high": "rawhigh rawmax",
    "scaled_low": "scaledlow scaledmin",
    "scaled_high": "scaledhigh scaledmax",
    "clamp_low": "clamplow",
    "clamp_high": "clamphigh",
    "negate": "negatevalue negate",
    "formula": "formula expression equation calculation formel",
    "device": "unitid slaveid slave deviceid slaveaddress",
    "function": "functioncode readfunctioncode readfunction modbusfunction funccode fc function "
    "funktionscode",
    "write_mode": "writemode",
    "write_min": "writemin writeminimum",
    "write_max": "writemax writemaximum",
}
#: Meanings that are no key of a tag, and are turned into keys.
_DERIVED = {"name", "divider", "bit", "scaling", "negate", "formula", "device"} | {
    f"{what}_{end}" for what in ("raw", "scaled", "clamp") for end in ("low", "high")
}
#: Other such meanings, with the key that a protocol's tags must have for them.
_NEEDS = {"function": "table", "write_mode": "write", "write_min": "write", "write_max": "write"}
#: Two columns for one of these are no conflict: the likelier is taken.
FOR_DISPLAY = {"name", "description", "unit"}
# Kepware's, and others that have no bearing on a value. Access never makes a tag writable.
_OF_NO_USE = {"respectdatatype", "clientaccess", "scaleddatatype", "access", "rw", "readwrite"}
# One vendor multiplies by these, and the next divides.
_EITHER_WAY = {"gain", "ratio", "coefficient", "coeff"}
# Passing over such a column could give wrong values that look right.
_BEARS_ON_VALUES = re.compile(
    r"scal|fa[ck]tor|^gain|multipl|divi[sd]|decimal(s|pl|po)|exponent|swap|endian|functioncode"
    r"|^(ct|pt|vt)?ratio$|coeff|precision|encoding"
)
_IMPLIED_HINTS = {"scanrate": "ms", "bytes": "bytes"}
_BRACKETS = re.compile(r"[(\[].*[)\]]")
_PASS_OVER = "or put # before the heading to have it passed over"


class SheetColumn(NamedTuple):
    position: int
    heading: str
    #: What the heading has in brackets, in the usual spelling, such as `ms` or `hex`.
    hint: str = ""


class Unwelcome(NamedTuple):
    """A column that must be empty."""

    column: SheetColumn
    advice: str
    #: Cells that mean the same however the column is read.
    harmless: frozenset[str] = frozenset()


def _plain(heading: str) -> str:
    return re.sub(r"[^a-z0-9]", "", _BRACKETS.sub("", heading[:200].lower()))


def meanings(keys: Collection[str]) -> dict[str, str]:
    """The meaning of each known heading, for a tag with these keys."""
    known = {
        heading: meaning
        for meaning, headings in _HEADINGS.items()
        if _NEEDS.get(meaning, meaning) in keys or meaning in _DERIVED
        for heading in headings.split()
    }
    # In a vendor's table, Write says what the device allows, not what the gateway may do.
    return known | {_plain(key): key for key in keys if key != "write"}


def heading_for(meaning: str, cells: Sequence[str]) -> str | None:
    headings = _HEADINGS[meaning].split()
    found = (c for c in cells if _plain(c).removesuffix("hex").removesuffix("dec") in headings)
    return next(found, None)


class Header:
    def __init__(self, cells: Sequence[str], keys: Collection[str]) -> None:
        self.columns: dict[str, SheetColumn] = {}
        self.unwelcome: list[Unwelcome] = []
        #: Second columns for a meaning, which must agree with the first.
        self.twins: list[tuple[str, SheetColumn]] = []
        self.unused: list[SheetColumn] = []
        self._known = meanings(keys)
        found = [self._understand(SheetColumn(*each)) for each in enumerate(cells)]
        for _, meaning, column in sorted(filter(None, found)):
            if self.columns.setdefault(meaning, column) is column:
                continue
            if meaning in FOR_DISPLAY:
                self.unused.append(column)
            else:
                self.twins.append((meaning, column))
        if formula := self.columns.pop("formula", None):
            advice = "formulas are never evaluated; use scale and offset, and empty this column"
            self.unwelcome.append(Unwelcome(formula, advice))
        for limit in () if "write_mode" in self.columns else ("write_min", "write_max"):
            if limit in self.columns:
                self.unused.append(self.columns.pop(limit))

    def _understand(self, column: SheetColumn) -> tuple[int, str, SheetColumn] | None:
        """The heading's rank in likelihood, its meaning, and the column with its hint."""
        known, plain = self._known, _plain(column.heading)
        bracketed = "".join(_BRACKETS.findall(column.heading[:200]))[1:-1]
        if column.heading.startswith("#") or plain in _OF_NO_USE:
            return None
        for suffix in ("hex", "dec", "ms", "bytes"):
            if plain not in known and plain.removesuffix(suffix) in known:
                plain, bracketed = plain.removesuffix(suffix), suffix
        if plain in _EITHER_WAY and hints.understood("scale", bracketed):
            plain = "scale"
        if plain not in known:
            self._unknown(plain, column)
            return None
        meaning = known[plain]
        hint = hints.understood(meaning, bracketed)
        if hint is None and _hint_matters(meaning, bracketed):
            self.unwelcome.append(Unwelcome(column, hints.advice(meaning)))
        column = column._replace(hint=hint or _IMPLIED_HINTS.get(plain, ""))
        return list(known).index(plain), "divider" if hint == "divide" else meaning, column

    def _unknown(self, plain: str, column: SheetColumn) -> None:
        meant = self._misspelt(plain)
        if plain in _EITHER_WAY:
            advice = (
                "this column may bear on the value, and vendors differ on how; add (multiply) or "
                f"(divide) to its heading, {_PASS_OVER}"
            )
            self.unwelcome.append(Unwelcome(column, advice, frozenset({"1", "1.0", "1,0"})))
        elif "writ" not in plain and (meant or _BEARS_ON_VALUES.search(plain)):
            rename = meant or "scale (which multiplies), divider, order or table"
            advice = (
                "this column may bear on the value, but its heading is not known; rename it "
                f"to {rename}, {_PASS_OVER}"
            )
            self.unwelcome.append(Unwelcome(column, advice))
        else:
            self.unused.append(column)

    def _misspelt(self, plain: str) -> str | None:
        # Two letters more than a short heading make another word, as in Hi Byte.
        headings = [h for h in self._known if len(h) > 5 or abs(len(h) - len(plain)) < 2]
        near = get_close_matches(plain, headings, n=1, cutoff=0.8) if len(plain) > 3 else []
        meant = self._known[near[0]] if near else None
        return None if meant in FOR_DISPLAY else meant


def _hint_matters(meaning: str, text: str) -> bool:
    """Beside cells that speak for themselves, as a type's do, a hint is most often a remark."""
    if meaning in FOR_DISPLAY or meaning == "function":
        return False
    text = text.lower()
    return hints.bears_on_numbers(meaning) or "hex" in text or bool(_BEARS_ON_VALUES.search(text))
