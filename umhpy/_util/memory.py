"""How much memory a process takes."""

import resource
from pathlib import Path


def resident(pid: int) -> int:
    """The resident set size in bytes, or 0 if the process has ended or there is no `/proc`."""
    try:
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * resource.getpagesize()
    except (OSError, IndexError):
        return 0
