"""`umhpy browse` for Modbus."""

import asyncio
import math
import re
from decimal import Decimal
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Field

from umhpy.plugin import BlockField, DeviceError, Findings, Model, TagError, Value
from umhpy.plugins.modbus import explain
from umhpy.plugins.modbus.address import BIT_TABLES, TABLE_SIZE, Table, parse, resolve
from umhpy.plugins.modbus.location import Span
from umhpy.plugins.modbus.scan import Progress, ReadSpan, Scanner, Survey, find_units
from umhpy.plugins.modbus.settings import ModbusSettings

_SHOWN = 10
_ORDERS = ("ABCD", "CDAB", "BADC", "DCBA")
_NO_UNIT = (
    "No unit answers. Check the wiring, --baud and --parity, or try a longer --timeout. "
    "For a device that is silent where it has no register, give --table and --range."
)


def _range(text: str, size: int) -> range:
    found = re.fullmatch(r"(\d{1,5})(?:-(\d{1,5}))?", text)
    if not (found and int(found[1]) <= int(found[2] or found[1]) < size):
        raise ValueError(f"must be a number or a range within 0-{size - 1}, such as 1-10")
    return range(int(found[1]), int(found[2] or found[1]) + 1)


def _checked(size: int) -> AfterValidator:
    return AfterValidator(lambda text: _range(text, size) and text)


def _on_display(text: object) -> object:
    if not re.fullmatch(r"-?\d{1,20}([.,]\d{1,12})?", str(text)) or not str(text).strip("-0.,"):
        raise ValueError("must be a number other than 0, with the digits that the display shows")
    return str(text).replace(",", ".")


class BrowseOptions(Model):
    """What to look for on a Modbus device."""

    units: Annotated[str, _checked(256)] | None = Field(
        None, description="The units to try, such as 1-10. Default: all, or the one of --unit-id."
    )
    table: Table | None = Field(None, description="Only this table.")
    range: Annotated[str, _checked(TABLE_SIZE)] = Field(
        "0-65535", description="The wire addresses to try, such as 3000-3200."
    )
    step: int | None = Field(
        None, ge=1, description="Try every so many addresses. Default: as many as time allows."
    )
    address: str | None = Field(
        None, description="Show this address, such as holding:100, in every type and order."
    )
    expect: Annotated[Decimal, BeforeValidator(_on_display)] | None = Field(
        None, description="Find this value, as the device's own display shows it."
    )


async def browse(
    read: ReadSpan, settings: ModbusSettings, options: BrowseOptions, progress: Progress
) -> Findings:
    table, within = options.table, _range(options.range, TABLE_SIZE)
    if options.address:
        try:
            table, start = resolve(parse(options.address), settings.addressing, table, False)
        except ValueError as error:
            raise TagError(f"--address: {error}") from None
        within = range(start, min(start + 4, TABLE_SIZE))
    units, answers_any = [settings.unit_id], False
    is_known = options.address or "unit_id" in settings.model_fields_set
    if searched := options.units or not is_known:
        tried = _range(options.units or ("0-255" if settings.framing == "tcp" else "1-247"), 256)
        usable = [unit for unit in tried if unit or not settings.is_serial]
        probe = Span(table or "holding", within.start, within.start + 1)
        units, answers_any = await find_units(read, settings, usable, probe, progress)
    tables = [t for t in get_args(Table)[::-1] if not (options.expect and t in BIT_TABLES)]
    surveys: list[tuple[int, Survey]] = []
    for unit in units:
        scanner = Scanner(read, settings.model_copy(update={"unit_id": unit}), progress)
        for each in [table] if table else tables:
            surveys.append((unit, await scanner.survey(each, within, options.step)))
            # A device may be silent on its holding table, and still have an input table.
            if not (searched or scanner.has_replied) and (table or each == "input"):
                raise DeviceError(f"unit {unit} does not answer; is --unit-id right?")
    if not surveys:
        return Findings(lines=[_NO_UNIT], data={"units": []}, tags={}, found=False)
    if options.expect:
        # A full table takes seconds, and this may run in the gateway.
        return await asyncio.to_thread(_matches, surveys, options.expect)
    if options.address:
        return _side_by_side(surveys[0][1], within.start)
    return await asyncio.to_thread(_overview, surveys, answers_any)


