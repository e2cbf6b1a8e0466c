"""The wall clock."""

import time


def wall_ms() -> int:
    """The time for timestamps. Deadlines use the event loop's monotonic clock."""
    return time.time_ns() // 1_000_000
