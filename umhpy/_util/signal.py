"""A notification that something has changed. It carries no data, so listeners read the state."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Signal:
    def __init__(self) -> None:
        self._listeners: dict[object, Callable[[], object]] = {}

    def fire(self) -> None:
        for listener in self._listeners.values():
            listener()

    def connect(self, listener: Callable[[], object]) -> None:
        self._listeners[listener] = listener

    def disconnect(self, listener: Callable[[], object]) -> None:
        self._listeners.pop(listener, None)

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Calls `listener` at each firing, for as long as the `with` block lasts."""
        handle = object()
        self._listeners[handle] = listener
        try:
            yield
        finally:
            del self._listeners[handle]

    async def wait(self, only_if: Callable[[], bool] = lambda: True) -> None:
        """`only_if` is asked at each firing, which costs much less than waking a task."""
        event = asyncio.Event()
        with self.calling(lambda: event.set() if only_if() else None):
            await event.wait()
