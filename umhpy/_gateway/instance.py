"""The root of the tree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from umhpy._config.specs import Config
from umhpy._gateway.bridge import Bridge, BridgeConfig
from umhpy._gateway.config_worker import ConfigSource, ConfigWorker
from umhpy._gateway.services import Services
from umhpy._isolation.worker import ProcessConfig, ProcessWorker
from umhpy._outputs.config import OutputConfig
from umhpy._outputs.worker import OutputWorker
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison
from umhpy._runtime.monitor import monitor
from umhpy._runtime.verdict import Degraded, Running, Verdict
from umhpy._runtime.worker import Child, Snapshot
from umhpy._store.worker import StoreConfig, StoreWorker
from umhpy._util.text import count


@dataclass(frozen=True)
class InstanceConfig:
    source: ConfigSource
    #: The API and the plan agent lie above the gateway, so they are handed in.
    upper: Callable[[Services], dict[str, Child]]


class Instance(BuiltinWorker[InstanceConfig, Config]):
    _listed: tuple[Config, dict[str, Child]] | None = None

    async def observe(self) -> Config:
        return self.config.source.services.config

    def children(self, s: Snapshot[InstanceConfig, Config]) -> Mapping[str, Child]:
        if not self._listed or self._listed[0] is not s.seen:
            self._listed = (s.seen, _children(s.config, s.seen))
        return self._listed[1]

    @staticmethod
    def decide(s: Snapshot[InstanceConfig, Config]) -> Verdict:
        parts = f"{count(len(s.seen.bridges), 'bridge')} and {count(len(s.seen.outputs), 'output')}"
        return s.children.verdict(Running(f"{s.seen.name} runs {parts}"))

    def compare(self, seen: Config) -> list[Comparison]:
        nodes = self.config.source.services.engine.nodes
        rows = [Comparison("name", seen.name, None)]
        active = [name for name, spec in seen.bridges.items() if spec.active]
        for section, names in {"bridges": active, "outputs": list(seen.outputs)}.items():
            paths = [path for name in names if (path := f"{section}/{name}") in nodes]
            healthy = sum(nodes[path].verdict.health == "healthy" for path in paths)
            rows.append(Comparison(f"healthy {section}", len(names), healthy))
        return rows

    async def close(self) -> None:
        self.config.source.services.store.commit()


def _children(instance: InstanceConfig, config: Config) -> dict[str, Child]:
    """In this order, so that bridges stop first and outputs can deliver their last values."""
    services = instance.source.services
    children = {
        "config": Child(ConfigWorker, instance.source),
        "store": Child(StoreWorker, StoreConfig(services.store, services.cursors, config.store)),
        **instance.upper(services),
    }
    for name, spec in config.outputs.items():
        output = OutputConfig(
            spec=spec,
            cursor=services.cursors[name],
            store=services.store,
            engine=services.engine,
            tags=services.tags,
            writes=services.writes,
            outputs=services.configured_outputs,
        )
        children[f"outputs/{name}"] = Child(OutputWorker, output)
    for name, limits in config.processes.items():
        children[f"processes/{name}"] = Child(
            ProcessWorker, ProcessConfig(services.processes[name], limits)
        )
    for name, table in services.tags.bridges.items():
        host = services.processes.get(table.configured.process or "")
        bridge = BridgeConfig(
            table, services.links, services.poll_clock, services.data_dir, services.writes, host
        )
        children[f"bridges/{name}"] = Child(Bridge, bridge)
    for name, worker in config.workers.items():
        children[f"workers/{name}"] = Child(worker.kind, worker.settings)
    for path, problem in config.unusable.items():
        children[path] = Child(unusable, str(problem))
    return children


@monitor()
async def unusable(problem: str) -> Verdict:
    """Stands in for a worker whose plugin cannot be used."""
    return Degraded(f"{problem} (mend the plugin, then restart the gateway)")
