"""One bridge's unfinished writes, and what its write loops share. It outlasts a new config."""

import asyncio
import logging
import time
from collections.abc import Iterable
from copy import copy

from umhpy._config.specs import BridgeSpec
from umhpy._plugin.driver import Value
from umhpy._runtime.meter import Meter
from umhpy._tags.table import TagTable
from umhpy._util.signal import Signal
from umhpy._writes.holds import Hold, Holds
from umhpy._writes.journal import MAX_AHEAD_MS
from umhpy._writes.origin import Origin
from umhpy._writes.pruning import KEEP_UNSTAMPED
from umhpy._writes.request import SUCCESS, Outcome, Payload, TagWrite, WriteRequest
from umhpy._writes.request_log import LoggedRequest, RequestLog
from umhpy._writes.state_machine import QueuedWrite, State, WriteStep
from umhpy._writes.writable_tag import WritableTag

log = logging.getLogger("umhpy")

#: How long a stop, or a change of config, waits for safe values to be written.
SAFE_VALUE_TIMEOUT = 1.5
#: How long the sender of a hold waits for it to be written. The time to verify it comes on top.
HOLD_TIMEOUT = 10.0
# How long a safe value that is overdue waits for a new request to be saved.
_SAVE_GRACE = 0.1


def _keeps_tag(old: BridgeSpec, new: BridgeSpec | None, name: str) -> bool:
    """Whether the new config has the same tag on the same device, and runs it."""
    return (
        new is not None
        and new.active
        and (new.protocol, new.connection) == (old.protocol, old.connection)
        and new.tags.get(name) == old.tags[name]
    )


