"""One bridge's queue of writes. It outlives changes of config."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from umhpy._config.specs import BridgeSpec
from umhpy._runtime.meter import Meter
from umhpy._tags.table import TagTable
from umhpy._util.signal import Signal
from umhpy._writes.holds import Hold
from umhpy._writes.request import SUCCESS, Outcome, TagWrite
from umhpy._writes.request_log import LoggedRequest, RequestLog

log = logging.getLogger("umhpy")

MAX_QUEUED = 200
#: How long a stop, or a change of config, waits for safe values to be written.
LOCK_WAIT = 1.5
#: How long a hold's sender waits for it to be written, beside the time to verify it.
HOLD_WAIT = 10.0
SKIPPED = Outcome("skipped", "another write of its batch did not succeed")
STILL_HELD = Outcome(
    "unknown", "the value is held, and will be written as soon as that is possible"
)


@dataclass(eq=False)
class QueuedWrite:
    record: LoggedRequest
    timestamp_ms: int
    #: For each step, when it may be sent at the latest, on the monotonic clock.
    deadlines: list[float]
    #: For each step, whether its tag had mode once when it was checked.
    was_command: list[bool]
    #: Set if it is one hold, which has taken effect already: what was held before it.
    replaced: Hold | None = None
    #: A renewal or the end of a lease. It waits for no other job, and only watches others write.
    passive: bool = False
    outcomes: list[Outcome] = field(default_factory=list)
    #: Whether the step under way may have reached the device, or is held.
    committed: bool = False
    started: bool = False
    came_at: float = field(default_factory=time.perf_counter)

    @property
    def tags(self) -> set[str]:
        return {step.tag for step in self.record.request.steps}


class WriteQueue:
    def __init__(self, configured: BridgeSpec, records: RequestLog) -> None:
        self.configured = configured
        #: The table of the write flow that may send. None from a change of config until it is set.
        self.table: TagTable | None = None
        self.jobs: list[QueuedWrite] = []
        #: Writes that have been sent since the gateway started, by tag.
        self.counts: dict[str, int] = {}
        self.meter = Meter("writes")
        self.written_at: dict[str, float] = {}
        #: Leased tags that may not have their safe value, because a lease has been granted.
        self.granted: set[str] = set()
        #: Tags that the keeper is writing.
        self.restoring: set[str] = set()
        #: Fires when a job comes or goes, and when a lease begins or ends.
        self.changed = Signal()
        self.records = records
        self._loop = asyncio.get_running_loop()

    @property
    def spec(self) -> BridgeSpec:
        """The bridge's config, with the tags that its device has listed."""
        return self.table.spec if self.table else self.configured

    def reconfigure(self, spec: BridgeSpec | None) -> None:
        """Rejects the waiting writes that a new config outdates. None means that there is none."""
        if spec is self.configured:
            return
        self.table = None
        if spec and spec.active and spec.writable:
            self.reject("the bridge's config changed while it waited", holds_too=False)
        else:
            self.reject("the bridge has been stopped, or takes no writes any more")
        self.configured = spec or self.configured

    def add(self, job: QueuedWrite) -> None:
        self.jobs.append(job)
        timer = self._loop.call_at(job.deadlines[0], self._expire, job)
        job.record.done.add_done_callback(lambda _: timer.cancel())
        self.changed.fire()

    def finish(self, job: QueuedWrite, outcome: Outcome | None = None) -> None:
        """`outcome` is that of the step under way. Those after it are skipped."""
        self.jobs.remove(job)
        outcomes = job.outcomes + ([outcome] if outcome else [])
        if job.replaced and outcomes[0].result not in (*SUCCESS, "unknown"):
            # Its value was never in place, so a later hold that fails must not go back to it.
            for later in [
                other for other in self.jobs if other.replaced and other.tags == job.tags
            ]:
                later.replaced = job.replaced
        outcomes += [SKIPPED] * (len(job.deadlines) - len(outcomes))
        self.meter.add(len(outcomes), time.perf_counter() - job.came_at)
        self.meter.errors += sum(outcome.result not in SUCCESS for outcome in outcomes)
        self.records.close(job.record, outcomes)
        self.changed.fire()

    def is_claimed(self, tag: str) -> bool:
        """Whether someone is writing the tag, or is about to with a newer value."""
        jobs = (job for job in self.jobs if (job.started or job.replaced) and not job.passive)
        return tag in self.restoring or any(tag in job.tags for job in jobs)

    def give_up(self, tags: Iterable[str]) -> None:
        """Says so if these tags are left without their safe value."""
        bridge, why = self.configured.name, "its lease has ended, but the device was not told"
        for tag in self.granted.intersection(tags):
            self.granted.remove(tag)
            log.warning("%s/%s may not have its safe value: %s", bridge, tag, why)
            self.records.audit(bridge, TagWrite(tag, None), "lease", None, Outcome("unknown", why))

    def reject(self, why: str, *, holds_too: bool = True) -> None:
        """Ends the jobs that have not begun."""
        for job in [j for j in self.jobs if not j.started and (holds_too or not j.replaced)]:
            self.finish(job, Outcome("unknown", why) if job.replaced else Outcome("rejected", why))

    def _expire(self, job: QueuedWrite) -> None:
        if job in self.jobs and not job.started:
            late = Outcome("expired", "it waited in the queue until its expiry")
            self.finish(job, STILL_HELD if job.replaced else late)
