"""Finds cells that could be misread, where that shows only in the column as a whole."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from umhpy._config.tag_list.cells import EMPTY_CELLS
from umhpy._config.tag_list.columns import SheetColumn, how_to_ignore, how_to_read
from umhpy._config.tag_list.sheets import Sheet

_SMALL_WHOLE = re.compile(r"'?([-+\u2212]?)(\d)(?:[.,]0+)?")
_POWER_OF_TEN = re.compile(r"10+(?:[.,]0{1,2})?")
_BELOW_ONE = re.compile(r"[-+]?0?[.,]\d+|1/.*|.*[eE]-\d+")
_MULTIPLIES = re.compile(r"(?i)multipl|resolution")
_LIMITS_HEADING = re.compile(r"(?i)range|bereich|^m(in|ax)")
_NOT_OF_THE_VALUE = re.compile(r"(?i)firmware|\b[fs]w\b|\bver|\brev|interval|poll")
# It begins with a number. A list such as 0,10,20 has no decimals, and neither has 2.5k.
_RANGE_WITH_DECIMALS = re.compile(r"\W*(?=\d).*?(?<![\d,])\d+[.,]\d\d?(?!,?\d| ?[kMG])")
_LAST_NUMBER = re.compile(r"(?<![\d.])(\d{1,9})(?:[.,](\d))?$")
_HEX = re.compile(r"(?i)0x[0-9a-f]+|[0-9][0-9a-f]*h")


def in_columns(
    sheet: Sheet,
    columns: dict[str, SheetColumn],
    ignored: Sequence[SheetColumn],
    untyped: Sequence[str],
) -> Iterator[tuple[SheetColumn, str]]:
    """Yields each column that could be read in two ways, with the reason.

    `untyped` has the addresses, if the list gives no types.
    """
    if len(untyped) > 1 and _are_floats(untyped):
        cause = "could mean the whole value or only its bit 0; add a type column, or set one as "
        yield columns["address"], f"{untyped[0]} {cause}`defaults: {{type: uint16}}`"
    offset = columns.get("offset")
    if offset and not offset.is_chosen and _is_part_of_address(sheet, columns):
        cause = (
            "runs in step with the address, so it is probably part of the address and not an "
            f"offset to add to the value; set {how_to_ignore(offset)}, or else offset in its place"
        )
        yield offset, cause
    factor = factor_that_may_divide(sheet, columns)
    if factor and _has_decimals(sheet, factor, columns.get("unit"), ignored):
        yield factor, f"the list's ranges have decimals, so {which_way(factor)}"
    for meaning in () if "divider" in columns else ("scale", "scaling"):
        column = columns.get(meaning)
        if (
            column
            and not (column.hint or column.is_chosen)
            and _may_be_powers(column, set(sheet.cells(column)))
        ):
            cause = (
                "holds only small whole numbers, which may be factors or powers of ten "
                f"(-2 for 0.01); set {how_to_read(column, 'scale (10^n)')}, or multiplier in its "
                "place"
            )
            yield column, cause


def factor_that_may_divide(sheet: Sheet, columns: dict[str, SheetColumn]) -> SheetColumn | None:
    """The scale column, if it has 10 or 100 and never 0.1. Many makers divide by such a factor."""
    column = columns.get("scale") or columns.get("scaling")
    if not column or column.hint or column.is_chosen or "divider" in columns:
        return None
    cells = set(sheet.cells(column))
    multiplies = _MULTIPLIES.search(column.heading) or any(map(_BELOW_ONE.fullmatch, cells))
    return column if not multiplies and any(map(_POWER_OF_TEN.fullmatch, cells)) else None


def which_way(factor: SheetColumn) -> str:
    return (
        f"this maker's factor may divide; set {how_to_read(factor, 'divisor')}, "
        "or multiplier in its place"
    )


def _has_decimals(
    sheet: Sheet, factor: SheetColumn, unit: SheetColumn | None, ignored: Sequence[SheetColumn]
) -> bool:
    """Whether a row's range has decimals, which multiplying by its factor would not give."""
    units = list(sheet.cells(unit)) if unit else [""] * len(sheet.rows)
    return any(
        _POWER_OF_TEN.fullmatch(scale)
        and _RANGE_WITH_DECIMALS.match(limits[:100].removesuffix(own_unit))
        for column in ignored
        if _LIMITS_HEADING.search(column.heading) and not _NOT_OF_THE_VALUE.search(column.heading)
        for scale, limits, own_unit in zip(
            sheet.cells(factor), sheet.cells(column), units, strict=True
        )
    )


