"""Calls a driver as the gateway does, and checks each result against the driver contract."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from umhpy._conformance.proxy import HOST, Proxy
from umhpy._conformance.violation import Violation
from umhpy._plugin.driver import Driver, Reading, Tags, Value
from umhpy._plugin.errors import DeviceError, LinkError, TagError
from umhpy._plugin.tag import Tag
from umhpy._util.capabilities import overrides
from umhpy._util.errors import describe_exception

#: For a call that should end at once. It is long only so that a busy machine fails no driver.
CALL_TIMEOUT = 10.0
#: For a cancelled call to end, and for `close` to return. The gateway allows the same.
CANCEL_TIMEOUT = 2.0
BAD_TAG, WRITABLE_TAG = "bad_tag", "writable"
#: What a driver may raise when its link or device fails. TimeoutError is an OSError.
EXPECTED_ERRORS = (LinkError, DeviceError, OSError, EOFError)

ReadResults = dict[str, Value | TagError]
DriverCall = asyncio.Task[Any]


@dataclass(frozen=True)
class DriverUnderTest:
    """The arguments of `assert_driver_conforms`, validated."""

    driver: type[Driver[Any, Any]]
    device: tuple[str, int]
    connection: Callable[[str, int], Mapping[str, object]]
    tags: dict[str, Tag]
    #: What the good tags hold, by name.
    values: dict[str, Value]
    #: Two values for the writable tag, if there is one.
    writes: tuple[Value, ...]


async def wait_until(condition: Callable[[], object], within: float = CALL_TIMEOUT) -> bool:
    clock = asyncio.get_running_loop().time
    deadline = clock() + within
    while not (holds := condition()) and clock() < deadline:  # noqa: ASYNC110
        await asyncio.sleep(0.005)
    return bool(holds)


async def result_or_error(call: DriverCall, what: str, within: float) -> object:
    """Waits for a call, and cancels it after `within` seconds as the gateway does."""
    if not (await asyncio.wait([call], timeout=within))[0]:
        await cancel(call, what)
        return TimeoutError(f"it did not end within {within:g} s")
    if call.cancelled():
        raise Violation(f"{what} raised CancelledError, though nobody had cancelled it")
    return call.exception() or call.result()


async def cancel(call: DriverCall, what: str) -> None:
    if not call.cancel():
        # It has ended already. Fetching its error keeps asyncio from logging that.
        call.exception()
        return
    advice = "let CancelledError pass, since that is how the gateway ends a call"
    if not (await asyncio.wait([call], timeout=CANCEL_TIMEOUT))[0]:
        raise Violation(f"{what} went on after it was cancelled; {advice}")
    if not call.cancelled() and not isinstance(error := call.exception(), EXPECTED_ERRORS):
        raise Violation(
            f"{what} {describe(error or call.result())} when it was cancelled; {advice}"
        )


def describe(result: object) -> str:
    if isinstance(result, BaseException):
        return f"raised {describe_exception(result)}"
    return "returned" if result is None else f"returned {result!r}"


def is_same(seen: object, expected: Value) -> bool:
    return seen == expected and isinstance(seen, bool) == isinstance(expected, bool)


class DriverInstance:
    """One driver object, with its own connection to the device."""

    def __init__(self, subject: DriverUnderTest, address: tuple[str, int], folder: Path) -> None:
        self._subject = subject
        self.settings = subject.driver.settings_model.model_validate(subject.connection(*address))
        self.driver = subject.driver(self.settings)
        self.driver.folder = folder
        self._tags = dict(subject.tags)
        self._discovery_errors: ReadResults = {}
        self.is_closed = False

    async def open(self) -> None:
        await self.expect(self.driver.connect(), "connect()")
        if not overrides(type(self.driver), Driver.discover):
            return
        whole = Tags(self.settings, dict(self._tags))
        for name, below in (await self.expect(self.driver.discover(whole), "discover()")).items():
            if isinstance(below, TagError):
                self._discovery_errors[name] = below
            else:
                self._tags[name] = below.get((), self._tags[name])

    async def close(self, when: str = "") -> None:
        self.is_closed = True
        result = await result_or_error(
            asyncio.create_task(self.driver.close()), "close()", CANCEL_TIMEOUT
        )
        # The gateway cancels a slow `close` too. What counts is that the socket is closed.
        if isinstance(result, BaseException) and not isinstance(result, TimeoutError):
            raise Violation(f"close() {describe(result)}{when}")

    async def expect(self, work: Coroutine[Any, Any, Any], what: str) -> Any:
        """Returns the result of a call that must succeed."""
        result = await result_or_error(asyncio.create_task(work), what, CALL_TIMEOUT)
        if isinstance(result, BaseException):
            raise Violation(f"{what} {describe(result)}, though the device and the link were fine")
        return result

    def plan_calls(self, *names: str) -> list[Tags[Any, Any]]:
        calls = list(self.driver.plan(Tags(self.settings, self._tags).part(names)))
        if sorted(name for call in calls for name in call) != sorted(names):
            raise Violation("plan() must put each tag in exactly one call")
        return calls

    def timeout(self, name: str) -> float:
        return self.plan_calls(name)[0].timeout

    async def read(self, *names: str) -> ReadResults:
        """As in the gateway, a call that raises TagError is repeated for each tag alone."""
        found = {
            name: self._discovery_errors[name] for name in names if name in self._discovery_errors
        }
        rest = [name for name in names if name not in found]
        for call in self.plan_calls(*rest) if rest else ():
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
        await self.driver.ping(self.plan_calls(name)[0])

    async def write(self, value: Value) -> None:
        await self.driver.write(self.plan_calls(WRITABLE_TAG)[0], WRITABLE_TAG, value)

    async def expect_values(self, values: Mapping[str, Value], when: str = "") -> None:
        found = await self.expect(self.read(*values), f"read(){when}")
        self.compare(found, values, when)

    def compare(self, found: ReadResults, values: Mapping[str, Value], when: str) -> None:
        for name, value in values.items():
            if not is_same(found[name], value):
                address = self._subject.tags[name].address
                raise Violation(f"read() gave {found[name]!r} for {address}{when}, not {value!r}")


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
class DriverHarness:
    """What each check gets: the driver, and the proxy between it and the device."""

    subject: DriverUnderTest
    proxy: Proxy
    folder: Path

    @contextlib.asynccontextmanager
    async def unconnected(
        self, address: tuple[str, int] | None = None
    ) -> AsyncIterator[DriverInstance]:
        instance = DriverInstance(self.subject, address or (HOST, self.proxy.port), self.folder)
        try:
            yield instance
        finally:
            if not address:
                self.proxy.drop()
            if not instance.is_closed:
                # Checks that test `close` call it themselves, so its errors are ignored here.
                with contextlib.suppress(Violation):
                    await instance.close()

    @contextlib.asynccontextmanager
    async def connected(
        self, address: tuple[str, int] | None = None
    ) -> AsyncIterator[DriverInstance]:
        """A connected driver. It goes through the proxy, unless `address` is given."""
        async with self.unconnected(address) as instance:
            await instance.open()
            yield instance
            if not instance.is_closed:
                await instance.close()

    async def start_with_reply_held(self, work: Coroutine[Any, Any, Any]) -> DriverCall:
        """Starts a call, and returns once the proxy holds back its reply or the call has ended."""
        self.proxy.passes_replies = False
        call = asyncio.create_task(work)
        await wait_until(lambda: self.proxy.is_holding_a_reply or call.done())
        return call

    async def expect_closed(self, instance: DriverInstance, when: str) -> None:
        await instance.close(when)
        if not await wait_until(lambda: not self.proxy.connections, CANCEL_TIMEOUT):
            raise Violation(
                f"close() left its connection open{when}; devices have room for only a few"
            )
