"""A Modbus poll gives the same results whether callbacks or a task carry it out."""

import asyncio
import dataclasses
import random
import struct
from unittest import mock

import pytest

from harness.one_read import spec_of
from harness.virtual_time import in_virtual_time
from umhpy._devices.link import Device, Links
from umhpy._devices.poller import Poller
from umhpy._runtime.poll_clock import PollClock
from umhpy._tags.table import TagTable, compile_table
from umhpy._util.priority_lock import HIGH, LOW, NORMAL
from umhpy.plugins.modbus.driver import ModbusDriver

FAULTS = ["split", "twice", "refused", "busy", "silent", "late", "other id", "closes", "cuts off"]
TAGS = {"a": "holding:0", "b": "holding:1", "c": "holding:50", "d": "input:0"}


@dataclasses.dataclass
class Wrapped:
    tags: object

    def __str__(self):
        return str(self.tags.request)


class DriverWithoutCallbacks(ModbusDriver):
    """A plugin that extends the driver, and whose requests are of a kind of its own."""

    @classmethod
    def plan(cls, tags):
        for part in super().plan(tags):
            yield part.part(part, request=Wrapped(part), fields=part.fields, timeout=part.timeout)

    async def read(self, tags):
        return await super().read(tags.request.tags)


class Line:
    """A device whose registers hold the number of the request. It stands in for the socket."""

    def __init__(self, behaviours):
        self.behaviours, self.events = behaviours, []

    def note(self, *event):
        self.events.append((round(asyncio.get_running_loop().time(), 4), *event))

    def port(self, on_data, on_lost):
        port, loop = mock.Mock(open=mock.AsyncMock()), asyncio.get_running_loop()

        def later(seconds, call, argument):
            def unless_closed():
                if not (port.close.called or port.abandon.called):
                    call(argument)

            loop.call_later(seconds, unless_closed)

        def write(frame):
            self.note("request", frame[6:], behaviour := next(self.behaviours))
            function, count = frame[7], frame[11]
            pdu = bytes([function, 2 * count]) + struct.pack(">H", len(self.events)) * count
            if code := {"refused": 2, "busy": 6}.get(behaviour):
                pdu = bytes([function | 0x80, code])
            frame_id = b"\xff\xff" if behaviour == "other id" else frame[:2]
            reply = frame_id + struct.pack(">2xHB", len(pdu) + 1, frame[6]) + pdu
            parts = {"split": [reply[:8], reply[8:]], "twice": [reply * 2]}.get(behaviour, [reply])
            for n, part in enumerate([] if behaviour in ("silent", "cuts off") else parts):
                later(0.3107 if behaviour == "late" else 0.0103 + n / 1000, on_data, part)
            if behaviour in ("closes", "cuts off"):
                later(0.0131, on_lost, ConnectionResetError())

        port.write = write
        return port


class NotingTable(TagTable):
    def __init__(self, spec, line):
        self.line = line
        super().__init__(spec)

    def _compile(self, spec):
        return compile_table(spec, 0)

    def _put(self, chunk, count):
        self.line.note("chunk", [self.values.get(n)[::2] for n in range(len(TAGS))])

    def finish(self, interval=None):
        self._end_poll(interval)
        self.line.note("finish", interval)

    remove_below = neighbours = None


async def poll(folder, driver, behaviours, seconds, meanwhile=None):
    """Returns what has happened on the line, and how many reads have needed a task."""
    connection = {"url": "tcp://127.0.0.1:502", "timeout": "300ms"}
    spec = spec_of(folder, {"protocol": "modbus", "connection": connection, "tags": TAGS})
    spec, line = dataclasses.replace(spec, driver=driver), Line(behaviours)
    device, table = Device(spec, folder), NotingTable(spec, line)
    device._backoff = mock.Mock(ready=lambda now: True, fail=lambda now: now)
    device.request = mock.Mock(wraps=device.request)
    with mock.patch("umhpy.plugins.modbus.client.Port", line.port):
        async with Links().joined(device) as link:
            await link.open(device)
            poller = Poller(1.0, list(TAGS), device, table)
            task = asyncio.create_task(poller.run(PollClock(), lambda: None))
            for _ in range(seconds):
                await asyncio.sleep(0.005)
                if meanwhile:
                    await meanwhile(link, task, line)
                await asyncio.sleep(1 - asyncio.get_running_loop().time() % 1)
                if not link.driver:
                    link.backoff.reset()
                    await link.open(device)
                line.note("device", device.error, device.meter.total, device.meter.errors)
            task.cancel()
            await asyncio.wait([task])
            assert link.lock.try_acquire()
            link.lock.release()
    return line.events, device.request.call_count


def with_both_drivers(folder, behaviours, seconds, meanwhile=None):
    results = []

    @in_virtual_time
    async def run(driver):
        results.append(await poll(folder, driver, behaviours(), seconds, meanwhile))

    run(ModbusDriver)
    run(DriverWithoutCallbacks)
    return results


def faultless():
    return iter(lambda: "answers", None)


def test_faultless_polls_need_no_task_unless_a_plugin_has_its_own_read(tmp_path):
    (events, in_task), (expected, all_requests) = with_both_drivers(tmp_path, faultless, 5)
    assert events == expected
    assert (in_task, all_requests >= 15) == (0, True)


@pytest.mark.parametrize("seed", range(8))
def test_a_faulty_device_gets_the_same_requests_and_gives_the_same_results(tmp_path, seed, caplog):
    def behaviours():
        rng = random.Random(seed)
        return iter(lambda: rng.choice(FAULTS) if rng.random() < 0.2 else "answers", None)

    (events, in_task), (expected, all_requests) = with_both_drivers(tmp_path, behaviours, 60)
    assert events == expected
    assert 0 < in_task < all_requests
    assert not caplog.records


@pytest.mark.parametrize(("priority", "place"), [(HIGH, 1), (NORMAL, 1), (LOW, 3)])
def test_others_get_the_link_within_a_poll_but_a_failed_device_only_after_it(
    tmp_path, priority, place
):
    async def other(link, task, line):
        await link.lock.acquire(priority)
        line.note("other")
        link.lock.release()

    (events, _), (expected, _) = with_both_drivers(tmp_path, faultless, 3, other)
    assert events == expected
    kinds = [kind for _, kind, *_ in events if kind in ("request", "other")]
    assert kinds.index("other") == place


@pytest.mark.parametrize("behaviour", ["answers", *FAULTS])
def test_a_cancelled_poll_frees_the_link_and_stores_no_late_reply(tmp_path, behaviour, caplog):
    async def cancel(link, task, line):
        task.cancel()

    def behaviours():
        return iter(lambda: behaviour, None)

    (events, _), (expected, _) = with_both_drivers(tmp_path, behaviours, 1, cancel)
    assert events == expected
    assert [kind for _, kind, *_ in events] == ["request", "finish", "device"]
    assert not caplog.records


def test_an_error_in_a_callback_ends_the_poller_and_frees_the_link(tmp_path):
    errors = []

    async def wait_for_the_end(link, task, line):
        await asyncio.wait([task])
        errors.append(task.exception())

    with mock.patch.object(NotingTable, "_put", side_effect=ZeroDivisionError):
        with_both_drivers(tmp_path, faultless, 1, wait_for_the_end)
    assert [type(error) for error in errors] == [ZeroDivisionError] * 2
