"""What a worker has reported, as displays get it."""

from dataclasses import dataclass

from umhpy._runtime.verdict import Health


@dataclass(frozen=True, slots=True, kw_only=True)
class Report:
    """A worker's state. Past `valid_until_ms` it counts as unknown."""

    path: str
    parent: str | None
    state: str
    health: Health
    reason: str
    since_ms: int
    valid_until_ms: int
    #: Whether another worker is the cause. A degraded worker without this is a root cause.
    inherited: bool
    #: Cycles that were skipped because the one before was still running, or the loop was late.
    overruns: int
