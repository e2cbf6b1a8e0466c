"""The bridges of a child process, as the child sees them."""

import asyncio
import contextlib
import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from umhpy import _core
from umhpy._config.specs import BridgeSpec
from umhpy._devices.link import Device, Links, Unavailable
from umhpy._devices.workers import device_for, device_workers
from umhpy._isolation.rpc import RpcChannel
from umhpy._plugin.driver import Value
from umhpy._plugin.errors import TagError
from umhpy._runtime.details import worker_details
from umhpy._runtime.engine import Engine
from umhpy._runtime.poll_clock import PollClock
from umhpy._runtime.verdict import Running, Verdict
from umhpy._runtime.worker import Child, Snapshot, Worker
from umhpy._tags.table import TagTable, compile_table
from umhpy._util import text
from umhpy._util.clock import wall_ms
from umhpy._util.errors import describe_exception
from umhpy._writes.access import LocalAccess, RawValues


class _ForwardingTagTable(TagTable):
    """Converts what is read, and passes all of it on. The main process filters."""

    def __init__(self, source: BridgeSpec, key: int, channel: RpcChannel) -> None:
        self._key = key
        self._channel = channel
        super().__init__(source)

    def _compile(self, spec: BridgeSpec) -> _core.Table:
        return compile_table(spec, 0, always=True)

    def _put(self, chunk: bytes, count: int) -> None:
        self._channel.tell("chunk", self._key, chunk)

    def finish(self) -> None:
        self._channel.tell("finish", self._key)

    def confirm(self, indexes: Sequence[int], time_ms: int, now: float) -> None:
        self.stage()
        self._channel.tell("confirm", self._key, indexes, time_ms)

    def set_tags(self, spec: BridgeSpec) -> None:
        self.stage()
        self._channel.tell("set_tags", self._key, spec.tags, spec.originals)
        super().set_tags(spec)

    async def neighbours(self) -> set[str]:
        names: set[str] = await self._channel.ask("neighbours", self._key)
        return names


@dataclass
class _RunningBridge:
    #: The main process's number for this bridge under this config.
    key: int
    table: TagTable
    device: Device
    workers: dict[str, Child]
    told: object = None
    listening: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)


class _Root(Worker["ChildService", None]):
    async def observe(self) -> None:
        """Its children report to the main process, which has their parents."""

    def children(self, s: Snapshot["ChildService", None]) -> Mapping[str, Child]:
        return s.config.workers

    @staticmethod
    def decide(s: Snapshot["ChildService", None]) -> Verdict:
        return Running("running")


class ChildService:
    channel: RpcChannel

    def __init__(self, engine: Engine, send_now: Callable[[], None]) -> None:
        self.workers: dict[str, Child] = {}
        self._engine = engine
        self._send_now = send_now
        self._links, self._poll_clock = Links(), PollClock()
        self._by_name: dict[str, _RunningBridge] = {}
        self._version = 0
        self._is_due = False
        self._unconfirmed: list[int] = []

    @contextlib.contextmanager
    def reporting(self) -> Iterator[None]:
        engine = self._engine
        with engine.changed.calling(self._report_soon), engine.ticked.calling(self._beat):
            engine.start("process", Child(_Root, self))
            yield

    def on_secrets(self, secrets: frozenset[str]) -> None:
        text.register_secrets(secrets)

    def on_run(self, name: str, key: int, pickled: bytes, data_dir: Path) -> None:
        self.channel.tell("loading")
        self._send_now()
        earlier = self._by_name.get(name)
        self._forget(name)
        try:
            table = _ForwardingTagTable(pickle.loads(pickled), key, self.channel)
            device = device_for(table.configured, earlier.device if earlier else None, data_dir)
        except Exception as error:
            self.channel.tell("cannot_run", key, describe_exception(error))
            return
        workers = device_workers(device, table, self._links, self._poll_clock)
        workers = {f"bridges/{name}/{part}": child for part, child in workers.items()}
        self._by_name[name] = guest = _RunningBridge(key, table, device, workers)
        guest.listening.enter_context(device.changed.calling(lambda: self._tell_state(guest)))
        self.workers |= workers
        self._unconfirmed.append(key)
        self._tell_state(guest)

    def on_drop(self, name: str, key: int) -> None:
        if name in self._by_name and self._by_name[name].key == key:
            self._forget(name)

    def on_pause(self, name: str, key: int) -> None:
        """Stops its reading until the next `run`. Its link stays open."""
        if (guest := self._by_name.get(name)) and guest.key == key:
            for workers in (guest.workers, self.workers):
                workers.pop(f"bridges/{name}/read", None)
            self._report_soon()

    async def on_flush(self, name: str) -> None:
        """The answer comes after all that a dropped or paused bridge has read."""
        path = f"bridges/{name}/read"
        while path in self._engine.nodes and path not in self.workers:  # noqa: ASYNC110
            await asyncio.sleep(0.002)

    def on_announce(self) -> None:
        for guest in self._by_name.values():
            guest.table.values.announce(wall_ms(), False)
            guest.table.stage()
            guest.table.finish()

    async def on_read(self, name: str, key: int, tags: list[str], urgent: bool) -> RawValues:
        with self._access(name, key) as access:
            found = await access.read(tags, urgent=urgent)
        return {n: TagError(str(v)) if isinstance(v, TagError) else v for n, v in found.items()}

    async def on_write(
        self, name: str, key: int, tag: str, raw: Value, deadline: float, ticket: int
    ) -> None:
        async def may_send() -> bool:
            return bool(await self.channel.ask("may_send", ticket))

        with self._access(name, key) as access:
            await access.write(tag, raw, deadline, may_send)

    async def on_portray(self, path: str) -> dict[str, Any] | None:
        node = self._engine.nodes.get(path)
        return await worker_details(node) if node else None

    @contextlib.contextmanager
    def _access(self, name: str, key: int) -> Iterator[LocalAccess]:
        if not (guest := self._by_name.get(name)) or guest.key != key:
            raise Unavailable
        try:
            yield LocalAccess(guest.device, guest.table)
        finally:
            # Ahead of the answer, whose reader may want to know why it failed.
            self._tell_state(guest)

    def _forget(self, name: str) -> None:
        if guest := self._by_name.pop(name, None):
            guest.listening.close()
            for path in guest.workers:
                del self.workers[path]
        self._report_soon()

    def _tell_state(self, guest: _RunningBridge) -> None:
        device = guest.device
        state = (device.error, device.is_answering, device.is_expected_offline, device.timeout)
        if state != guest.told:
            guest.told = state
            self.channel.tell("device", guest.key, *state)

    def _report_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_soon(self._report)

    def _report(self) -> None:
        """A bridge's reports count only once they are those of its present config."""
        engine = self._engine
        assert engine.root.child_set
        engine.root.child_set.reconcile(self.workers)
        whole, changes = engine.tree.since("reported", self._version)
        self.channel.tell("reports", whole, changes, self._unconfirmed)
        self._version, self._is_due, self._unconfirmed = engine.tree.version, False, []

    def _beat(self) -> None:
        for guest in self._by_name.values():
            self._tell_state(guest)
        meters = [(g.key, g.device.meter, g.table.meter) for g in self._by_name.values()]
        self.channel.tell("beat", set(self._engine.expiring(0)), meters)
