"""What could be misread, and shows only in a column as a whole."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from umhpy._config.tag_list.cells import NOTHING
from umhpy._config.tag_list.columns import SheetColumn
from umhpy._config.tag_list.sheets import Sheet

_SMALL_WHOLE = re.compile(r"'?([-+\u2212]?)(\d)(?:[.,]0+)?")
_HEX = re.compile(r"(?i)0x[0-9a-f]+|[0-9][0-9a-f]*h")


def about_columns(
    sheet: Sheet, columns: dict[str, SheetColumn], addresses: Sequence[str]
) -> Iterator[tuple[SheetColumn, str]]:
    address = columns["address"]
    if "type" not in columns and len(addresses) > 1 and _are_floats(addresses):
        yield address, "40001.0 is a register or its bit 0; add a type column"
    if (offset := columns.get("offset")) and _in_step(sheet.cells(address), sheet.cells(offset)):
        cause = "runs in step with the address, so it is no offset of the value; put # before it"
        yield offset, cause
    for meaning in () if "divider" in columns else ("scale", "scaling"):
        column = columns.get(meaning)
        if column and not column.hint and _may_be_powers(column, set(sheet.cells(column))):
            cause = (
                "holds only small whole numbers, which may be factors or powers of ten "
                "(-2 for 0.01); head it Scale (multiply) or Scale (10^n)"
            )
            yield column, cause


def about_addresses(addresses: Sequence[str]) -> dict[str, str]:
    """Why an address is in doubt, given the others."""
    uses = Counter(address for address in addresses if address.endswith(".1"))
    doubts = {
        address: "is used twice; did a spreadsheet turn .10 into .1? Write .10 or .01"
        for address, count in uses.items()
        if count > 1 and re.fullmatch(r"\d+h?\.1", address)
    }
    padded = [a for a in addresses if len(a) == 4 and a[0] == "0" and a.isdigit() and int(a) > 9]
    if padded and any(map(_HEX.fullmatch, addresses)):
        for address in padded:
            doubts[address] = (
                f"among hex addresses this may be hex; write {address}h or {int(address)}"
            )
    return doubts


def _are_floats(addresses: Sequence[str]) -> bool:
    return all(re.fullmatch(r"\d+h?\.0", address) for address in addresses)


def _may_be_powers(column: SheetColumn, cells: set[str]) -> bool:
    names = {cell for cell in cells - NOTHING if cell[0].isalpha()}
    numbers = [_SMALL_WHOLE.fullmatch(cell) for cell in cells - NOTHING - names]
    if not numbers or None in numbers:
        return False
    is_sunspec = column.heading.upper() == "SF" or any(n.upper().endswith("_SF") for n in names)
    return is_sunspec or any(n[1] not in "+" or n[2] == "0" for n in numbers if n)


def _in_step(addresses: Sequence[str], offsets: Sequence[str]) -> bool:
    """Whether, within each Modicon table, the two differ by a constant."""
    pairs = set(zip(addresses, offsets, strict=True))
    whole = [(a, o) for a, o in pairs if re.fullmatch(r"\d{1,9} \d{1,9}", f"{a} {o}")]
    if len(whole) < 2 or 2 * len(whole) <= len(pairs):
        return False
    steps = {(a[0] if len(a) > 4 else "", int(a) - int(o)) for a, o in whole}
    tables = {table for table, _ in steps}
    return len(steps) == len(tables) < len(whole)
