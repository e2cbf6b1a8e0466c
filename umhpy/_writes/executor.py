"""Carrying out a bridge's queued requests: in order for each tag, and side by side otherwise."""

import asyncio
import contextlib
from copy import copy

from umhpy._devices.link import Unavailable, Withdrawn
from umhpy._plugin.driver import Value
from umhpy._writes.device_writer import DeviceWriter, is_same
from umhpy._writes.holds import Hold
from umhpy._writes.queue import HOLD_WAIT, STILL_HELD, QueuedWrite, WriteQueue
from umhpy._writes.request import SUCCESS, Outcome, WriteRejected
from umhpy._writes.service import WriteService
from umhpy._writes.writable_tag import WritableTag

_CUT_SHORT = "the write flow was stopped or reconfigured"


class WriteExecutor:
    def __init__(self, service: WriteService, queue: WriteQueue, wire: DeviceWriter) -> None:
        self._service = service
        self._queue = queue
        self._wire = wire
        self._clock = asyncio.get_running_loop().time

    async def run(self) -> None:
        news = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            with self._queue.changed.calling(news.set):
                while True:
                    news.clear()
                    taken = set(self._queue.restoring)
                    # Under a new config, the jobs are those of the flow that comes next.
                    for job in self._queue.jobs if self._queue.table is self._wire.table else ():
                        if not job.started and (job.passive or taken.isdisjoint(job.tags)):
                            tasks.create_task(self._carry_out(job))
                        taken |= set() if job.passive else job.tags
                    await news.wait()

    async def _carry_out(self, job: QueuedWrite) -> None:
        # It may have expired, or been taken, since its task was made.
        is_blocked = not job.passive and self._queue.restoring & job.tags
        if job.started or job not in self._queue.jobs or is_blocked:
            return
        job.started, outcome = True, None
        try:
            saved = await asyncio.shield(job.record.saved)
            for index in range(len(job.deadlines)):
                job.outcomes.append(await self._step(job, index, saved))
                job.committed = False
                if job.outcomes[-1].result not in SUCCESS:
                    break
        except BaseException:
            outcome = Outcome("unknown" if job.committed else "rejected", _CUT_SHORT)
            raise
        finally:
            self._queue.finish(job, outcome)

    async def _step(self, job: QueuedWrite, index: int, saved: bool) -> Outcome:
        name, value = job.record.request.steps[index]
        try:
            # The config may have changed while it waited.
            target = WritableTag(self._wire.table.spec, name)
            if target.rule.mode != ("once" if job.was_command[index] else "hold"):
                raise WriteRejected("the tag's mode has changed")
            if value is None or not job.was_command[index]:
                return await self._hold(job, index, target, saved)
            if not saved:
                raise self._no_journal()
            return await self._command(job, target, value, job.deadlines[index])
        except WriteRejected as refused:
            return refused.outcome

    def _no_journal(self) -> WriteRejected:
        return WriteRejected(f"the journal cannot be written: {self._service.journal.error}")

    async def _command(
        self, job: QueuedWrite, target: WritableTag, value: Value, deadline: float
    ) -> Outcome:
        def sending() -> None:
            job.committed = True

        target.expected(value)
        try:
            failure = await self._wire.write(target, value, deadline=deadline, sending=sending)
        except Withdrawn:
            why = self._wire.device.error or "its turn did not come in time"
            return Outcome("expired", f"it was not sent before its expiry: {why}")
        return failure or await self._wire.verify(target, value, lambda: True)

    async def _hold(
        self, job: QueuedWrite, index: int, target: WritableTag, saved: bool
    ) -> Outcome:
        request = job.record.request
        hold, value = self._service.holds[request.bridge, target.name], request.steps[index].value
        replaced, deadline = job.replaced, job.deadlines[index]
        if not replaced:
            # In a batch, a hold takes effect only when its turn has come.
            hold.check_turn(target, job.timestamp_ms, clears=value is None)
            if value is not None:
                target.raw(value)
            replaced, deadline = copy(hold), self._clock() + HOLD_WAIT
            self._service.take(self._queue, target, value, job.timestamp_ms)
            job.committed = True
            saved = await self._service.journal.write([hold.saved()])
        # Going to the safe value must work even without a journal.
        if not saved and not (value is None and target.rule.lease):
            self._undo(job, hold, replaced)
            raise self._no_journal()
        if hold.timestamp_ms != job.timestamp_ms and hold.value != value:
            raise WriteRejected("a newer request came before it was sent", "superseded")
        if (desired := hold.desired(target)) is None and value is None:
            return Outcome("acknowledged", "nothing is held any more")
        if desired is None or (value is not None and desired != value):
            raise WriteRejected(
                "its lease ended, or the config changed, before it was sent", "expired"
            )
        if job.passive or (value is None and target.rule.lease):
            # The keeper and the locker do the writing. Only reading can tell whether they have.
            return await self._wire.await_value(
                target, desired, lambda: hold.desired(target) == desired
            )
        outcome = await self._put_in_place(hold, target, desired, deadline)
        if outcome.result == "failed" and value is not None:
            self._undo(job, hold, replaced)
        elif outcome.result in SUCCESS and value is None:
            self._service.holds.cleared(hold, job.timestamp_ms)
        return outcome

    async def _put_in_place(
        self, hold: Hold, target: WritableTag, value: Value, deadline: float
    ) -> Outcome:
        def wanted() -> bool:
            return hold.desired(target) == value

        wire, expected = self._wire, target.raw(value)
        while wanted() and self._clock() < deadline:
            with contextlib.suppress(Unavailable, Withdrawn):
                if wire.device.is_answering:
                    if is_same(await wire.read_one(target.name), expected):
                        if target.readback_tag != target.name:
                            return await wire.verify(target, value, wanted)
                        return Outcome("confirmed", "the device has this value already")
                    limited = value != target.safe
                    failure = await wire.write(
                        target, value, deadline=deadline, wanted=wanted, limited=limited
                    )
                    return failure or await wire.verify(target, value, wanted)
            await asyncio.sleep(0.05)
        if wanted():
            return STILL_HELD
        return Outcome("superseded", "another value took its place before it was sent")

    def _undo(self, job: QueuedWrite, hold: Hold, replaced: Hold) -> None:
        """Its sender is told that it was not written, so it must not be written later."""
        if hold.timestamp_ms == job.timestamp_ms:
            self._service.holds.go_back(hold, replaced)
            self._queue.changed.fire()
