"""The cycle of one worker: observe, decide, act."""

import asyncio
import reprlib
from collections import deque
from collections.abc import Coroutine, Generator
from types import coroutine
from typing import TYPE_CHECKING, Any

from umhpy._runtime.actions import Actions, DataLoop, Fault
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.child_set import ChildSet
from umhpy._runtime.report import Report
from umhpy._runtime.reporter import Reporter
from umhpy._runtime.shutdown import Shutdown
from umhpy._runtime.timing import Timing, timing_of
from umhpy._runtime.verdict import Degraded, Starting, Stopping, Verdict, checked
from umhpy._runtime.worker import Child, Children, Snapshot, Worker
from umhpy._util.capabilities import overrides
from umhpy._util.clock import wall_ms
from umhpy._util.errors import describe_exception
from umhpy._util.signal import Signal
from umhpy._util.text import sanitize

if TYPE_CHECKING:
    from umhpy._runtime.engine import Engine

# How late a cycle may be before its report runs out.
_GRACE = 1.0
# The scheduler counts whole microseconds, and an alarm must not ring before its time.
_SLACK = 1e-5
_FIRST_TIMING = Timing()
_NO_CHILDREN = Children({})
_UNSEEN = object()
_brief = reprlib.Repr()
_brief.maxother = _brief.maxstring = 500

Cycle = Coroutine[Any, Any, None]


class _Blank(Snapshot[Any, Any]):
    """It is filled in by hand, since a call of `__init__` is an eighth of a cycle."""

    __slots__ = ()
    __init__ = object.__init__


@coroutine
def _resume(cycle: Cycle, awaited: Any) -> Generator[Any, Any, None]:
    """Goes on with a coroutine that was stepped by hand, and is now waiting for `awaited`."""
    while True:
        thrown = None
        try:
            yield awaited
        except BaseException as error:
            # Thrown from here, it would show as the context of any later error of the cycle.
            thrown = error
        try:
            awaited = cycle.send(None) if thrown is None else cycle.throw(thrown)
        except StopIteration:
            return


def _check_kind(kind: object) -> None:
    if not (isinstance(kind, type) and issubclass(kind, Worker)):
        raise TypeError(f"{kind!r} is not a subclass of Worker")
    if not isinstance(kind.initial, Verdict) or checked(kind.initial).health == "healthy":
        raise TypeError(f"{kind.__name__}.initial must be a verdict, and not a healthy one")


