"""Writing files so that a crash leaves no half of one."""

import os
from pathlib import Path


def write_atomically(path: Path, data: bytes) -> None:
    """After a crash the file is whole, old or new. Only its owner can read it."""
    partial = path.with_name(path.name + ".partial")
    write_synced(partial, data)
    partial.replace(path)


def write_synced(path: Path, data: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
