"""Finding the units that answer, and the addresses that can be read. It only ever reads."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from umhpy.plugin import DeviceError
from umhpy.plugins.modbus.address import BIT_TABLES, Table
from umhpy.plugins.modbus.exceptions import BEHIND_GATEWAY, BUSY, BadReply, ExceptionResponse
from umhpy.plugins.modbus.location import Span
from umhpy.plugins.modbus.planner import limit
from umhpy.plugins.modbus.settings import ModbusSettings

Progress = Callable[[str, int, int], None]
#: Sends one request, as `ModbusClient.read` does.
ReadSpan = Callable[[ModbusSettings, Span], Awaitable[bytes]]

# Most units of a scan are absent, so unless `timeout` is given they get only this long.
_SCAN_TIMEOUT = 0.1
_USUAL_UNITS = (1, 255, 0)
# The seconds that a scan may spend on unreadable addresses. In the first half it skips none.
_BUDGET = {"holding": 15.0, "input": 15.0, "coil": 3.0, "discrete": 3.0}
# The steps are even, so that they find the values of a meter that accepts only even addresses.
_STEPS = (1, 2, 4, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)
_SHORT_RANGE = 1000
_ILLEGAL_FUNCTION = 0x01
_NO_REPLY = "no reply; some devices are silent where they have no register"


async def find_units(
    read: ReadSpan,
    settings: ModbusSettings,
    units: Sequence[int],
    probe: Span,
    progress: Progress,
) -> tuple[list[int], bool]:
    """The units that answer a request for `probe`, and whether the device answers to any."""
    found: list[int] = []
    ordered = [u for u in _USUAL_UNITS if u in units] + [u for u in units if u not in _USUAL_UNITS]
    for done, unit in enumerate(ordered):
        progress(f"unit {unit}", done, len(ordered))
        patient = unit == 1 or "timeout" in settings.model_fields_set
        update = {"unit_id": unit, "timeout": settings.timeout if patient else _SCAN_TIMEOUT}
        # Some devices are silent where they have nothing, so a likely unit gets a second chance.
        is_likely = unit in _USUAL_UNITS or len(units) <= len(_USUAL_UNITS)
        for span in [probe, Span("input", 0, 1)] if is_likely else [probe]:
            if await _answers(read, settings.model_copy(update=update), span):
                found.append(unit)
                break
        if settings.framing == "tcp" and done >= 32 and len(found) > done:
            return found[:1], True
    return sorted(found), False


async def _answers(read: ReadSpan, settings: ModbusSettings, span: Span) -> bool:
    try:
        await read(settings, span)
    except ExceptionResponse as refused:
        return refused.code not in BEHIND_GATEWAY
    except BadReply:
        return True
    except TimeoutError:
        return False
    except DeviceError:
        # Another unit may have answered. If the error stays when any unit's answer will do, it is
        # a fault of the line, such as an echo, and ends the search.
        with contextlib.suppress(ExceptionResponse, BadReply, TimeoutError):
            await read(settings.model_copy(update={"accept_any_unit": True}), span)
        return False
    return True


@dataclass
class Survey:
    """What one table of one unit holds."""

    table: Table
    #: The data of each run of readable addresses, by its start: two bytes a register, one a bit.
    runs: dict[int, bytearray] = field(default_factory=dict)
    #: The largest step between two probed addresses. Shorter runs may have been missed.
    step: int = 1
    #: Why the first request that failed did so.
    first_failure: str | None = None

    @property
    def bytes_each(self) -> int:
        return 1 if self.table in BIT_TABLES else 2

    def spans(self) -> list[Span]:
        each = self.bytes_each
        return [Span(self.table, at, at + len(data) // each) for at, data in self.runs.items()]

    def add(self, start: int, data: bytearray) -> None:
        """Runs come in order. One that touches the last is joined to it."""
        last = next(reversed(self.runs), None)
        if last is not None and last + len(self.runs[last]) // self.bytes_each == start:
            self.runs[last] += data
        else:
            self.runs[start] = data


class _NoSuchTable(Exception):
    pass


class Scanner:
    def __init__(self, read: ReadSpan, settings: ModbusSettings, progress: Progress) -> None:
        #: Whether any request has had a reply.
        self.has_replied = False
        self._was_silent = False
        self._first_failure: str | None = None
        self._read = read
        self._settings = settings
        self._progress = progress
        self._clock = asyncio.get_running_loop().time

    async def read(self, span: Span) -> bytes | None:
        """The data, with a byte for each bit, or None if the device does not give it."""
        for pause in (0.1, 0.5, 1):
            try:
                data = await self._ask(span)
            except ExceptionResponse as refused:
                self.has_replied |= refused.code not in BEHIND_GATEWAY
                self._first_failure = self._first_failure or str(refused)
                if refused.code == _ILLEGAL_FUNCTION:
                    raise _NoSuchTable from None
                if refused.code not in BUSY:
                    break
                await asyncio.sleep(pause)
            except (BadReply, TimeoutError) as error:
                cause = str(error) if isinstance(error, BadReply) else _NO_REPLY
                self._first_failure = self._first_failure or cause
                break
            else:
                self.has_replied = True
                if span.table in BIT_TABLES:
                    return bytes(data[n // 8] >> n % 8 & 1 for n in range(span.end - span.start))
                return data[: span.size]
        return None

    async def _ask(self, span: Span) -> bytes:
        """Retries a timeout only after a reply, as some devices never answer a bad address."""
        was_silent, self._was_silent = self._was_silent, False
        try:
            if not was_silent:
                with contextlib.suppress(TimeoutError):
                    return await self._read(self._settings, span)
            return await self._read(self._settings, span)
        except TimeoutError:
            self._was_silent = True
            raise

    async def survey(self, table: Table, within: range, step: int | None) -> Survey:
        survey, self._first_failure = Survey(table), None
        with contextlib.suppress(_NoSuchTable):
            await self._sweep(survey, within, step)
        survey.first_failure = self._first_failure
        return survey

    async def _sweep(self, survey: Survey, within: range, fixed: int | None) -> None:
        table, at, floor = survey.table, within.start, within.start
        # Some meters give their floats only whole, and so refuse every single register.
        widths = [1] if table in BIT_TABLES else [1, 2]
        misses, spent, budget = 0, 0.0, _BUDGET[table]
        while at < within.stop:
            doing = f"unit {self._settings.unit_id}, {table}:{at}"
            self._progress(doing, at - within.start, len(within))
            began = self._clock()
            if data := await self._probe(table, at, [w for w in widths if at + w <= within.stop]):
                width = len(data) // survey.bytes_each
                before = await self._extend(table, at, floor, width)
                after = await self._extend(table, at + width, within.stop, width)
                survey.add(at - len(before) // survey.bytes_each, before + data + after)
                at = floor = at + width + len(after) // survey.bytes_each
                if not fixed and len(within) > _SHORT_RANGE:
                    # To save time, the rest of the table is taken to be like this run.
                    widths = [width]
                continue
            misses, spent = misses + 1, spent + self._clock() - began
            step = fixed or 1
            if not fixed and spent > budget / 2:
                needed = (within.stop - at) * spent / misses / max(budget - spent, budget / 4)
                step = next((n for n in _STEPS if n >= needed), _STEPS[-1])
            survey.step = max(survey.step, step)
            # This address may be tried again from the next run, since a frame may have been lost.
            at, floor = at - at % step + step, at

    async def _probe(self, table: Table, at: int, widths: list[int]) -> bytes | None:
        for width in widths:
            if data := await self.read(Span(table, at, at + width)):
                return data
        return None

    async def _extend(self, table: Table, at: int, bound: int, width: int) -> bytearray:
        """The data from `at` towards `bound`, as far as it can be read."""
        data = bytearray()
        size = 1 << limit(self._settings, table).bit_length() - 1
        while (count := min(size, abs(bound - at) // width * width)) >= width:
            span = Span(table, at, at + count) if bound > at else Span(table, at - count, at)
            self._progress(f"unit {self._settings.unit_id}, {span}", span.start, max(bound, at))
            if (block := await self.read(span)) is None:
                size = 1 << (count - 1).bit_length() >> 1
            elif bound > at:
                data, at = data + block, span.end
            else:
                data[:0], at = block, span.start
        return data
