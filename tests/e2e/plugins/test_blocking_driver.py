"""Plain `def` methods run off the event loop, one at a time, however they hang."""

import asyncio
import functools
import itertools
import sys
import threading
import time
from pathlib import Path

import pytest
import uvloop

from harness import until
from umhpy import testing
from umhpy.plugin import (
    BlockingDriver,
    ConnectionSettings,
    DeviceError,
    LinkError,
    TagError,
    Tags,
)

_places = itertools.count()


class Settings(ConnectionSettings):
    place: int


class Library(BlockingDriver):
    """`read` does what its call's `request` says."""

    def __init__(self, settings=None):
        super().__init__(settings or Settings(place=next(_places)))
        self.calls, self.threads = [], set()
        self.gate = threading.Event()

    def note(self, call):
        self.threads.add(threading.current_thread())
        self.calls.append(call)

    def connect(self):
        self.note("connect")

    def close(self):
        self.note("close")

    def read(self, tags):
        self.note("read")
        return tags.request()

    def ping(self, tags):
        self.read(tags)

    def write(self, tags, name, value):
        self.note(value)

    def tags(self, request=dict):
        return Tags(self.settings, {}).part([], request=request)

    async def hang(self, then=dict):
        """Leaves a read behind, which ends once the gate opens."""
        reads = self.calls.count("read")
        call = asyncio.create_task(self.read(self.tags(lambda: self.gate.wait(60) and then())))
        await testing.until(lambda: self.calls.count("read") > reads)
        call.cancel()


def on_uvloop(test):
    @functools.wraps(test)
    def run(*arguments, **keys):
        uvloop.run(test(*arguments, **keys))

    return run


def fail(error):
    raise error


async def ended(driver):
    await testing.until(lambda: not any(thread.is_alive() for thread in driver.threads))


@on_uvloop
async def test_all_calls_of_a_link_run_in_order_on_one_thread_that_ends_with_it():
    driver, order = Library(), []

    def work(n):
        order.append(n)
        time.sleep(0.001)
        order.append(n)
        return n

    await driver.connect()
    calls = [driver.read(driver.tags(functools.partial(work, n))) for n in range(20)]
    assert await asyncio.gather(*calls) == list(range(20))
    assert order == sorted(2 * list(range(20)))
    await driver.ping(driver.tags())
    await driver.close()
    assert driver.calls == ["connect", *["read"] * 21, "close"]
    assert len(driver.threads - {threading.current_thread()}) == len(driver.threads) == 1
    await ended(driver)
    with pytest.raises(LinkError, match="closed"):
        await driver.read(driver.tags())


@on_uvloop
async def test_a_late_result_is_dropped_and_a_write_that_gave_up_waiting_is_never_sent():
    driver, loop = Library(), asyncio.get_running_loop()
    await driver.hang(lambda: "late")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(driver.write(driver.tags(), "a", "cancelled"), 0.01)
    expiring = driver.tags()
    expiring.expires_at = loop.time() + 0.02
    expired = asyncio.create_task(driver.write(expiring, "a", "expired"))
    wanted = asyncio.create_task(driver.write(driver.tags(), "a", "wanted"))
    read = asyncio.create_task(driver.read(driver.tags(lambda: "own")))
    await testing.until(lambda: loop.time() > expiring.expires_at + 0.01)
    driver.gate.set()
    with pytest.raises(TagError, match=r"expired.*not sent"):
        await expired
    assert (await wanted, await read) == (None, "own")
    await driver.close()
    assert driver.calls == ["read", "wanted", "read", "close"]


@pytest.mark.parametrize(
    ("error", "goes_on"),
    [(TagError("x"), True), (DeviceError("x"), True), (TimeoutError(), False), (KeyError(), False)],
)
@on_uvloop
async def test_a_link_is_not_used_again_once_a_reply_may_be_outstanding(error, goes_on):
    driver = Library()
    await driver.hang(lambda: fail(error))
    driver.gate.set()
    (result,) = await asyncio.gather(driver.read(driver.tags()), return_exceptions=True)
    assert result == {} if goes_on else isinstance(result, LinkError)
    await driver.close()
    assert driver.calls == ["read", *["read"] * goes_on, "close"]


@pytest.mark.parametrize("work", [sys.exit, iter(()).__next__])
@on_uvloop
async def test_an_exit_in_the_library_is_only_an_error(work):
    driver = Library()
    with pytest.raises(RuntimeError, match=r"SystemExit|StopIteration"):
        await driver.read(driver.tags(work))
    await driver.close()
    assert driver.calls == ["read", "close"]


@on_uvloop
async def test_closing_interrupts_a_call_and_sends_no_write_that_waited_behind_it():
    class Interruptible(Library):
        def interrupt(self):
            self.gate.set()

    driver = Interruptible()
    await driver.hang()
    write = asyncio.create_task(driver.write(driver.tags(), "a", "late"))
    await asyncio.sleep(0)
    await driver.close()
    with pytest.raises(LinkError, match="closed"):
        await write
    await ended(driver)
    assert driver.calls == ["read", "close"]


@on_uvloop
async def test_stuck_threads_are_bounded_for_each_device_and_are_closed_when_they_return():
    settings = Settings(place=next(_places))
    stuck = [Library(settings) for _ in range(3)]
    for driver in stuck:
        await driver.hang()
        await driver.close()
    denied, other = Library(settings), Library()
    with pytest.raises(LinkError, match="stuck in calls on 3 earlier links"):
        await denied.connect()
    await denied.close()
    assert denied.calls == []
    await other.connect()
    await other.close()

    for driver in stuck:
        driver.gate.set()
        await ended(driver)
        assert driver.calls == ["read", "close"]
    again = Library(settings)
    await again.connect()
    await again.close()


@pytest.mark.parametrize(("name", "words"), [("read", "plain def"), ("subscribe", "cannot sub")])
def test_a_method_that_cannot_run_on_the_thread_is_refused(name, words):
    with pytest.raises(TypeError, match=words):
        type("Mixed", (Library,), {name: asyncio.sleep})


HANGING = """
import threading
from umhpy.plugin import BlockingDriver, hookimpl

class Hanging(BlockingDriver):
    def connect(self): ...
    def close(self): ...
    def interrupt(self): threading.Event().wait()
    def read(self, tags): threading.Event().wait()

@hookimpl
def umhpy_drivers():
    return {"hanging": Hanging}
"""


def test_a_library_that_hangs_for_ever_holds_up_no_other_bridge_and_no_stop(gateway, plc):
    (gateway.folder / "hanging.py").write_text(HANGING)
    info = gateway.folder / "hanging-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: hanging\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[umhpy]\nhanging = hanging\n")
    gateway.env = {"PYTHONPATH": str(gateway.folder)}
    served = plc.counter()
    bridges = {
        f"stuck{n}": {
            "protocol": "hanging",
            "connection": {"timeout": f"{100 + n}ms" if n == 0 else f"{60 + n}s"},
            "tags": {"a": "a"},
        }
        for n in range(12)
    }
    gateway.start(bridges=bridges | {"press": plc.bridge({"p": "holding:0"}, timeout="5s")})
    gateway.wait_for("bridges/stuck0/connection", "degraded", "no reply within 0.1 s")
    gateway.wait_for("bridges/press", "healthy")
    before = len(served)
    until(lambda: gateway.values("press")["p"] > before + 3)
    assert len(list(Path(f"/proc/{gateway.process.pid}/task").iterdir())) > 12
    gateway.stop(within=5)
    assert "has stopped" in gateway.log()
