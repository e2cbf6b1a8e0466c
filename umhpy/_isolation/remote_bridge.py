"""A bridge that runs in a child process, and the workers that stand for its own in the tree."""

import asyncio
import contextlib
import itertools
import math
import pickle
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from umhpy._devices.link import Unavailable, wait_until_unused
from umhpy._plugin.driver import Value
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison
from umhpy._runtime.meter import Meter
from umhpy._runtime.verdict import Affected, Degraded, Idle, Running, Starting, Verdict
from umhpy._runtime.worker import Child, Snapshot
from umhpy._tags.table import TagTable
from umhpy._util.errors import describe_exception
from umhpy._util.signal import Signal
from umhpy._util.text import sanitize
from umhpy._writes.access import RawValues

if TYPE_CHECKING:
    from umhpy._isolation.child_process import ChildProcess

_KEYS = itertools.count(1)
_STATES = {kind.state: kind for kind in (Running, Degraded, Idle)}
_PORTRAY_TIME = 1.0


class ProxyConfig:
    """A mirror's config. The connection keeps its own for as long as its link stays open."""

    def __init__(self, end: "RemoteBridge", part: str) -> None:
        self.end = end
        self.part = part
        self.path = f"bridges/{end.name}/{part}"
        #: Whether the child's report is that of this config.
        self.is_confirmed = False


class RemoteBridge:
    """Under one config. To the write flow it is the device, and the access to it."""

    def __init__(
        self, table: TagTable, host: "ChildProcess", earlier: "RemoteBridge | None"
    ) -> None:
        self.key = next(_KEYS)
        self.name = table.configured.name
        self.table = table
        self.host = host
        self.pickled = b""
        #: Why the child cannot run it.
        self.refusal: str | None = None
        #: As the child has told them: its error, whether it answers, whether it may be offline.
        self.device: tuple[str | None, bool, bool] = (None, False, False)
        self.timeout = table.configured.connection.timeout
        self.meter = Meter("requests")
        self.changed = Signal()
        self.in_use = asyncio.Lock()
        self._connection, self._read = ProxyConfig(self, "connection"), ProxyConfig(self, "read")
        if earlier and earlier._link == self._link:
            self._connection, self.changed = earlier._connection, earlier.changed
            self._connection.end = self

    @property
    def workers(self) -> dict[str, Child]:
        return {
            "connection": Child(ProxyWorker, self._connection),
            "read": Child(ReadProxyWorker, self._read),
        }

    @property
    def _link(self) -> object:
        return self.host, self.table.configured.driver, self.table.configured.connection

    @property
    def error(self) -> str | None:
        problem = self.host.problem
        return (
            f"its process {self.host.name}: {problem}"
            if problem
            else self.refusal or self.device[0]
        )

    @property
    def is_answering(self) -> bool:
        return self._read.is_confirmed and not self.error and self.device[1]

    @property
    def is_expected_offline(self) -> bool:
        return not self.host.problem and self.device[2]

    def confirm(self, is_confirmed: bool) -> None:
        self._connection.is_confirmed = self._read.is_confirmed = is_confirmed
        self.changed.fire()

    def lose(self, why: str) -> None:
        self.table.fail(sanitize(f"its process {self.host.name}: {why}"))
        self.changed.fire()

    def refuse(self, why: str) -> None:
        self.refusal = sanitize(f"its config cannot be handed to a process: {why}")
        self.table.fail(self.refusal)
        self.changed.fire()

    async def read(self, names: list[str], *, urgent: bool = False) -> RawValues:
        if self.host.problem:
            raise Unavailable
        found: RawValues = await self.host.ask("read", self.name, self.key, names, urgent)
        return found

    async def write(
        self, name: str, raw: Value, deadline: float, may_send: Callable[[], Awaitable[bool]]
    ) -> None:
        await self.host.ask_to_write(may_send, self.name, self.key, name, raw, deadline)


class ProxyWorker(BuiltinWorker[ProxyConfig, Verdict]):
    initial = Starting("waiting for its process")
    # The worker that it stands for, and the process's own, say when starting takes too long.
    start_timeout = math.inf

    @property
    def meter(self) -> Meter:
        return self.config.end.meter

    async def run(self) -> None:
        with self.config.end.changed.calling(self.wake):
            await asyncio.Event().wait()

    async def observe(self) -> Verdict:
        end, path = self.config.end, self.config.path
        if end.host.problem or end.refusal:
            is_cause = not end.host.problem and self.config.part == "connection"
            return (Degraded if is_cause else Affected)(end.error or "")
        if not (self.config.is_confirmed and (report := end.host.reports.get(path))):
            return self.initial
        if path in end.host.expired:
            return Degraded("its last report has run out")
        kind = Affected if report["inherited"] else _STATES.get(report["state"], Starting)
        return kind(report["reason"])

    @staticmethod
    def decide(s: Snapshot[ProxyConfig, Verdict]) -> Verdict:
        return s.seen

    def compare(self, seen: Verdict) -> list[Comparison]:
        return [Comparison(f"process {self.config.end.host.name}", "answers", "does not answer")]

    async def details(self) -> dict[str, Any] | None:
        with contextlib.suppress(Unavailable, TimeoutError):
            asking = self.config.end.host.ask("portray", self.config.path)
            found: dict[str, Any] | None = await asyncio.wait_for(asking, _PORTRAY_TIME)
            return found
        return None


class ReadProxyWorker(ProxyWorker):
    """It also keeps the bridge in its process. Under a new config, the link there stays open."""

    _placed: RemoteBridge | None = None

    @property
    def meter(self) -> Meter:
        return self.config.end.table.meter

    async def run(self) -> None:
        end = self.config.end
        try:
            # In a thread, because 100,000 tags take a second.
            end.pickled = await asyncio.to_thread(pickle.dumps, end.table.configured)
        except Exception as error:
            end.refuse(describe_exception(error))
        if self._placed and (self._placed.host is not end.host or end.refusal):
            await self.close()
        if not end.refusal:
            end.host.place(end)
            self._placed = end
        try:
            await super().run()
        finally:
            await wait_until_unused(end.in_use)

    async def close(self) -> None:
        if placed := self._placed:
            self._placed = None
            await placed.host.remove(placed)
