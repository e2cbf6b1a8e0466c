"""A fault for each invariant that no gateway could survive, to show that the checker can fail."""

import asyncio
import contextlib
import shutil
import signal
import sqlite3
from collections.abc import Callable
from pathlib import Path

from chaos.config import BRIDGES, STABLE_TAGS
from chaos.faults import frozen
from chaos.ledger import until
from chaos.plant import RECOVERY, Plant
from umhpy._store.catalog import schema_checksum
from umhpy._store.cursors import Cursors
from umhpy._store.store import Store


async def _edit_backlog(plant: Plant, edit: Callable[[Path], None]) -> None:
    with frozen(plant.brokers["tags"].process.pid):
        await asyncio.sleep(1.5)
        async with plant.gateway.down(signal.SIGKILL):
            edit(plant.disk.path)
            # What it was sent while frozen must not be acknowledged after all.
            plant.brokers["tags"].kill()
    plant.brokers["tags"].start()


async def _lose(plant: Plant) -> None:
    """The backlog vanishes from the store, with no trace of damage."""

    def skip(data_dir: Path) -> None:
        with contextlib.closing(Store(data_dir)) as store:
            for _, cursor in Cursors(store).items():
                cursor.advance(store.last_row)

    await _edit_backlog(plant, skip)


async def _falsify(plant: Plant) -> None:
    """The backlog's schemas give a tag another name."""

    def rename(data_dir: Path) -> None:
        with contextlib.closing(sqlite3.connect(data_dir / "store.db")) as db, db:
            db.create_function("checksum", 3, schema_checksum)
            db.execute("UPDATE schemas SET json = replace(json, ?, 'n_9')", (STABLE_TAGS[1],))
            db.execute("UPDATE schemas SET crc = checksum(id, bridge, json)")

    await _edit_backlog(plant, rename)


async def _repeat(plant: Plant) -> None:
    """The journal is replaced with a backup, and the commands since then come again."""
    data, backup, ran = plant.disk.path, plant.config.path.with_name("backup.db"), plant.ledger.ran
    with (
        contextlib.closing(sqlite3.connect(data / "journal.db")) as journal,
        contextlib.closing(sqlite3.connect(backup)) as copy,
    ):
        journal.backup(copy)
    first = len(plant.commands)
    await until(lambda: sum(value > first for _, value in ran) >= 3, RECOVERY)
    async with plant.gateway.down(signal.SIGKILL):
        for path in data.glob("journal.db*"):
            path.unlink()
        shutil.copy(backup, data / "journal.db")
    await plant.settle()
    for bridge, payload in plant.commands[first:]:
        plant.send(bridge, payload)
    await until(lambda: max(ran.values()) > 1, RECOVERY)


async def _stay_green(plant: Plant) -> None:
    """A bridge waits a minute for a frozen PLC, where the checker was told of a second."""
    bridge, config, ledger = BRIDGES[0], plant.config, plant.ledger
    config.bridges[bridge]["connection"]["timeout"] = "60s"
    tag = config.replace_tags(bridge, plant.rng)
    config.save()
    await until(lambda: ("tags", bridge, tag) in ledger.acknowledged, RECOVERY)
    await plant.settle()
    with frozen(plant.plcs[bridge].process.pid):
        since = ledger.status_samples[-1].at
        await until(
            lambda: (
                (at := ledger.status_samples[-1].asked_at) - since - ledger.stalled(since, at) > 3
            ),
            RECOVERY,
        )


PLANTED = {"lost": _lose, "wrong": _falsify, "twice": _repeat, "green": _stay_green}
