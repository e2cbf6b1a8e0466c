"""Splitting arrays and structures into scalars."""

import math
from typing import Any

from umhpy.plugin import TagError
from umhpy.plugins.opcua import wire
from umhpy.plugins.opcua.datatypes import DataType, Field, Layouts
from umhpy.plugins.opcua.tag import Member
from umhpy.plugins.opcua.wire import Node, Packed, Reader

_NEXT_STEP = "`browse: true` takes its members if the server lists them"


class Undecodable(TagError):
    """One structure cannot be decoded. The values around it are not affected."""

    def __init__(self, why: str, encoding: Node) -> None:
        super().__init__(f"{why}; {_NEXT_STEP}")
        self.encoding = encoding


class _Unknown(Exception):
    pass


class Members:
    """The scalars in a value. One that is null is left out."""

    def __init__(self, value: Any, layouts: Layouts) -> None:
        self.values: dict[Member, Any] = {}
        #: The declared types of those that are in a structure.
        self.types: dict[Member, DataType] = {}
        self._layouts = layouts
        self._add((), value)

    def _add(self, path: Member, value: Any) -> None:
        if isinstance(value, list):
            for index, element in enumerate(value):
                self._add((*path, str(index)), element)
        elif isinstance(value, Packed):
            self._unpack(path, value)
        elif value is not None:
            self.values[path] = value

    def _unpack(self, path: Member, packed: Packed) -> None:
        reader, before = Reader(packed.body), len(self.values)
        layout = self._layouts.get(packed.encoding) or DataType("in it")
        try:
            self._structure(path, layout, reader)
            if reader.at == len(packed.body):
                return
            raise ValueError("bytes are left over")
        except _Unknown as error:
            why = str(error)
        except wire.MALFORMED:
            why = f"the value does not fit the server's definition of {layout.name[:100]}"
        # Fields that were read by a wrong definition could hold anything.
        while len(self.values) > before:
            self.values.popitem()
        self.values[path] = Undecodable(why, packed.encoding)

    def _structure(self, path: Member, layout: DataType, reader: Reader) -> None:
        if (fields := layout.fields) is None:
            raise _Unknown(f"the server gives no definition of the structure {layout.name[:100]}")
        if layout.is_union:
            fields = [fields[choice - 1]] if (choice := reader.u32()) else []
        present = reader.u32() if layout.has_optional_fields else 0
        for field in fields:
            if field.optional:
                present, is_there = divmod(present, 2)
                if not is_there:
                    continue
            self._field((*path, field.name), field, reader)

    def _field(self, path: Member, field: Field, reader: Reader) -> None:
        if field.rank < 0:
            self._element(path, field, reader)
            return
        lengths = reader.array(reader.i32) if field.rank > 1 else [reader.i32()]
        count = math.prod(max(length, 0) for length in lengths[:32]) if lengths else 0
        if count > len(reader.data) - reader.at:
            raise ValueError("an array is longer than its structure")
        for position in range(count):
            indexes = []
            for length in reversed(lengths):
                position, index = divmod(position, length)
                indexes.append(str(index))
            self._element((*path, *reversed(indexes)), field, reader)

    def _element(self, path: Member, field: Field, reader: Reader) -> None:
        data_type = field.data_type
        if data_type.builtin is None:
            raise _Unknown(
                f"its field {field.name[:100]} is of an unknown type, {data_type.name[:100]}"
            )
        if data_type.builtin == wire.STRUCTURE and not (data_type.abstract or field.boxed):
            self._structure(path, data_type, reader)
            return
        boxed = field.boxed and data_type.builtin != wire.STRUCTURE
        self.types[path] = data_type
        self._add(path, reader.builtin(wire.VARIANT if boxed else data_type.builtin))
