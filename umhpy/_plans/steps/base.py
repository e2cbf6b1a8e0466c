"""The base classes of the built-in steps."""

import asyncio
from abc import abstractmethod
from typing import ClassVar

from pydantic import Field

from umhpy._plans.agent.step_execution import StepExecution
from umhpy._plans.messages import Unreachable
from umhpy._plugin.model import Duration
from umhpy._plugin.step import Step, StepContext


class BuiltinStep(Step):
    """A step that gets the whole `StepExecution`, and not only the public `StepContext`."""

    needs_exec: ClassVar[bool] = False

    async def run(self, context: StepContext) -> None:
        assert isinstance(context, StepExecution)
        await self.execute(context)

    @abstractmethod
    async def execute(self, execution: StepExecution) -> None: ...


class WaitStep(BuiltinStep):
    """A step that passes once a condition has held for the time given as `for`."""

    duration: Duration = Field(0.0, alias="for", ge=0)

    @property
    def default_timeout(self) -> float:
        return 30.0 + self.duration

    @abstractmethod
    async def check(self, execution: StepExecution) -> str:
        """Returns what it has observed. Raises Unreachable if the condition does not hold."""

    async def execute(self, execution: StepExecution) -> None:
        clock, since = asyncio.get_running_loop().time, None

        async def request() -> str:
            nonlocal since
            began, since = since, None
            seen = await self.check(execution)
            since = clock() if began is None else began
            if (lasted := clock() - since) < self.duration:
                raise Unreachable(f"{seen}, but only for {lasted:.1f} s")
            return seen

        execution.log(await execution.retry(request))