def offsets_like_addresses(sheet: Sheet, columns: dict[str, SheetColumn]) -> int:
    """How many different offsets other than 0 equal the number at the end of their address.

    It is 0 unless most do. TIA Portal shows DB1.DBW70 with the offset 70.0.
    """
    if columns["offset"].is_chosen:
        return 0
    cells = zip(sheet.cells(columns["address"]), sheet.cells(columns["offset"]), strict=True)
    pairs = {(_last_number(address), _last_number(offset)) for address, offset in cells if offset}
    pairs = {(address, offset) for address, offset in pairs if not offset or offset[0]}
    # The digit after an offset's point is a bit, so 1.5 is no part of the address 1.
    equal = sum(offset in (address, (address[0], 0)) for address, offset in pairs if address)
    return equal if 2 * equal > len(pairs) else 0


def _last_number(cell: str) -> tuple[int, int] | None:
    """The number at the end of a cell, and the digit after its point."""
    found = None if cell.startswith("-") else _LAST_NUMBER.search(cell[-30:])
    return (int(found[1]), int(found[2] or 0)) if found else None


def _is_part_of_address(sheet: Sheet, columns: dict[str, SheetColumn]) -> bool:
    addresses, offsets = sheet.cells(columns["address"]), sheet.cells(columns["offset"])
    return _in_step(addresses, offsets) or offsets_like_addresses(sheet, columns) > 1


def in_addresses(addresses: Sequence[str]) -> dict[str, str]:
    """Returns the addresses that the other addresses make ambiguous, each with the reason."""
    distinct = dict.fromkeys(addresses)
    ones = {address for address in distinct if address.endswith(".1")}
    uses = Counter(filter(ones.__contains__, addresses) if ones else ())
    reasons = {
        address: "is used twice; did a spreadsheet turn .10 into .1? Write .10 or .01"
        for address, count in uses.items()
        if count > 1 and re.fullmatch(r"\d+h?\.1", address)
    }
    padded = [a for a in distinct if len(a) == 4 and a[0] == "0" and a.isdigit() and int(a) > 9]
    if padded and any(map(_HEX.fullmatch, distinct)):
        for address in padded:
            reasons[address] = (
                f"other addresses are hex, so this one could be hex or decimal; write {address}h "
                f"or {int(address)}"
            )
    return reasons


def _are_floats(addresses: Sequence[str]) -> bool:
    return all(re.fullmatch(r"\d+h?\.0", address) for address in addresses)


def _may_be_powers(column: SheetColumn, cells: set[str]) -> bool:
    names = {cell for cell in cells - EMPTY_CELLS if cell[0].isalpha()}
    numbers = [_SMALL_WHOLE.fullmatch(cell) for cell in cells - EMPTY_CELLS - names]
    if not numbers or None in numbers:
        return False
    is_named_sf = column.heading.upper() == "SF" or any(n.upper().endswith("_SF") for n in names)
    return is_named_sf or any(n[1] not in "+" or n[2] == "0" for n in numbers if n)


def _in_step(addresses: Sequence[str], offsets: Sequence[str]) -> bool:
    """Tells whether address and offset differ by a constant within each memory area.

    The first digit of an address with five or more digits is taken to select the area.
    """
    pairs = set(zip(addresses, offsets, strict=True))
    whole = [(a, o) for a, o in pairs if re.fullmatch(r"\d{1,9} \d{1,9}", f"{a} {o}")]
    if len(whole) < 2 or 2 * len(whole) <= len(pairs):
        return False
    steps = {(a[0] if len(a) > 4 else "", int(a) - int(o)) for a, o in whole}
    areas = {area for area, _ in steps}
    return len(steps) == len(areas) < len(whole)
