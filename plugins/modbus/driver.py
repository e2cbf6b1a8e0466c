"""The driver: it plans block reads, and maps each failure to one of the gateway's error types."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress
from operator import attrgetter

from umhpy.plugin import DeviceError, Driver, Findings, OutcomeUnknown, TagError, Value, ValueType
from umhpy.plugins.modbus import exceptions, planner, tag_list, writer
from umhpy.plugins.modbus.address import BIT_TABLES
from umhpy.plugins.modbus.browse import BrowseOptions, browse
from umhpy.plugins.modbus.client import (
    ModbusClient,
    OnReply,
    Reply,
    framing_for,
    longest_wait,
    read_request,
    time_on_line,
)
from umhpy.plugins.modbus.exceptions import DOUBLED, BadReply, ExceptionResponse
from umhpy.plugins.modbus.location import Span, locate
from umhpy.plugins.modbus.planner import ModbusTags, Read
from umhpy.plugins.modbus.settings import ModbusSettings
from umhpy.plugins.modbus.tag import ModbusTag
from umhpy.plugins.modbus.verify import read_singly

_BUSY_TRIES = 3
_BUSY_PAUSE = 0.05
_GUARDED_TRIES = 2
# The gateway's timeout is this much longer than the client's, which gives the better message.
_MARGIN = 0.5
_ANY_REGISTER = Read(Span("holding", 0, 1))


class ModbusDriver(Driver[ModbusSettings, ModbusTag]):
    settings_model = ModbusSettings
    tag_model = ModbusTag
    tag_list_columns = tag_list.COLUMNS
    ignores_tag_names = True
    overload_advice = "lengthen intervals, raise the baud rate, or merge requests with max_gap"
    verify_advice = "lower max_block until they agree"
    browse_model = BrowseOptions
    schemes = ("tcp", "udp", "rtu", "ascii", "rtu+tcp", "ascii+tcp")

    def __init__(self, settings: ModbusSettings) -> None:
        super().__init__(settings)
        self._client = ModbusClient(settings)
        # A plugin may extend this driver, and its `read` must then see every request.
        self._is_read_unchanged = type(self).read is _BUNDLED_READ

    @classmethod
    def check(cls, tags: ModbusTags) -> Mapping[str, str]:
        # This may import pymodbus, which would hold up the event loop if it were left for later.
        framing_for(tags.settings)
        problems = planner.check(tags)
        for name, tag in compress(tags.items(), map(attrgetter("write"), tags.values())):
            try:
                if name not in problems:
                    writer.check(locate(tag, tags.settings), tags.settings)
            except ValueError as error:
                problems[name] = str(error)
        return problems

    @classmethod
    def value_type(cls, tags: ModbusTags, name: str) -> ValueType:
        return writer.value_type(locate(tags[name], tags.settings))

    @classmethod
    def plan(cls, tags: ModbusTags) -> Iterator[ModbusTags]:
        # With no tags there is still the call that `ping` is given, which needs its timeout.
        for read, fields in planner.plan(tags) if tags else [(_ANY_REGISTER, {})]:
            longest = sum(longest_wait(tags.settings, span) for span in read.requests)
            timeout = longest * (_GUARDED_TRIES if read.guards else 1) + _MARGIN
            duration = sum(time_on_line(tags.settings, span) for span in read.requests)
            call = read._replace(prepared=read_request(tags.settings, read.span))
            yield tags.part(fields, request=call, fields=fields, timeout=timeout, duration=duration)

    @classmethod
    def describe(cls, tags: ModbusTags, name: str) -> dict[str, Value]:
        _, coding, span, bit, data_type, order, charset, higher, _ = locate(
            tags[name], tags.settings
        )
        columns: dict[str, Value] = {
            "table": span.table,
            "wire_address": span.start,
            "type": data_type,
        }
        if bit is not None:
            columns["bits"] = f"{bit}-{bit + coding.bits - 1}" if coding.bits else str(bit)
        elif coding.byte:
            columns["bits"] = "8-15" if coding.byte == "high" else "0-7"
        is_long = higher or span.end - span.start > 1 or span.width == 4
        if is_long or order != "ABCD":
            columns["order"] = order
        if higher:
            columns["higher_registers"] = " ".join(map(str, higher))
        if span.width == 4:
            columns["register_bits"] = 32
        if charset:
            columns["charset"] = charset
        if coding.date_layout:
            columns["date_layout"] = coding.date_layout
        return columns

    async def connect(self) -> None:
        await self._client.open()

    async def close(self) -> None:
        self._client.close()

    async def read(self, tags: ModbusTags) -> bytes | dict[str, TagError]:
        return await self.resume_planned_read(tags, None)

    def begin_planned_read(self, tags: ModbusTags, on_reply: OnReply) -> bool:
        """The gateway tries this before `read`, because a callback costs less than a task."""
        if not self._is_read_unchanged:
            return False
        _, guards, prepared = tags.request
        return not guards and self._client.begin(prepared, on_reply)

    async def resume_planned_read(
        self, tags: ModbusTags, reply: Reply | None
    ) -> bytes | dict[str, TagError]:
        span, guards, prepared = tags.request
        try:
            if guards:
                return await self._read_guarded(tags)
            try:
                data = await self._client.ask(prepared, reply)
            except ExceptionResponse as error:
                data = await self._ask_again(tags.settings, span, error)
            if len(data) > prepared.size:
                _refuse_doubled(tags, len(data))
            return data
        except (ExceptionResponse, BadReply) as error:
            if isinstance(error, ExceptionResponse) and error.code in exceptions.ADDRESS_ERRORS:
                raise TagError(f"{tags.request}: {error}") from None
            # The error is not about one address, so splitting the request would not help.
            return dict.fromkeys(tags, TagError(f"{tags.request}: {error}"))

    async def _read_guarded(self, tags: ModbusTags) -> bytes | dict[str, TagError]:
        read: Read = tags.request

        async def ask(span: Span) -> bytes:
            data = await self._ask(tags.settings, span)
            if span is read.span:
                _refuse_doubled(tags, len(data))
            return data[: span.size]

        before = [await ask(span) for span in read.guards]
        for _ in range(_GUARDED_TRIES):
            data, after = await ask(read.span), [await ask(span) for span in read.guards]
            if after == before:
                return b"".join([data, *after])
            before = after
        changing = " or ".join(map(str, read.guards))
        return dict.fromkeys(tags, TagError(f"{changing} kept changing while {read.span} was read"))

    async def write(self, tags: ModbusTags, name: str, value: Value) -> None:
        settings, located = tags.settings, locate(tags[name], tags.settings)
        try:
            request = await writer.request(located, value, settings, partial(self._ask, settings))
        except (ExceptionResponse, BadReply) as error:
            raise TagError(f"the read before the write failed: {error}") from None
        try:
            await self._client.write(settings, request, tags.expires_at)
        except ExceptionResponse as error:
            why = f"function {request[0]}: "
            why += exceptions.describe_code(error.code, of_write=True)
            if error.code in exceptions.REFUSALS:
                raise TagError(why) from None
            if error.code == exceptions.UNIT_IS_SILENT:
                raise DeviceError(why) from None
            raise OutcomeUnknown(why) from None
        except BadReply as error:
            raise DeviceError(str(error)) from None

    async def read_singly(self, tags: ModbusTags) -> bytes:
        span, settings = tags.request, tags.settings
        try:
            return await read_singly(partial(self._ask, settings), tags)
        except (ExceptionResponse, BadReply) as error:
            raise TagError(f"{span}: {error}") from None

    async def browse(
        self, options: BrowseOptions, progress: Callable[[str, int, int], None]
    ) -> Findings:
        return await browse(self._client.read, self.settings, options, progress)

    async def browse_shared(
        self,
        settings: ModbusSettings,
        options: BrowseOptions,
        progress: Callable[[str, int, int], None],
        turn: Callable[[], contextlib.AbstractAsyncContextManager[None]],
    ) -> Findings:
        async def read(settings: ModbusSettings, span: Span) -> bytes:
            async with turn():
                return await self._client.read(settings, span)

        return await browse(read, settings, options, progress)

    async def ping(self, tags: ModbusTags) -> None:
        span = tags.request.span
        with contextlib.suppress(ExceptionResponse, BadReply):
            await self._ask(tags.settings, span._replace(end=span.start + 1))

    async def _ask(self, settings: ModbusSettings, span: Span) -> bytes:
        try:
            return await self._client.read(settings, span)
        except ExceptionResponse as error:
            return await self._ask_again(settings, span, error)

    async def _ask_again(
        self, settings: ModbusSettings, span: Span, error: ExceptionResponse
    ) -> bytes:
        """Repeats a request for as long as the device is busy, up to a limit."""
        for _ in range(_BUSY_TRIES - 1):
            if error.code not in exceptions.BUSY:
                break
            await asyncio.sleep(_BUSY_PAUSE)
            try:
                return await self._client.read(settings, span)
            except ExceptionResponse as next_error:
                error = next_error
        if error.code not in exceptions.BUSY + exceptions.BEHIND_GATEWAY:
            raise error
        offline = error.code in exceptions.BEHIND_GATEWAY
        raise DeviceError(f"unit {settings.unit_id}: {error}", offline=offline) from None


_BUNDLED_READ = ModbusDriver.read


def _refuse_doubled(tags: ModbusTags, size: int) -> None:
    """Twice the bytes asked for may be padding, or 32 bits at each address.

    Only a value at the very start is the same either way. The TagError has the gateway split the
    request until that holds for every tag.
    """
    span = tags.request.span
    if size != 2 * span.size or span.table in BIT_TABLES:
        return
    for name in tags:
        _, needed, value, _ = planner.needs(tags, name)
        if needed.start != span.start or needed != value.span:
            raise TagError(f"{span}: {DOUBLED}")
