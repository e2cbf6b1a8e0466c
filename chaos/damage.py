"""Ways to damage a store while its gateway is down. Each tells whether it has changed a byte."""

import os
import random
from pathlib import Path


def _segments(data_dir: Path) -> list[Path]:
    return sorted((data_dir / "store-log").glob("*.seg"))


def _pick_file(data_dir: Path, chance: random.Random) -> Path:
    """The newest segment, any segment, store.db, or after a kill its write-ahead log."""
    segments = _segments(data_dir)
    paths = [data_dir / "store.db", data_dir / "store.db-wal"]
    paths += [segments[-1], chance.choice(segments)] if segments else []
    return chance.choice([path for path in paths if path.exists()])


def truncate(data_dir: Path, chance: random.Random) -> bool:
    path = _pick_file(data_dir, chance)
    size = path.stat().st_size
    os.truncate(path, chance.choice([0, chance.randrange(size or 1), max(size - 100, 0)]))
    return size > 0


def corrupt(data_dir: Path, chance: random.Random) -> bool:
    if chance.random() < 0.3:
        return _flip_a_bit_in_the_backlog(data_dir, chance)
    path = _pick_file(data_dir, chance)
    size = path.stat().st_size
    with path.open("r+b") as file:
        for _ in range(chance.choice([1, 3, 30])):
            file.seek(chance.randrange(size or 1) // 512 * 512)
            file.write(chance.randbytes(chance.choice([16, 512, 4096])))
    return True


def _flip_a_bit_in_the_backlog(data_dir: Path, chance: random.Random) -> bool:
    for path in _segments(data_dir)[-1:]:
        if data := bytearray(path.read_bytes()):
            data[-1 - chance.randrange(min(len(data), 1000))] ^= 1 << chance.randrange(8)
            path.write_bytes(data)
            return True
    return False
