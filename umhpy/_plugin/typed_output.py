"""The API for outputs that take typed values rather than rendered messages."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from umhpy._plugin.data import Batch, Record, Removal, Sample
from umhpy._plugin.output import BaseOutputSettings, Output
from umhpy._plugin.thread import LinkThread


class TypedOutputSettings(BaseOutputSettings):
    """An entry of `outputs` for a typed output. The output's subclass adds its own keys."""


_SettingsT = TypeVar("_SettingsT", bound=TypedOutputSettings)


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputContext:
    """What the gateway tells a typed output about itself."""

    #: The output's name in the config.
    name: str
    #: Unique to this gateway and output, and the same after a restart.
    client_id: str


@dataclass(frozen=True, slots=True)
class DeadLetter:
    """An item that the target will never accept. The gateway records it, and does not retry it."""

    item: Sample | Removal | Record
    reason: str


class TypedOutputBase(ABC, Generic[_SettingsT]):
    """What TypedOutput and BlockingOutput have in common."""

    settings_model: ClassVar[type[TypedOutputSettings]] = TypedOutputSettings
    #: For how many seconds live data is gathered after a write, to make fewer and larger ones.
    write_interval: ClassVar[float] = 0.0

    def __init__(self, settings: _SettingsT, context: OutputContext) -> None:
        self.settings = settings
        self.context = context


class TypedOutput(TypedOutputBase[_SettingsT]):
    """One connection to a target, such as a database. Each attempt to connect gets a new instance.

    It needs no queue and no retries, because the store is the queue. A LinkError or OSError from
    any method ends the connection, and the unfinished write is repeated on the next one.
    """

    @abstractmethod
    async def connect(self) -> None:
        """Opens the target."""

    @abstractmethod
    async def close(self) -> None:
        """Closes the target. It is also called after `connect` has failed or was cancelled."""

    @abstractmethod
    async def write(self, batches: Sequence[Batch]) -> Sequence[DeadLetter] | None:
        """Returns only when the target has stored all of it, apart from any dead letters.

        Calls come one at a time, in the order of the log. All batches of one `position` are in
        the same call. After a failure or a crash, positions that were written may come again.
        """

    async def watch(self) -> None:
        """Optional: raises as soon as the target is lost, even while there is nothing to write."""
        await asyncio.Event().wait()


class BlockingOutput(TypedOutputBase[_SettingsT]):
    """Like TypedOutput, but its methods are plain `def`, and run on a thread of its own.

    A call that has begun cannot be cancelled, and `close` runs after it, however late. By then
    the next instance may have connected. `__init__` runs on the event loop, and must not block.
    """

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        for name in ("connect", "close", "write"):
            if inspect.iscoroutinefunction(getattr(cls, name)):
                raise TypeError(f"{cls.__name__}.{name} is async; use TypedOutput, or a plain def")

    @abstractmethod
    def connect(self) -> None:
        """See `TypedOutput.connect`."""

    @abstractmethod
    def close(self) -> None:
        """See `TypedOutput.close`."""

    @abstractmethod
    def write(self, batches: Sequence[Batch]) -> Sequence[DeadLetter] | None:
        """See `TypedOutput.write`."""


#: A class that a plugin can offer as an output.
OutputType = type[Output[Any] | TypedOutput[Any] | BlockingOutput[Any]]


def new_typed_output(
    kind: type[TypedOutputBase[Any]], settings: BaseOutputSettings, context: OutputContext
) -> TypedOutput[Any]:
    """Makes an instance of either class, and gives it the async methods if it lacks them."""
    output = kind(settings, context)
    if isinstance(output, BlockingOutput):
        return _OnThread(output, settings, context)
    assert isinstance(output, TypedOutput)
    return output


class _OnThread(TypedOutput[Any]):
    def __init__(
        self, output: BlockingOutput[Any], settings: BaseOutputSettings, context: OutputContext
    ) -> None:
        super().__init__(settings, context)
        self._output = output
        self._thread = LinkThread(f"umhpy output {context.name}", (context.client_id, settings))

    async def connect(self) -> None:
        await self._thread.call(self._output.connect)

    async def close(self) -> None:
        await self._thread.close(self._output.close, interrupt=lambda: None)

    async def write(self, batches: Sequence[Batch]) -> Sequence[DeadLetter] | None:
        return list(await self._thread.call(lambda: self._output.write(batches)) or ())
