"""What our own steps have in common."""

import asyncio
from abc import abstractmethod
from typing import ClassVar

from pydantic import Field

from umhpy._plans.agent.step_execution import StepExecution
from umhpy._plans.messages import Unreachable
from umhpy._plugin.model import Duration
from umhpy._plugin.step import Step, StepContext


class OwnStep(Step):
    """It can use more of its agent than plugins are promised."""

    needs_exec: ClassVar[bool] = False

    async def run(self, context: StepContext) -> None:
        assert isinstance(context, StepExecution)
        await self.play(context)

    @abstractmethod
    async def play(self, scene: StepExecution) -> None: ...


class Wait(OwnStep):
    """It passes once something is so, and has stayed so for a while."""

    lasting: Duration = Field(0.0, alias="for", ge=0)

    @property
    def default_timeout(self) -> float:
        return 30.0 + self.lasting

    @abstractmethod
    async def check(self, scene: StepExecution) -> str:
        """Says what it has seen. Raises Unreachable if that is not what is wanted."""

    async def play(self, scene: StepExecution) -> None:
        clock, since = asyncio.get_running_loop().time, None

        async def ask() -> str:
            nonlocal since
            began, since = since, None
            seen = await self.check(scene)
            since = clock() if began is None else began
            if (lasted := clock() - since) < self.lasting:
                raise Unreachable(f"{seen}, but only for {lasted:.1f} s")
            return seen

        scene.log(await scene.patiently(ask))
