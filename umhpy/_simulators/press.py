"""A press whose program makes strokes only while its permit register is set."""

import math
import struct

_PERMIT_ADDRESS = 5
_STROKE_SECONDS = 2


class Press:
    def __init__(self) -> None:
        self._permit = 0
        self._updated_at = 0.0
        self._seconds_run = 0.0

    def registers(self, seconds: float) -> bytes:
        """The force, stroke count, state and permit, `seconds` after the simulation began."""
        runs = self._permit == 1
        if runs:
            self._seconds_run += seconds - self._updated_at
        self._updated_at = seconds
        force = round(420 + 35 * math.sin(seconds * 1.3), 1) if runs else 0
        strokes = 18_000 + int(self._seconds_run / _STROKE_SECONDS)
        return struct.pack(">fIHH", force, strokes, runs, self._permit)

    def write(self, address: int, value: int) -> bool:
        """Returns whether that register can be written."""
        if address == _PERMIT_ADDRESS:
            self._permit = value
        return address == _PERMIT_ADDRESS
