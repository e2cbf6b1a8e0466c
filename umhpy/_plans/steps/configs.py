"""The steps that change a gateway's config, and see what comes of it."""

from typing import ClassVar

from pydantic import Field

from umhpy._plans.agent.step_execution import StepExecution
from umhpy._plans.messages import Unreachable
from umhpy._plans.steps.base import OwnStep, Wait


class Apply(OwnStep):
    """In a plan it names a `file`, which the controller reads."""

    shorthand: ClassVar[str] = "file"

    text: str = Field(repr=False)
    #: The config's file that it replaces, if not the main one.
    to: str | None = None

    async def play(self, scene: StepExecution) -> None:
        before = scene.changes
        await scene.patiently(
            lambda: scene.gateway.apply(
                self.to, self.text, lambda change: scene.remember(*before, change)
            )
        )
        await scene.patiently(scene.gateway.check_current)
        scene.log("the gateway runs the new config")


class Restore(OwnStep):
    async def play(self, scene: StepExecution) -> None:
        if not scene.changes:
            scene.log("the plan has not changed the config")
            return
        while changes := scene.changes:
            await scene.gateway.restore(changes[-1])
            await scene.remember(*changes[:-1])
        await scene.patiently(scene.gateway.check_current)
        scene.log("the earlier config is back")


class Healthy(Wait):
    shorthand: ClassVar[str] = "worker"

    worker: str = Field("instance", min_length=1, max_length=1000)

    async def check(self, scene: StepExecution) -> str:
        health, reason = await scene.gateway.health(self.worker)
        if health != "healthy":
            said = "is not healthy" if health == "neutral" else f"is {health}"
            raise Unreachable(f"{self.worker} {said}: {reason}")
        return f"{self.worker} is healthy"
