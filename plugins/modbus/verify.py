"""Reading a block one address at a time, to find devices that answer blocks wrongly."""

from collections.abc import Awaitable, Callable

from umhpy.plugins.modbus.address import BIT_TABLES
from umhpy.plugins.modbus.exceptions import ExceptionResponse
from umhpy.plugins.modbus.planner import ModbusTags, Span, needs

Ask = Callable[[Span], Awaitable[bytes]]


async def read_singly(ask: Ask, tags: ModbusTags) -> bytes:
    """What the reply to the block would be. Addresses that no tag uses stay zero."""
    table, first, _ = block = tags.request
    data = bytearray(block.size)
    located = (each for name in tags for each in needs(tags, name)[1:] if each)
    for span in dict.fromkeys(each.span for each in located):
        at = span.start - first
        if table in BIT_TABLES:
            data[at // 8] |= ((await ask(span))[0] & 1) << at % 8
            continue
        try:
            parts = [(await ask(Span(table, n, n + 1)))[:2] for n in range(span.start, span.end)]
        except ExceptionResponse:
            # Some devices give a value only whole.
            parts = [(await ask(span))[: span.size]]
        data[2 * at : 2 * at + span.size] = b"".join(parts)
    return bytes(data)
