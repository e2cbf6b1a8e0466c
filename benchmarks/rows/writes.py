"""The time from a command's publication to its arrival at the device, under the standard load."""

import json
import math
import os
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from pymodbus.client import ModbusTcpClient

from .. import load, publisher, rig
from ..contenders import umhpy
from ..percentiles import percentile
from ..processes import HOST
from ..row import DUPLICATE, MISSING, Figure, Row, Sample, Settings, Side, Target

_OURS, _BARE = (
    {
        share: Figure(f"{key}{rank}_ms", f"{label}{rank}", "ms", 2)
        for share, rank in ((0.99, "p99"), (0.5, "p50"), (1, "max"))
    }
    for key, label in (("", ""), ("bare_", "pymodbus + fsync, "))
)

_A_SECOND = 10
_SECONDS = 60
_DRAIN_PATIENCE = 11
# Below this share of the standard load's polls, a run proves nothing.
_LEAST_LOAD = 0.95
_PAGE = bytes(4096)

#: When each write began, in ns on the monotonic clock, by its device and value.
Began = dict[tuple[int, int], int]


def _at_random(values: Sequence[int], devices: int, write: Callable[[int, int], None]) -> Began:
    """Write each value to some device, at random times that are independent of the polls."""
    start, seconds = time.monotonic(), math.ceil(len(values) / _A_SECOND)
    moments = sorted(start + random.uniform(0, seconds) for _ in values)
    began = {}
    for value, moment in zip(values, moments, strict=True):
        device = random.randrange(devices)
        time.sleep(max(moment - time.monotonic(), 0))
        began[device, value] = time.monotonic_ns()
        write(device, value)
    return began


def _times(
    percentiles: dict[float, Figure], began: Began, arrivals: dict[tuple[int, int], list[int]]
) -> dict[Figure, float]:
    taken = sorted((arrivals[key][0] - at) / 1e6 for key, at in began.items() if key in arrivals)
    return {figure: percentile(taken, share) for share, figure in percentiles.items()}


def _measure(form: str, settings: Settings) -> Sample:
    count, writes = settings.devices, _A_SECOND * (settings.seconds or _SECONDS)
    configure = partial(umhpy.configure, form, commands=True)
    contender = replace(umhpy.FORMATS[form], configure=configure)
    with ExitStack() as stack:
        enter = stack.enter_context
        bench = enter(rig.set_up(contender, [0] * count, nagle=settings.nagle))
        devices, gateway = bench.devices, enter(bench.gateway())
        bench.wait_for_a_value(gateway)
        publish = enter(publisher.connect(bench.broker))
        clients = [enter(ModbusTcpClient(HOST, port=port)) for port in devices.ports]
        journal = enter((bench.home / "bare-journal").open("wb", buffering=0))

        def command(device: int, value: int) -> None:
            payload = {"id": str(value), "value": value, "timestamp_ms": time.time_ns() // 10**6}
            publish(f"umh/v1/bench/{load.device_name(device)}/_write/command", json.dumps(payload))

        def bare(device: int, value: int) -> None:
            # Over the same page, since a file that grows would make its fsync slower.
            os.pwrite(journal.fileno(), _PAGE, 0)
            os.fsync(journal.fileno())
            clients[device].write_register(load.COMMAND_REGISTER, value)

        time.sleep(settings.warmup)
        opened = time.time()
        with ThreadPoolExecutor(1) as pool:
            floor = pool.submit(_at_random, range(writes + 1, 2 * writes + 1), count, bare)
            commands = _at_random(range(1, writes + 1), count, command)
        closed = time.time()
        poll_timing = devices.poll_timing(opened, closed, load.POLL_MS / 1000)
        give_up_at = time.monotonic() + _DRAIN_PATIENCE
        while commands.keys() - devices.writes().keys() and time.monotonic() < give_up_at:
            time.sleep(0.2)
        due = count * (closed - opened) * 1000 / load.POLL_MS
        if poll_timing is None or poll_timing.missed > (1 - _LEAST_LOAD) * due:
            raise gateway.error("did not keep up the standard load's polls")
        arrivals = devices.writes()
        if not (arrived := commands.keys() & arrivals.keys()):
            raise gateway.error("passed on no command")
    return Sample(
        {
            **_times(_OURS, commands, arrivals),
            **_times(_BARE, floor.result(), arrivals),
            MISSING: len(commands) - len(arrived),
            DUPLICATE: sum(len(arrivals[key]) - 1 for key in arrived),
        }
    )


def _targets(form: str) -> tuple[Target, ...]:
    side = Side(f"umhpy-{form}, commands", partial(_measure, form), True, umhpy.program)
    latency = Target(_OURS[0.99], side, 5, (side,), baseline_figure=_BARE[0.99], or_under=20)
    return latency, Target(DUPLICATE, side, 0)


WRITES = Row(
    "writes",
    "A command's way to the device: `batch`, then `tag`",
    (*_targets("batch"), *_targets("tag")),
    by_default=False,
)