class WriteQueue:
    def __init__(self, configured: BridgeSpec, request_log: RequestLog, holds: Holds) -> None:
        self.configured = configured
        self.request_log = request_log
        self.holds = holds
        #: The table of the worker that may send. It is None while a new config is being applied.
        self.table: TagTable | None = None
        #: The writes that have not finished, oldest first.
        self.writes: list[QueuedWrite] = []
        #: By tag: how often it has been written since the gateway started, and when it last was.
        self.write_counts: dict[str, int] = {}
        self.written_at: dict[str, float] = {}
        #: When the writes so far would be over, if they went at exactly `write.rate`.
        self.busy_until = 0.0
        self.meter = Meter("writes")
        #: The tags that were given a lease, and whose safe value has not been written since.
        self.open_leases: set[str] = set()
        #: The tags that `HoldReconciler` is writing.
        self.restoring: set[str] = set()
        #: Fires when a write is added or finishes, and when a lease begins or ends.
        self.changed = Signal()
        #: How many requests of floods have been dropped, and the last one's origin and time.
        self.dropped = 0
        self.dropped_from: Origin | None = None
        self.dropped_at = 0.0
        self._loop = asyncio.get_running_loop()
        # While `table` is None: the last one, and its heartbeats that no edit has changed since.
        self._last_table: TagTable | None = None
        self._unchanged_heartbeats: set[str] = set()

    @property
    def spec(self) -> BridgeSpec:
        """The bridge's config, with the tags that its device has listed."""
        return self.table.spec if self.table else self.configured

    @property
    def may_need_safe_value(self) -> bool:
        """Whether a tag has an open lease or follows another."""
        rules = self.configured.writable.values()
        return bool(self.open_leases) or any(rule.mode == "follow" for rule in rules)

    def may_send(self, table: TagTable, tag: str) -> bool:
        """Whether the worker that has this table may write the tag."""
        if self.table:
            return table is self.table
        # A bridge may wait seconds for its new table, and the PLC would take the gateway for dead.
        return table is self._last_table and tag in self._unchanged_heartbeats

    def set_table(self, table: TagTable) -> None:
        self.table, self._last_table = table, None
        self.changed.fire()

    def hold_of(self, tag: str) -> Hold:
        return self.holds[self.configured.name, tag]

    def current_values(self, request: WriteRequest) -> list[Value | None]:
        """What the request's tags read now, for the audit log."""
        return [self.table.value(step.tag) if self.table else None for step in request.steps]

    def reconfigure(self, spec: BridgeSpec | None) -> None:
        """Cancels the waiting writes that a new config outdates. None removes the bridge."""
        if spec is self.configured:
            return
        if self.table:
            rules = self.configured.writable.items()
            self._last_table = self.table
            self._unchanged_heartbeats = {name for name, rule in rules if rule.mode == "heartbeat"}
        self._unchanged_heartbeats = {
            name for name in self._unchanged_heartbeats if _keeps_tag(self.configured, spec, name)
        }
        self.table, self.busy_until = None, 0.0
        for write in self.writes:
            write.is_sent_despite_clear = False
        if spec and spec.active and spec.writable:
            self.cancel_waiting("the bridge's config changed while it waited", keep_holds=True)
        else:
            self.cancel_waiting("the bridge has been stopped, or takes no writes any more")
        self.configured = spec or self.configured

    def add(
        self, request: WriteRequest, digest: str, timestamp_ms: int, steps: list[WriteStep]
    ) -> asyncio.Future[Payload]:
        """Records an admitted request in the journal, and queues it. Returns its future result."""
        if len(steps) == 1 and not steps[0].is_command:
            return self._add_single_hold(request, digest, timestamp_ms, steps[0])
        command_ms, keep_for = None, 0.0
        if deadlines := [step.deadline for step in steps if step.is_command]:
            # A copy could be accepted until its expiry, which a timestamp that is ahead puts off.
            command_ms, keep_for = timestamp_ms, max(deadlines) - self._loop.time()
            keep_for += KEEP_UNSTAMPED if request.timestamp_ms is None else MAX_AHEAD_MS / 1000
        old_values = self.current_values(request)
        logged = self.request_log.add(
            request, digest, old_values, command_ms=command_ms, keep_for=keep_for
        )
        self._append(logged, steps, timestamp_ms)
        return logged.result

    def set_held_value(
        self, tag: WritableTag, value: Value | None, timestamp_ms: int, *, is_stamped_here: bool
    ) -> None:
        """Makes `value` the one that the gateway keeps on the device. None clears it."""
        hold = self.hold_of(tag.name)
        hold.order = hold.order.after(timestamp_ms, is_stamped_here=is_stamped_here)
        hold.set_value(tag, value, timestamp_ms)
        if hold.is_leased:
            self.open_leases.add(tag.name)
        self.changed.fire()

    def keep_lease_end(self, hold: Hold, previous: Hold, saved: asyncio.Future[bool]) -> None:
        """Ends the lease when the previous one would have, if its new value is unsaved by then.

        Until it is saved the device keeps the previous value, which must not outlast its lease.
        """

        def end_lease() -> None:
            hold.end_lease()
            self.changed.fire()

        if previous.is_leased and previous.value != hold.value:
            timer = self._loop.call_at(previous.lease_until, end_lease)
        elif hold.is_leased and previous.leased_address and not previous.is_leased:
            # The previous lease has ended, and the device has not got the safe value yet.
            timer = self._loop.call_later(_SAVE_GRACE, end_lease)
        else:
            return
        saved.add_done_callback(lambda _: timer.cancel())

    def is_being_written(self, tag: str) -> bool:
        """Whether the tag is being written, or a newer held value for it waits in the queue."""
        return tag in self.restoring or any(
            tag in write.tags and write.state is not State.QUEUED and not write.is_passive
            for write in self.writes
        )

    def abandon_leases(self, tags: Iterable[str]) -> None:
        """Stops trying to end these leases. Each tag that lacks its safe value gets a warning."""
        bridge, why = self.configured.name, "its lease has ended, but the device was not told"
        for tag in self.open_leases.intersection(tags):
            self.open_leases.remove(tag)
            log.warning("%s/%s may not have its safe value: %s", bridge, tag, why)
            outcome = Outcome("unknown", why)
            self.request_log.audit(bridge, TagWrite(tag, None), "lease", None, outcome)
            if hold := self.holds.get(bridge, tag):
                self.holds.give_up_lease(hold)

    def count_dropped(self, origin: Origin) -> None:
        """Counts a request that was dropped unread, because its origin sends too many."""
        self.dropped, self.dropped_from, self.dropped_at = (
            self.dropped + 1,
            origin,
            self._loop.time(),
        )

    def cancel_waiting(self, reason: str, *, keep_holds: bool = False) -> None:
        for write in list(self.writes):
            if write.state is State.QUEUED or (write.is_waiting and not keep_holds):
                write.cancel(reason)

    def _add_single_hold(
        self, request: WriteRequest, digest: str, timestamp_ms: int, step: WriteStep
    ) -> asyncio.Future[Payload]:
        """Its value is held at once, so that it counts even if the device is offline."""
        tag, hold = WritableTag(self.spec, step.tag), self.hold_of(step.tag)
        previous, is_renewal = copy(hold), hold.is_leased and hold.value == step.value
        is_stamped_here = request.timestamp_ms is None
        self.set_held_value(tag, step.value, timestamp_ms, is_stamped_here=is_stamped_here)
        old_values = None if is_renewal else self.current_values(request)
        logged = self.request_log.add(request, digest, old_values, also=[hold.save_statement()])
        self.keep_lease_end(hold, previous, logged.saved)
        earlier = [write for write in self.writes if write.previous_hold and step.tag in write.tags]
        only_stops_holding = step.value is None and tag.rule.safe is None
        for write in earlier:
            # Otherwise the speed of the disk would decide whether "set, then clear" sets anything.
            is_current = previous.value is not None and write.timestamp_ms == previous.timestamp_ms
            write.is_sent_despite_clear = only_stops_holding and is_current
        is_passive = is_renewal or (step.value is None and bool(tag.rule.lease))
        self._append(logged, [step], timestamp_ms, previous, is_passive=is_passive)
        if not is_renewal:
            for write in earlier:
                if write.state is State.QUEUED_HELD and not write.is_sent_despite_clear:
                    write.supersede()
        return logged.result

    def _append(
        self,
        logged: LoggedRequest,
        steps: list[WriteStep],
        timestamp_ms: int,
        previous_hold: Hold | None = None,
        *,
        is_passive: bool = False,
    ) -> None:
        added_at = time.perf_counter()

        def expire() -> None:
            if write.is_waiting:
                write.expire()

        def on_finished(write: QueuedWrite) -> None:
            timer.cancel()
            self._remove(write)
            self.meter.add(len(write.outcomes), time.perf_counter() - added_at)
            self.meter.errors += sum(outcome.result not in SUCCESS for outcome in write.outcomes)
            self.request_log.set_result(logged, write.outcomes, old_values=write.old_values)
            self.changed.fire()

        write = QueuedWrite(
            steps,
            timestamp_ms,
            logged.saved,
            on_finished,
            previous_hold=previous_hold,
            is_passive=is_passive,
            is_stamped_here=logged.request.timestamp_ms is None,
        )
        timer = self._loop.call_at(steps[0].deadline, expire)
        self.writes.append(write)
        self.changed.fire()

    def _remove(self, write: QueuedWrite) -> None:
        index = self.writes.index(write)
        del self.writes[index]
        if write.previous_hold and write.outcomes[0].result not in (*SUCCESS, "unknown"):
            for later in self.writes[index:]:
                if later.previous_hold and later.tags == write.tags:
                    later.inherit_previous_hold(write)
