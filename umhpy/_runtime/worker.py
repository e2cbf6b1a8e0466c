"""The base class of workers, and the values that its methods take and return."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from umhpy._runtime.verdict import Affected, Degraded, Starting, Stopped, Verdict

ConfigT = TypeVar("ConfigT")
SeenT = TypeVar("SeenT")


class Children:
    """The last verdict of each child of a worker, by name."""

    __slots__ = ("_verdicts", "degraded", "starting")

    def __init__(self, verdicts: Mapping[str, Verdict]) -> None:
        self._verdicts = verdicts
        self.degraded = tuple(name for name, v in verdicts.items() if v.health == "degraded")
        self.starting = tuple(name for name, v in verdicts.items() if isinstance(v, Starting))

    def __getitem__(self, name: str) -> Verdict:
        return self._verdicts[name]

    def __contains__(self, name: object) -> bool:
        return name in self._verdicts

    @property
    def why(self) -> str:
        """The first degraded child, or else the first one still starting, with its reason."""
        names = self.degraded or self.starting
        if not names:
            return ""
        others = sum(not isinstance(self[name], Affected) for name in names[1:])
        return f"{names[0]}: {self[names[0]].reason}" + (f" (and {others} more)" if others else "")

    def verdict(self, otherwise: Verdict) -> Verdict:
        """Degraded with a degraded child, starting with a starting one, and else `otherwise`."""
        if self.degraded:
            return Degraded(self.why)
        return Starting(self.why) if self.starting else otherwise


class Snapshot(Generic[ConfigT, SeenT]):
    """All that a decision may depend on."""

    __slots__ = ("children", "config", "seen")

    def __init__(self, config: ConfigT, seen: SeenT, children: Children = Children({})) -> None:  # noqa: B008
        self.config = config
        self.seen = seen
        self.children = children


@dataclass(frozen=True, slots=True)
class Child:
    """A worker that should run, and its config. A config that compares unequal is a change."""

    worker: "type[Worker[Any, Any]]"
    config: Any = None


class Worker(ABC, Generic[ConfigT, SeenT]):
    """One control loop. The supervisor calls `observe`, then `decide`, every `interval` seconds."""

    interval: float = 1.0
    observe_timeout: float = 3.0
    action_timeout: float = 30.0
    start_timeout: float = 10.0
    stop_timeout: float = 4.0
    #: The state until the first observation, and again after a change of config.
    initial: Verdict = Starting("not observed yet")

    _wake: Callable[[], None] | None = None

    def __init__(self, config: ConfigT) -> None:
        #: The desired state. The supervisor replaces it when the parent lists another.
        self.config = config

    @abstractmethod
    async def observe(self) -> SeenT:
        """Looks at the world, and changes nothing."""

    @staticmethod
    @abstractmethod
    def decide(s: Snapshot[ConfigT, SeenT]) -> Verdict:
        """Compares desired with observed. Pure."""

    @staticmethod
    def decide_stop(s: Snapshot[ConfigT, SeenT]) -> Verdict:
        """Takes the place of `decide` once the worker must stop, until it gives `Stopped`."""
        return Stopped("stopped")

    def children(self, s: Snapshot[ConfigT, SeenT]) -> Mapping[str, Child]:
        """The children that should run, by name, in the order in which they start."""
        return {}

    async def run(self) -> None:
        """A data loop. It is restarted when it ends or fails, and when the config changes."""

    async def close(self) -> None:
        """Releases what the worker holds. It is called once, as the last step of a stop."""

    def wake(self) -> None:
        """Asks for the next cycle now. Call it on the event loop's thread."""
        if self._wake:
            self._wake()
