"""Commits and reads run in threads, whose calls may take any time and may fail."""

import asyncio
import errno
import os
import random
from unittest import mock

import pytest
from store_rig import SCHEMA, add, as_after_a_kill, chunk_of, fill, opened, read

from harness import in_virtual_time
from umhpy._store import buffer, row_cache


@in_virtual_time
async def test_a_row_is_given_out_before_its_write_only_under_a_new_identity(tmp_path, slow_disk):
    with opened(tmp_path / "data") as store:
        store.use_threads()
        first, slow_disk.hangs = store.id, True
        fill(store, [1])
        await asyncio.sleep(0.4)
        assert (read(store), store.id) == ([], first)
        await asyncio.sleep(0.2)
        fill(store, [2])
        assert read(store) == [1, 2]
        assert store.id != first
        await asyncio.sleep(1)
        assert store.is_disk_slow
        slow_disk.recover()
        await store.flush()
        as_after_a_kill(tmp_path / "data", tmp_path / "copy")
    with opened(tmp_path / "copy") as store:
        assert (read(store), store.lost) == ([1, 2], 0)


@in_virtual_time
async def test_memory_is_bounded_while_the_disk_hangs(tmp_path, slow_disk, monkeypatch):
    monkeypatch.setattr(buffer, "MAX_BYTES", 500)
    with opened(tmp_path) as store:
        store.use_threads()
        slow_disk.hangs = True
        fill(store, range(200))
        assert store.unsaved_bytes < 600
        slow_disk.recover()
    with opened(tmp_path) as store:
        kept = read(store)
        assert (kept[0], kept[-1], store.lost) == (0, 199, 200 - len(kept))


@in_virtual_time
async def test_a_backlog_is_read_with_its_old_schema_and_without_waiting(tmp_path, slow_disk):
    with opened(tmp_path) as store:
        fill(store, range(3))
        store.set_schema("press", SCHEMA.replace('"n"', '"m"'))
    with opened(tmp_path) as store:
        store.use_threads()
        slow_disk.hangs = True
        assert read(store) == []
        slow_disk.recover()
        await store.appended.wait()
        with mock.patch.object(store.catalog, "read_schema", side_effect=AssertionError):
            assert read(store) == [0, 1, 2]


@in_virtual_time
async def test_a_schema_that_ends_after_its_rows_were_read_stays_in_memory(tmp_path, slow_disk):
    with opened(tmp_path) as store:
        fill(store, range(3))
    with opened(tmp_path) as store:
        store.use_threads()
        slow_disk.hangs = True
        assert read(store) == []
        slow_disk.recover()
        await store.appended.wait()
        store.set_schema("press", SCHEMA.replace('"n"', '"m"'))
        await store.flush()
        store.free_memory()
        with mock.patch.object(store.catalog, "read_schema", side_effect=AssertionError):
            assert read(store) == [0, 1, 2]


@pytest.mark.parametrize("seed", range(10))
@in_virtual_time
async def test_no_order_of_slow_and_failing_calls_loses_or_repeats_a_value(
    tmp_path, slow_disk, monkeypatch, seed
):
    chance, pwrite, delivered, count = random.Random(seed), os.pwrite, [], 0

    def sometimes_failing(*arguments):
        if slow_disk.hangs and chance.random() < 0.2:
            raise OSError(errno.EIO, "Input/output error")
        return pwrite(*arguments)

    def deliver():
        cursor, row_after = store.cursors["plant"], store.row_after

        def advancing(row):
            cursor.advance(row)
            return row_after(row)

        def from_memory(schema_id, schema_text=store.schema_text):
            with mock.patch.object(store.catalog, "read_schema", side_effect=AssertionError):
                return schema_text(schema_id)

        with mock.patch.multiple(store, row_after=advancing, schema_text=from_memory):
            delivered.extend(read(store, cursor.done))

    monkeypatch.setattr(os, "pwrite", sometimes_failing)
    monkeypatch.setattr(row_cache, "_RECENT_ROWS", 2)
    with opened(tmp_path / "data") as store:
        store.use_threads()
        slow_disk.hangs = True
        for _ in range(300):
            action = chance.random()
            if action < 0.4:
                count += 1
                store.stage("press", *chunk_of(count, schema_id=store.schemas["press"][0]))
            elif action < 0.55:
                store.finish("press")
            elif action < 0.58:
                store.set_schema("press", SCHEMA.replace('"n"', f'"n{count}"'))
            elif action < 0.65:
                deliver()
                store.free_memory()
            else:
                slow_disk.run_one(chance)
            await asyncio.sleep(chance.choice([0, 0.01, 0.03, 0.3]))
        slow_disk.recover()
        add(store, count + 1)
        await store.flush()
        deliver()
        as_after_a_kill(tmp_path / "data", tmp_path / "copy")
    with opened(tmp_path / "copy") as store:
        assert (read(store), store.lost) == (delivered, 0)
    assert delivered == list(range(1, count + 2))
