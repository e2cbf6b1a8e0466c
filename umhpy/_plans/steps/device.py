"""A Modbus TCP device that is nothing but its four tables."""

import asyncio
import contextlib
import struct
from collections.abc import AsyncIterator, Mapping

from umhpy._plugin.step import StepFailed
from umhpy._util.errors import format_error

_ILLEGAL_FUNCTION, _ILLEGAL_ADDRESS, _ILLEGAL_VALUE = 1, 2, 3
# By function: the table, numbered as the function that reads it is, and the most it may cover.
_FUNCTIONS = {1: (1, 2000), 2: (2, 2000), 3: (3, 125), 4: (4, 125), 15: (1, 1968), 16: (3, 123)}
_MAX_CLIENTS = 32


class Device:
    def __init__(self, *tables: Mapping[int, int]) -> None:
        """Coils, discrete inputs, holding registers and input registers."""
        self._tables = {
            number: {address: value & 0xFFFF for address, value in table.items()}
            for number, table in enumerate(tables, 1)
        }
        self._clients: set[asyncio.StreamWriter] = set()

    @contextlib.asynccontextmanager
    async def serving(self, port: int) -> AsyncIterator[None]:
        try:
            server = await asyncio.start_server(self._serve, "127.0.0.1", port)
        except OSError as error:
            raise StepFailed(f"cannot listen on port {port}: {format_error(error)}") from None
        try:
            yield
        finally:
            server.close()
            for client in self._clients:
                client.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._clients.add(writer)
        with contextlib.suppress(OSError, EOFError, IndexError, struct.error):
            while len(self._clients) <= _MAX_CLIENTS:
                transaction, length, unit = struct.unpack(">H2xHB", await reader.readexactly(7))
                request = await reader.readexactly(max(length - 1, 0))
                reply = self._reply(request)
                if isinstance(reply, int):
                    reply = bytes([request[0] | 0x80, reply])
                writer.write(struct.pack(">H2xHB", transaction, len(reply) + 1, unit) + reply)
                await writer.drain()
        self._clients.discard(writer)
        writer.close()

    def _reply(self, request: bytes) -> bytes | int:
        """Or an exception's code."""
        if (function := request[0]) not in (5, 6, 22, *_FUNCTIONS):
            return _ILLEGAL_FUNCTION
        start, word = struct.unpack_from(">HH", request, 1)
        if function == 5:
            self._tables[1][start] = int(word != 0)
        elif function == 6:
            self._tables[3][start] = word
        elif function == 22:
            (set_bits,) = struct.unpack_from(">H", request, 5)
            self._tables[3][start] = self._tables[3].get(start, 0) & word | set_bits & ~word
        else:
            return self._reply_about_many(request, start, word)
        return request

    def _reply_about_many(self, request: bytes, start: int, count: int) -> bytes | int:
        function, (number, most) = request[0], _FUNCTIONS[request[0]]
        table, addresses = self._tables[number], range(start, start + count)
        if not 0 < count <= most:
            return _ILLEGAL_VALUE
        if addresses.stop > 0x10000:
            return _ILLEGAL_ADDRESS
        if function == 15:
            table.update({a: request[6 + i // 8] >> i % 8 & 1 for i, a in enumerate(addresses)})
        elif function == 16:
            table.update(zip(addresses, struct.unpack_from(f">{count}H", request, 6), strict=True))
        else:
            values = [table.get(address, 0) for address in addresses]
            if number <= 2:
                bits = sum(value << i for i, value in enumerate(values))
                data = bits.to_bytes((count + 7) // 8, "little")
            else:
                data = struct.pack(f">{count}H", *values)
            return bytes([function, len(data)]) + data
        return request[:5]