class Node:
    __slots__ = (
        "_abandoned",
        "_actions",
        "_calm_reason",
        "_calm_type",
        "_configured",
        "_data_loop",
        "_is_fresh",
        "_observer",
        "_signals",
        "_starting_since",
        "child_set",
        "config",
        "engine",
        "key",
        "kind",
        "leaving",
        "parent",
        "path",
        "planted",
        "reporter",
        "seen",
        "timing",
        "worker",
    )

    def __init__(self, engine: "Engine", path: str, parent: "Node | None", child: Child) -> None:
        _check_kind(child.worker)
        self.engine = engine
        self.path = path
        self.parent = parent
        self.kind = kind = child.worker
        self.config = child.config
        self.worker: Worker[Any, Any] | None = None
        #: The last observation under the present config.
        self.seen: Any = _UNSEEN
        self.timing = _FIRST_TIMING
        self.child_set = ChildSet(self) if overrides(kind, Worker.children) else None
        self.leaving = False
        #: Set by `umhpy.testing`, to see what the parent makes of it.
        self.planted: Fault | None = None
        self.reporter = Reporter(engine.tree, path, parent.path if parent else None, kind.initial)
        self._actions: Actions | None = None
        self._data_loop = DataLoop(path, self.wake_at) if overrides(kind, Worker.run) else None
        self._observer: asyncio.Task[Any] | None = None
        # These two are about the observation that is waiting: whether its result is no longer
        # wanted, and whether it began with no action under way.
        self._abandoned = False
        self._is_fresh = True
        # The worker, once it has been handed the present config.
        self._configured: Worker[Any, Any] | None = None
        self._signals: tuple[Signal, ...] = ()
        self._starting_since: float | None = None
        # The last verdict, if the same again would need nothing done.
        self._calm_type: type[Verdict] | None = None
        self._calm_reason = ""
        self.key = engine.enrol(self, self.timing.interval)
        self._announce()

    @property
    def verdict(self) -> Verdict:
        return self.reporter.verdict

    @property
    def has_observed(self) -> bool:
        return self.seen is not _UNSEEN

    def wake(self) -> None:
        self.wake_at(0)

    def wake_at(self, at: float) -> None:
        if self.leaving:
            return
        if at:
            self.engine.ticker.wake_at(self.key, at + _SLACK)
        else:
            self.engine.ticker.wake(self.key)

    def configure(self, config: Any) -> None:
        if self.leaving or config is self.config or config == self.config:
            return
        self.config, self.seen, self._starting_since = config, _UNSEEN, None
        self.abandon_work()
        if self.verdict.health != "degraded":
            self.show(self.kind.initial)
        self._configured = None
        self.wake()

    @staticmethod
    async def cycles(due: "deque[Node]", begun: list[int]) -> None:
        """Runs the cycles of the nodes that are due, and lists their keys. It is stepped by hand.

        If an observation has to wait, its key is the last in the list. This coroutine then is the
        rest of that cycle, for `wait_out`. One coroutine for all, with no call of ours in a calm
        cycle, more than halves the cost.
        """
        while due:
            node = due.popleft()
            if node.leaving or node._observer:
                continue
            begun.append(node.key)
            doing = "setting up"
            try:
                worker = node._configured
                if worker is None:
                    worker = node._set_up()
                if node._data_loop:
                    node._data_loop.keep_running(worker, node.timing)
                doing = "observe"
                seen = await worker.observe()
                if node._abandoned:
                    return
                s = _Blank()
                s.seen = node.seen = seen
                s.config = node.config
                s.children = _NO_CHILDREN
                if child_set := node.child_set:
                    doing = "children"
                    child_set.reconcile(
                        worker.children(Snapshot(s.config, seen, child_set.summary()))
                    )
                    s.children = child_set.summary()
                doing = "decide"
                verdict = worker.decide(s)
                if (
                    type(verdict) is not node._calm_type
                    or verdict.reason != node._calm_reason
                    or verdict.do is not None
                    or (node._data_loop and node._data_loop.fault)
                    or node.planted
                ):
                    node._conclude(worker, checked(verdict))
            except BaseException as error:
                is_closed = isinstance(error, GeneratorExit) and doing == "observe"
                if isinstance(error, KeyboardInterrupt) or (is_closed and node._observer):
                    raise
                if not node._abandoned:
                    node.fail(Fault(f"{doing} failed: {describe_exception(error)}", error))
            if node._observer:
                return

    async def wait_out(self, cycle: Cycle, awaited: Any) -> None:
        """Finishes a cycle whose observation has to wait, in the task that began it."""
        self._observer = asyncio.current_task()
        self._is_fresh = not (self._actions and self._actions.task)
        self._limit_observation()
        await _resume(cycle, awaited)
        self._observer, self._abandoned, self._is_fresh = None, False, True
        if not self.leaving:
            self.engine.finish([self.key], self.engine.now())
            self.engine.ticker.rearm()

    def time_out(self) -> None:
        if self._observer and not self.leaving:
            self._abandon_observation()
            # It may swallow the cancellation.
            self._limit_observation()
            self.fail(Fault(f"observe did not finish within {self.timing.observe_timeout:g} s"))

    @property
    def valid_until(self) -> float:
        """When its report runs out, on the event loop's clock."""
        # While an observation is past its time, or a stop is under way, the supervisor speaks.
        own = not (self.leaving or (self._observer and self.verdict.health == "degraded"))
        spoke_at = self.engine.ticker.scheduler.finished_at(self.key) if own else self.engine.beat
        return spoke_at + self.timing.interval + self.timing.observe_timeout + _GRACE

    def report(self) -> Report:
        return Report(
            **self.reporter.status(),
            valid_until_ms=wall_ms() + round((self.valid_until - self.engine.now()) * 1000),
            overruns=self.engine.ticker.scheduler.overruns(self.key),
        )

    def leave(self) -> None:
        """Ends the cycles. One under way must not go on to report, act or list children."""
        if not self.leaving:
            self.leaving = True
            self._unsubscribe()
            self._abandon_observation()
            self.show(Stopping("stopping"))

    async def stop(self, deadline: float) -> None:
        self.leave()
        try:
            await Shutdown(self).run(min(deadline, self.engine.now() + self.timing.stop_timeout))
        finally:
            self.engine.forget(self)
            self._announce()

    def abandon_work(self) -> list[asyncio.Task[Any]]:
        """Cancels all that is under way for the present config, and gives its tasks."""
        self._calm_type = None
        jobs = [job for job in (self._actions, self._data_loop) if job]
        for job in jobs:
            job.drop()
        if not self._abandoned:
            self._abandon_observation()
        return [task for task in (self._observer, *(job.task for job in jobs)) if task]

    def fail(self, fault: Fault, *, inherited: bool = False) -> bool:
        return self.show(Degraded(fault.reason), inherited=inherited, error=fault.error)

    def show(
        self, verdict: Verdict, *, inherited: bool = False, error: BaseException | None = None
    ) -> bool:
        self._calm_type = None
        if changed := self.reporter.show(verdict, inherited, error):
            self._announce()
        return changed

    def _announce(self) -> None:
        self.engine.changed.fire()
        if self.parent and self.parent.child_set:
            self.parent.child_set.touch()

    def _unsubscribe(self) -> None:
        for signal in self._signals:
            signal.disconnect(self.wake)
        self._signals = ()

    def _limit_observation(self) -> None:
        ticker = self.engine.ticker
        ticker.scheduler.stale_at(self.key, self.engine.now() + self.timing.observe_timeout)
        ticker.rearm()

    def _abandon_observation(self) -> None:
        if self._observer:
            self._abandoned = True
            self._observer.cancel()

    def _set_up(self) -> Worker[Any, Any]:
        """Makes the worker, or hands it its new config, and takes over its timing."""
        if self.worker is None:
            self.worker = self.kind(self.config)
            self.worker._wake = self.wake
        worker = self.worker
        worker.config = self.config
        if isinstance(worker, BuiltinWorker):
            worker.per_config.clear()
            self._unsubscribe()
            self._signals = tuple(worker.signals())
            for signal in self._signals:
                signal.connect(self.wake)
        before, self.timing = self.timing, timing_of(worker)
        if self.timing.interval != before.interval:
            self.engine.retime(self, self.timing.interval)
        self._configured = worker
        return worker

    def _conclude(self, worker: Worker[Any, Any], verdict: Verdict) -> None:
        if self._judge(
            worker, verdict, self.child_set.summary() if self.child_set else _NO_CHILDREN
        ):
            self.engine.tree.set("observed", self.path, sanitize(_brief.repr(self.seen)))

    def _judge(self, worker: Worker[Any, Any], verdict: Verdict, children: Children) -> bool:
        """Acts on the worker's verdict, and reports it unless the supervisor knows worse."""
        if verdict.do and not self._actions:
            self._actions = Actions(self.path, self.wake_at, self.reporter.events)
        if self._actions:
            self._actions.ask(worker, self.timing, verdict, self._is_fresh)
        late = self._starting_too_long(verdict)
        jobs = [job for job in (self._data_loop, self._actions) if job]
        if fault := self.planted or next((job.fault for job in jobs if job.fault), None):
            return self.fail(fault)
        if late:
            restless = self.child_set is not None and self.child_set.restless
            why = "children() gives other configs in every cycle" if restless else verdict.reason
            fault = Fault(f"still starting after {self.timing.start_timeout:g} s: {why}")
            return self.fail(fault, inherited=bool(children.starting) and not restless)
        changed = self.show(verdict, inherited=bool(children.degraded))
        if self._starting_since is None and not verdict.do and self._is_fresh:
            busy = self._actions and self._actions.task
            self._calm_type, self._calm_reason = None if busy else type(verdict), verdict.reason
        return changed

    def _starting_too_long(self, verdict: Verdict) -> bool:
        if not isinstance(verdict, Starting):
            self._starting_since = None
            return False
        now = self.engine.now()
        if self._starting_since is None:
            self._starting_since = now
        limit = self._starting_since + self.timing.start_timeout
        if now < limit < now + self.timing.interval:
            self.wake_at(limit)
        return now >= limit
