"""A full cycle of 10,000 workers, compared with as many empty tasks. `cycles.py` has both."""

import json
import os
import sys
from functools import partial

from ..processes import spawn
from ..rig import START_TIMEOUT
from ..row import WRONG, Figure, Row, Sample, Settings, Side, Target
from ..tools import SOURCES, workspace

_CPU = Figure("cpu_us_per_cycle", "CPU per cycle", "µs", 2)
_P50 = Figure("p50_late_ms", "median lateness", "ms", 1)
_P99 = Figure("p99_late_ms", "p99 lateness", "ms", 1)
_SHARE = Figure("cycles_percent", "cycles run", "% of those due")
_WORKERS, _SECONDS, _WARM_UP = 10_000, 8, 2


def _measure(kind: str, settings: Settings) -> Sample:
    seconds = settings.seconds or _SECONDS
    numbers = map(str, (_WORKERS, min(settings.warmup, _WARM_UP), seconds))
    command = [sys.executable, "-m", "benchmarks.cycles", kind, *numbers]
    env = {**os.environ, "PYTHONPATH": str(SOURCES.parent)}
    with workspace() as folder, spawn(kind, command, folder, env=env) as child:
        child.finish(START_TIMEOUT + seconds)
        seen = json.loads(child.log.read_text().splitlines()[-1])
    return Sample(
        {
            _CPU: seen["cpu_seconds"] * 1e6 / seen["cycles"],
            _P50: seen["p50"] * 1000,
            _P99: seen["p99"] * 1000,
            _SHARE: 100 * seen["cycles"] / seen["due"],
            **({WRONG: seen["wrong"]} if "wrong" in seen else {}),
        }
    )


_OURS = Side("umhpy workers", partial(_measure, "workers"), ours=True)
_TASKS = (
    Side("empty asyncio tasks", partial(_measure, "tasks")),
    Side("empty asyncio tasks, spread evenly", partial(_measure, "spread-tasks")),
)

CYCLE = Row(
    "cycle",
    f"A full cycle, {_WORKERS:,} workers at 100 ms",
    (Target(_CPU, _OURS, 1 / 2, _TASKS), Target(_P99, _OURS, 1 / 10, _TASKS)),
)
