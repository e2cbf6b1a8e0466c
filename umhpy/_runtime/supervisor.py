"""The public API of the supervisor."""

from typing import Any, Self

from umhpy._runtime.engine import Engine
from umhpy._runtime.report import Report
from umhpy._runtime.worker import Child, Worker


class Supervisor:
    """Runs a worker and all below it, for as long as an `async with` block lasts.

    `name` is the root's path. If code blocks the event loop for `watchdog` seconds, the process
    ends; None turns that off.
    """

    _engine: Engine

    def __init__(
        self,
        worker: type[Worker[Any, Any]],
        config: Any = None,
        *,
        name: str = "root",
        watchdog: float | None = 30.0,
    ) -> None:
        self._root = Child(worker, config)
        self._name = name
        self._watchdog = watchdog

    async def __aenter__(self) -> Self:
        self._engine = Engine(self._watchdog)
        self._engine.start(self._name, self._root)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._engine.stop()

    def configure(self, config: Any) -> None:
        """Gives the root worker a new config."""
        self._engine.root.configure(config)

    def reports(self) -> dict[str, Report]:
        """Every worker's report by its path, parents before their children."""
        return {path: node.report() for path, node in self._engine.nodes.items()}

    async def changed(self) -> None:
        """Returns when a report has changed."""
        await self._engine.changed.wait()
