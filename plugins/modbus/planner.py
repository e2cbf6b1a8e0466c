"""Grouping tags into as few read requests as the device allows."""

from collections.abc import Iterator
from typing import NamedTuple

from umhpy.plugin import BlockField, Tags
from umhpy.plugins.modbus.address import BIT_TABLES, TABLE_SIZE, Table, parse, resolve
from umhpy.plugins.modbus.settings import ModbusSettings
from umhpy.plugins.modbus.tag import MAX_REGISTERS, ModbusTag
from umhpy.plugins.modbus.types import TYPES, Type

ModbusTags = Tags[ModbusSettings, ModbusTag]
MAX_BITS = 2000
# The cache is small, because its entries keep the tags of earlier configs in memory.
_CACHE_SIZE = 256


class Span(NamedTuple):
    """A run of addresses, and the request that reads it."""

    table: Table
    start: int
    end: int

    @property
    def size(self) -> int:
        """The number of data bytes in the reply."""
        count = self.end - self.start
        return (count + 7) // 8 if self.table in BIT_TABLES else 2 * count

    def __str__(self) -> str:
        last = f"-{self.end - 1}" if self.end - self.start > 1 else ""
        return f"{self.table}:{self.start}{last}"


class Located(NamedTuple):
    """A tag with its address resolved and all defaults filled in."""

    tag: ModbusTag
    span: Span
    bit: int | None
    type: Type
    order: str

    @property
    def bits(self) -> tuple[int, int] | None:
        """The lowest bit and their number, if the value is only a part of its registers."""
        if self.bit is not None:
            return self.bit, self.tag.bits or 1
        return (8 if self.tag.byte == "high" else 0, 8) if self.tag.byte else None

    def field(self, start: int, power: BlockField | None = None) -> BlockField:
        """Where the value is in the reply to a request that begins at `start`."""
        tag, at = self.tag, self.span.start - start
        if self.span.table in BIT_TABLES:
            return BlockField("bool", at // 8, 1, bits=(at % 8, 1))
        return BlockField(
            TYPES[self.type][0],
            2 * at,
            self.span.size,
            swap_bytes=self.order in ("BADC", "DCBA"),
            swap_words=self.order in ("CDAB", "DCBA"),
            bits=self.bits,
            invalid=[code % (1 << tag.width) for code in tag.invalid],
            power=power,
        )


# Bridges of one template share tag objects. An entry holds its tag, so the id is not reused.
_located: dict[tuple[object, ...], Located] = {}


def locate(tag: ModbusTag, settings: ModbusSettings) -> Located:
    """Raises ValueError if the tag's address is not valid for this device."""
    key = (id(tag), settings.addressing, settings.order)
    if not (located := _located.get(key)):
        if len(_located) >= _CACHE_SIZE:
            _located.clear()
        located = _located[key] = _locate(tag, settings)
    return located


def _locate(tag: ModbusTag, settings: ModbusSettings) -> Located:
    address = parse(tag.address)
    table, start = resolve(address, settings.addressing, tag.table, tag.type == "bool")
    count = tag.registers()
    if table in BIT_TABLES:
        if tag.type not in (None, "bool") or address.bit is not None:
            raise ValueError(f"the {table} table holds single bits, so the type can only be bool")
        if tag.scale or tag.offset or tag.raw_range or tag.scale_tag or tag.invalid:
            raise ValueError("a bit cannot be scaled, and has no invalid codes")
    if start + count > TABLE_SIZE:
        raise ValueError(f"its {count} registers run past the table's end, {TABLE_SIZE - 1}")
    is_bit = table in BIT_TABLES or (address.bit is not None and not tag.bits)
    data_type = tag.type or ("bool" if is_bit else "uint16")
    # The byte order in a manual applies to numbers of several registers, and not to text.
    order = tag.order or (settings.order if count > 1 and data_type != "string" else "ABCD")
    return Located(tag, Span(table, start, start + count), address.bit, data_type, order)


def limit(settings: ModbusSettings, table: Table) -> int:
    most = MAX_BITS if table in BIT_TABLES else MAX_REGISTERS
    return min(most, settings.max_block or most)


def needs(tags: ModbusTags, name: str) -> tuple[Span, Located, Located | None]:
    """The addresses that one request must cover: the value, and its scale register."""
    value = locate(tags[name], tags.settings)
    if not (power_name := value.tag.scale_tag):
        return value.span, value, None
    if (other := tags.named(power_name)) is None:
        raise ValueError(f"its scale_tag {power_name} is not a tag of this bridge")
    power = locate(other, tags.settings)
    if TYPES[power.type][0] != "int" or other.scale_tag:
        raise ValueError(f"its scale_tag {power_name} must have a signed type, such as int16")
    if power.span.table != value.span.table:
        raise ValueError(f"its scale_tag {power_name} must be in the same table")
    start, end = min(value.span.start, power.span.start), max(value.span.end, power.span.end)
    return Span(value.span.table, start, end), value, power


def check(tags: ModbusTags) -> dict[str, str]:
    problems = {}
    modicon = tags.settings.addressing == "modicon"
    has_six_digits = modicon and any(_bare_digits(tag) == 6 for tag in tags.values())
    for name, tag in tags.items():
        try:
            span, value, power = needs(tags, name)
            if span.end - span.start > (most := limit(tags.settings, span.table)):
                what = "it and its scale_tag span" if power else "it takes"
                raise ValueError(
                    f"{what} {span.end - span.start} registers, which must come in one request, "
                    f"and a request holds {most} (max_block)"
                )
            if has_six_digits and value.type == "bool" and value.bit is None:
                _refuse_stripped_zero(tag)
        except ValueError as error:
            problems[name] = str(error)
    return problems


def _bare_digits(tag: ModbusTag) -> int:
    address = parse(tag.address)
    return 0 if address.named or address.prefixed or address.is_hex else len(address.digits)


def _refuse_stripped_zero(tag: ModbusTag) -> None:
    digits = parse(tag.address).digits
    if _bare_digits(tag) == 5 and digits[0] != "0" and not tag.table:
        raise ValueError(
            f"among six-digit addresses, {digits} may be coil 0{digits} that has lost its zero; "
            "write it with six digits, or set `table`"
        )


def plan(tags: ModbusTags) -> Iterator[tuple[Span, dict[str, BlockField]]]:
    """Each request, with the field of each of its tags."""
    settings = tags.settings
    wanted = sorted(((*needs(tags, name), name) for name in tags), key=lambda need: need[0])
    first = 0
    while first < len(wanted):
        table, start, end = wanted[first][0]
        last, most = first + 1, limit(settings, table)
        while last < len(wanted):
            span = wanted[last][0]
            if (
                span.table != table
                or span.start - end > settings.max_gap
                or span.end - start > most
            ):
                break
            last, end = last + 1, max(end, span.end)
        fields = {
            name: value.field(start, power.field(start) if power else None)
            for _, value, power, name in wanted[first:last]
        }
        yield Span(table, start, end), fields
        first = last