def _caveat(surveys: list[tuple[int, Survey]]) -> list[str]:
    step = max(survey.step for _, survey in surveys)
    missed = f"Addresses were tried up to {step:,} apart, so shorter runs may have been missed."
    return ["", missed, "To look closer: --table, --range and --step 1."] if step > 1 else []


def _overview(surveys: list[tuple[int, Survey]], answers_any: bool) -> Findings:
    lines = ["The device answers to any unit id."] if answers_any else []
    units: dict[int, dict[str, Any]] = {}
    tags: dict[str, dict[str, Value]] = {}
    for unit, survey in surveys:
        lines += [] if unit in units else [f"unit {unit}"]
        spans = survey.spans()
        units.setdefault(unit, {"unit_id": unit})[survey.table] = [
            [s.start, s.end - 1] for s in spans
        ]
        ranges = ", ".join(str(span).partition(":")[2] for span in spans)
        lines.append(f"  {survey.table:9} {ranges or 'nothing'}")
        for span in spans if unit == surveys[0][0] else ():
            for n in range(span.start, span.end):
                tags[f"{span.table}_{n}"] = {"address": f"{span.table}:{n}"}
    data = {"units": list(units.values()), "answers_any_unit": answers_any}
    return Findings(lines=lines + _caveat(surveys), data=data, tags=tags)


def _side_by_side(survey: Survey, start: int) -> Findings:
    address, data = str(Span(survey.table, start, start + 1)), bytes(survey.runs.get(start, b""))
    if not data:
        cause = f": {survey.first_failure}" if survey.first_failure else "."
        lines = [f"{address} cannot be read{cause}"]
        return Findings(lines=lines, data={"address": address}, tags={}, found=False)
    if survey.table in BIT_TABLES:
        bit = bool(data[0])
        return Findings(
            lines=[f"{address} is {str(bit).lower()}"],
            data={"address": address, "value": bit},
            tags={},
        )
    values: dict[str, dict[str, Value]] = {}
    for name, order, value in explain.interpretations(data):
        values.setdefault(name, {})[order] = value if math.isfinite(value) else str(value)
    values["string"] = {
        order: BlockField("text", 0, len(data), swap_bytes=order == "BADC").decode(data)
        for order in ("ABCD", "BADC")
    }
    raw = data.hex(" ", 2).upper()
    rows = [["", *_ORDERS]]
    rows += [[name, *(_short(found.get(o, "")) for o in _ORDERS)] for name, found in values.items()]
    lines = [
        f"{address} and on: {raw}",
        f"its bits, 15 to 0: {int.from_bytes(data[:2]):019_b}",
        "",
        *_table(rows),
    ]
    return Findings(lines=lines, data={"address": address, "raw": raw, "values": values}, tags={})


def _matches(surveys: list[tuple[int, Survey]], expected: Decimal) -> Findings:
    matches = explain.rank(surveys, expected)[:_SHOWN]
    data = {"matches": [match._asdict() | {"tag": match.as_tag()} for match in matches]}
    if not matches:
        lines = [f"Nothing that can be read explains {expected}.", *_caveat(surveys)]
        return Findings(lines=lines, data=data, tags={}, found=False)
    rows = [["unit", "address", "type", "order", "scale", "gives", ""]]
    rows += [
        [
            str(m.unit),
            m.address,
            m.type,
            m.order,
            f"{m.scale:g}",
            _short(m.value),
            "" if m.exact else "(near)",
        ]
        for m in matches
    ]
    best = matches[0]
    keys = ", ".join(
        f'{k}: "{v}"' if k == "address" else f"{k}: {v}" for k, v in best.as_tag().items()
    )
    lines = [
        *_table(rows),
        "",
        f"The best, for a bridge with unit_id {best.unit}:",
        f"  my_tag: {{{keys}}}",
    ]
    if len(matches) > 1:
        lines.append("To be sure, look again when the display shows another value.")
    return Findings(lines=lines, data=data | {"tag": best.as_tag()}, tags={"my_tag": best.as_tag()})


def _short(value: Value) -> str:
    return f"{value:.9g}" if isinstance(value, float) else str(value)


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
