"""The base class of the gateway's own workers.

It adds three things to the public `Worker`: state that lasts for one config (`PerConfig`), waking
when a signal fires (`signals`), and what the console and the metrics show about a worker (`meter`,
`compare` and `details`).
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, Generic, TypeVar

from umhpy._runtime.comparison import Comparison, compare_fields
from umhpy._runtime.meter import Meter
from umhpy._runtime.worker import ConfigT, SeenT, Worker
from umhpy._util.signal import Signal

_T = TypeVar("_T")


class BuiltinWorker(Worker[ConfigT, SeenT]):
    #: True if nothing that `decide` and `children` read can change in place. While config,
    #: observation and children stay equal, the supervisor then calls neither.
    has_immutable_snapshots = False

    @cached_property
    def per_config(self) -> dict[object, Any]:
        """The values of its `PerConfig` attributes. The supervisor clears it for a new config."""
        return {}

    def signals(self) -> Iterable[Signal]:
        """The signals that bring the next cycle forward. It is called once for each config."""
        return ()

    @property
    def meter(self) -> Meter | None:
        """The running totals of its work, if it counts any."""
        return None

    def compare(self, seen: SeenT) -> list[Comparison]:
        """The desired state beside the observed one, for the worker's page in the console."""
        return compare_fields(self.config, seen)

    async def details(self) -> dict[str, Any] | None:
        """Replaces the comparison and the events on that page, if they are known elsewhere."""
        return None


class PerConfig(Generic[_T]):
    """An attribute of a worker that is None until it is set, and again after a change of config.

    A data loop keeps its state in one, so that `observe` never reports on an earlier config.
    """

    def __get__(self, worker: BuiltinWorker[Any, Any], owner: type) -> _T | None:
        value: _T | None = worker.per_config.get(self) if worker else None
        return value

    def __set__(self, worker: BuiltinWorker[Any, Any], value: _T) -> None:
        worker.per_config[self] = value
