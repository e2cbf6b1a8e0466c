"""Grouping tags into as few read requests as the device allows."""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

from umhpy.plugin import BlockField, Tags
from umhpy.plugins.modbus.address import BIT_TABLES, WORD_SEPARATOR, Table, parse, words
from umhpy.plugins.modbus.framing import PendingRequest
from umhpy.plugins.modbus.location import Located, Span, locate
from umhpy.plugins.modbus.settings import ModbusSettings
from umhpy.plugins.modbus.tag import MAX_REGISTERS, ModbusTag
from umhpy.plugins.modbus.types import CORE_TYPES, TYPES

ModbusTags = Tags[ModbusSettings, ModbusTag]
MAX_BITS = 2000


class Read(NamedTuple):
    """The requests of one call. Its block is the reply for `span`, then those for `guards`."""

    span: Span
    #: Registers elsewhere that the values depend on: a power of ten, or a counter's high word.
    #: They are read before and after `span`, and must be the same both times.
    guards: tuple[Span, ...] = ()
    #: The request for `span`, ready to be sent. The driver adds it.
    prepared: PendingRequest | None = None

    @property
    def requests(self) -> tuple[Span, ...]:
        return *self.guards, self.span, *self.guards

    def offset_of(self, part: Span) -> int:
        """Where these registers lie in the block."""
        offset = 0
        for span in (self.span, *self.guards):
            is_alike = (span.table, span.width) == (part.table, part.width)
            if is_alike and span.start <= part.start and part.end <= span.end:
                return offset + (part.start - span.start) * span.width
            offset += span.size
        raise LookupError(part)

    def __str__(self) -> str:
        return " with ".join(map(str, (self.span, *self.guards)))


class Need(NamedTuple):
    """What must be read for one tag."""

    guards: tuple[Span, ...]
    span: Span
    value: Located
    power: Located | None


def limit(settings: ModbusSettings, table: Table, width: int = 2) -> int:
    most = MAX_BITS if table in BIT_TABLES else 2 * MAX_REGISTERS // width
    return min(most, settings.max_block or most)


def needs(tags: ModbusTags, name: str) -> Need:
    """Whatever a value depends on comes in the same request, if that is possible."""
    settings = tags.settings
    value = locate(tags[name], settings)
    if not value.is_apart:
        return Need((), value.span, value, None)
    span, guards = value.span, []
    for word in sorted(value.higher, key=lambda word: abs(word.start - value.span.start)):
        gap = max(word.start - span.end, span.start - word.end)
        if gap <= settings.max_gap and (both := _joined(span, word, settings)):
            span = both
        else:
            guards.append(word)
    if power := _power(tags, value):
        if both := _joined(span, power.span, settings):
            span = both
        else:
            guards.append(power.span)
    return Need(tuple(guards), span, value, power)


def _power(tags: ModbusTags, value: Located) -> Located | None:
    if not (name := value.coding.scale_tag):
        return None
    if (other := tags.named(name)) is None:
        raise ValueError(f"its scale_tag {name} is not a tag of this bridge")
    power = locate(other, tags.settings)
    is_plain = power.type in CORE_TYPES and not (other.scale_tag or power.higher)
    if TYPES[power.type][0] != "int" or not is_plain:
        raise ValueError(f"its scale_tag {name} must have a signed type, such as int16")
    return power


def _joined(one: Span, other: Span, settings: ModbusSettings) -> Span | None:
    """The one request that covers both, if there is one."""
    start, end = min(one.start, other.start), max(one.end, other.end)
    is_alike = (one.table, one.width) == (other.table, other.width)
    fits = is_alike and end - start <= limit(settings, one.table, one.width)
    return one._replace(start=start, end=end) if fits else None


def _alike(tags: ModbusTags) -> Iterable[tuple[ModbusTag, list[str]]]:
    """Each tag object with all of its names. Rows that have the same keys share one."""
    groups: dict[int, tuple[ModbusTag, list[str]]] = {}
    for name, tag in tags.items():
        if group := groups.get(id(tag)):
            group[1].append(name)
        else:
            groups[id(tag)] = tag, [name]
    return groups.values()


