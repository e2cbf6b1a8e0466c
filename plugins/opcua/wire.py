"""The binary encoding of OPC 10000-6, section 5.2.

asyncua makes several objects of each value, and registers a server's structures for the whole
process. Here a value stays a tuple, and a structure stays bytes until its own session decodes it.
"""

import base64
import functools
import struct
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeVar

from umhpy._core import decode_opcua_changes
from umhpy.plugin import TagError, Value, float32
from umhpy.plugins.opcua import status
from umhpy.plugins.opcua.address import Identifier, NodeName

_T = TypeVar("_T")

#: A node id in its longest encoding, so that equal ids are equal bytes.
Node = bytes
#: The value, its status code, and its source timestamp in ms.
DataValue = tuple[Any, int, int | None]
#: A MonitoredItemNotification: the item's handle, and its new value.
Change = tuple[int, DataValue]

#: What decoding raises on bytes that are not what they should be.
MALFORMED = (struct.error, ValueError, IndexError, RecursionError)

BYTE, INT32, BYTE_STRING, STRUCTURE, VARIANT = 3, 6, 15, 22, 24

#: The most elements in one value or one page of references.
MOST_ELEMENTS = 100_000
#: The most elements that are handled on the event loop without a pause.
SLICE = 5000

_VALUE = 13
#: A string or ByteString that is null.
NOTHING = b"\xff\xff\xff\xff"
_U8, _U16, _I32, _U32, _I64 = map(struct.Struct, ("<B", "<H", "<i", "<I", "<q"))
_FLOAT = 10
_NUMBERS = {kind: struct.Struct(f"<{code}") for kind, code in enumerate("?bBhHiIqQfd", 1)}
# The sizes of the types whose arrays can be skipped without being decoded.
_SIZES = {kind: form.size for kind, form in _NUMBERS.items()} | {13: 8, 14: 16, 19: 4}
_LONGEST_TEXT = 65_536
_LONG_TEXT = TagError("text longer than 64 KiB")
# Twice what the specification allows.
_LONGEST_IDENTIFIER = 8192
_MS_FROM_1601_TO_1970 = 11_644_473_600_000
_MS_FROM_1970_TO_9999 = 253_370_764_800_000
_LAST_TICK = 2_650_467_743_999_999_990


class TooLarge(ValueError):
    """An item has more elements than there is room for, so its end was not found."""


class Oversized(TagError):
    """Stands for a value that was not decoded, as it has too many elements."""

    def __init__(self, count: int | None = None) -> None:
        size = f"has {count:,} elements" if count else "is too large or too deeply nested"
        super().__init__(
            f"its value {size}; the limit is {MOST_ELEMENTS:,} elements, whatever max_tags is"
        )


class Packed(NamedTuple):
    """A structure that is not decoded yet."""

    encoding: Node
    body: bytes


class NodeText(str):
    """A node id as a value: text for a payload, which still knows its node."""

    node: Node


class ByteText(str):
    """A ByteString as a value: its base64."""


def u32(number: int) -> bytes:
    return _U32.pack(number)


def blob(data: bytes | None) -> bytes:
    return NOTHING if data is None else _I32.pack(len(data)) + data


def text(value: str | None) -> bytes:
    return NOTHING if value is None else blob(value.encode())


def array(items: Sequence[bytes]) -> bytes:
    return _I32.pack(len(items)) + b"".join(items)


def node(identifier: Identifier, namespace: int = 0) -> Node:
    if isinstance(identifier, int):
        return struct.pack("<BHI", 2, namespace, identifier)
    if isinstance(identifier, uuid.UUID):
        return struct.pack("<BH", 4, namespace) + identifier.bytes_le
    if isinstance(identifier, str):
        return struct.pack("<BH", 3, namespace) + blob(identifier.encode(errors="surrogateescape"))
    return struct.pack("<BH", 5, namespace) + blob(identifier)


def short_node(identifier: int) -> bytes:
    """A node id of the specification in four bytes, which is how a type's id is usually sent."""
    return struct.pack("<BBH", 1, 0, identifier)


def split(node: Node) -> tuple[int, Identifier]:
    """The namespace index and the identifier."""
    kind, namespace = node[0], node[1] | node[2] << 8
    if kind == 2:
        return namespace, int.from_bytes(node[3:], "little")
    if kind == 4:
        return namespace, uuid.UUID(bytes_le=node[3:])
    return namespace, node[7:].decode(errors="surrogateescape") if kind == 3 else node[7:]


def attribute(node: Node, attribute_id: int = _VALUE) -> bytes:
    """A ReadValueId, without an index range or a choice of encoding."""
    return node + _U32.pack(attribute_id) + NOTHING + b"\0\0" + NOTHING


def write_value(node: Node, builtin: int, value: Value) -> bytes:
    """A WriteValue with a scalar alone. Many servers refuse one with a timestamp or a status."""
    data = blob(value.encode()) if isinstance(value, str) else _NUMBERS[builtin].pack(value)
    return node + _U32.pack(_VALUE) + NOTHING + bytes([1, builtin]) + data


