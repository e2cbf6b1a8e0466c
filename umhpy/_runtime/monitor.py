"""A worker made of one function."""

from collections.abc import Awaitable, Callable

from umhpy._runtime.verdict import Degraded, Verdict
from umhpy._runtime.worker import ConfigT, Snapshot, Worker

Check = Callable[[ConfigT], Awaitable[Verdict]]


def monitor(
    *, interval: float = Worker.interval, timeout: float = Worker.observe_timeout
) -> Callable[[Check[ConfigT]], type[Worker[ConfigT, Verdict]]]:
    """Makes a worker of a function that takes the config, checks something and returns a verdict.

    The worker is degraded until the function has said otherwise.
    """

    def make(check: Check[ConfigT]) -> type[Worker[ConfigT, Verdict]]:
        class Monitor(Worker[ConfigT, Verdict]):
            initial = Degraded("not checked yet")

            async def observe(self) -> Verdict:
                return await check(self.config)

            @staticmethod
            def decide(s: Snapshot[ConfigT, Verdict]) -> Verdict:
                return s.seen

        Monitor.interval, Monitor.observe_timeout = interval, timeout
        Monitor.__name__ = Monitor.__qualname__ = check.__name__
        Monitor.__doc__ = check.__doc__
        return Monitor

    return make
