"""A simulated Modbus TCP device, for the plan step `simulate` and the machines of `umhpy demo`."""

import asyncio
import contextlib
import struct
from collections.abc import AsyncIterator, Callable, Mapping, Sequence

_ILLEGAL_FUNCTION, _ILLEGAL_ADDRESS, _ILLEGAL_VALUE = 1, 2, 3
_READ_HOLDING, _WRITE_COIL, _WRITE_REGISTER = 3, 5, 6
_WRITE_COILS, _WRITE_REGISTERS, _MASK_WRITE = 15, 16, 22
# For each function that takes a range of addresses: its table, and the longest range allowed.
_RANGE_FUNCTIONS = {
    1: ("coil", 2000),
    2: ("discrete", 2000),
    _READ_HOLDING: ("holding", 125),
    4: ("input", 125),
    _WRITE_COILS: ("coil", 1968),
    _WRITE_REGISTERS: ("holding", 123),
}
# The transaction id, the protocol id (ignored), the length of what follows, and the unit id.
_HEADER = struct.Struct(">H2xHB")
_MAX_CLIENTS = 32


class _ExceptionReply(Exception):
    """The device answers with a Modbus exception code."""

    def __init__(self, code: int) -> None:
        self.code = code


class SimulatedDevice:
    """Answers from its four tables, under any unit id. An address that was never set holds 0."""

    functions = frozenset({*_RANGE_FUNCTIONS, _WRITE_COIL, _WRITE_REGISTER, _MASK_WRITE})

    def __init__(self, **tables: Mapping[int, int]) -> None:
        """Takes the initial values of `coil`, `discrete`, `holding` and `input`."""
        self._tables = {
            name: {address: value & 0xFFFF for address, value in tables.get(name, {}).items()}
            for name in ("coil", "discrete", "holding", "input")
        }
        self._clients: set[asyncio.StreamWriter] = set()

    @contextlib.asynccontextmanager
    async def listen(self, host: str, port: int) -> AsyncIterator[int]:
        """Serves until the block is left, and yields the port in use. Raises OSError."""
        server = await asyncio.start_server(self._serve, host, port)
        try:
            yield server.sockets[0].getsockname()[1]
        finally:
            server.close()
            for client in self._clients:
                client.close()

    def read(self, table: str, addresses: range) -> Sequence[int]:
        return [self._tables[table].get(address, 0) for address in addresses]

    def write(self, table: str, start: int, values: Sequence[int]) -> None:
        self._tables[table].update(enumerate(values, start))

    def reply_to(self, request: bytes) -> bytes | None:
        """Takes and returns a function code with its data. With None, no reply is sent."""
        try:
            return self._execute(request)
        except _ExceptionReply as exception:
            return bytes([request[0] | 0x80, exception.code])

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        # A request that is too short for its function ends the connection.
        with contextlib.suppress(OSError, EOFError, IndexError, struct.error):
            while len(self._clients) <= _MAX_CLIENTS:
                transaction, length, unit = _HEADER.unpack(await reader.readexactly(_HEADER.size))
                if reply := self.reply_to(await reader.readexactly(max(length - 1, 0))):
                    writer.write(_HEADER.pack(transaction, len(reply) + 1, unit) + reply)
                    await writer.drain()
        self._clients.discard(writer)
        writer.close()

    def _execute(self, request: bytes) -> bytes:
        if (function := request[0]) not in self.functions:
            raise _ExceptionReply(_ILLEGAL_FUNCTION)
        if function in _RANGE_FUNCTIONS:
            return self._execute_on_range(request)
        address, value = struct.unpack_from(">HH", request, 1)
        if function == _WRITE_COIL:
            self.write("coil", address, [int(value != 0)])
        elif function == _WRITE_REGISTER:
            self.write("holding", address, [value])
        else:
            and_mask, or_mask = struct.unpack_from(">HH", request, 3)
            (current,) = self.read("holding", range(address, address + 1))
            self.write("holding", address, [(current & and_mask) | (or_mask & ~and_mask)])
        return request

    def _execute_on_range(self, request: bytes) -> bytes:
        function, start, count = struct.unpack_from(">BHH", request)
        table, max_count = _RANGE_FUNCTIONS[function]
        if not 0 < count <= max_count:
            raise _ExceptionReply(_ILLEGAL_VALUE)
        if start + count > 0x10000:
            raise _ExceptionReply(_ILLEGAL_ADDRESS)
        if function == _WRITE_COILS:
            self.write(table, start, [(request[6 + i // 8] >> (i % 8)) & 1 for i in range(count)])
            return request[:5]
        if function == _WRITE_REGISTERS:
            self.write(table, start, struct.unpack_from(f">{count}H", request, 6))
            return request[:5]
        values = self.read(table, range(start, start + count))
        if table in ("coil", "discrete"):
            bits = sum(value << i for i, value in enumerate(values))
            data = bits.to_bytes((count + 7) // 8, "little")
        else:
            data = struct.pack(f">{count}H", *values)
        return bytes([function, len(data)]) + data


class ProgrammedDevice(SimulatedDevice):
    """A device with only holding registers, whose values a function computes for each request."""

    functions = frozenset({_READ_HOLDING, _WRITE_REGISTER})

    def __init__(
        self,
        registers: Callable[[], bytes | None],
        write_register: Callable[[int, int], bool] = lambda address, value: False,
    ) -> None:
        """While `registers` returns None, the device hangs.

        `write_register` takes an address and a value, and returns whether that is writable.
        """
        super().__init__()
        self._registers, self._write_register = registers, write_register
        self._memory = b""

    def reply_to(self, request: bytes) -> bytes | None:
        if (memory := self._registers()) is None:
            return None
        self._memory = memory
        return super().reply_to(request)

    def read(self, table: str, addresses: range) -> Sequence[int]:
        if 2 * addresses.stop > len(self._memory):
            raise _ExceptionReply(_ILLEGAL_ADDRESS)
        return struct.unpack_from(f">{len(addresses)}H", self._memory, 2 * addresses.start)

    def write(self, table: str, start: int, values: Sequence[int]) -> None:
        if not self._write_register(start, values[0]):
            raise _ExceptionReply(_ILLEGAL_ADDRESS)
