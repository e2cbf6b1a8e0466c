"""Changing the config of bridges that run in child processes."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable, Mapping

from umhpy._config.specs import BridgeSpec
from umhpy._isolation.child_process import ChildProcess


@contextlib.asynccontextmanager
async def handing_over(
    hosts: Iterable[ChildProcess], specs: Mapping[str, BridgeSpec]
) -> AsyncIterator[None]:
    """Apply `specs` within it.

    Values of an old config are dropped from then on, and a child learns of the new one only later.
    So the bridges that change stop reading first.
    """
    ends = [
        end
        for host in hosts
        for end in host.ends.values()
        if end.table.configured is not specs.get(end.name)
    ]
    try:
        await asyncio.gather(*(end.host.pause(end) for end in ends))
        yield
    except BaseException:
        for end in ends:
            if end.key in end.host.ends:
                end.host.place(end)
        raise
