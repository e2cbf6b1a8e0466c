"""Carrying out a bridge's queued requests: in order for each tag, and side by side otherwise."""

import asyncio
import contextlib
from copy import copy

from umhpy._devices.link import Unavailable, Withdrawn
from umhpy._plugin.driver import Value
from umhpy._writes.device_writer import Wire, is_same
from umhpy._writes.holds import Hold
from umhpy._writes.queue import HOLD_WAIT, STILL_HELD, Job, Lane
from umhpy._writes.request import SUCCESS, Outcome, Refused
from umhpy._writes.service import Desk
from umhpy._writes.writable_tag import Target

_CUT_SHORT = "the write flow was stopped or reconfigured"


class Sender:
    def __init__(self, desk: Desk, lane: Lane, wire: Wire) -> None:
        self._desk = desk
        self._lane = lane
        self._wire = wire
        self._clock = asyncio.get_running_loop().time

    async def run(self) -> None:
        news = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            with self._lane.changed.calling(news.set):
                while True:
                    news.clear()
                    taken = set(self._lane.restoring)
                    # Under a new config, the jobs are those of the flow that comes next.
                    for job in self._lane.jobs if self._lane.live is self._wire.live else ():
                        if not job.started and (job.passive or taken.isdisjoint(job.tags)):
                            tasks.create_task(self._carry_out(job))
                        taken |= set() if job.passive else job.tags
                    await news.wait()

    async def _carry_out(self, job: Job) -> None:
        # It may have expired, or been taken, since its task was made.
        is_blocked = not job.passive and self._lane.restoring & job.tags
        if job.started or job not in self._lane.jobs or is_blocked:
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
            self._lane.finish(job, outcome)

    async def _step(self, job: Job, index: int, saved: bool) -> Outcome:
        name, value = job.record.request.steps[index]
        try:
            # The config may have changed while it waited.
            target = Target(self._wire.live.spec, name)
            if target.rule.mode != ("once" if job.was_command[index] else "hold"):
                raise Refused("the tag's mode has changed")
            if value is None or not job.was_command[index]:
                return await self._hold(job, index, target, saved)
            if not saved:
                raise self._no_journal()
            return await self._command(job, target, value, job.deadlines[index])
        except Refused as refused:
            return refused.outcome

    def _no_journal(self) -> Refused:
        return Refused(f"the journal cannot be written: {self._desk.journal.error}")

    async def _command(self, job: Job, target: Target, value: Value, deadline: float) -> Outcome:
        def sending() -> None:
            job.committed = True

        target.expected(value)
        try:
            failure = await self._wire.write(target, value, deadline=deadline, sending=sending)
        except Withdrawn:
            why = self._wire.device.error or "its turn did not come in time"
            return Outcome("expired", f"it was not sent before its expiry: {why}")
        return failure or await self._wire.verify(target, value, lambda: True)

    async def _hold(self, job: Job, index: int, target: Target, saved: bool) -> Outcome:
        request = job.record.request
        hold, value = self._desk.holds[request.bridge, target.name], request.steps[index].value
        replaced, deadline = job.replaced, job.deadlines[index]
        if not replaced:
            # In a batch, a hold takes effect only when its turn has come.
            hold.check_turn(target, job.timestamp_ms, clears=value is None)
            if value is not None:
                target.raw(value)
            replaced, deadline = copy(hold), self._clock() + HOLD_WAIT
            self._desk.take(self._lane, target, value, job.timestamp_ms)
            job.committed = True
            saved = await self._desk.journal.write([hold.saved()])
        # Going to the safe value must work even without a journal.
        if not saved and not (value is None and target.rule.lease):
            self._undo(job, hold, replaced)
            raise self._no_journal()
        if hold.timestamp_ms != job.timestamp_ms and hold.value != value:
            raise Refused("a newer request came before it was sent", "superseded")
        if (desired := hold.desired(target)) is None and value is None:
            return Outcome("acknowledged", "nothing is held any more")
        if desired is None or (value is not None and desired != value):
            raise Refused("its lease ended, or the config changed, before it was sent", "expired")
        if job.passive or (value is None and target.rule.lease):
            # The keeper and the locker do the writing. Only reading can tell whether they have.
            return await self._wire.await_value(
                target, desired, lambda: hold.desired(target) == desired
            )
        outcome = await self._put_in_place(hold, target, desired, deadline)
        if outcome.result == "failed" and value is not None:
            self._undo(job, hold, replaced)
        elif outcome.result in SUCCESS and value is None:
            self._desk.holds.cleared(hold, job.timestamp_ms)
        return outcome

    async def _put_in_place(
        self, hold: Hold, target: Target, value: Value, deadline: float
    ) -> Outcome:
        def wanted() -> bool:
            return hold.desired(target) == value

        wire, expected = self._wire, target.raw(value)
        while wanted() and self._clock() < deadline:
            with contextlib.suppress(Unavailable, Withdrawn):
                if wire.device.is_answering:
                    if is_same(await wire.read_one(target.name), expected):
                        if target.witness != target.name:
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

    def _undo(self, job: Job, hold: Hold, replaced: Hold) -> None:
        """Its sender is told that it was not written, so it must not be written later."""
        if hold.timestamp_ms == job.timestamp_ms:
            self._desk.holds.go_back(hold, replaced)
            self._lane.changed.fire()
