"""A node supervises one worker, and runs its cycle: observe, decide, act."""

import asyncio
import logging
import reprlib
from collections import deque
from collections.abc import Coroutine, Generator
from contextvars import Context
from types import coroutine
from typing import Any

from umhpy._runtime.actions import Actions, DataLoop, Fault
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.child_set import ChildSet
from umhpy._runtime.deadlines import halfway_to, wait_or_cancel
from umhpy._runtime.report import Report
from umhpy._runtime.reporter import Reporter
from umhpy._runtime.shutdown import Shutdown
from umhpy._runtime.timing import Timing, timing_of
from umhpy._runtime.verdict import Degraded, Starting, Stopping, Verdict, checked
from umhpy._runtime.worker import Child, Children, Snapshot, Worker
from umhpy._runtime.worker_tree import WorkerTree
from umhpy._util.capabilities import overrides
from umhpy._util.clock import wall_ms
from umhpy._util.errors import describe_exception
from umhpy._util.signal import Signal
from umhpy._util.text import sanitize

log = logging.getLogger("umhpy")

# How late a cycle may be before its report expires.
_GRACE = 1.0
# The scheduler counts whole microseconds, and a wake-up must not come early.
_TIMER_MARGIN = 1e-5
_FIRST_TIMING = Timing()
_NO_CHILDREN = Children({})
_NOT_OBSERVED = object()
_short_repr = reprlib.Repr()
_short_repr.maxother = _short_repr.maxstring = 500

Cycle = Coroutine[Any, Any, None]


class _EmptySnapshot(Snapshot[Any, Any]):
    """Its fields are set one by one, because calling `__init__` takes an eighth of a cycle."""

    __slots__ = ()
    __init__ = object.__init__


