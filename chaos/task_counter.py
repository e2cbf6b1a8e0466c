"""A plugin for the gateway under test: a worker whose reason is the number of asyncio tasks."""

import asyncio
from typing import Any

from umhpy import Running, Snapshot, Verdict, Worker
from umhpy.plugin import Model, hookimpl


class TaskCounter(Worker[Any, int]):
    settings_model = Model

    async def observe(self) -> int:
        return len(asyncio.all_tasks())

    @staticmethod
    def decide(s: Snapshot[Any, int]) -> Verdict:
        return Running(str(s.seen))


@hookimpl
def umhpy_workers() -> dict[str, type[Worker[Any, Any]]]:
    return {"task_counter": TaskCounter}
