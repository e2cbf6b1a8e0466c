"""The worker for one device."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from umhpy._devices.link import Device, Links
from umhpy._devices.workers import device_for, readers
from umhpy._isolation.child_process import Host
from umhpy._isolation.remote_bridge import FarEnd
from umhpy._runtime.comparison import Row
from umhpy._runtime.meter import Meter
from umhpy._runtime.poll_clock import Metronome
from umhpy._runtime.verdict import Idle, Running, Stopped, Verdict
from umhpy._runtime.worker import Child, Snapshot, Worker
from umhpy._tags.table import LiveTags
from umhpy._writes.access import NearAccess
from umhpy._writes.service import Desk
from umhpy._writes.worker import WriteConfig, WriteFlow


@dataclass(frozen=True)
class BridgeConfig:
    live: LiveTags
    links: Links
    metronome: Metronome
    data_dir: Path
    desk: Desk
    host: Host | None


class Bridge(Worker[BridgeConfig, None]):
    _device: Device | None = None
    _end: FarEnd | None = None
    _listed: tuple[BridgeConfig, dict[str, Child]] | None = None

    @property
    def meter(self) -> Meter:
        return self.config.live.meter

    async def observe(self) -> None:
        """A bridge is what its children are."""

    def children(self, s: Snapshot[BridgeConfig, None]) -> Mapping[str, Child]:
        if not self._listed or self._listed[0] is not s.config:
            self._listed = (s.config, self._list(s.config))
        return self._listed[1]

    @staticmethod
    def decide(s: Snapshot[BridgeConfig, None]) -> Verdict:
        if not s.config.live.source.active:
            return Stopped("its state is `stopped` in the config")
        read = s.children["read"]
        return s.children.verdict(read if isinstance(read, Idle) else Running(read.reason))

    def _compare(self, seen: None) -> list[Row]:
        live = self.config.live
        spec, (_, good, _, _) = live.spec, live.table.counts()
        return [
            Row(
                "state",
                "active" if spec.active else "stopped",
                "active" if self._listed and self._listed[1] else "stopped",
            ),
            Row("good tags", len(live.names) if spec.active else 0, good),
            Row("protocol", spec.protocol, None),
            *[Row("process", spec.process, None)] * bool(spec.process),
            Row("device", spec.connection.device, None),
            Row("topics", f"{spec.base}/{spec.contract}/#", None),
        ]

    def _list(self, config: BridgeConfig) -> dict[str, Child]:
        live, device, end = config.live, self._device, self._end
        self._device = self._end = None
        if not live.source.active:
            return {}
        if config.host:
            self._end = end = FarEnd(live, config.host, end)
            children, write = (
                end.workers,
                WriteConfig(end, end, live, config.desk, config.metronome),
            )
        else:
            self._device = device = device_for(live.source, device, config.data_dir)
            children = readers(device, live, config.links, config.metronome)
            access = NearAccess(device, live)
            write = WriteConfig(device, access, live, config.desk, config.metronome)
        return {**children, "write": Child(WriteFlow, write)}
