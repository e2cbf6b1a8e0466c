"""A driver on the test bench: it is called as the gateway calls it, and each outcome is judged."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from umhpy._conformance.proxy import HOST, Proxy
from umhpy._plugin.driver import Driver, Reading, Tags, Value
from umhpy._plugin.errors import DeviceError, LinkError, TagError
from umhpy._plugin.tag import Tag
from umhpy._util.capabilities import overrides
from umhpy._util.errors import describe_exception

#: For what should happen at once. It is long only so that a busy machine fails no driver.
PATIENCE = 10.0
#: For a call to end once it is cancelled, and for a link to close. The gateway allows the same.
PROMPTLY = 2.0
BAD, WRITABLE = "bad_tag", "writable"
#: TimeoutError is an OSError.
NOT_A_BUG = (LinkError, DeviceError, OSError, EOFError)

Found = dict[str, Value | TagError]
Call = asyncio.Task[Any]


class Fault(Exception):
    """What the driver did wrong, in words."""


@dataclass(frozen=True)
class Subject:
    driver: type[Driver[Any, Any]]
    device: tuple[str, int]
    connection: Callable[[str, int], Mapping[str, object]]
    tags: dict[str, Tag]
    #: What the good tags hold, by name.
    values: dict[str, Value]
    #: Two values for the writable tag, if there is one.
    writes: tuple[Value, ...]


async def happens(condition: Callable[[], object], within: float = PATIENCE) -> bool:
    clock = asyncio.get_running_loop().time
    deadline = clock() + within
    while not (holds := condition()) and clock() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    return bool(holds)


async def outcome(call: Call, what: str, within: float) -> object:
    """Its result or its error. Like the gateway, this cancels it when its time is up."""
    if not (await asyncio.wait([call], timeout=within))[0]:
        await cancel(call, what)
        return TimeoutError(f"no end within {within:g} s")
    if call.cancelled():
        raise Fault(f"{what} raised CancelledError, though nobody had cancelled it")
    return call.exception() or call.result()


async def cancel(call: Call, what: str) -> None:
    if not call.cancel():
        call.exception()
        return
    advice = "let CancelledError pass, since that is how the gateway ends a call"
    if not (await asyncio.wait([call], timeout=PROMPTLY))[0]:
        raise Fault(f"{what} went on after it was cancelled; {advice}")
    if not call.cancelled() and not isinstance(error := call.exception(), NOT_A_BUG):
        raise Fault(f"{what} {told(error or call.result())} when it was cancelled; {advice}")


def told(result: object) -> str:
    if isinstance(result, BaseException):
        return f"raised {describe_exception(result)}"
    return "returned" if result is None else f"returned {result!r}"


def is_same(seen: object, expected: Value) -> bool:
    return seen == expected and isinstance(seen, bool) == isinstance(expected, bool)


class Link:
    """One instance of the driver."""

    def __init__(self, subject: Subject, address: tuple[str, int], folder: Path) -> None:
        self._subject = subject
        self.settings = subject.driver.settings_model.model_validate(subject.connection(*address))
        self.driver = subject.driver(self.settings)
        self.driver.folder = folder
        self._tags = dict(subject.tags)
        self._refused: Found = {}
        self.is_closed = False

    async def open(self) -> None:
        await self.expect(self.driver.connect(), "connect()")
        if not overrides(type(self.driver), Driver.discover):
            return
        whole = Tags(self.settings, dict(self._tags))
        for name, below in (await self.expect(self.driver.discover(whole), "discover()")).items():
            if isinstance(below, TagError):
                self._refused[name] = below
            else:
                self._tags[name] = below.get((), self._tags[name])

    async def close(self, when: str = "") -> None:
        self.is_closed = True
        result = await outcome(asyncio.create_task(self.driver.close()), "close()", PROMPTLY)
        # The gateway cuts a slow farewell short. What counts is that the socket is closed.
        if isinstance(result, BaseException) and not isinstance(result, TimeoutError):
            raise Fault(f"close() {told(result)}{when}")

    async def expect(self, work: Coroutine[Any, Any, Any], what: str) -> Any:
        """The result of a call that has no reason to fail."""
        result = await outcome(asyncio.create_task(work), what, PATIENCE)
        if isinstance(result, BaseException):
            raise Fault(f"{what} {told(result)}, though the device and the link were fine")
        return result

    def planned(self, *names: str) -> list[Tags[Any, Any]]:
        calls = list(self.driver.plan(Tags(self.settings, self._tags).part(names)))
        if sorted(name for call in calls for name in call) != sorted(names):
            raise Fault("plan() must put each tag in exactly one call")
        return calls

    def timeout(self, name: str) -> float:
        return self.planned(name)[0].timeout

    async def read(self, *names: str) -> Found:
        found = {name: self._refused[name] for name in names if name in self._refused}
        rest = [name for name in names if name not in found]
        for call in self.planned(*rest) if rest else ():
            try:
                results = await self.driver.read(call)
            except TagError as error:
                if len(call) == 1:
                    found |= dict.fromkeys(call, error)
                else:
                    for name in call:
                        found |= await self.read(name)
            else:
                found |= {name: _value(call, name, results) for name in call}
        return found

    async def ping(self, name: str) -> None:
        await self.driver.ping(self.planned(name)[0])

    async def write(self, value: Value) -> None:
        await self.driver.write(self.planned(WRITABLE)[0], WRITABLE, value)

    async def expect_values(self, values: Mapping[str, Value], when: str = "") -> None:
        found = await self.expect(self.read(*values), f"read(){when}")
        self.compare(found, values, when)

    def compare(self, found: Found, values: Mapping[str, Value], when: str) -> None:
        for name, value in values.items():
            if not is_same(found[name], value):
                address = self._subject.tags[name].address
                raise Fault(f"read() gave {found[name]!r} for {address}{when}, not {value!r}")


def _value(call: Tags[Any, Any], name: str, results: object) -> Value | TagError:
    if isinstance(results, bytes) and call.fields:
        try:
            return call.fields[name].decode(results)
        except ValueError as error:
            return TagError(str(error))
    if not isinstance(results, Mapping):
        raise TypeError("the result must be a mapping by tag name, or bytes if plan() gave fields")
    if name not in results:
        raise TypeError(f"the result has no entry for {call[name].address}")
    result: Value | Reading | TagError = results[name]
    return result.value if isinstance(result, Reading) else result


@dataclass(frozen=True)
class Bench:
    subject: Subject
    proxy: Proxy
    folder: Path

    @contextlib.asynccontextmanager
    async def unopened(self, address: tuple[str, int] | None = None) -> AsyncIterator[Link]:
        link = Link(self.subject, address or (HOST, self.proxy.port), self.folder)
        try:
            yield link
        finally:
            if not address:
                self.proxy.drop()
            if not link.is_closed:
                # Checks that are about closing do it themselves.
                with contextlib.suppress(Fault):
                    await link.close()

    @contextlib.asynccontextmanager
    async def link(self, address: tuple[str, int] | None = None) -> AsyncIterator[Link]:
        """An open link: through the proxy, unless it is to `address`."""
        async with self.unopened(address) as link:
            await link.open()
            yield link
            if not link.is_closed:
                await link.close()

    async def unanswered(self, work: Coroutine[Any, Any, Any]) -> Call:
        """Starts a call, and returns once the proxy has kept its reply, or it has ended."""
        self.proxy.passes_replies = False
        call = asyncio.create_task(work)
        await happens(lambda: self.proxy.has_kept_a_reply or call.done())
        return call

    async def expect_closed(self, link: Link, when: str) -> None:
        await link.close(when)
        if not await happens(lambda: not self.proxy.connections, PROMPTLY):
            raise Fault(f"close() left its connection open{when}; devices have room for only a few")
