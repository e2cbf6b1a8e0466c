"""Where a tag's value is on a device, and how it is decoded from a reply."""

import math
from collections.abc import Callable
from decimal import Decimal
from functools import cache, lru_cache
from typing import NamedTuple

from umhpy.plugin import BlockField, Value
from umhpy.plugins.modbus import codecs, dates
from umhpy.plugins.modbus.address import (
    BIT_TABLES,
    TABLE_SIZE,
    WORD_SEPARATOR,
    Table,
    parse,
    resolve,
    words,
)
from umhpy.plugins.modbus.settings import ModbusSettings
from umhpy.plugins.modbus.tag import ModbusTag, WideElement
from umhpy.plugins.modbus.types import BYTE_SEQUENCES, CORE_TYPES, TYPES, Type

_LARGEST_POWER = 20
# Reading an empty slot as an attribute would go through pydantic, which takes ten times as long.
_located_of = vars(ModbusTag)["located"].__get__


class Span(NamedTuple):
    """A run of addresses, and the request that reads it."""

    table: Table
    start: int
    end: int
    #: The bytes of each register: 4 for the 32-bit registers of an Enron device.
    width: int = 2

    @property
    def size(self) -> int:
        """The number of data bytes in the reply."""
        count = self.end - self.start
        return (count + 7) // 8 if self.table in BIT_TABLES else self.width * count

    def __str__(self) -> str:
        last = f"-{self.end - 1}" if self.end - self.start > 1 else ""
        return f"{self.table}:{self.start}{last}"


class Coding(NamedTuple):
    """The keys of a tag that its decoding needs, besides those that `Located` resolves."""

    bits: int | None
    byte: str | None
    width: int
    invalid: tuple[int, ...]
    date_layout: str | None
    scale_tag: str | None


#: The settings of a connection on which a tag's location depends.
_Dialect = tuple[object, ...]


