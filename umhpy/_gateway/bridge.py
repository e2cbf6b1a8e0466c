"""The worker for one entry of `bridges`. It applies that entry, and runs the bridge's workers."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from umhpy._config.specs import BridgeSpec
from umhpy._devices.link import Device
from umhpy._devices.workers import device_for, device_workers
from umhpy._gateway.services import Services
from umhpy._isolation.hosted_bridge import paused
from umhpy._runtime.builtin import BuiltinWorker, PerConfig
from umhpy._runtime.comparison import Comparison
from umhpy._runtime.meter import Meter
from umhpy._runtime.verdict import Idle, Running, Starting, Stopped, Verdict
from umhpy._runtime.worker import Child, Snapshot
from umhpy._tags.table import TagTable
from umhpy._writes.access import LocalAccess
from umhpy._writes.worker import WriteConfig, WriteWorker

if TYPE_CHECKING:
    from umhpy._isolation.child_process import ChildProcess
    from umhpy._isolation.remote_bridge import RemoteBridge

# Setting up a bridge's workers takes about as long as setting up so many tags.
_WORKERS_AS_TAGS = 100


@dataclass(frozen=True)
class BridgeConfig:
    spec: BridgeSpec
    #: None if the bridge runs in the main process.
    process: "ChildProcess | None"
    services: Services


#: The state of the bridge's entry. It is outdated when the config worker has begun on a newer one.
Progress = Literal["pending", "applied", "outdated"]


class Bridge(BuiltinWorker[BridgeConfig, Progress]):
    initial = Starting("applying its config")
    has_immutable_snapshots = True
    action_timeout = 300.0
    # It is set as the last step of `apply`.
    _table = PerConfig[TagTable]()

    def __init__(self, config: BridgeConfig) -> None:
        super().__init__(config)
        # These outlast a change of config. The children keep running until the new one is
        # applied, and the link stays open if its settings are the same.
        self._children: dict[str, Child] = {}
        self._device: Device | None = None
        self._remote: RemoteBridge | None = None

    @property
    def meter(self) -> Meter | None:
        return self._table.meter if self._table else None

    async def observe(self) -> Progress:
        if self._is_outdated():
            return "outdated"
        return "applied" if self._table else "pending"

    def children(self, s: Snapshot[BridgeConfig, Progress]) -> Mapping[str, Child]:
        return self._children

    @staticmethod
    def decide(s: Snapshot[BridgeConfig, Progress]) -> Verdict:
        if s.seen == "outdated":
            return Starting("waiting for the new config to be applied")
        if s.seen == "pending":
            return Starting("applying its config", do=Bridge.apply)
        if not s.config.spec.active:
            return Stopped("its state is `stopped` in the config")
        names = ("read",) if s.config.spec.device_tags else ("compute", "records", "read")
        if not (first := next((name for name in names if name in s.children), None)):
            return Idle("it has no tags")
        read = s.children[first]
        return s.children.verdict(read if isinstance(read, Idle) else Running(read.reason))

    def compare(self, seen: Progress) -> list[Comparison]:
        spec, table = self.config.spec, self._table
        desired, observed = (
            "active" if is_on else "stopped" for is_on in (spec.active, self._children)
        )
        tags = len(table.names if table else spec.tags) if spec.active else 0
        return [
            Comparison("state", desired, observed if seen == "applied" else "not applied"),
            Comparison(
                "good tags", tags, table.values.counts(with_computed=True).good if table else 0
            ),
            Comparison("protocol", spec.protocol or "none", None),
            *([Comparison("process", spec.process, None)] if spec.process else []),
            Comparison("device", spec.connection.device, None),
            Comparison("topics", f"{spec.base}/{spec.contract}/#", None),
            *(Comparison(f"warning {n}", w, None) for n, w in enumerate(spec.warnings[:10], 1)),
        ]

    async def apply(self) -> None:
        """Sets up the bridge's tags, its writes and its children. Every step can be repeated."""
        spec, services = self.config.spec, self.config.services
        await services.tags.prepare(spec)
        await self._wait_for_turn()
        async with paused([self._remote] if self._remote else []):
            if self._is_outdated():
                return
            table = services.tags.set_bridge(spec)
            services.writes.set_table(table)
            self._children = self._make_children(table)
            self._table = table

    async def _wait_for_turn(self) -> None:
        """Spreads out the work of many bridges, from their tables to their first polls."""
        spec, services = self.config.spec, self.config.services
        # A process that it leaves may be about to end, and its last values would stay good.
        leaves_its_process = self._remote and self._remote.process is not self.config.process
        if leaves_its_process or self._holds_up_formulas():
            return
        # Until its turn, a bridge writes no safe value but that of a lease that has ended.
        queue = services.writes.queues.get(spec.name)
        is_urgent = queue is not None and queue.may_need_safe_value

        def on_edit() -> None:
            # It may leave this bridge alone, but give another a formula that needs the new table.
            if limit.when() is None and self._holds_up_formulas():
                limit.reschedule(0)

        with contextlib.suppress(TimeoutError), services.configs.changed.calling(on_edit):
            async with asyncio.timeout(None) as limit:
                await services.pacer.wait(len(spec.tags) + _WORKERS_AS_TAGS, first=is_urgent)

    def _holds_up_formulas(self) -> bool:
        """Whether some results would stay as they are until the bridge has its new table."""
        if not self._children:
            return False
        name, services = self.config.spec.name, self.config.services
        program, table = services.program(), services.tags.bridges.get(name)
        if program and (program.inputs.get(name) or program.results.get(name)):
            return not (table and services.compute.is_connected(table))
        return bool(table and table.spec.computed)

    def _is_outdated(self) -> bool:
        spec = self.config.spec
        return self.config.services.tags.configured.get(spec.name) is not spec

    def _make_children(self, table: TagTable) -> dict[str, Child]:
        spec, services = self.config.spec, self.config.services
        if not spec.active:
            self._device = self._remote = None
            return {}
        children, write = self._device_children(table) if spec.protocol else ({}, None)
        if not write:
            self._device = self._remote = None
        if spec.computed:
            from umhpy._compute.workers import ComputeConfig, ComputeWorker

            compute = ComputeConfig(table, services.compute, services.engine)
            children["compute"] = Child(ComputeWorker, compute)
        if spec.records:
            from umhpy._records.worker import RecordsConfig, RecordsWorker

            records = RecordsConfig(table, services.tags, write, services.program)
            children["records"] = Child(RecordsWorker, records)
        return children

    def _device_children(self, table: TagTable) -> tuple[dict[str, Child], WriteConfig]:
        spec, process, services = self.config.spec, self.config.process, self.config.services
        if process:
            from umhpy._isolation.proxy_worker import proxy_workers
            from umhpy._isolation.remote_bridge import RemoteBridge

            remote = RemoteBridge(table, process, self._remote)
            self._device, self._remote = None, remote
            children = proxy_workers(remote)
            write = WriteConfig(
                remote, remote, table, services.writes, services.poll_clock, services.tags
            )
        else:
            device = device_for(spec, self._device, services.data_dir)
            self._device, self._remote = device, None
            children = device_workers(device, table, services.links, services.poll_clock)
            access = LocalAccess(device, table)
            write = WriteConfig(
                device, access, table, services.writes, services.poll_clock, services.tags
            )
        children["write"] = Child(WriteWorker, write)
        return children, write
