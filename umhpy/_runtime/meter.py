"""Running totals of a worker's work. Whoever shows them works out the rates."""

from dataclasses import dataclass
from typing import Literal


@dataclass(slots=True)
class Meter:
    counts: Literal["values", "messages", "requests", "writes"]
    total: int = 0
    #: How many operations were timed, and how long they took together.
    timings: int = 0
    seconds: float = 0.0
    errors: int = 0

    def add(self, count: int, seconds: float) -> None:
        self.total += count
        self.timings += 1
        self.seconds += seconds
