"""Reads the CPU time, memory and disk writes of a process and its descendants from Linux."""

import os
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PROC = Path("/proc")
# Fields of /proc/<pid>/stat, counted from the one after the command's name.
_PARENT, _REAPED_USER, _REAPED_SYSTEM = 1, 13, 14


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    rss_bytes: int
    disk_bytes: int


def usage(root: int) -> Usage:
    parts = []
    for pid in _tree(root):
        # A process may end between the listing and the reading.
        with suppress(FileNotFoundError, ProcessLookupError):
            parts.append(_usage_of(pid))
    return Usage(
        sum(part.cpu_seconds for part in parts),
        sum(part.rss_bytes for part in parts),
        sum(part.disk_bytes for part in parts),
    )


def machine_cpu_seconds() -> float:
    """The time that all cores have been busy."""
    fields = (_PROC / "stat").read_text().split(maxsplit=8)[1:8]
    user, nice, system, _idle, _waiting, irq, soft_irq = map(int, fields)
    return (user + nice + system + irq + soft_irq) / os.sysconf("SC_CLK_TCK")


def is_connected(pid: int, port: int) -> bool:
    """Whether the process holds an established TCP connection to this port."""
    held = set()
    for descriptor in (_PROC / str(pid) / "fd").glob("*"):
        with suppress(FileNotFoundError):
            held.add(str(descriptor.readlink()))
    sockets = map(str.split, (_PROC / "net" / "tcp").read_text().splitlines()[1:])
    return any(
        remote.endswith(f":{port:04X}") and state == "01" and f"socket:[{rest[5]}]" in held
        for _, _, remote, state, *rest in sockets
    )


def _usage_of(pid: int) -> Usage:
    stat = _stat(pid)
    reaped = (int(stat[_REAPED_USER]) + int(stat[_REAPED_SYSTEM])) / os.sysconf("SC_CLK_TCK")
    pages = int((_PROC / str(pid) / "statm").read_text().split()[1])
    io = dict(line.split(": ") for line in (_PROC / str(pid) / "io").read_text().splitlines())
    return Usage(cpu_clock(pid) + reaped, pages * os.sysconf("SC_PAGESIZE"), int(io["write_bytes"]))


def cpu_clock(pid: int) -> float:
    # The clock that clock_getcpuclockid(3) names. It counts nanoseconds where /proc/<pid>/stat
    # counts 10 ms, and unlike schedstat it includes threads that have ended.
    try:
        return time.clock_gettime(~pid << 3 | 2)
    except OSError:
        raise ProcessLookupError(pid) from None


def _stat(pid: int) -> list[bytes]:
    return (_PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()


def _tree(root: int) -> list[int]:
    children: defaultdict[int, list[int]] = defaultdict(list)
    for entry in _PROC.glob("[0-9]*"):
        pid = int(entry.name)
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            children[int(_stat(pid)[_PARENT])].append(pid)
    found, pending = [], [root]
    while pending:
        found.append(pending.pop())
        pending += children[found[-1]]
    return found