@coroutine
def _resume(cycle: Cycle, awaited: Any) -> Generator[Any, Any, None]:
    """Continues a coroutine that was started with `send`, and is now waiting for `awaited`."""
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
        "_actions",
        "_configured_worker",
        "_data_loop",
        "_is_cancelled",
        "_is_fresh",
        "_is_settled",
        "_may_settle",
        "_observer",
        "_signals",
        "_starting_since",
        "_steady_reason",
        "_steady_type",
        "child_set",
        "config",
        "engine",
        "injected_fault",
        "is_stopping",
        "key",
        "kind",
        "parent",
        "path",
        "reporter",
        "seen",
        "timing",
        "worker",
    )

    def __init__(
        self, engine: "WorkerTree[Node]", path: str, parent: "Node | None", child: Child
    ) -> None:
        _check_kind(child.worker)
        self.engine = engine
        self.path = path
        self.parent = parent
        self.kind = kind = child.worker
        self.config = child.config
        self.worker: Worker[Any, Any] | None = None
        #: The last observation under the present config.
        self.seen: Any = _NOT_OBSERVED
        self.timing = _FIRST_TIMING
        self.child_set: ChildSet[Node] | None = None
        if overrides(kind, Worker.children):
            self.child_set = ChildSet(self._start_child, self.wake)
        self.is_stopping = False
        #: Set by `umhpy.testing`, to check that the parent passes a fault on.
        self.injected_fault: Fault | None = None
        self.reporter = Reporter(engine.tree, path, parent.path if parent else None, kind.initial)
        self._actions: Actions | None = None
        self._data_loop = DataLoop(path, self.wake_at) if overrides(kind, Worker.run) else None
        # The task of an observation that is waiting.
        self._observer: asyncio.Task[Any] | None = None
        # Whether that observation was cancelled, and whether it began while no action ran.
        self._is_cancelled = False
        self._is_fresh = True
        # The worker, once it has been handed the present config.
        self._configured_worker: Worker[Any, Any] | None = None
        self._signals: tuple[Signal, ...] = ()
        self._starting_since: float | None = None
        # The last verdict, if getting it again would need no work.
        self._steady_type: type[Verdict] | None = None
        self._steady_reason = ""
        # Whether a cycle that observes the same as the last has nothing more to do. Any other
        # cause for a new decision, such as a child's report or the end of a task, wakes the node.
        self._is_settled = False
        self._may_settle = issubclass(kind, BuiltinWorker) and kind.has_immutable_snapshots
        self.key = engine.register(path, self, self.timing.interval)
        self._notify()

    @property
    def verdict(self) -> Verdict:
        return self.reporter.verdict

    @property
    def has_observed(self) -> bool:
        return self.seen is not _NOT_OBSERVED

    def wake(self) -> None:
        self.wake_at(0)

    def wake_at(self, at: float) -> None:
        self._is_settled = False
        if self.is_stopping:
            return
        if at:
            self.engine.ticker.wake_at(self.key, at + _TIMER_MARGIN)
        else:
            self.engine.ticker.wake(self.key)

    def configure(self, config: Any) -> None:
        if self.is_stopping or config is self.config or config == self.config:
            return
        self.config, self.seen, self._starting_since = config, _NOT_OBSERVED, None
        self._cancel_work()
        if self.verdict.health != "degraded":
            self._set_verdict(self.kind.initial)
        self._configured_worker = None
        self.wake()

    @staticmethod
    async def run_cycles(
        due: "deque[Node]", begun: list[int], context: Context, initial_context: Context
    ) -> None:
        """Runs the cycles of the due nodes, and appends their keys to `begun`.

        The engine starts this coroutine with `send`. If an observation has to wait, its key is the
        last in `begun`, and the engine hands the coroutine to that node's `finish_cycle`. It also
        returns early when a cycle has changed the context variables.

        Everything is inline in one coroutine, because that more than halves the cost of a cycle.
        """
        while due and context == initial_context:
            node = due.popleft()
            if node.is_stopping or node._observer:
                continue
            begun.append(node.key)
            step = "setting up"
            try:
                worker = node._configured_worker
                if worker is None:
                    worker = node._set_up()
                if not node._is_settled and node._data_loop:
                    node._data_loop.keep_running(worker, node.timing)
                step = "observe"
                seen = await worker.observe()
                if node._is_cancelled:
                    return
                if node._is_settled and seen == node.seen and not node._observer:
                    continue
                node.seen, children, node._is_settled = seen, _NO_CHILDREN, False
                if child_set := node.child_set:
                    step = "children"
                    child_set.reconcile(
                        worker.children(Snapshot(node.config, seen, child_set.summary()))
                    )
                    children = child_set.summary()
                step = "decide"
                s = _EmptySnapshot()
                s.config, s.seen, s.children = node.config, seen, children
                verdict = worker.decide(s)
                if (
                    type(verdict) is not node._steady_type
                    or verdict.reason != node._steady_reason
                    or verdict.do is not None
                    or node.injected_fault
                    or (node._data_loop and node._data_loop.fault)
                ):
                    node._apply_verdict(worker, checked(verdict))
                elif node._may_settle:
                    node._is_settled = node._has_nothing_pending()
            except BaseException as error:
                is_closed = isinstance(error, GeneratorExit) and step == "observe"
                if isinstance(error, KeyboardInterrupt) or (is_closed and node._observer):
                    raise
                if not node._is_cancelled:
                    node._fail(Fault(f"{step} failed: {describe_exception(error)}", error))
            if node._observer:
                return

    def _has_nothing_pending(self) -> bool:
        data_loop, children = self._data_loop, self.child_set
        return (not data_loop or data_loop.is_running) and (not children or children.is_complete)

    async def finish_cycle(self, cycle: Cycle, awaited: Any) -> None:
        """Finishes a cycle whose observation has to wait, in the task that began it."""
        self._observer = asyncio.current_task()
        self._is_fresh = not (self._actions and self._actions.task)
        self._start_observe_timeout()
        await _resume(cycle, awaited)
        self._observer, self._is_cancelled, self._is_fresh = None, False, True
        if not self.is_stopping:
            self.engine.ticker.scheduler.finish(self.key, self.engine.now())
            self.engine.ticker.rearm()

    def time_out(self) -> None:
        if self._observer and not self.is_stopping:
            self._cancel_observation()
            # The observation may swallow the cancellation, and is then cancelled again.
            self._start_observe_timeout()
            self._fail(Fault(f"observe did not finish within {self.timing.observe_timeout:g} s"))

    @property
    def valid_until(self) -> float:
        """When its report expires, on the event loop's clock."""
        # During a stop or an overdue observation, the verdict is the supervisor's own.
        own = not (self.is_stopping or (self._observer and self.verdict.health == "degraded"))
        engine = self.engine
        reported_at = engine.ticker.scheduler.finished_at(self.key) if own else engine.last_tick
        return reported_at + self.timing.interval + self.timing.observe_timeout + _GRACE

    def report(self) -> Report:
        return Report(
            **self.reporter.status(),
            valid_until_ms=wall_ms() + round((self.valid_until - self.engine.now()) * 1000),
            overruns=self.engine.ticker.scheduler.overruns(self.key),
        )

    def end_cycles(self) -> None:
        """Begins the stop. A cycle that is running does not report, act or list children."""
        if not self.is_stopping:
            self.is_stopping = True
            self._disconnect_signals()
            self._cancel_observation()
            self._set_verdict(Stopping("stopping"))

    async def stop(self, deadline: float) -> None:
        self.end_cycles()
        shutdown = None
        if self.worker is not None:
            shutdown = Shutdown(self.path, self.worker, self.timing.interval, self._set_verdict)
        try:
            await self._stop(shutdown, min(deadline, self.engine.now() + self.timing.stop_timeout))
        finally:
            self.engine.unregister(self.path, self.key)
            self._notify()

    async def _stop(self, shutdown: Shutdown | None, deadline: float) -> None:
        try:
            if self.child_set:
                await self.child_set.stop(deadline)
            tasks = self._cancel_work()
            if tasks and not await wait_or_cancel(tasks, halfway_to(deadline)):
                log.warning("%s: its work did not end in time when cancelled", self.path)
            if shutdown:
                await shutdown.run(deadline)
        except asyncio.CancelledError:
            # A cancelled stop waits no longer, but it still closes and removes every worker.
            await self._stop(shutdown, self.engine.now())
            raise

    def _start_child(self, name: str, child: Child) -> "Node | None":
        path = f"{self.path}/{name}" if self.parent else name
        if not (other := self.engine.nodes.get(path)):
            return Node(self.engine, path, self, child)
        if other.is_stopping:
            return None
        raise ValueError(f"there is already a worker at {path}")

    def _cancel_work(self) -> list[asyncio.Task[Any]]:
        """Cancels the observation, the action and the data loop, and returns their tasks."""
        self._steady_type, self._is_settled = None, False
        jobs = [job for job in (self._actions, self._data_loop) if job]
        for job in jobs:
            job.cancel()
        if not self._is_cancelled:
            self._cancel_observation()
        return [task for task in (self._observer, *(job.task for job in jobs)) if task]

    def _fail(self, fault: Fault, *, inherited: bool = False) -> bool:
        return self._set_verdict(Degraded(fault.reason), fault.error, inherited=inherited)

    def _set_verdict(
        self, verdict: Verdict, error: BaseException | None = None, *, inherited: bool = False
    ) -> bool:
        self._steady_type, self._is_settled = None, False
        if changed := self.reporter.update(verdict, inherited, error):
            self._notify()
        return changed

    def _notify(self) -> None:
        self.engine.changed.fire()
        if (parent := self.parent) and parent.child_set:
            name = self.path[len(parent.path) + 1 :] if parent.parent else self.path
            parent.child_set.on_child_changed(name)

    def _disconnect_signals(self) -> None:
        for signal in self._signals:
            signal.disconnect(self.wake)
        self._signals = ()

    def _start_observe_timeout(self) -> None:
        ticker = self.engine.ticker
        ticker.scheduler.stale_at(self.key, self.engine.now() + self.timing.observe_timeout)
        ticker.rearm()

    def _cancel_observation(self) -> None:
        if self._observer:
            self._is_cancelled = True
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
            self._disconnect_signals()
            self._signals = tuple(worker.signals())
            for signal in self._signals:
                signal.connect(self.wake)
        before, self.timing = self.timing, timing_of(worker)
        if self.timing.interval != before.interval:
            self.engine.ticker.scheduler.retime(self.key, self.timing.interval, self.engine.now())
        self._configured_worker = worker
        return worker

    def _apply_verdict(self, worker: Worker[Any, Any], verdict: Verdict) -> None:
        children = self.child_set.summary() if self.child_set else _NO_CHILDREN
        if self._act_and_report(worker, verdict, children):
            self.engine.tree.set("observed", self.path, sanitize(_short_repr.repr(self.seen)))

    def _act_and_report(
        self, worker: Worker[Any, Any], verdict: Verdict, children: Children
    ) -> bool:
        """Starts the verdict's action, and reports the verdict or else a fault of the worker.

        Tells whether the report has changed.
        """
        if verdict.do and not self._actions:
            self._actions = Actions(self.path, self.wake_at, self.reporter.events)
        if self._actions:
            self._actions.request(worker, self.timing, verdict, self._is_fresh)
        late = self._starting_too_long(verdict)
        jobs = [job for job in (self._data_loop, self._actions) if job]
        if fault := self.injected_fault or next((job.fault for job in jobs if job.fault), None):
            return self._fail(fault)
        if late:
            never_settles = self.child_set is not None and self.child_set.never_settles
            why = (
                "children() gives other configs in every cycle" if never_settles else verdict.reason
            )
            fault = Fault(f"still starting after {self.timing.start_timeout:g} s: {why}")
            return self._fail(fault, inherited=bool(children.starting) and not never_settles)
        changed = self._set_verdict(verdict, inherited=bool(children.degraded))
        if self._starting_since is None and not verdict.do and self._is_fresh:
            busy = self._actions and self._actions.task
            self._steady_type, self._steady_reason = None if busy else type(verdict), verdict.reason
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