class Located(NamedTuple):
    """A tag with its address resolved and all defaults filled in.

    The tag refers to it. It does not refer to the tag, which is therefore freed when it is unused.
    """

    dialect: _Dialect
    coding: Coding
    #: Of a value whose registers lie apart, the lowest register.
    span: Span
    bit: int | None
    type: Type
    order: str
    charset: str | None = None
    #: Of a value whose registers lie apart, the other registers, highest first.
    higher: tuple[Span, ...] = ()
    #: Whether the value needs more than `span`: those registers, or a power of ten.
    is_apart: bool = False

    @property
    def size(self) -> int:
        return self.span.size + 2 * len(self.higher)

    @property
    def bits(self) -> tuple[int, int] | None:
        """The lowest bit and their number, if the value is only a part of its registers."""
        if self.bit is not None:
            return self.bit, self.coding.bits or 1
        return (8 if self.coding.byte == "high" else 0, 8) if self.coding.byte else None

    @property
    def codec(self) -> codecs.Codec:
        """For a type that the core does not decode."""
        layout = self.coding.date_layout or dates.DEFAULT_LAYOUT
        return codecs.codec(self.type, self.size, self.charset, layout)

    def field(self, start: int) -> BlockField:
        """Where the value is in the reply to a request that begins at `start`."""
        table, first, end, width = self.span
        at = first - start
        if table in BIT_TABLES:
            return BlockField("bool", at // 8, 1, bits=(at % 8, 1))
        if self.type in CORE_TYPES and not self.coding.invalid:
            return _core_field(self.type, at * width, (end - first) * width, self.order, self.bits)
        return self._field_at(at * width)

    def field_in(self, offset_of: Callable[[Span], int], power: "Located | None") -> BlockField:
        """Like `field`, for a value that has a power of ten or whose registers lie apart."""
        if not self.higher and self.type in CORE_TYPES and power:
            return self._field_at(offset_of(self.span), power._field_at(offset_of(power.span)))
        spans = [*self.higher, self.span, *([power.span] if power else [])]
        first = min(map(offset_of, spans))
        pieces = [slice(at := offset_of(span) - first, at + span.size) for span in spans]
        own, exponent = self._field_at(0), power and power._field_at(self.size)

        def decode(data: bytes) -> Value:
            joined = b"".join(data[piece] for piece in pieces)
            value = own.decode(joined)
            return _times_power_of_ten(value, exponent.decode(joined)) if exponent else value

        return BlockField.custom(first, max(piece.stop for piece in pieces), decode)

    def _field_at(self, offset: int, power: BlockField | None = None) -> BlockField:
        invalid = tuple(code % (1 << self.coding.width) for code in self.coding.invalid)
        if self.type in CORE_TYPES:
            return _core_field(self.type, offset, self.size, self.order, self.bits, invalid, power)
        codec = self.codec

        def decode(data: bytes) -> Value:
            data = self.reordered(data)
            if invalid and (code := int.from_bytes(data)) in invalid:
                raise ValueError(f"the device reports no value (0x{code:X})")
            return codec.decode(data)

        return BlockField.custom(offset, self.size, decode)

    def reordered(self, data: bytes) -> bytes:
        """From the order on the wire to the highest byte first, and the reverse."""
        is_sequence = self.type in BYTE_SEQUENCES
        return codecs.reordered(data, _bytes_only(self.order) if is_sequence else self.order)


# A request has few places for a value, so most tags of a plant have the field of another tag.
@lru_cache(maxsize=512)
def _core_field(
    data_type: Type,
    offset: int,
    size: int,
    order: str,
    bits: tuple[int, int] | None,
    invalid: tuple[int, ...] = (),
    power: BlockField | None = None,
) -> BlockField:
    return BlockField(
        TYPES[data_type][0],
        offset,
        size,
        swap_bytes=order in ("BADC", "DCBA"),
        swap_words=order in ("CDAB", "DCBA"),
        bits=bits,
        invalid=invalid,
        power=power,
    )


def _bytes_only(order: str) -> str:
    return "BADC" if order in ("BADC", "DCBA") else "ABCD"


def _times_power_of_ten(value: Value, power: Value) -> float:
    if not math.isfinite(float(value)) or abs(int(power)) > _LARGEST_POWER:
        raise ValueError("it or its power of ten has no usable value")
    return float(Decimal(repr(value)).scaleb(int(power)))


def locate(tag: ModbusTag, settings: ModbusSettings) -> Located:
    """Raises ValueError if the tag's address is not valid for this device."""
    dialect = (settings.addressing, settings.order, settings.enron, settings.charset)
    try:
        located: Located | None = _located_of(tag)
    except AttributeError:
        located = None
    if located is None or located.dialect != dialect:
        located = _locate(tag, settings, _shared_dialect(dialect))
        object.__setattr__(tag, "located", located)
    return located


@cache
def _shared_dialect(dialect: _Dialect) -> _Dialect:
    return dialect


_shared_coding = lru_cache(maxsize=256)(Coding)


def _locate(tag: ModbusTag, settings: ModbusSettings, dialect: _Dialect) -> Located:
    coding = _shared_coding(
        tag.bits, tag.byte, tag.width, tag.invalid, tag.date_layout, tag.scale_tag
    )
    if WORD_SEPARATOR in tag.address:
        *higher, lowest = _words(tag, settings)
        order = tag.order or _bytes_only(settings.order)
        data_type = tag.type or "uint16"
        return Located(dialect, coding, lowest, None, data_type, order, None, tuple(higher), True)
    address = parse(tag.address)
    table, start = resolve(address, settings.addressing, tag.table, tag.type == "bool")
    count, width = tag.registers(), 2
    if table in BIT_TABLES:
        if tag.type not in (None, "bool") or address.bit is not None:
            raise ValueError(f"the {table} table holds single bits, so the type can only be bool")
        if tag.scale or tag.offset or tag.raw_range or tag.scale_tag or tag.invalid:
            raise ValueError("a bit cannot be scaled, and has no invalid codes")
    is_bit = table in BIT_TABLES or (address.bit is not None and not tag.bits)
    data_type = tag.type or ("bool" if is_bit else "uint16")
    is_long_number = count > 1 and data_type not in BYTE_SEQUENCES
    if settings.enron and is_long_number:
        if count % 2:
            raise ValueError(f"the type {data_type} does not fit the 32-bit registers of `enron`")
        count, width = count // 2, 4
        start -= count * tag.index if isinstance(tag, WideElement) else 0
    if start + count > TABLE_SIZE:
        raise ValueError(f"its {count} registers run past the table's end, {TABLE_SIZE - 1}")
    order = tag.order or (settings.order if is_long_number else "ABCD")
    charset = tag.charset or settings.charset if data_type == "string" else None
    span = Span(table, start, start + count, width)
    return Located(
        dialect, coding, span, address.bit, data_type, order, charset, (), bool(tag.scale_tag)
    )


def _words(tag: ModbusTag, settings: ModbusSettings) -> list[Span]:
    places = [resolve(word, settings.addressing, tag.table, False) for word in words(tag.address)]
    if any(table in BIT_TABLES for table, _ in places) or len(set(places)) < len(places):
        raise ValueError("a list must have different registers, and no coils or discrete inputs")
    if tag.order in ("CDAB", "DCBA"):
        raise ValueError(
            "a list has the highest register first, so order can only swap bytes: BADC"
        )
    return [Span(table, start, start + 1) for table, start in places]
