"""What the fault runs and the fuzzing of store files have found."""

import contextlib
import os
import sqlite3
from itertools import islice

import pytest

from chaos.fuzz import files, mutations
from umhpy._store.cursors import Cursors
from umhpy._store.store import Store
from umhpy._store.tag_schema import TagSchema
from umhpy.testing import run


def fill(store):
    Cursors(store).use(["plant"])
    store.use_layout("press", TagSchema("press", "umh/v1/a", []).dumps())
    for _ in range(5):
        store.stage("press", b"piece", 10)
        store.finish("press")
        store.commit()


def opened(folder, look):
    async def work():
        with contextlib.closing(Store(folder)) as store:
            return look(store)

    return run(work())


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE notes SET json = CAST(x'5bff' AS TEXT)",
        "UPDATE notes SET json = '[1'",
        "UPDATE notes SET json = '\"x\"'",
        "DELETE FROM notes WHERE key = 'cursor/plant'",
        'UPDATE layouts SET json = \'{"bridge": "press"}\'',
        "ALTER TABLE staged RENAME TO stag3d",
        "PRAGMA writable_schema = ON; UPDATE sqlite_master SET sql = CAST(x'435220ff' AS TEXT)",
    ],
)
def test_damage_within_a_sound_page_moves_the_store_aside(tmp_path, harm):
    opened(tmp_path, fill)
    with contextlib.closing(sqlite3.connect(tmp_path / "store.db")) as db:
        db.executescript(harm)
    assert opened(tmp_path, lambda store: store.aside)


def test_a_store_that_is_cut_to_nothing_counts_its_values_as_lost(tmp_path):
    opened(tmp_path, fill)
    assert not opened(tmp_path, lambda store: store.lost_at)
    os.truncate(tmp_path / "store.db", 0)
    for _ in range(2):
        assert opened(tmp_path, lambda store: store.notes["lost"]) == 50


def test_a_store_that_is_removed_on_purpose_is_no_loss(tmp_path):
    opened(tmp_path, fill)
    (tmp_path / "store.db").unlink()
    assert "lost" not in opened(tmp_path, lambda store: store.notes)


def test_no_harm_to_a_store_file_stops_values_or_loses_them_in_silence():
    target = files.TARGETS["store-file"]
    for seed in [b"\x7f sedse", b"z\ny seed", *islice(mutations(target.seeds, 1), 150)]:
        target.run(seed)


def test_a_stop_keeps_the_room_that_a_start_on_a_full_disk_needs(gateway):
    gateway.start().stop()
    for name in ("store.db-shm", "journal.db-shm"):
        assert (gateway.folder / "data" / name).stat().st_blocks * 512 >= 32 << 10
