"""The worker for one device."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from umhpy._devices.link import Device, Links
from umhpy._devices.workers import device_for, device_workers
from umhpy._isolation.child_process import ChildProcess
from umhpy._isolation.remote_bridge import RemoteBridge
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison
from umhpy._runtime.meter import Meter
from umhpy._runtime.poll_clock import PollClock
from umhpy._runtime.verdict import Idle, Running, Stopped, Verdict
from umhpy._runtime.worker import Child, Snapshot
from umhpy._tags.table import TagTable
from umhpy._writes.access import LocalAccess
from umhpy._writes.service import WriteService
from umhpy._writes.worker import WriteConfig, WriteFlow


@dataclass(frozen=True)
class BridgeConfig:
    table: TagTable
    links: Links
    poll_clock: PollClock
    data_dir: Path
    writes: WriteService
    host: ChildProcess | None


class Bridge(BuiltinWorker[BridgeConfig, None]):
    _device: Device | None = None
    _end: RemoteBridge | None = None
    _listed: tuple[BridgeConfig, dict[str, Child]] | None = None

    @property
    def meter(self) -> Meter:
        return self.config.table.meter

    async def observe(self) -> None:
        """A bridge is what its children are."""

    def children(self, s: Snapshot[BridgeConfig, None]) -> Mapping[str, Child]:
        if not self._listed or self._listed[0] is not s.config:
            self._listed = (s.config, self._list(s.config))
        return self._listed[1]

    @staticmethod
    def decide(s: Snapshot[BridgeConfig, None]) -> Verdict:
        if not s.config.table.configured.active:
            return Stopped("its state is `stopped` in the config")
        read = s.children["read"]
        return s.children.verdict(read if isinstance(read, Idle) else Running(read.reason))

    def compare(self, seen: None) -> list[Comparison]:
        table = self.config.table
        spec, (_, good, _, _) = table.spec, table.values.counts()
        return [
            Comparison(
                "state",
                "active" if spec.active else "stopped",
                "active" if self._listed and self._listed[1] else "stopped",
            ),
            Comparison("good tags", len(table.names) if spec.active else 0, good),
            Comparison("protocol", spec.protocol, None),
            *[Comparison("process", spec.process, None)] * bool(spec.process),
            Comparison("device", spec.connection.device, None),
            Comparison("topics", f"{spec.base}/{spec.contract}/#", None),
        ]

    def _list(self, config: BridgeConfig) -> dict[str, Child]:
        table, device, end = config.table, self._device, self._end
        self._device = self._end = None
        if not table.configured.active:
            return {}
        if config.host:
            self._end = end = RemoteBridge(table, config.host, end)
            children, write = (
                end.workers,
                WriteConfig(end, end, table, config.writes, config.poll_clock),
            )
        else:
            self._device = device = device_for(table.configured, device, config.data_dir)
            children = device_workers(device, table, config.links, config.poll_clock)
            access = LocalAccess(device, table)
            write = WriteConfig(device, access, table, config.writes, config.poll_clock)
        return {**children, "write": Child(WriteFlow, write)}
