"""What some registers can mean, and which meaning explains a value that a person has seen."""

import math
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import NamedTuple

from umhpy.plugin import BlockField
from umhpy.plugins.modbus.scan import Survey
from umhpy.plugins.modbus.types import TYPES, Type

# The numbers say how unusual each choice is. Of equally good matches, the most usual comes first.
_ORDERS = {"ABCD": 0, "CDAB": 1, "BADC": 4, "DCBA": 3}
_TYPES: dict[Type, int] = {
    "float32": 0,
    "uint16": 0,
    "int16": 0,
    "uint32": 1,
    "int32": 1,
    "float64": 2,
    "uint64": 5,
    "int64": 5,
    "bcd16": 5,
    "bcd32": 6,
    "float16": 8,
}
_POWERS = range(-6, 4)
# A live value moves between a look at the display and the scan.
_NEAR = 0.01


class Match(NamedTuple):
    unit: int
    address: str
    type: Type
    order: str
    scale: float
    value: float
    #: Whether a display would show it as the expected value.
    exact: bool

    def as_tag(self) -> dict[str, str | float]:
        keys: dict[str, str | float] = {"address": self.address, "type": self.type}
        keys |= {"order": self.order} if self.order != "ABCD" or TYPES[self.type][1] > 1 else {}
        return keys | ({"scale": self.scale} if self.scale != 1 else {})


def _fields() -> Iterator[tuple[Type, str, BlockField]]:
    for name in _TYPES:
        kind, registers = TYPES[name]
        for order in _ORDERS if registers > 1 else ("ABCD", "BADC"):
            swaps = order in ("BADC", "DCBA"), order in ("CDAB", "DCBA")
            yield (
                name,
                order,
                BlockField(kind, 0, 2 * registers, swap_bytes=swaps[0], swap_words=swaps[1]),
            )


_FIELDS = list(_fields())


def interpretations(data: bytes) -> Iterator[tuple[Type, str, float]]:
    """The value at the start of `data` in every type and order that it can be."""
    for name, order, field in _FIELDS:
        with suppress(ValueError):
            if field.size <= len(data) and not isinstance(value := field.decode(data), str):
                yield name, order, value


def rank(surveys: list[tuple[int, Survey]], expected: Decimal) -> list[Match]:
    target = float(expected)
    half_digit = 0.5 * 10.0 ** min(int(expected.as_tuple().exponent), 0)
    ranked = []
    for unit, survey in surveys:
        for start, run in survey.runs.items():
            for at in range(0, len(run), 2):
                window = bytes(run[at : at + 8])
                for name, order, raw in interpretations(window) if any(window) else ():
                    if not 0 < raw / target < math.inf:
                        continue
                    power = round(math.log10(target / raw)) if 1e-9 < raw / target < 1e9 else 99
                    is_float = TYPES[name][0] == "float"
                    if power not in _POWERS or (is_float and power not in (-3, -2, -1, 0, 2, 3)):
                        continue
                    value = float(Decimal(repr(raw)).scaleb(power))
                    miss = abs(value - target)
                    if miss <= max(half_digit, abs(target) * _NEAR):
                        rarity = (
                            _TYPES[name] + _ORDERS[order] + (3 if is_float else 0.25) * abs(power)
                        )
                        address = f"{survey.table}:{start + at // 2}"
                        match = Match(
                            unit, address, name, order, 10**power, value, miss <= half_digit
                        )
                        # An exact match outweighs only a small difference in rarity.
                        ranked.append(((not match.exact, rarity + 3 * (miss > 0), miss), match))
    return [match for _, match in sorted(ranked, key=lambda entry: entry[0])]
