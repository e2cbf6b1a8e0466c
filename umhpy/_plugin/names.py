"""Maps names as people write them to topic segments. See docs/reference/mqtt-output.md."""

import re
import unicodedata
from collections.abc import Sequence

MAX_LENGTH = 500
_PLAIN = re.compile(r"[A-Za-z0-9_-]++(?:\.[A-Za-z0-9_-]++)*+")
_QUOTES = dict.fromkeys(map(ord, "\"'\u2018\u2019\u201c\u201d\u201e"))
_ACCENTED = re.compile(r"LATIN (SMALL|CAPITAL) LETTER (?:DOTLESS )?([A-Z])(?: WITH (?!SMALL).*)?")


def _letter(character: str) -> str:
    if character.isascii():
        return character if character.isalnum() or character == "-" else "_"
    if found := _ACCENTED.fullmatch(unicodedata.name(character, "")):
        return found[2].lower() if found[1] == "SMALL" else found[2]
    return "" if unicodedata.combining(character) else "_"


def _segment(text: str) -> str:
    mapped = "".join(map(_letter, text))
    # Digits alone would not tell 电压1 from 电流1.
    has_lost_its_letters = any(map(str.isalpha, text)) and not any(map(str.isalpha, mapped))
    if mapped == text or (mapped.strip("_-") and not has_lost_its_letters):
        return mapped
    return "u" + "-".join(f"{ord(character):04x}" for character in text)


def is_plain(name: str) -> bool:
    """Whether the name is mapped to itself."""
    return len(name) <= MAX_LENGTH and _PLAIN.fullmatch(name) is not None


def are_plain(names: Sequence[str]) -> bool:
    """`is_plain` for many names at once. It is False for none."""
    return _PLAIN.fullmatch(".".join(names)) is not None and max(map(len, names)) <= MAX_LENGTH


def mapped(name: str) -> str:
    """The name's segments, joined by dots. Raises ValueError if it cannot have any."""
    if not _PLAIN.fullmatch(name):
        name = unicodedata.normalize("NFC", name[: MAX_LENGTH + 1]).translate(_QUOTES).strip()
        name = re.sub(
            r"\[([0-9, ]+)\]", lambda m: "." + m[1].replace(",", ".").replace(" ", ""), name
        )
        segments = [_segment(part) for part in name.split(".") if part]
        if not segments:
            raise ValueError("is not a usable name")
        name = ".".join(segments)
    if len(name) > MAX_LENGTH:
        raise ValueError(f"is longer than {MAX_LENGTH} characters in a topic")
    return name


def one_segment(name: str) -> str:
    return mapped(name).replace(".", "_")


def location(name: str) -> str:
    """The levels of a location, joined by slashes."""
    levels = mapped(name).split(".")
    if any(level.startswith("_") for level in levels):
        raise ValueError("a level of a location cannot begin with _, which marks a contract")
    return "/".join(levels)
