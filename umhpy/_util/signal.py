"""A hint that something changed. It carries no fact: whoever wakes looks for itself."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Signal:
    def __init__(self) -> None:
        self._listeners: dict[object, Callable[[], object]] = {}

    def fire(self) -> None:
        for listener in self._listeners.values():
            listener()

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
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
