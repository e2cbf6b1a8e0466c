"""Makes the wall clock and the journal follow virtual time."""

import asyncio
from concurrent.futures import Executor, Future
from types import SimpleNamespace

import pytest
from write_rig import Rig

START_MS = 1_800_000_000_000


class _InlineExecutor(Executor):
    """Virtual time does not wait for threads, so the journal's work is done at once."""

    def submit(self, function, /, *arguments):
        done = Future()
        done.set_result(function(*arguments))
        return done


@pytest.fixture(autouse=True)
def virtual_time(monkeypatch):
    def time_ns():
        return (START_MS + round(asyncio.get_running_loop().time() * 1000)) * 1_000_000

    monkeypatch.setattr("umhpy._util.clock.time", SimpleNamespace(time_ns=time_ns))
    monkeypatch.setattr("umhpy._writes.journal.ThreadPoolExecutor", lambda *_: _InlineExecutor())


@pytest.fixture
def rig(tmp_path):
    """Not started yet."""
    return Rig(tmp_path)
