"""Waiting for conditions, and reserving ports."""

import socket
import threading
import time
from pathlib import Path

# These lie below the ports that the kernel picks for outgoing connections.
_PORTS = range(12_000, 32_000)
_BLOCK_SIZE = 100


def until(condition, within=20.0, explain=None):
    """Returns the condition's first true value. `explain()` adds to the message of a timeout."""
    deadline, pause = time.monotonic() + within, 0.02
    while True:
        # The clock is read first, so a stall during the check cannot fail it on an old result.
        is_late = time.monotonic() > deadline
        if value := condition():
            return value
        assert not is_late, f"not within {within} s: {explain and explain()}"
        # Each check costs CPU, which the tests that run in parallel need.
        time.sleep(pause := min(pause * 1.2, 0.1))


def holds_for(seconds, condition):
    """Asserts the condition repeatedly, from now until `seconds` have passed."""
    deadline = time.monotonic() + seconds
    assert condition()
    while time.monotonic() < deadline:
        time.sleep(0.06)
        assert condition()


def _can_bind(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
        return True


def _reserved_ports():
    """Reserves one block of ports after another, each until this process ends.

    The lock on a block is an abstract Unix socket, which every test process on the machine sees.
    So no other test takes a port before its server has started, or while that server is down.
    """
    for first in _PORTS[::_BLOCK_SIZE]:
        with socket.socket(socket.AF_UNIX) as lock:
            try:
                lock.bind(f"\0umhpy-test-ports-{first}")
            except OSError:
                continue
            lock.detach()
        yield from filter(_can_bind, range(first, first + _BLOCK_SIZE))
    raise RuntimeError(f"all test ports are taken: {_PORTS}")


_reserved = _reserved_ports()
_reserving = threading.Lock()


def free_port():
    """Returns a port that no other test is given while this process runs."""
    with _reserving:
        return next(_reserved)


def is_alive(pid):
    """A zombie process does not count as alive."""
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
