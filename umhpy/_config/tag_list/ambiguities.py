"""Finds cells that could be misread, where that shows only in the column as a whole."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from umhpy._config.tag_list.cells import EMPTY_CELLS
from umhpy._config.tag_list.columns import SheetColumn
from umhpy._config.tag_list.sheets import Sheet

_SMALL_WHOLE = re.compile(r"'?([-+\u2212]?)(\d)(?:[.,]0+)?")
_HEX = re.compile(r"(?i)0x[0-9a-f]+|[0-9][0-9a-f]*h")


def in_columns(
    sheet: Sheet, columns: dict[str, SheetColumn], addresses: Sequence[str]
) -> Iterator[tuple[SheetColumn, str]]:
    """Yields each column that could be read in two ways, with the reason."""
    address = columns["address"]
    if "type" not in columns and len(addresses) > 1 and _are_floats(addresses):
        yield (
            address,
            f"{addresses[0]} could mean the whole value or only its bit 0; add a type column",
        )
    if (offset := columns.get("offset")) and _in_step(sheet.cells(address), sheet.cells(offset)):
        cause = (
            "runs in step with the address, so it is probably part of the address and not an "
            "offset to add to the value; put # before the heading to ignore the column"
        )
        yield offset, cause
    for meaning in () if "divider" in columns else ("scale", "scaling"):
        column = columns.get(meaning)
        if column and not column.hint and _may_be_powers(column, set(sheet.cells(column))):
            cause = (
                "holds only small whole numbers, which may be factors or powers of ten "
                "(-2 for 0.01); rename it to Scale (multiply) or Scale (10^n)"
            )
            yield column, cause


def in_addresses(addresses: Sequence[str]) -> dict[str, str]:
    """Returns the addresses that the other addresses make ambiguous, each with the reason."""
    uses = Counter(address for address in addresses if address.endswith(".1"))
    reasons = {
        address: "is used twice; did a spreadsheet turn .10 into .1? Write .10 or .01"
        for address, count in uses.items()
        if count > 1 and re.fullmatch(r"\d+h?\.1", address)
    }
    padded = [a for a in addresses if len(a) == 4 and a[0] == "0" and a.isdigit() and int(a) > 9]
    if padded and any(map(_HEX.fullmatch, addresses)):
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
