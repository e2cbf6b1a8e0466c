"""A bounded buffer of an agent's latest output, which the controller reads with a cursor."""

import re
import secrets
from collections import deque
from itertools import islice

from umhpy._plans.messages import Line
from umhpy._util.text import mask, printable

MAX_LINE = 2000
_MAX_LINES = 10_000
_MAX_CHARACTERS = 2 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")


def clean_line(line: str) -> str:
    """Makes a line safe to print. Of a progress bar that redraws itself, the end is kept."""
    line = mask(_COLOUR.sub("", line)).rstrip("\r").rpartition("\r")[2]
    line = printable(line[: MAX_LINE + 1].expandtabs())
    return line if len(line) <= MAX_LINE else line[: MAX_LINE - 1] + "…"


class OutputBuffer:
    def __init__(self) -> None:
        self._lines: deque[tuple[str, str, str]] = deque()
        self._count = self._characters = 0
        # A cursor from before a restart says nothing about these lines.
        self._series = secrets.token_hex(4)

    def add(self, stage: str, component: str, text: str) -> None:
        for line in map(clean_line, text.removesuffix("\n").split("\n")[-_MAX_LINES:]):
            self._lines.append((stage, component, line))
            self._count += 1
            self._characters += len(line)
            while len(self._lines) > _MAX_LINES or self._characters > _MAX_CHARACTERS:
                self._characters -= len(self._lines.popleft()[2])

    def after(self, cursor: str) -> tuple[tuple[Line, ...], int, str]:
        """The lines, how many before them are gone, and the next cursor."""
        found = re.fullmatch(f"{self._series}:([0-9]+)", cursor)
        gone, seen = self._count - len(self._lines), min(int(found[1]) if found else 0, self._count)
        new = islice(self._lines, max(seen - gone, 0), None)
        lines = tuple(Line(stage=stage, component=name, text=text) for stage, name, text in new)
        return lines, max(gone - seen, 0), f"{self._series}:{self._count}"
