"""The outside system, such as an MES, that lets the press run by renewing its permit."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from pathlib import Path

from umhpy._writes.origin import Origin
from umhpy._writes.service import WriteService

#: While a file of this name is in the demo's folder, no permit is sent.
WITHHELD = "permit.withheld"

_PERIOD = 0.5


@contextlib.asynccontextmanager
async def simulated_permits(writes: WriteService, folder: Path) -> AsyncIterator[None]:
    async def renew() -> None:
        while True:
            # The config may have been edited.
            if "press" in writes.bridges and not (folder / WITHHELD).exists():
                writes.submit("press", "permit", b'{"value": "granted"}', Origin.demo())
            await asyncio.sleep(_PERIOD)

    async with asyncio.TaskGroup() as tasks:
        renewing = tasks.create_task(renew())
        yield
        renewing.cancel()
