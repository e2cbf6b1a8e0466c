"""A child process, as the main process sees it."""

import asyncio
import contextlib
import itertools
import json
import logging
import os
import socket
import sys
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from umhpy._devices.link import Unavailable
from umhpy._isolation.remote_bridge import RemoteBridge
from umhpy._isolation.rpc import RpcChannel
from umhpy._plugin.tag import Tag
from umhpy._runtime.engine import Engine
from umhpy._runtime.meter import Meter
from umhpy._util.errors import describe_exception
from umhpy._util.process_group import ProcessGroup

log = logging.getLogger("umhpy")

#: After this many ticks without a sign of life, what the child has reported no longer counts.
SILENT_AFTER = 3
_LAST_WORDS = 1.5


def _abort(writer: asyncio.StreamWriter) -> None:
    writer.transport.abort()


class ChildProcess:
    """It outlives the process, which its worker starts as often as it takes."""

    def __init__(self, name: str, engine: Engine, data_dir: Path) -> None:
        self.name = name
        self.program: ProcessGroup | None = None
        #: Why it does not work, from a failure until the next sign of life.
        self.problem: str | None = None
        self.has_spoken = False
        #: Its loop is blocked for a good reason: it imports a plugin, or compiles many tags.
        self.is_loading = False
        #: Our own ticks since its last sign of life. Time would blame it for a stall of ours.
        self.silence = 0
        #: The reports of its workers by path, and which of them have run out.
        self.reports: dict[str, dict[str, Any]] = {}
        self.expired: set[str] = set()
        self.ends: dict[int, RemoteBridge] = {}
        self.wake: Callable[[], None] = lambda: None
        self._engine = engine
        self._data_dir = data_dir
        self._secrets = frozenset[str]()
        self._channel: RpcChannel | None = None
        self._writer: asyncio.StreamWriter | None = None
        self._sockets = contextlib.ExitStack()
        self._listening: asyncio.Task[None] | None = None
        self._tickets: dict[int, Callable[[], Awaitable[bool]]] = {}
        self._numbers = itertools.count(1)

    @property
    def has_gone(self) -> bool:
        return not self._listening or self._listening.done()

    def hide(self, secrets: frozenset[str]) -> None:
        self._secrets = secrets
        self._tell("secrets", secrets)

    def place(self, end: RemoteBridge) -> None:
        """Has the child run this bridge, in place of an earlier config of it."""
        self.ends = {key: other for key, other in self.ends.items() if other.name != end.name}
        self.ends[end.key], end.refusal = end, None
        if self.problem:
            end.lose(self.problem)
        self._tell("run", end.name, end.key, end.pickled, self._data_dir)

    async def remove(self, end: RemoteBridge) -> None:
        self._tell("drop", end.name, end.key)
        try:
            await self._flush(end)
        finally:
            self.ends.pop(end.key, None)

    async def pause(self, end: RemoteBridge) -> None:
        """Returns once all that the bridge has read is here. `place` lets it read again."""
        self._tell("pause", end.name, end.key)
        await self._flush(end)

    async def _flush(self, end: RemoteBridge) -> None:
        with contextlib.suppress(Unavailable, TimeoutError):
            if self.has_spoken and not self.problem:
                await asyncio.wait_for(self.ask("flush", end.name), _LAST_WORDS)

    async def ask(self, name: str, *arguments: object) -> Any:
        if not self._channel:
            raise Unavailable
        return await self._channel.ask(name, *arguments)

    async def ask_to_write(
        self, may_send: Callable[[], Awaitable[bool]], *arguments: object
    ) -> None:
        """The child asks back when the write's turn on the link has come."""
        self._tickets[ticket := next(self._numbers)] = may_send
        try:
            await self.ask("write", *arguments, ticket)
        finally:
            del self._tickets[ticket]

    async def start(self) -> None:
        """Raises OSError."""
        sockets = contextlib.ExitStack()
        with sockets, contextlib.ExitStack() as theirs:
            # Two pairs, since the child blocks when it sends, and must not when it receives.
            streams, descriptors = [], []
            for _ in range(2):
                near, far = socket.socketpair()
                descriptors.append(theirs.enter_context(far).fileno())
                streams.append(await asyncio.open_unix_connection(sock=near))
                sockets.callback(_abort, streams[-1][1])
            arguments = map(str, [*descriptors, log.getEffectiveLevel(), self.name])
            self.program = ProcessGroup(
                [sys.executable, "-P", "-m", f"{__package__}.main", *arguments],
                pass_fds=descriptors,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            )
            self._sockets = sockets.pop_all()
        (_, self._writer), (reader, _) = streams
        self._channel, self.has_spoken, self.silence = RpcChannel(self._send, self), False, 0
        self._listening = asyncio.create_task(self._listen(self._channel, reader))
        self.hide(self._secrets)
        for end in list(self.ends.values()):
            self.place(end)

    async def end(self, why: str | None) -> None:
        """With no reason, it gets a moment to close its links."""
        try:
            if why:
                self.fail(why)
            elif self._writer and self._listening and self.has_spoken:
                self._writer.close()
                await asyncio.wait([self._listening], timeout=_LAST_WORDS)
        finally:
            if self._listening and self._channel:
                self._listening.cancel()
                self._channel.close()
            self._sockets.close()
            program, self.program, self.reports = self.program, None, {}
            for end in self.ends.values():
                end.confirm(False)
            if program:
                await program.end()

    def fail(self, why: str) -> None:
        self.problem = why
        for end in self.ends.values():
            end.lose(why)
        self.wake()

    def _send(self, data: bytes) -> None:
        if self._writer and not self._writer.is_closing():
            self._writer.write(data)

    def _tell(self, name: str, *arguments: object) -> None:
        if self._channel:
            self._channel.tell(name, *arguments)

    async def _listen(self, channel: RpcChannel, reader: asyncio.StreamReader) -> None:
        try:
            with self._engine.ticked.calling(self._count_silence):
                await channel.serve(reader, self._heard)
        except Exception as error:
            self.fail(f"it has sent what makes no sense: {describe_exception(error)}")
        else:
            # It closes its sockets a moment before it has an exit code.
            with contextlib.suppress(TimeoutError):
                if self.program:
                    await asyncio.wait_for(self.program.wait(), 0.5)
        self.wake()

    def _count_silence(self) -> None:
        self.silence += 1
        if self.silence == SILENT_AFTER and self.has_spoken:
            self.fail(
                "it is busy loading a bridge" if self.is_loading else "it gives no sign of life"
            )

    def _heard(self, name: str) -> None:
        if name == "log":
            # Any of its threads may log while its event loop is stuck.
            return
        if self.problem or not self.has_spoken:
            if self.has_spoken:
                # Its tags were made bad here, of which it knows nothing.
                self._tell("announce")
            self.problem, self.has_spoken = None, True
            for end in self.ends.values():
                end.changed.fire()
            self.wake()
        self.silence, self.is_loading = 0, False

    def on_loading(self) -> None:
        self.is_loading = True

    def on_reports(
        self, whole: bool, changes: list[tuple[str, str | None]], confirmed: list[int]
    ) -> None:
        if whole:
            self.reports = {}
        for path, report in changes:
            if report:
                self.reports[path] = json.loads(report)
            else:
                self.reports.pop(path, None)
            if node := self._engine.nodes.get(path):
                node.wake()
        for end in filter(None, map(self.ends.get, confirmed)):
            end.confirm(True)

    def on_beat(self, expired: set[str], meters: list[tuple[int, Meter, Meter]]) -> None:
        self.expired = expired
        for key, requests, polls in meters:
            if end := self.ends.get(key):
                own = end.table.meter
                end.meter, own.timings, own.seconds = requests, polls.timings, polls.seconds
                own.errors = polls.errors

    def on_log(self, level: int, message: str, trace: str | None, worker: str | None) -> None:
        about = {"worker": worker or f"processes/{self.name}", "trace": trace}
        log.log(level, "in the process %s: %s", self.name, message, extra=about)

    def on_cannot_run(self, key: int, why: str) -> None:
        if end := self.ends.get(key):
            end.refuse(why)

    def on_device(
        self, key: int, error: str | None, is_answering: bool, is_offline: bool, timeout: float
    ) -> None:
        if end := self.ends.get(key):
            end.device, end.timeout = (error, is_answering, is_offline), timeout
            end.changed.fire()

    def on_chunk(self, key: int, chunk: bytes) -> None:
        if end := self.ends.get(key):
            end.table.values.absorb(chunk, self._engine.now())
            end.table.stage()

    def on_finish(self, key: int) -> None:
        if end := self.ends.get(key):
            end.table.finish()

    def on_confirm(self, key: int, indexes: Sequence[int], time_ms: int) -> None:
        if end := self.ends.get(key):
            end.table.confirm(indexes, time_ms, self._engine.now())
            end.table.stage()

    def on_set_tags(self, key: int, tags: dict[str, Tag], originals: dict[str, str]) -> None:
        if end := self.ends.get(key):
            end.table.set_tags(replace(end.table.configured, tags=tags, originals=originals))

    async def on_neighbours(self, key: int) -> set[str]:
        return await self.ends[key].table.neighbours() if key in self.ends else set()

    async def on_may_send(self, ticket: int) -> bool:
        return ticket in self._tickets and await self._tickets[ticket]()
