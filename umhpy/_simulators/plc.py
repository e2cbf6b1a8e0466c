"""A Modbus TCP device that serves holding registers, takes writes, and can be made to hang."""

import asyncio
import contextlib
import struct
from collections.abc import AsyncIterator, Callable

Write = Callable[[int, int], bool]

_READ_HOLDING, _WRITE_SINGLE = 3, 6
_ILLEGAL_FUNCTION, _ILLEGAL_ADDRESS = 1, 2


@contextlib.asynccontextmanager
async def simulated_plc(
    registers: Callable[[], bytes | None],
    address: tuple[str, int],
    write: Write = lambda address, value: False,
) -> AsyncIterator[int]:
    """Gives its port. While `registers` gives None, it answers nothing.

    `write` takes an address and a value, and says whether that register can be written.
    """

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, EOFError, struct.error), contextlib.closing(writer):
            while True:
                transaction, length, unit = struct.unpack(">H2xHB", await reader.readexactly(7))
                request = await reader.readexactly(max(length - 1, 0))
                if (memory := registers()) is not None:
                    reply = _reply(request, memory, write)
                    writer.write(struct.pack(">H2xHB", transaction, len(reply) + 1, unit) + reply)
                    await writer.drain()

    with contextlib.closing(await asyncio.start_server(serve, *address)) as server:
        yield server.sockets[0].getsockname()[1]


def _reply(request: bytes, memory: bytes, write: Write) -> bytes:
    function, start, count = struct.unpack_from(">BHH", request)
    if function == _WRITE_SINGLE:
        return request if write(start, count) else bytes([function | 0x80, _ILLEGAL_ADDRESS])
    if function != _READ_HOLDING:
        return bytes([function | 0x80, _ILLEGAL_FUNCTION])
    if 2 * (start + count) > len(memory):
        return bytes([function | 0x80, _ILLEGAL_ADDRESS])
    return bytes([function, 2 * count]) + memory[2 * start : 2 * (start + count)]
