"""Connects to one device from the command line, with no gateway running."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any, TypeVar

from umhpy._cli import logs
from umhpy._cli.errors import BadInput, Failure
from umhpy._config.problems import suggest
from umhpy._config.specs import BridgeSpec, Config
from umhpy._devices.link import Device, Links, Unavailable
from umhpy._plugin import names

_T = TypeVar("_T")


def bridge_named(config: Config, name: str) -> BridgeSpec:
    with contextlib.suppress(ValueError, KeyError):
        if problem := config.unusable.get(f"bridges/{names.one_segment(name)}"):
            raise BadInput(str(problem))
        return config.bridges[names.one_segment(name)]
    raise BadInput(f"the config has no bridge {name}; {suggest(name, config.bridges)}")


def run(work: Coroutine[Any, Any, _T]) -> _T:
    logs.set_up(logging.NullHandler())
    return asyncio.run(work)


@contextlib.asynccontextmanager
async def connected(spec: BridgeSpec, data_dir: Path) -> AsyncIterator[Device]:
    device = Device(spec, data_dir)
    try:
        async with Links().joined(device) as link:
            await link.open(device)
            yield device
    except Unavailable:
        raise Failure(device.error) from None
