"""Help for testing plugins: virtual time, and checks of the rules that they must keep."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from umhpy._conformance.outputs import assert_output_conforms
from umhpy._conformance.suite import assert_driver_conforms
from umhpy._runtime.actions import Fault
from umhpy._runtime.supervisor import Supervisor
from umhpy._runtime.verdict import Action, name_of
from umhpy._runtime.worker import Worker

__all__ = [
    "assert_degrades_with_child",
    "assert_driver_conforms",
    "assert_idempotent",
    "assert_output_conforms",
    "run",
    "until",
]

_T = TypeVar("_T")


class _Clock(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            return super().select(None)
        ready = super().select(0)
        if not ready:
            self.now += timeout
        return ready


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._clock = _Clock()
        super().__init__(self._clock)

    def time(self) -> float:
        return self._clock.now

    async def shutdown_default_executor(self, timeout: float | None = None) -> None:
        # From Python 3.12 on there is a timeout, which the virtual clock would reach at once.
        await super().shutdown_default_executor()


def run(main: Coroutine[Any, Any, _T]) -> _T:
    """Like `asyncio.run`, but whenever everything sleeps, the clock jumps to the next timer.

    Time does not wait for sockets or threads, so give workers fakes in place of those.
    """
    with asyncio.Runner(loop_factory=_VirtualLoop) as runner:
        return runner.run(main)


async def until(condition: Callable[[], object], *, within: float = 60.0) -> float:
    """Waits for `condition`, and returns the seconds that took. AssertionError after `within`."""
    loop = asyncio.get_running_loop()
    start = loop.time()
    while not condition():
        if loop.time() - start > within:
            raise AssertionError(f"the condition did not hold within {within:g} s")
        await asyncio.sleep(0.01)
    return loop.time() - start


async def assert_idempotent(worker: Worker[Any, Any], action: Action) -> None:
    """Checks that the worker observes the same after doing `action` twice as after once."""
    await action(worker)
    once = await worker.observe()
    # An observation may hold the very object that the action changes.
    text = repr(once)
    await action(worker)
    twice = await worker.observe()
    if once != twice or text != repr(once):
        raise AssertionError(f"{name_of(action)} is not idempotent: first {text}, then {twice!r}")


async def assert_degrades_with_child(worker: type[Worker[Any, Any]], config: Any = None) -> None:
    """Runs the worker until it is healthy, then degrades each of its children in turn.

    Each time the worker must be degraded, name the child's reason, and recover with it.
    """
    async with Supervisor(worker, config, watchdog=None) as supervisor:
        root = supervisor._engine.root

        async def expect(health: str, cause: str, complaint: str) -> None:
            try:
                await until(lambda: root.verdict.health == health and cause in root.verdict.reason)
            except AssertionError:
                raise AssertionError(f"{worker.__name__} {complaint}: {root.verdict}") from None

        await expect("healthy", "", "does not become healthy")
        if not (root.child_set and root.child_set.nodes):
            raise AssertionError(f"{worker.__name__} has no children")
        for name, child in list(root.child_set.nodes.items()):
            child.injected_fault = Fault("an injected fault")
            child.wake()
            await expect(
                "degraded", child.injected_fault.reason, f"does not pass on a fault of {name}"
            )
            child.injected_fault = None
            child.wake()
            await expect("healthy", "", f"does not recover with {name}")