def timestamps(*, stamped: bool) -> bytes:
    """A TimestampsToReturn: the source's, or neither."""
    return u32(0 if stamped else 3)


def read_options(*, stamped: bool) -> bytes:
    """What comes before the nodes of a Read. An age of 0 asks for no value from a cache."""
    return struct.pack("<d", 0) + timestamps(stamped=stamped)


_TWO_BYTE_NODES = [node(number) for number in range(256)]
NULL = node(0)


class Reader:
    """Takes one encoded item after another from `data`."""

    __slots__ = ("at", "data", "room")

    def __init__(self, data: bytes, *, at: int = 0, room: int = SLICE) -> None:
        self.data = data
        self.at = at
        #: How many more elements of arrays it may decode. Each array is counted beforehand.
        self.room = room

    def spend(self, elements: int) -> None:
        self.room -= max(elements, 0)
        if self.room < 0:
            raise TooLarge("it has too many elements")

    def number(self, form: struct.Struct) -> Any:
        at = self.at
        self.at = at + form.size
        return form.unpack_from(self.data, at)[0]

    def u8(self) -> int:
        self.at += 1
        return self.data[self.at - 1]

    def i32(self) -> int:
        number: int = self.number(_I32)
        return number

    def u32(self) -> int:
        number: int = self.number(_U32)
        return number

    def i64(self) -> int:
        number: int = self.number(_I64)
        return number

    def f64(self) -> float:
        number: float = self.number(_NUMBERS[11])
        return number

    def take(self, size: int) -> bytes:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise ValueError("it ends too soon")
        return self.data[start : self.at]

    def blob(self) -> bytes:
        return self.take(max(self.i32(), 0))

    def text(self) -> str:
        """A name or a label."""
        if (data := self.short_blob()) is None:
            raise TooLarge("a name is longer than 64 KiB")
        return data.decode(errors="replace")

    def short_blob(self) -> bytes | None:
        """None for one that is too long to be a value. That is skipped without being copied."""
        size = self.i32()
        if size < 256:
            return self.take(max(size, 0))
        if size > _LONGEST_TEXT:
            self.at += size
            self.take(0)
            return None
        self.spend(size // 256)
        return self.take(size)

    def count(self) -> int:
        """The length of the array that follows."""
        count = self.i32()
        if count > len(self.data) - self.at:
            raise ValueError("an array is longer than its message")
        return max(count, 0)

    def array(self, item: Callable[[], _T]) -> list[_T]:
        self.spend(count := self.count())
        return [item() for _ in range(count)]

    def end_results(self, count: int) -> None:
        """Raises ValueError unless the diagnostics of `count` results follow: all of them, or none.

        One result of a wrong size shifts the later ones, which may still decode as other values.
        """
        if self.i32() not in (-1, 0, count):
            raise ValueError("the results do not end where they should")

    def node(self) -> Node:
        kind = self.u8() & 0x3F
        if kind == 0:
            return _TWO_BYTE_NODES[self.u8()]
        if kind == 1:
            namespace = self.u8()
            return node(self.number(_U16), namespace)
        if kind in (2, 4):
            return _U8.pack(kind) + self.take(6 if kind == 2 else 18)
        if kind in (3, 5):
            namespace_bytes, identifier = self.take(2), self.short_blob()
            if identifier is None or len(identifier) > _LONGEST_IDENTIFIER:
                raise TooLarge("a node id is too long")
            return _U8.pack(kind) + namespace_bytes + blob(identifier)
        raise ValueError("a node id is of no known kind")

    def expanded_node(self) -> tuple[Node, str, int]:
        """Also the namespace URI that replaces the index, if any, and the server's index."""
        flags = self.data[self.at]
        return self.node(), self.text() if flags & 0x80 else "", self.u32() if flags & 0x40 else 0

    def qualified_name(self) -> tuple[int, str]:
        return self.number(_U16), self.text()

    def localized_text(self) -> str:
        """A label. One that is too long counts as missing."""
        text = _localized_value(self)
        return text if isinstance(text, str) else ""

    def packed(self) -> Packed | None:
        encoding, form = self.node(), self.u8()
        if not form:
            return None
        body = self.blob()
        # A body in XML matches no binary layout.
        return Packed(encoding if form == 1 else NULL, body)

    def diagnostics(self) -> None:
        self.spend(1)
        mask = self.u8()
        self.take(4 * (mask & 0x0F).bit_count())
        if mask & 0x10:
            self.blob()
        if mask & 0x20:
            self.take(4)
        if mask & 0x40:
            self.diagnostics()

    def builtin(self, kind: int) -> Any:
        """A value of a built-in type: a payload's scalar, a Packed, a list of them, or None."""
        if form := _NUMBERS.get(kind):
            at = self.at
            self.at = at + form.size
            (number,) = form.unpack_from(self.data, at)
            return float32(number) if kind == _FLOAT else number
        if kind not in _OTHERS:
            raise ValueError("a value is of no known type")
        return _OTHERS[kind](self)

    def variant(self) -> Any:
        mask = self.u8()
        if mask < 0x80:
            return self.builtin(mask)
        values = self._elements(mask & 0x3F)
        dimensions = self.array(self.i32) if mask & 0x40 else []
        if isinstance(values, Oversized) or not dimensions:
            return values
        # Each further dimension may add as many lists as there are values.
        self.spend(len(values) * (len(dimensions) - 1) // 8)
        return nested(values, dimensions)

    def _elements(self, kind: int) -> list[Any] | Oversized:
        count = self.count()
        if count > MOST_ELEMENTS and kind in _SIZES:
            self.at += count * _SIZES[kind]
            self.take(0)
            return Oversized(count)
        if kind not in _NUMBERS:
            self.spend(count)
            return [self.builtin(kind) for _ in range(count)]
        # Numbers are decoded in one call, which is many times as fast.
        self.spend(count // 4)
        form = f"<{count}{_NUMBERS[kind].format[1]}"
        numbers = struct.unpack(form, self.take(count * _SIZES[kind]))
        return list(map(float32, numbers) if kind == _FLOAT else numbers)

    def data_value(self) -> DataValue:
        mask = self.u8()
        value = self.variant() if mask & 1 else None
        code = self.number(_U32) if mask & 2 else 0
        time_ms = None
        if mask & 4:
            time_ms = self.number(_I64) // 10_000 - _MS_FROM_1601_TO_1970
            if not 0 < time_ms < _MS_FROM_1970_TO_9999:
                time_ms = None
        if mask & 0x38:
            self.take((8 if mask & 0x08 else 0) + 2 * (mask & 0x30).bit_count())
        return value, code, time_ms

    def change(self) -> Change:
        return self.u32(), self.data_value()

    def changes(self, count: int) -> list[Change]:
        """The next of `count` changes, as many as fit in a slice. That may be none."""
        changes: list[Change] = []
        self.room, most = SLICE, min(count, SLICE)
        while True:
            # The core takes those that hold one number.
            self.at = start = decode_opcua_changes(self.data, self.at, changes, most)
            if len(changes) == most:
                return changes
            try:
                changes.append(self.change())
            except TooLarge:
                self.at = start
                return changes

    def value_builtin(self) -> int | None:
        """Takes a DataValue, and gives only the built-in type of the scalar in it."""
        start = self.at
        value, _, _ = self.data_value()
        return (
            None if value is None or isinstance(value, list | Oversized) else self.data[start + 1]
        )


def nested(values: list[Any], dimensions: Sequence[int]) -> list[Any]:
    """A list of lists. Values that do not fit their dimensions are left flat."""
    size = 1
    for length in dimensions:
        size = min(size * max(length, 0), len(values) + 1)
    if values and size == len(values) and len(dimensions) <= 32:
        for length in reversed(dimensions[1:]):
            values = [values[at : at + length] for at in range(0, len(values), length)]
    return values


def _date(reader: Reader) -> str:
    since = timedelta(microseconds=min(max(reader.i64(), 0), _LAST_TICK) // 10)
    return (datetime(1601, 1, 1) + since).isoformat(timespec="milliseconds") + "Z"


@functools.lru_cache(1024)
def node_text(node: Node, uri: str = "", server: int = 0) -> NodeText:
    namespace, identifier = split(node)
    text = NodeText(
        (f"svr={server};" if server else "") + str(NodeName(uri or namespace, identifier))
    )
    text.node = node
    return text


def _text_value(reader: Reader) -> str | TagError:
    data = reader.short_blob()
    return _LONG_TEXT if data is None else data.decode(errors="replace")


def _bytes_value(reader: Reader) -> str | TagError:
    data = reader.short_blob()
    return _LONG_TEXT if data is None else ByteText(base64.b64encode(data).decode())


def _localized_value(reader: Reader) -> str | TagError:
    mask = reader.u8()
    if mask & 1:
        reader.short_blob()
    return _text_value(reader) if mask & 2 else ""


def _inner_variant(reader: Reader) -> Any:
    # Variants that only wrap each other are work too, though they have no array.
    if reader.data[reader.at] in (23, VARIANT):
        reader.spend(1)
    return reader.variant()


def _inner_value(reader: Reader) -> Any:
    reader.spend(1)
    value, code, _ = reader.data_value()
    return None if code >> 30 else value


_OTHERS: dict[int, Callable[[Reader], Any]] = {
    0: lambda reader: None,
    12: _text_value,
    13: _date,
    14: lambda reader: str(uuid.UUID(bytes_le=reader.take(16))),
    15: _bytes_value,
    16: _text_value,
    17: lambda reader: node_text(reader.node()),
    18: lambda reader: node_text(*reader.expanded_node()),
    19: lambda reader: status.name(reader.u32()),
    20: lambda reader: "{}:{}".format(*reader.qualified_name()),
    21: _localized_value,
    STRUCTURE: Reader.packed,
    23: _inner_value,
    VARIANT: _inner_variant,
    25: Reader.diagnostics,
    # These are not assigned yet, and must be taken for a ByteString.
    **dict.fromkeys(range(26, 32), _bytes_value),
}
