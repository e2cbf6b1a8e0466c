"""A store with one bridge whose only tag counts up, and ways to look at what it holds."""

import contextlib
import shutil

from umhpy import _core
from umhpy._store.cursors import Cursors
from umhpy._store.reader import DamagedRow, LogReader
from umhpy._store.store import Store
from umhpy._store.tag_schema import StoredTag, TagSchema

SCHEMA = TagSchema("press", "umh/v1/a", [StoredTag("n", "_raw")]).dumps()


def chunk_of(*values, schema_id=1):
    """What a tag table would stage for these values, and their count."""
    table = _core.Table(schema_id, [_core.Rule(None, None, 0, None)], 60, True)
    for value in values:
        table.put(0, value, None, 1000, 0)
    return table.take()


def add(store, *values):
    """Stores the values as one poll, without a commit."""
    store.stage("press", *chunk_of(*values, schema_id=store.schemas["press"][0]))
    store.finish("press")


@contextlib.contextmanager
def opened(folder, segment_bytes=400):
    """A store with the output `plant`, whose segments hold only a few rows each."""
    with contextlib.closing(Store(folder)) as store:
        store.log.segment_bytes = segment_bytes
        store.cursors = Cursors(store)
        store.cursors.use(["plant"])
        if "press" not in store.schemas:
            store.set_schema("press", SCHEMA)
        store.commit()
        yield store


def fill(store, values):
    """Commits a row for each value."""
    for value in values:
        add(store, value)
        store.commit()


def read(store, after=0):
    """The values after this row. Like an output, it counts damaged rows as lost."""
    reader, values = LogReader(store), []
    while row := store.row_after(after):
        after = row.id
        try:
            values += [s.value for b in reader.batches(row, is_backlog=True) for s in b.samples]
        except DamagedRow:
            store.count_lost(row.values)
    return values


def segments(folder):
    return sorted((folder / "store-log").glob("*.seg"))


def as_after_a_kill(folder, copy):
    """Copies the files of an open store, which is what `kill -9` would leave of it."""
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*-shm"))
    return copy
