"""Where every request to write comes in, and is refused or queued. It never waits."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Container, Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from umhpy._config.specs import BridgeSpec
from umhpy._plugin.driver import Value
from umhpy._store.database import CannotOpen
from umhpy._store.store import Store
from umhpy._tags.table import TagTable
from umhpy._util.clock import wall_ms
from umhpy._util.signal import Signal
from umhpy._writes.holds import Holds
from umhpy._writes.journal import FUTURE_MS, Journal
from umhpy._writes.origin import Origin
from umhpy._writes.queue import HOLD_WAIT, LOCK_WAIT, MAX_QUEUED, SKIPPED, QueuedWrite, WriteQueue
from umhpy._writes.request import Outcome, Payload, TagWrite, WriteRejected, WriteRequest
from umhpy._writes.request_log import RequestLog
from umhpy._writes.writable_tag import WritableTag

# With this many writes waiting for the disk, requests are turned away without a record.
_MAX_BACKLOG = 1000


class _StepRefused(WriteRejected):
    def __init__(self, index: int, refused: WriteRejected) -> None:
        super().__init__(refused.outcome.reason, refused.outcome.result)
        self.index = index


@dataclass(frozen=True)
class HeldValue:
    """The state of one tag that has mode hold, as the API shows it."""

    bridge: str
    tag: str
    value: Value | None
    timestamp_ms: int | None
    lease_until_ms: int | None
    #: How often the tag has been written since the gateway started.
    writes: int


class WriteService:
    """Raises CannotOpen."""

    def __init__(self, data_dir: Path, store: Store) -> None:
        self.journal = Journal(data_dir)
        self.records = RequestLog(self.journal, store)
        try:
            self.holds = Holds(self.records)
        except sqlite3.Error as error:
            raise CannotOpen(f"cannot read {self.journal.path}: {error}") from None
        #: The bridges of the present config.
        self.bridges: Mapping[str, BridgeSpec] = {}
        self.queues: dict[str, WriteQueue] = {}
        #: Fires when the config has changed.
        self.changed = Signal()
        self._store = store
        self._loop = asyncio.get_running_loop()
        self.is_stopping = False

    def retain(self, specs: Mapping[str, BridgeSpec], *, unusable: Container[str]) -> None:
        """Follows a new config. It is safe to repeat, also after an exception.

        From here on, requests are checked against the new config, and nothing but the end of a
        lease is sent to a changed bridge until `set_bridge`. Call it before the write flows get
        the new config: a flow that stops writes the safe value of each lease that this has ended.
        `unusable` names the bridges whose plugin is broken. Their held values are kept.
        """
        self.bridges = specs
        for name in self.queues.keys() - specs.keys():
            self.queues[name].reconfigure(None)
            del self.queues[name]
        for name, spec in specs.items():
            if name in self.queues:
                self.queues[name].reconfigure(spec)
            else:
                self.queues[name] = WriteQueue(spec, self.records)
        self.changed.fire()
        self.holds.retain(specs, unusable)

    def set_bridge(self, table: TagTable) -> None:
        """Lets the write flow that has this table send. It is safe to repeat.

        A table of another config than the one last given to `retain` is ignored.
        """
        queue = self.queues.get(table.configured.name)
        if queue and queue.configured is table.configured:
            self.holds.apply_config(table.configured)
            queue.table = table
            queue.changed.fire()

    def has_bridge(self, table: TagTable) -> bool:
        """Whether `set_bridge` has taken effect for this table."""
        queue = self.queues.get(table.configured.name)
        return queue is not None and queue.table is table

    def has_tag(self, bridge: str, tag: str) -> bool:
        """Whether the bridge has the tag, from its config or from its device."""
        return bridge in self.queues and tag in self.queues[bridge].spec.tags

    def held_values(self) -> Iterator[HeldValue]:
        """One entry for each tag that has mode hold."""
        for bridge, queue in self.queues.items():
            for name, rule in queue.configured.writable.items():
                if rule.mode != "hold" or not (hold := self.holds.get(bridge, name)):
                    continue
                try:
                    value = hold.desired(WritableTag(queue.spec, name))
                except WriteRejected:
                    value = None
                stamp = hold.timestamp_ms if hold.timestamp_ms >= 0 else None
                lease_end = hold.lease_end_ms if hold.is_leased else None
                yield HeldValue(bridge, name, value, stamp, lease_end, queue.counts.get(name, 0))

    def audit_log(self, bridge: str | None, before: int, limit: int) -> list[dict[str, Any]]:
        """The entries whose `seq` is below `before`, newest first. Raises sqlite3.Error."""
        return self.records.audit_log(bridge, before, limit)

    async def stop(self) -> None:
        """Refuses requests from now on, ends the leases, and waits a moment for the safe values."""
        self.is_stopping = True
        for name, queue in self.queues.items():
            queue.reject("the gateway is stopping")
            for tag in queue.granted:
                if hold := self.holds.get(name, tag):
                    hold.end_lease()
            queue.changed.fire()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOCK_WAIT):
                for queue in list(self.queues.values()):
                    while queue.granted:
                        await queue.changed.wait()
        for queue in self.queues.values():
            queue.give_up(queue.granted)

    async def close(self) -> None:
        await self.journal.flush()
        self._store.commit()
        self.records.settle()
        await self.journal.close()

    def take(
        self, queue: WriteQueue, target: WritableTag, value: Value | None, timestamp_ms: int
    ) -> None:
        """Makes `value` the tag's desired state."""
        hold = self.holds[target.spec.name, target.name]
        hold.take(target, value, timestamp_ms)
        if hold.is_leased:
            queue.granted.add(target.name)
        queue.changed.fire()

    def submit(
        self, bridge: str, tag: str | None, payload: bytes | None, origin: Origin
    ) -> asyncio.Future[Payload]:
        """`tag` is None for a batch. The result also goes to the brokers."""
        queue = self.queues.get(bridge)
        base = queue.configured.base if queue else ""
        where = f"_write_batch_result/{bridge}" if tag is None else f"_write_result/{tag}"
        request = WriteRequest(
            bridge=bridge, origin=origin, tag=tag, result_topic=f"{base}/{where.replace('.', '/')}"
        )
        allowed = queue is not None and origin.is_allowed(queue.configured.write.sources)
        try:
            try:
                request.read(payload)
            finally:
                if not queue:
                    raise WriteRejected(f"there is no bridge {bridge}")
                if not allowed:
                    raise WriteRejected(f"the bridge does not list {origin.name} under write.from")
            return self._admit(queue, request)
        except WriteRejected as refused:
            return self._reject(request, refused.outcome, to_sender_only=not allowed)

    def _reject(
        self, request: WriteRequest, outcome: Outcome, *, to_sender_only: bool
    ) -> asyncio.Future[Payload]:
        """Answers a message that does not use up its id."""
        payload = request.result([outcome] * len(request.steps), outcome)
        if request.bridge in self.queues:
            self.records.announce(request, payload, to_sender_only=to_sender_only)
        if self.journal.backlog < _MAX_BACKLOG:
            for step in request.steps[:1] or [TagWrite(request.tag or "", None)]:
                source = request.origin.source
                self.records.audit(
                    request.bridge, step, source, None, outcome, request_id=request.id
                )
        done = self._loop.create_future()
        done.set_result(payload)
        return done

    def _admit(self, queue: WriteQueue, request: WriteRequest) -> asyncio.Future[Payload]:
        spec, records = queue.spec, self.records
        rules = [tag.write for s in request.steps if (tag := spec.tags.get(s.tag)) and tag.write]
        has_command = any(rule.mode == "once" for rule in rules)
        # A command may be tried again with a new timestamp. A hold's timestamp is its content.
        digest = request.digest(with_time=bool(rules) and not has_command)
        try:
            earlier = records.earlier(request)
        except sqlite3.Error as error:
            raise WriteRejected(f"the journal cannot be read: {error}") from None
        if earlier:
            if earlier[0] != digest:
                raise WriteRejected("this id has been used for another request")
            earlier[1].add_done_callback(lambda done: records.announce(request, done.result()))
            return earlier[1]
        if request.origin.retained and (has_command or any(rule.lease for rule in rules)):
            raise WriteRejected("a retained message cannot give a command or renew a lease")
        if self.is_stopping or self.journal.backlog >= _MAX_BACKLOG:
            raise WriteRejected(
                "the gateway is stopping" if self.is_stopping else "too many requests"
            )
        if not self.holds.follows(queue.configured):
            raise WriteRejected("the bridge's new config has not been applied yet; try again")
        old = [queue.table.value(step.tag) if queue.table else None for step in request.steps]
        try:
            return self._enqueue(queue, request, digest, old).record.done
        except WriteRejected as refused:
            # It is kept, so that a second copy of it cannot run after this answer.
            record, outcomes = records.open(request, digest, old), [refused.outcome] * len(old)
            if isinstance(refused, _StepRefused):
                outcomes = [o if n == refused.index else SKIPPED for n, o in enumerate(outcomes)]
            records.close(
                record, outcomes, None if isinstance(refused, _StepRefused) else refused.outcome
            )
            return record.done

    def _enqueue(
        self, queue: WriteQueue, request: WriteRequest, digest: str, old: list[Value | None]
    ) -> QueuedWrite:
        if not queue.configured.active:
            raise WriteRejected("the bridge is stopped")
        if (request.timestamp_ms or 0) > wall_ms() + FUTURE_MS:
            raise WriteRejected(
                f"its timestamp is more than {FUTURE_MS // 1000} s ahead; check the clocks"
            )
        stamp = self._timestamp(request)
        targets = [self._checked(queue, request, index, stamp) for index in range(len(old))]
        step, target = request.steps[0], targets[0]
        is_one_hold = len(targets) == 1 and target.rule.mode == "hold"
        # Holds have room of their own, and the end of a lease always has.
        room = 2 * MAX_QUEUED if is_one_hold else MAX_QUEUED
        if len(queue.jobs) >= room and not (
            step.tag in queue.granted and is_one_hold and step.value is None
        ):
            raise WriteRejected(f"{MAX_QUEUED} writes are waiting for this bridge already")
        now, age = self._loop.time(), max(wall_ms() - stamp, 0) / 1000
        deadlines = [
            now + (t.rule.expiry - age if t.rule.mode == "once" else HOLD_WAIT) for t in targets
        ]
        commands = [target.rule.mode == "once" for target in targets]
        if not is_one_hold:
            record = self.records.open(
                request, digest, old, command_ms=stamp if any(commands) else None
            )
            job = QueuedWrite(record, stamp, deadlines, commands)
        else:
            hold = self.holds[request.bridge, step.tag]
            replaced, renews = copy(hold), hold.is_leased and hold.value == step.value
            self.take(queue, target, step.value, stamp)
            record = self.records.open(
                request, digest, None if renews else old, more=[hold.saved()]
            )
            passive = renews or (step.value is None and bool(target.rule.lease))
            job = QueuedWrite(record, stamp, deadlines, commands, replaced, passive, committed=True)
        queue.add(job)
        for other in [j for j in queue.jobs[:-1] if job.replaced and j.replaced and not j.started]:
            if other.tags == job.tags and not (job.passive and step.value is not None):
                queue.finish(
                    other, Outcome("superseded", "a newer request came before it was sent")
                )
        return job

    def _timestamp(self, request: WriteRequest) -> int:
        """A request without one is the newest."""
        if request.timestamp_ms is not None:
            return request.timestamp_ms
        holds = (self.holds.get(request.bridge, step.tag) for step in request.steps)
        return max([wall_ms(), *(hold.timestamp_ms + 1 for hold in holds if hold)])

    def _checked(
        self, queue: WriteQueue, request: WriteRequest, index: int, stamp: int
    ) -> WritableTag:
        name, value = request.steps[index]
        try:
            target = WritableTag(queue.spec, name)
            mode = target.rule.mode
            if name not in queue.configured.writable:
                raise WriteRejected("only a tag that the config itself names can be written")
            if mode == "heartbeat":
                raise WriteRejected("the tag is the gateway's own heartbeat")
            if value is not None:
                target.raw(value)
                target.expected(value)
                if (safe := target.safe) is not None:
                    # Or it could be put in place, and never be taken back.
                    target.raw(safe)
            if mode == "hold":
                if any(step.tag == name for step in request.steps[:index]):
                    raise WriteRejected("a held tag can be in a batch only once")
                self.holds[request.bridge, name].check_turn(target, stamp, clears=value is None)
            elif value is None:
                raise WriteRejected("only a tag with mode hold can be cleared")
            elif request.id is None:
                raise WriteRejected("a command needs an id, by which a repeat is known")
            elif wall_ms() - stamp >= target.rule.expiry * 1000:
                raise WriteRejected(
                    f"it is older than the tag's expiry of {target.rule.expiry:g} s", "expired"
                )
            elif stamp < self.journal.horizon_ms:
                raise WriteRejected("it is older than the journal, so it may have run already")
        except WriteRejected as refused:
            raise _StepRefused(index, refused) from None
        return target
