"""Runs the driver checks, each in its own thread, since a driver may block the event loop."""

import asyncio
import contextlib
import tempfile
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from umhpy._conformance import checks, writing
from umhpy._conformance.driver_harness import (
    BAD_TAG,
    CANCEL_TIMEOUT,
    WRITABLE_TAG,
    DriverHarness,
    DriverUnderTest,
)
from umhpy._conformance.proxy import Proxy
from umhpy._conformance.violation import Violation
from umhpy._plugin.driver import Driver, DriverBase, Value
from umhpy._plugin.tag import Tag
from umhpy._util.capabilities import overrides

_Check = Callable[[DriverHarness], Awaitable[None]]
_Keys = str | Mapping[str, object]

_READING: dict[str, _Check] = {
    "silent device": checks.silent_device,
    "dropped link": checks.dropped_link,
    "one bad tag": checks.one_bad_tag,
    "cancellation": checks.cancellation,
    "failed connect": checks.failed_connect,
}
_WRITING: dict[str, _Check] = {
    "write round trip": writing.write_round_trip,
    "interrupted write": writing.interrupted_write,
}
_BLOCKED_AFTER = 5.0
_HEARTBEAT = 0.05


def assert_driver_conforms(
    driver: type[DriverBase[Any, Any]],
    *,
    device: tuple[str, int],
    connection: Callable[[str, int], Mapping[str, object]],
    tags: Sequence[tuple[_Keys, Value]],
    bad_tag: _Keys,
    writable: tuple[_Keys, Value, Value] | None = None,
    only: Collection[str] | None = None,
) -> None:
    """Checks a driver against a running device, through a TCP proxy that makes the link fail.

    `device` is where a simulator listens, and `connection` gives a bridge's `connection` for a
    host and port. A tag is an address, or its keys as in a config. `tags` are two or more, each
    with the raw value that it holds; the first two must differ. The device refuses `bad_tag`.
    `writable` is one more tag, with two raw values that are written to it many times.

    `only` names the checks to run. The AssertionError says what the driver did wrong in each.
    """
    if not issubclass(driver, Driver):
        raise TypeError(f"{driver.__name__} is not a Driver or a BlockingDriver")
    known = _READING | _WRITING
    if unknown := sorted(set(only or ()) - set(known)):
        raise ValueError(f"there is no check {unknown[0]!r}; they are {', '.join(known)}")
    if only is None:
        only = _READING if not overrides(driver, Driver.write) else known
    if len(tags) < 2 or tags[0][1] == tags[1][1]:
        raise ValueError("tags must begin with two whose values differ, so that a mix-up shows")
    if set(only) & set(_WRITING) and (not writable or writable[1] == writable[2]):
        raise ValueError("the checks of writing need `writable`: a tag and two different values")

    def tag(keys: _Keys, **more: object) -> Tag:
        given = {"address": keys} if isinstance(keys, str) else keys
        return driver.tag_model.model_validate({**more, **given})

    named = {f"tag_{n}": tag(keys) for n, (keys, _) in enumerate(tags)}
    values = {name: value for name, (_, value) in zip(named, tags, strict=True)}
    named[BAD_TAG] = tag(bad_tag)
    if writable:
        named[WRITABLE_TAG] = tag(writable[0], write="once")
    subject = DriverUnderTest(
        driver, device, connection, named, values, writable[1:] if writable else ()
    )
    with tempfile.TemporaryDirectory() as folder:
        # If a plain read fails, the results of the other checks would mean nothing.
        violations = {"plain read": _run(checks.plain_read, subject, Path(folder))}
        if not violations["plain read"]:
            violations = {name: _run(known[name], subject, Path(folder)) for name in only}
    if lines := [f"  {name}: {violation}" for name, violation in violations.items() if violation]:
        raise AssertionError("\n".join([f"{driver.__name__} does not conform:", *lines]))


def _run(check: _Check, subject: DriverUnderTest, folder: Path) -> str | None:
    """Runs one check. Returns what the driver did wrong, or None if it passed."""
    errors: list[BaseException] = []
    last_heartbeat = time.monotonic()

    async def main(harness: DriverHarness) -> None:
        nonlocal last_heartbeat
        task = asyncio.ensure_future(check(harness))
        while not (await asyncio.wait([task], timeout=_HEARTBEAT))[0]:
            last_heartbeat = time.monotonic()
        # Unlike asyncio.run, this does not wait for ever for a task that will not be cancelled.
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for other in others:
                other.cancel()
            await asyncio.wait(others, timeout=CANCEL_TIMEOUT)
        await task

    def work(harness: DriverHarness) -> None:
        with contextlib.closing(asyncio.new_event_loop()) as loop:
            try:
                loop.run_until_complete(main(harness))
            except BaseException as error:
                errors.append(error)

    with contextlib.closing(Proxy(subject.device)) as proxy:
        thread = threading.Thread(
            target=work, args=(DriverHarness(subject, proxy, folder),), daemon=True
        )
        thread.start()
        while thread.is_alive():
            thread.join(_HEARTBEAT)
            if time.monotonic() - last_heartbeat > _BLOCKED_AFTER:
                return checks.BLOCKS_EVENT_LOOP
    if errors and not isinstance(errors[0], Violation):
        raise errors[0]
    return str(errors[0]) if errors else None
