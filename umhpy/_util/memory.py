"""How much memory a process takes."""

import resource
from pathlib import Path


def resident(pid: int) -> int:
    """In bytes. 0 if it has gone, or the system has no `/proc`."""
    try:
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * resource.getpagesize()
    except (OSError, IndexError):
        return 0
