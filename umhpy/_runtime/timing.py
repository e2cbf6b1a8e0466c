"""A worker's timing attributes, read once for each config and checked."""

import math
from typing import Any, NamedTuple

from umhpy._runtime.worker import Worker

# The others must be finite, because a report must expire and a stop must end.
_MAY_BE_INFINITE = ("action_timeout", "start_timeout")


class Timing(NamedTuple):
    interval: float = Worker.interval
    observe_timeout: float = Worker.observe_timeout
    action_timeout: float = Worker.action_timeout
    start_timeout: float = Worker.start_timeout
    stop_timeout: float = Worker.stop_timeout


def timing_of(worker: Worker[Any, Any]) -> Timing:
    values = {name: getattr(worker, name) for name in Timing._fields}
    for name, value in values.items():
        positive = isinstance(value, int | float) and value > 0
        if not positive or (value == math.inf and name not in _MAY_BE_INFINITE):
            raise ValueError(f"{name} must be a number of seconds above 0, not {value!r}")
    return Timing(**values)