def check(tags: ModbusTags) -> dict[str, str]:
    # Rows that have the same keys share one object, which is checked under one of its names.
    settings, names = tags.settings, dict(zip(map(id, tags.values()), tags, strict=True))
    causes: dict[int, str] = {}
    modicon = settings.addressing == "modicon"
    has_six_digits = modicon and any(_bare_digits(tags[name]) == 6 for name in names.values())
    for key, name in names.items():
        try:
            value = locate(tag := tags[name], settings)
            span = needs(tags, name).span if value.is_apart else value.span
            count = span.end - span.start
            if count > 1 and count > (most := limit(settings, span.table, span.width)):
                raise ValueError(
                    f"it takes {count} registers, which must come in one request, "
                    f"and a request holds {most} (max_block)"
                )
            if has_six_digits and value.type == "bool" and value.bit is None:
                _refuse_stripped_zero(tag)
            if "!" in tag.address:
                _refuse_other_unit(tag, settings)
            if value.type.endswith("m10k"):
                _refuse_unknown_order(tag, settings)
        except ValueError as error:
            causes[key] = str(error)
    if not causes:
        return {}
    return {name: causes[id(tag)] for name, tag in tags.items() if id(tag) in causes}


def _refuse_other_unit(tag: ModbusTag, settings: ModbusSettings) -> None:
    for word in words(tag.address):
        if word.unit not in (None, settings.unit_id):
            raise ValueError(
                f"it is an address of unit {word.unit}, but the bridge's unit_id is "
                f"{settings.unit_id}; give each unit a bridge of its own"
            )


def _refuse_unknown_order(tag: ModbusTag, settings: ModbusSettings) -> None:
    if not (tag.order or "order" in settings.model_fields_set or WORD_SEPARATOR in tag.address):
        raise ValueError(
            "numbers in base 10,000 are common in both orders, and both give likely values; "
            "set `order: ABCD` if the highest register is first, or `order: CDAB` if the lowest is"
        )


def _bare_digits(tag: ModbusTag) -> int:
    address = parse(tag.address)
    return 0 if address.named or address.prefixed or address.is_hex else len(address.digits)


def _refuse_stripped_zero(tag: ModbusTag) -> None:
    digits = parse(tag.address).digits
    if _bare_digits(tag) == 5 and digits[0] != "0" and not tag.table:
        raise ValueError(
            f"among six-digit addresses, {digits} may be coil 0{digits} that has lost its zero; "
            "write it with six digits, or set `table`"
        )


def plan(tags: ModbusTags) -> Iterator[tuple[Read, dict[str, BlockField]]]:
    """Each call, with the field of each of its tags."""
    settings = tags.settings
    wanted: list[tuple[tuple[Span, ...], Span, Located, Located | None, list[str]]] = []
    for tag, names in _alike(tags):
        if (value := locate(tag, settings)).is_apart:
            wanted.append((*needs(tags, names[0]), names))
        else:
            wanted.append(((), value.span, value, None, names))
    wanted.sort(key=itemgetter(0, 1))
    first = 0
    while first < len(wanted):
        guards, (table, start, end, width) = wanted[first][:2]
        last, most = first + 1, limit(settings, table, width)
        while last < len(wanted):
            span = wanted[last][1]
            if (
                span.table != table
                or span.width != width
                or span.start - end > settings.max_gap
                or span.end - start > most
                or wanted[last][0] != guards
            ):
                break
            last, end = last + 1, max(end, span.end)
        read = Read(Span(table, start, end, width), guards)
        fields = {}
        for _, _, value, power, names in wanted[first:last]:
            field = value.field_in(read.offset_of, power) if value.is_apart else value.field(start)
            for name in names:
                fields[name] = field
        yield read, fields
        first = last
