"""`umhpy run`: runs the gateway until it gets a signal."""

import argparse
import asyncio
import faulthandler
import gc
import logging
import os
import resource
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import uvloop

from umhpy._api import worker as api
from umhpy._cli import DEFAULT_CONFIG, logs, memory
from umhpy._config.problems import BadConfig
from umhpy._core import use_one_heap
from umhpy._gateway.boot import gateway
from umhpy._store.database import CannotOpen

log = logging.getLogger("umhpy")


def main(arguments: argparse.Namespace) -> NoReturn:
    as_json = arguments.log_format == "json"
    logs.set_up(logs.to_stderr(as_json=as_json), arguments.log_level)

    async def serve(stop: asyncio.Event) -> int:
        try:
            await _serve(arguments.config or DEFAULT_CONFIG, stop)
        except (BadConfig, CannotOpen) as error:
            for line in str(error).split("\n"):
                log.error("%s", line) if as_json else print(line, file=sys.stderr)
            return 2 if isinstance(error, BadConfig) else 1
        return 0

    run_until_signalled(serve)


async def _serve(path: Path, stop: asyncio.Event) -> None:
    # Loading the config makes many objects, and hardly any garbage.
    gc.disable()
    async with gateway(path, api.children) as services:
        log.info("%s has started, with its data in %s", services.config.name, services.data_dir)
        # What exists now lives for months. The collector need not walk it again and again.
        gc.freeze()
        gc.enable()
        await memory.manage_until(stop, services)
    log.info("%s has stopped", services.config.name)


def run_until_signalled(work: Callable[[asyncio.Event], Awaitable[int]]) -> NoReturn:
    """Runs `work`, whose event is set by SIGTERM or Ctrl-C, and ends the process with its code."""
    faulthandler.enable()
    use_one_heap()
    # Each device takes a socket, and the usual soft limit is 1,024.
    with suppress(OSError, ValueError):
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    # A thread that reads a large config must not make each callback wait 5 ms for the GIL.
    sys.setswitchinterval(0.0005)
    loop, stop = uvloop.new_event_loop(), asyncio.Event()

    async def run() -> int:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGINT:
                loop.add_signal_handler(number, stop.set)
        return await work(stop)

    code = loop.run_until_complete(run())
    logs.flush()
    with suppress(OSError):
        sys.stdout.flush()
    # A normal exit would wait for a plugin's stuck threads and tasks. All is on the disk by now.
    os._exit(code)
