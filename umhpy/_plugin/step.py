"""The step API: one class for a kind of step in a plan."""

from abc import ABC, abstractmethod
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import ClassVar, TypeVar

from umhpy._plugin.driver import Value
from umhpy._plugin.model import Model

_T = TypeVar("_T")


class StepFailed(Exception):
    """The step has failed. The message is the reason, which anyone with read access can see."""


class StepContext(ABC):
    """What a step can do on the agent that runs it."""

    #: Where programs run: the plan file's folder for a local agent, or else the config's folder.
    folder: Path

    @abstractmethod
    def log(self, text: str) -> None:
        """Adds lines to the agent's output, which the controller prints."""

    @abstractmethod
    def waiting_for(self, reason: str) -> None:
        """Says why the step has not passed yet. It is shown if the step times out."""

    @abstractmethod
    async def keep(self, thing: AbstractAsyncContextManager[_T]) -> _T:
        """Enters a context manager now, and exits it when the plan has ended on every agent."""

    @abstractmethod
    async def read(self, bridge: str, tag: str) -> Value:
        """Waits until a tag of the agent's gateway has a good value, and returns that."""

    @abstractmethod
    async def write(self, bridge: str, tag: str, value: Value | None) -> None:
        """Writes through the agent's gateway; None clears a hold. Raises StepFailed."""


class Step(Model):
    """One step of a plan. Its fields are the keys that it takes in a plan file."""

    #: Whether a gateway runs it only under `plans.exec`. Set it to False if, whatever its keys
    #: say, the step starts no program and touches neither files nor the environment.
    needs_exec: ClassVar[bool] = True
    #: The field that a single value stands for, as in `exec: make`.
    shorthand: ClassVar[str | None] = None

    @property
    def default_timeout(self) -> float:
        """In seconds, for a step that has no `timeout`."""
        return 60.0

    @abstractmethod
    async def run(self, context: StepContext) -> None:
        """The step passes if this returns. It is called at most once, and a timeout cancels it."""
