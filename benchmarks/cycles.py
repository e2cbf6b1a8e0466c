"""Many loops of one interval, as workers or as bare tasks, in a process of their own.

It takes a key of `_OFFSETS`, the number of loops, and the seconds of warm-up and of the window.
It prints the window's CPU time, its cycles and their lateness as JSON.
"""

import asyncio
import gc
import json
import os
import sys
from array import array
from collections.abc import Callable, Mapping, MutableSequence
from itertools import pairwise
from time import monotonic, process_time
from typing import NoReturn

import uvloop

from umhpy import Child, Running, Snapshot, Supervisor, Verdict, Worker

from .percentiles import percentile

INTERVAL = 0.1
# uvloop's timers count whole milliseconds, so one may fire this much before it is due.
_EARLY = 0.002
# Each thousand workers are due so many sixteenths into the interval.
_SHIFTS = (0, 8, 4, 12, 2, 10, 6, 14, 1, 9, 5, 13, 3, 11, 7, 15)
#: How far into the interval a loop is due, as a share of it, by its number and that of all.
_OFFSETS: dict[str, Callable[[int, int], float]] = {
    "workers": lambda number, _: _SHIFTS[number // 1000] / 16,
    "tasks": lambda *_: 0,
    "spread-tasks": lambda number, count: number / count,
}

#: When each cycle of one loop began. Appending to it is all that measuring costs either side.
Stamps = MutableSequence[float]
#: For each loop, its stamps and how far into the interval it is due.
Loops = list[tuple[Stamps, float]]


class _Leaf(Worker[Stamps, bool]):
    interval = INTERVAL

    async def observe(self) -> bool:
        self.config.append(monotonic())
        return True

    @staticmethod
    def decide(s: Snapshot[Stamps, bool]) -> Verdict:
        return Running("it runs") if s.seen else Running("it rests")


class _Root(Worker[Mapping[str, Child], None]):
    start_timeout = 120

    async def observe(self) -> None:
        return None

    def children(self, s: Snapshot[Mapping[str, Child], None]) -> Mapping[str, Child]:
        return s.config

    @staticmethod
    def decide(s: Snapshot[Mapping[str, Child], None]) -> Verdict:
        return s.children.verdict(Running("all run"))


async def _task(stamps: Stamps, offset: float) -> None:
    tick = 0
    while True:
        stamps.append(now := monotonic())
        # Like a worker, it skips the ticks that it has overrun.
        tick = max(tick, int((now - offset) / INTERVAL)) + 1
        await asyncio.sleep(tick * INTERVAL + offset - now)


async def _as_workers(loops: Loops, warmup: float, seconds: float) -> None:
    children = {f"w{number}": Child(_Leaf, stamps) for number, (stamps, _) in enumerate(loops)}
    async with Supervisor(_Root, children) as supervisor:
        while supervisor.reports()["root"].health != "healthy":
            await supervisor.changed()
        figures = await _window(loops, warmup, seconds)
        _end(
            {**figures, "wrong": sum(r.health != "healthy" for r in supervisor.reports().values())}
        )


async def _as_tasks(loops: Loops, warmup: float, seconds: float) -> None:
    async with asyncio.TaskGroup() as tasks:
        for stamps, offset in loops:
            tasks.create_task(_task(stamps, offset))
        _end(await _window(loops, warmup, seconds))


async def _window(loops: Loops, warmup: float, seconds: float) -> dict[str, float]:
    # As `umhpy run` does once it has started. It spares both sides long garbage collections.
    gc.freeze()
    await asyncio.sleep(warmup)
    opened, cpu = monotonic(), process_time()
    await asyncio.sleep(seconds)
    closed, cpu = monotonic(), process_time() - cpu
    # A cycle was due at its loop's first tick after the cycle before it.
    late = sorted(
        max(0, began - offset - (int((before - offset + _EARLY) / INTERVAL) + 1) * INTERVAL)
        for stamps, offset in loops
        for before, began in pairwise(stamps)
        if opened < began <= closed
    )
    return {
        "cpu_seconds": cpu,
        "cycles": len(late),
        "due": len(loops) * (closed - opened) / INTERVAL,
        "p50": percentile(late, 0.5),
        "p99": percentile(late, 0.99),
    }


def _end(figures: dict[str, float]) -> NoReturn:
    print(json.dumps(figures), flush=True)
    # Nothing is measured after this, so an orderly stop would only cost time.
    os._exit(0)


if __name__ == "__main__":
    kind, count, warmup, seconds = sys.argv[1:]
    run = _as_workers if kind == "workers" else _as_tasks
    offsets = (_OFFSETS[kind](number, int(count)) * INTERVAL for number in range(int(count)))
    every: Loops = [(array("d"), offset) for offset in offsets]
    uvloop.run(run(every, float(warmup), float(seconds)))
