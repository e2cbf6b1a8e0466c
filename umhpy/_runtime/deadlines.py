"""Waiting for tasks within the deadline of a stop."""

import asyncio
from collections.abc import Collection
from typing import Any

# A step gets this long even when no time is left, which is enough for code that does not wait.
_MIN_WAIT = 0.002
_CANCELLATIONS = 3


def halfway_to(deadline: float) -> float:
    """The deadline for one step of a stop. It leaves half of the time to the later steps."""
    now = asyncio.get_running_loop().time()
    return now + max((deadline - now) / 2, _MIN_WAIT)


async def wait_or_cancel(tasks: Collection[asyncio.Task[Any]], deadline: float) -> bool:
    """Tells whether the tasks ended by the deadline. Those that did not are cancelled."""
    try:
        timeout = max(deadline - asyncio.get_running_loop().time(), _MIN_WAIT)
        return not (await asyncio.wait(tasks, timeout=timeout))[1]
    finally:
        await _cancel(tasks, _CANCELLATIONS)


async def _cancel(tasks: Collection[asyncio.Task[Any]], times: int) -> None:
    """A task may swallow a cancellation, so it is cancelled several times."""
    if times and (left := [task for task in tasks if task.cancel()]):
        try:
            await asyncio.wait(left, timeout=_MIN_WAIT)
        finally:
            # This goes on if the caller is cancelled, because nobody else knows these tasks.
            await _cancel(left, times - 1)
