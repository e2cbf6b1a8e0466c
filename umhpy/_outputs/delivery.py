"""Moving one output's cursor through the log: in order, at least once, within a window."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from umhpy._outputs.acknowledgements import Acknowledgements
from umhpy._outputs.config import OutputConfig
from umhpy._plugin.errors import LinkError
from umhpy._store.store import LogRow

OutputT = TypeVar("OutputT")
ContentT = TypeVar("ContentT")


class Part(NamedTuple, Generic[ContentT]):
    """What is handed to the plugin in one call."""

    #: The last row that it has data from.
    row: int
    #: Whether it completes that row, so that its acknowledgement moves the cursor there.
    ends_row: bool
    content: ContentT


class InFlight(NamedTuple, Generic[ContentT]):
    """A part as it was sent, which may be less than was read."""

    content: ContentT
    #: How many messages or samples that is.
    items: int
    #: It ends with what the target has refused. None if there was nothing to send.
    answer: asyncio.Future[Sequence[Any]] | None


class DeadLetters(NamedTuple):
    """How many items the target has refused for good, and the last of them."""

    total: int
    last_at: float
    topic: str
    reason: str


class Delivery(ABC, Generic[OutputT, ContentT]):
    """The part of delivery that both kinds of output share. It outlives connections."""

    #: How many parts may wait for their acknowledgement at a time.
    window: ClassVar[int]

    _output: OutputT
    _acks: Acknowledgements

    def __init__(self, config: OutputConfig, wake: Callable[[], None]) -> None:
        self.dead_letters: DeadLetters | None = None
        #: Whether the target has accepted any data on this connection.
        self.has_delivered = False
        self._config = config
        self._store = config.store
        self._cursor = config.cursor
        self._wake = wake
        self._clock = asyncio.get_running_loop().time
        self._last_read = config.cursor.done
        # Acknowledged parts of a row are not sent again after a reconnect, so that even a
        # connection that never lasts for a whole row makes progress.
        self._unacknowledged: deque[Part[ContentT]] = deque()
        # One entry for each of the first parts in `_unacknowledged`.
        self._in_flight: deque[InFlight[ContentT]] = deque()

    def attach(self, output: OutputT, acks: Acknowledgements) -> None:
        """Goes on over a new connection, starting with what the last one left unacknowledged."""
        self._output, self._acks = output, acks
        self._in_flight.clear()
        self.has_delivered = False

    @property
    def is_idle(self) -> bool:
        return not any(sent.answer for sent in self._in_flight)

    @property
    def backlog_rows(self) -> int:
        return self._store.last_row - self._cursor.done

    async def run(self) -> None:
        appended = asyncio.Event()
        with self._store.appended.calling(appended.set):
            while True:
                appended.clear()
                await self._drain()
                await self._while_idle(appended)

    async def flush(self) -> None:
        """Delivers all that the store has. It takes the place of `run` at a clean stop."""
        await self._drain()

    async def _drain(self) -> None:
        """Returns when there is nothing more to read, and all that was sent is acknowledged."""
        while True:
            self._fill_window()
            if not self._in_flight:
                return
            content, items, answer = self._in_flight[0]
            try:
                # The shield lets a clean stop go on waiting for what is in flight. The sleep keeps
                # a long run of rows with nothing to send from holding up the event loop.
                refusals = await (asyncio.shield(answer) if answer else asyncio.sleep(0, ()))
            except asyncio.CancelledError:
                # Passing on a plugin's own cancellation would end delivery without any error.
                if (task := asyncio.current_task()) and not task.cancelling():
                    raise LinkError("the plugin cancelled its own call") from None
                raise
            if refusals:
                self._on_refusals(content, refusals, self._unacknowledged[0].row)
            self._in_flight.popleft()
            part = self._unacknowledged.popleft()
            if items and not refusals and not self.has_delivered:
                self.has_delivered = True
                self._wake()
            if part.ends_row:
                self._cursor.advance(part.row)

    def _fill_window(self) -> None:
        while len(self._in_flight) < self.window:
            if len(self._in_flight) == len(self._unacknowledged):
                if not (parts := self._read_parts()):
                    return
                self._unacknowledged.extend(parts)
                self._last_read = parts[-1].row
            self._in_flight.append(self._send(self._unacknowledged[len(self._in_flight)]))

    def _count_as_lost(self, damaged: LogRow) -> None:
        # A row without values may have held qualities or results, and its loss must show too.
        self._store.count_lost(max(damaged.values, 1))

    def _add_dead_letter(self, topic: str, payload: bytes, reason: str) -> None:
        self._store.dead_letter(self._config.spec.name, reason, topic, payload)
        total = self.dead_letters.total if self.dead_letters else 0
        self.dead_letters = DeadLetters(total + 1, self._clock(), topic, reason)
        self._wake()

    async def _while_idle(self, appended: asyncio.Event) -> None:
        """Runs while nothing is in flight, and returns when there may be more to send."""
        await appended.wait()

    @abstractmethod
    def _read_parts(self) -> list[Part[ContentT]]:
        """The parts of the next rows after `_last_read`, or none if there is nothing to read."""

    @abstractmethod
    def _send(self, part: Part[ContentT]) -> InFlight[ContentT]:
        """Hands the part to the plugin, without waiting for the answer."""

    @abstractmethod
    def _on_refusals(self, content: ContentT, refusals: Sequence[Any], row: int) -> object:
        """Records what the target has refused, so that the cursor can move on."""
