"""The plugin in the gateway under test. It counts asyncio tasks, and plants bugs if told to."""

import asyncio
import os
from typing import Any

from umhpy import Running, Snapshot, Starting, Verdict, Worker
from umhpy.plugin import GatewayWorker, Model, hookimpl


class TaskCounter(Worker[Any, int]):
    settings_model = Model

    async def observe(self) -> int:
        return len(asyncio.all_tasks())

    @staticmethod
    def decide(s: Snapshot[Any, int]) -> Verdict:
        return Running(str(s.seen))


class BatchCounter(GatewayWorker[Any, int]):
    """Follows the store in the soak test, as a plugin's worker may."""

    settings_model = Model
    _count = 0

    async def run(self) -> None:
        async for _ in self.gateway.follow():
            self._count += 1

    async def observe(self) -> int:
        return self._count

    @staticmethod
    def decide(s: Snapshot[Any, int]) -> Verdict:
        return Running("batches have come") if s.seen else Starting("no batch has come")


@hookimpl
def umhpy_workers() -> dict[str, type[Worker[Any, Any]]]:
    return {"task_counter": TaskCounter, "batch_counter": BatchCounter}


def _plant_bugs(names: list[str]) -> None:
    from chaos.registry import BUGS, discover

    discover()
    for name in names:
        BUGS[name].patch(BUGS[name].bridge)


# The variable is removed so that a child process is left as it is.
if _names := os.environ.pop("CHAOS_BUGS", "").split():
    _plant_bugs(_names)
