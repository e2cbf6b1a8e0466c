"""The core's scheduler alone, in virtual time, compared with the same job in plain Python."""

import random
import time
from collections.abc import Callable, Iterator
from functools import cache, partial

from umhpy._core import Scheduler

from ..errors import BenchmarkError
from ..plain.schedulers import Groups, Heap, Plain, Wheel
from ..row import Figure, Row, Sample, Settings, Side, Target

_CPU = Figure("cpu_ns_per_run", "CPU per due key", "ns", 1)
_KEYS, _STEPS, _STEP = 10_000, 200, 0.05
_INTERVALS = (0.1, 0.1, 0.1, 0.25, 0.5, 1.0, 1.0, 5.0)
# A slow run lasts this many steps, which is more than the shortest interval.
_SLOW_STEPS = 3
_A_STEP = _KEYS // 100

Design = Callable[[], Scheduler | Plain]


@cache
def _script() -> list[tuple[list[int], list[int]]]:
    """For each step, the keys that are woken, and those whose run would be slow."""
    draw = partial(random.Random(1).sample, range(_KEYS), _A_STEP)
    return [(draw(), draw()) for _ in range(_STEPS)]


def _play(scheduler: Scheduler | Plain) -> Iterator[tuple[float, list[int], float | None]]:
    """Yield each step's CPU time in the scheduler, its due keys, and the next deadline."""
    for key in range(_KEYS):
        scheduler.add(_INTERVALS[key % len(_INTERVALS)], 0)
    wake = scheduler.wake
    ending: dict[int, list[int]] = {}
    for step, (woken, slow) in enumerate(_script()):
        now = step * _STEP + 0.001
        began = time.process_time()
        for key in woken:
            wake(key)
        due = scheduler.poll(now)[0]
        spent = time.process_time() - began

        held = set(slow).intersection(due)
        ending[step + _SLOW_STEPS] = sorted(held)
        ended = [key for key in due if key not in held] + ending.pop(step, [])

        began = time.process_time()
        scheduler.finish_all(ended, now)
        deadline = scheduler.next_deadline()
        yield spent + time.process_time() - began, due, deadline
    for keys in ending.values():
        scheduler.finish_all(keys, _STEPS * _STEP)


def _run(design: Design) -> tuple[float, list[object]]:
    """Return the CPU time per due key, and all that the scheduler has answered."""
    scheduler, cpu, runs = design(), 0.0, 0
    answers: list[object] = []
    for spent, due, deadline in _play(scheduler):
        cpu, runs = cpu + spent, runs + len(due)
        answers.append((hash(tuple(sorted(due))), deadline and round(deadline, 3)))
    answers += ((scheduler.overruns(k), round(scheduler.finished_at(k), 3)) for k in range(_KEYS))
    return cpu / runs, answers


@cache
def _expected() -> list[object]:
    return _run(Scheduler)[1]


def _side(name: str, design: Design) -> Side:
    def measure(_: Settings) -> Sample:
        cpu, answers = _run(design)
        if answers != _expected():
            raise BenchmarkError(f"{name} and the core's scheduler gave different answers")
        return Sample({_CPU: cpu * 1e9})

    return Side(name, measure, ours=design is Scheduler)


_PLAIN = (
    _side("Python, a heap", Heap),
    _side("Python, a timer wheel", Wheel),
    _side("Python, a timer an interval", Groups),
)

SCHEDULER = Row(
    "scheduler", "Scheduler alone", (Target(_CPU, _side("Scheduler", Scheduler), 1 / 3, _PLAIN),)
)
