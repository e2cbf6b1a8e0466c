"""Splitting the types and addresses of other tools, such as 400001[10], into a tag's keys."""

import re
from typing import Any

from umhpy.plugins.modbus.types import parse_type

# Kepware writes an array as 400001[10], and a string of 20 bytes as 400001.20H or 400001.20L.
_ARRAY = re.compile(r"(.*\S) *\[([0-9]{1,9})\] *")
_STRING = re.compile(r"(.*)\.([0-9]{1,9})([HhLl]) *")
# Manuals write a text as ASCII[8], STRING(8) or the like.
_SIZED_TEXT = re.compile(r"(?i)(ascii|utf-?8|string|str|text) *[\[(] *([0-9]{1,9}) *[\])]")
# Neuron may add a byte order as in 1!400001#LB, or a string's length as in 1!400001.20D.
_NEURON = re.compile(
    r"(?P<address>[0-9]+![0-9]+)(?:#(?P<order>[BL]{1,2})|\.(?P<length>[0-9]{1,9})(?P<form>[DE]?))"
)
_NEURON_ORDERS = {"L": "ABCD", "LL": "ABCD", "LB": "BADC", "B": "DCBA"}
# The types of ioBroker, and the forms of Neuron, that have one character in each register.
_WIDE = {"string16": "utf-16-be", "string16le": "utf-16-le", "D": "utf-16-be", "E": "utf-16-le"}


def split(keys: dict[str, Any]) -> None:
    """Changes `keys` in place. Raises ValueError if a key contradicts the type or address."""
    implied: dict[str, str] = {}
    name, address = keys.get("type"), keys.get("address")
    if isinstance(address, str) and not address[-1:].isdigit():
        if found := _ARRAY.fullmatch(address):
            keys["address"], implied["array"] = found.groups()
        elif found := _STRING.fullmatch(address):
            keys["address"], implied["length"] = found[1], str((int(found[2]) + 1) // 2)
            implied["order"] = "ABCD" if found[3] in "Hh" else "BADC"
    if isinstance(name, str):
        _split_type(name, keys, implied)
    if isinstance(address, str) and "!" in address:
        _split_neuron(address, keys, implied)
    for key, value in implied.items():
        if str(keys.setdefault(key, value)).upper() != value.upper():
            raise ValueError(f"the type or address says {key} {value}, and `{key}` another")


def _split_type(name: str, keys: dict[str, Any], implied: dict[str, str]) -> None:
    if "array" in implied or "array" in keys:
        name = re.sub(r"(?i)(?<! ) *+array$", "", name)
    if (lowered := name.lower()) == "default":
        del keys["type"]
    elif lowered in _WIDE:
        keys["type"], implied["charset"] = "string", _WIDE[lowered]
    elif found := _SIZED_TEXT.fullmatch(name.strip()):
        keys["type"] = "string"
        _split_text_size(found[1].lower(), int(found[2]), keys, implied)
    elif known := parse_type(name, keys.get("length")):
        keys["type"], order = known
        if order:
            implied["order"] = order
        if order in ("ABCD", "DCBA") and keys["type"] in ("int8", "uint8"):
            # ioBroker's uint8be and uint8le are the low byte of a register in that order.
            keys.setdefault("byte", "low")


def _split_text_size(word: str, size: int, keys: dict[str, Any], implied: dict[str, str]) -> None:
    """ASCII[8] has 8 characters, but makers mean either characters or registers by STRING[8]."""
    registers = str((size + 1) // 2)
    if str(keys.get("length")) in (str(size), registers):
        return
    if word.startswith(("ascii", "utf")) or "length" in keys:
        implied["length"] = registers
    else:
        raise ValueError(
            f"the {size} in the type can mean characters or registers; write ASCII[{size}] for "
            f"characters, or set `length` to {size} for registers"
        )


def _split_neuron(address: str, keys: dict[str, Any], implied: dict[str, str]) -> None:
    if not (found := _NEURON.fullmatch(address.strip().upper())):
        return
    if order := found["order"]:
        keys["address"] = found["address"]
        if order in _NEURON_ORDERS:
            implied["order"] = _NEURON_ORDERS[order]
        elif "order" not in keys:
            raise ValueError(
                f"#{order} is CDAB in some versions of Neuron's manual and DCBA in others; "
                "set the tag's `order`, which `umhpy browse --address` helps to find"
            )
    elif form := found["form"]:
        keys["address"] = found["address"]
        implied |= {"length": str(int(found["length"])), "charset": _WIDE[form]}
    elif keys.get("type") in ("string", "hex"):
        keys["address"], implied["length"] = found["address"], str((int(found["length"]) + 1) // 2)
