"""A whole store, harmed as a disk would harm it."""

import asyncio
import shutil
import tempfile
from functools import cache
from pathlib import Path
from random import Random

from chaos import damage
from chaos.fuzz import Target
from umhpy import _core
from umhpy._outputs.message_renderer import DamagedRow, MessageRenderer
from umhpy._store.cursors import Cursors
from umhpy._store.store import Store
from umhpy._store.tag_schema import StoredTag, TagSchema

_ROWS = 150
_LAYOUT = TagSchema("b", "umh/v1/a", [StoredTag(f"t{n}", "_raw") for n in range(8)])


def _append(store: Store, number: int) -> None:
    rules = [_core.Rule(None, None, 0, None)] * len(_LAYOUT.tags)
    table = _core.Table(store.layouts["b"][0], rules, 60, True)
    table.put(0, number, None, number, 0)
    piece = table.take()
    assert piece
    store.stage("b", *piece)
    store.finish("b")
    store.commit()


async def _make(folder: Path) -> dict[str, bytes]:
    for numbers in (range(_ROWS - 5), range(_ROWS - 5, _ROWS)):
        store = Store(folder)
        Cursors(store).use(["out"])
        store.use_layout("b", _LAYOUT.dumps())
        store.note("status/out", [f"umh/v1/a/_status/edge1/{n}" for n in range(40)])
        for number in numbers:
            _append(store, number)
        # As a kill leaves them, with the newest rows in the write-ahead log.
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        store.close()
    return files


@cache
def _files() -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_make(Path(folder)))


async def _drain(folder: Path) -> None:
    store = Store(folder)
    try:
        (cursors := Cursors(store)).use(["out"])
        store.use_layout("b", _LAYOUT.dumps())
        _append(store, _ROWS)
        feed, at, numbers = MessageRenderer(store), cursors["out"].done, []
        while row := store.row_after(at):
            assert row.id > at
            at = row.id
            try:
                messages = [message for part in feed.parts(row) for message in part]
            except DamagedRow:
                store.lose(1)
                continue
            for topic, payload, _ in messages:
                assert topic in ("umh/v1/a/_raw/t0", "umh/v1/a/_quality/t0")
                numbers += [int(payload.split(b":")[-1][:-1])] if "_raw" in topic else []
        is_shown = store.aside or store.damaged or store.lost_at
        assert is_shown or numbers == list(range(_ROWS + 1)), "values are lost in silence"
        assert store.damaged or numbers[-1] == _ROWS, f"new values stop at {at} of {store.last_row}"
    finally:
        store.close()


def _store_file(seed: bytes) -> None:
    chance, folder = Random(seed), Path(tempfile.mkdtemp(prefix="umhpy-fuzz-"))
    try:
        for name, data in _files().items():
            (folder / name).write_bytes(data)
        chance.choice([damage.truncate, *[damage.corrupt] * 4])(folder / "store.db", chance)
        asyncio.run(_drain(folder))
    finally:
        shutil.rmtree(folder)


TARGETS = {"store-file": Target(_store_file, [b"any seed"])}
