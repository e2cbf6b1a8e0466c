"""The conformance suite passes a correct typed output, and names the fault of each broken one."""

import asyncio
import contextlib
import gc
import threading
import time
from dataclasses import replace
from typing import ClassVar

import pytest

from umhpy.plugin import BlockingOutput, DeadLetter, LinkError, Output, Sample, TypedOutput
from umhpy.testing import assert_output_conforms


class Database:
    def __init__(self):
        self.rows, self.positions, self.is_up = [], {}, True

    def read_back(self, bridge):
        return [(s.tag.name, s.timestamp_ms, s.value) for s in self.rows if s.tag.bridge == bridge]

    @contextlib.contextmanager
    def outage(self):
        self.is_up, thread = False, threading.current_thread()
        try:
            yield
        finally:
            self.is_up = True
            assert threading.current_thread() is thread


class ExactlyOnce(TypedOutput):
    """Commits its position with the rows, as a database output would."""

    database: ClassVar[Database]

    async def connect(self):
        await asyncio.sleep(0)
        self.connection = self.database

    async def close(self):
        pass

    async def write(self, batches):
        await asyncio.sleep(0)
        if not self.connection.is_up:
            raise LinkError("it is down")
        positions = self.connection.positions
        new = [b for b in batches if b.position > positions.get(self.key(b), 0)]
        self.store([sample for batch in new for sample in batch.samples])
        positions |= {self.key(batch): batch.position for batch in new}

    def key(self, batch):
        return batch.store_id

    def store(self, samples):
        self.connection.rows += samples


class Buffers(ExactlyOnce):
    pending = ()

    def store(self, samples):
        self.pending = [*self.pending, *samples]

    async def close(self):
        self.database.rows += self.pending


class RoundsIntegers(ExactlyOnce):
    def store(self, samples):
        rounded = [float(s.value) if isinstance(s.value, int) else s.value for s in samples]
        super().store(
            [Sample(s.tag, s.timestamp_ms, v) for s, v in zip(samples, rounded, strict=True)]
        )


class StoresBadAsZero(ExactlyOnce):
    def store(self, samples):
        super().store([Sample(s.tag, s.timestamp_ms, s.value or 0) for s in samples])


class NeedsSamples(ExactlyOnce):
    async def write(self, batches):
        await super().write([replace(b, position=b.samples[0].timestamp_ms) for b in batches])


class ForgetsItsPosition(ExactlyOnce):
    async def connect(self):
        await super().connect()
        self.connection.positions.clear()


class OverwritesOnConnect(ExactlyOnce):
    async def connect(self):
        await super().connect()
        self.connection.rows.clear()


class IgnoresTheStoresIdentity(ExactlyOnce):
    def key(self, batch):
        return self.context.client_id


class SavesItsPositionTooEarly(ExactlyOnce):
    async def write(self, batches):
        for batch in batches:
            await super().write([batch])


class Computes(ExactlyOnce):
    def store(self, samples):
        until = time.thread_time() + 0.15
        while time.thread_time() < until:
            pass


class IgnoresCancellation(ExactlyOnce):
    async def write(self, batches):
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        await asyncio.Event().wait()


class NeedsAConnectionToClose(ExactlyOnce):
    async def close(self):
        del self.connection


class SwallowsErrors(ExactlyOnce):
    async def write(self, batches):
        with contextlib.suppress(LinkError):
            await super().write(batches)


class GivesUpInAnOutage(ExactlyOnce):
    async def write(self, batches):
        try:
            return await super().write(batches)
        except LinkError:
            return [DeadLetter(s, "it is down") for batch in batches for s in batch.samples]


class RaisesItsLibrarysError(ExactlyOnce):
    async def write(self, batches):
        if not self.connection.is_up:
            raise RuntimeError("it is down")
        await super().write(batches)


def check(output, **options):
    ExactlyOnce.database = database = Database()
    given = {"read_back": database.read_back, "outage": database.outage, "exactly_once": True}
    assert_output_conforms(output, settings={}, **given | options)
    return database


def test_an_output_that_commits_its_position_with_the_rows_delivers_exactly_once():
    assert len(check(ExactlyOnce).rows) > 20_000


def test_repeats_are_allowed_unless_exactly_once_is_claimed():
    assert len(check(ForgetsItsPosition, only=["repeat"], exactly_once=False).rows) == 4


@pytest.mark.parametrize(
    ("output", "name", "complaint"),
    [
        (Buffers, "values", "when write had returned, the target lacked"),
        (RoundsIntegers, "values", "had 9007199254740992.0 where 9007199254740993 was written"),
        (StoresBadAsZero, "quality", "had 0 where no value was written"),
        (NeedsSamples, "schema change", "write raised IndexError"),
        (ForgetsItsPosition, "repeat", "2 times"),
        (OverwritesOnConnect, "repeat", "lacked the value 1"),
        (SavesItsPositionTooEarly, "shared position", "lacked the value 2"),
        (IgnoresTheStoresIdentity, "new store", "lacked the value 3"),
        (Computes, "large write", "write holds up the event loop"),
        (IgnoresCancellation, "cancellation", "write goes on after it was cancelled"),
        (NeedsAConnectionToClose, "early close", "raised AttributeError"),
        (SwallowsErrors, "outage", "after an outage, the target lacked"),
        (GivesUpInAnOutage, "outage", "it made a dead letter"),
        (RaisesItsLibrarysError, "outage", "must be a LinkError or OSError"),
    ],
)
def test_a_broken_output_fails_the_check_for_its_fault(output, name, complaint):
    with pytest.raises(AssertionError, match=f"does not conform:\n  {name}: .*{complaint}"):
        check(output, only=[name])


def test_a_blocking_output_with_an_async_method_is_refused_where_it_is_defined():
    with pytest.raises(TypeError, match=r"Mixed\.write is async"):

        class Mixed(BlockingOutput):
            async def write(self, batches):
                pass


def test_the_time_of_a_garbage_collection_is_not_blamed_on_the_output():
    collecting = []

    class Watches(ExactlyOnce):
        def store(self, samples):
            collecting.append(gc.isenabled())
            super().store(samples)

    check(Watches, only=["values"])
    assert (collecting, gc.isenabled()) == ([False], True)


def test_wrong_arguments_are_refused():
    with pytest.raises(TypeError, match="not a TypedOutput"):
        check(Output)
    with pytest.raises(ValueError, match="there is no check 'speed'"):
        check(ExactlyOnce, only=["speed"])
    with pytest.raises(ValueError, match="needs the argument `outage`"):
        check(ExactlyOnce, only=["outage"], outage=None)
