"""The conformance suite for typed outputs: its checks, and the function that runs them."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from umhpy._conformance.output_harness import OutputHarness, StoredSample
from umhpy._conformance.violation import Violation
from umhpy._plugin.data import Record, Removal, Sample
from umhpy._plugin.driver import Value
from umhpy._plugin.errors import LinkError
from umhpy._plugin.typed_output import BlockingOutput, TypedOutput

_VALUES: list[Value] = [
    *(True, False, 0, -1, 2**53 + 1, -(2**63), 2**64 - 1, 23.4, -1.5e-300, 1.7e308),
    *("", "007", "true", "=1+1", 'it\'s; "so", \\N', "'a\n\tb ", "Öl 温度 \U0001f6e0"),
]
_LARGE_WRITE = 20_000


async def _values(harness: OutputHarness) -> None:
    """Each value is in the target when `write` returns, as it was given."""
    async with harness.connected() as output:
        await harness.write(output, harness.batch(*_VALUES))
        await harness.expect_all("when write had returned")


async def _quality(harness: OutputHarness) -> None:
    """An uncertain value is kept, and a bad sample never shows as a value."""
    tag, now = harness.tag("level", "number"), harness.next_time
    samples = [
        Sample(tag, now(), 1.5),
        Sample(tag, now(), 2.5, "uncertain", "the sensor is out of range"),
        Sample(tag, now(), None, "bad", "the device does not answer"),
    ]
    async with harness.connected() as output:
        await harness.write(output, harness.batch(samples=samples))
        await harness.expect_all("after samples of each quality")


async def _schema_change(harness: OutputHarness) -> None:
    """Tags come, go and change their type, and a batch may hold only removals or a record."""
    number, text = harness.tag("mode", "integer"), harness.tag("mode", "string")
    now = harness.next_time
    topic = number.topic.replace("_raw/mode", "_record/part")
    record = Record(name="part", id=number.bridge, topic=topic, timestamp_ms=now(), fields={"n": 1})
    async with harness.connected() as output:
        await harness.write(output, harness.batch(samples=[Sample(number, now(), 1)]))
        await harness.write(
            output,
            harness.batch(samples=[Sample(text, now(), "manual")]),
            harness.batch(removals=[Removal(text, now())]),
            harness.batch(records=[record]),
            harness.batch(2, 3),
        )
        await harness.expect_all("after the bridge's tags had changed")


async def _repeat(harness: OutputHarness) -> None:
    """After a crash, a write may begin with batches that the target already has."""
    first, second = harness.batch(1), harness.batch(2)
    async with harness.connected() as output:
        await harness.write(output, first, second)
    async with harness.connected() as output:
        await harness.write(output, second, harness.batch(3), repeats=[second])
        await harness.expect_all("after a reconnect and a repeated batch")


async def _shared_position(harness: OutputHarness) -> None:
    """The polls of several bridges are stored together, and the later batches are no repeats."""
    first = harness.batch(1)
    async with harness.connected() as output:
        await harness.write(output, first, replace(harness.batch(2), position=first.position))
        await harness.expect_all("after two batches with the same position")


async def _new_store(harness: OutputHarness) -> None:
    """Positions start again in a new store, and that is no repeat."""
    async with harness.connected() as output:
        await harness.write(output, harness.batch(1), harness.batch(2))
    harness.replace_store()
    async with harness.connected() as output:
        await harness.write(output, harness.batch(3))
        await harness.expect_all("after a new store had used a position again")


async def _large_write(harness: OutputHarness) -> None:
    """A backlog is written without holding up the event loop."""
    batches = [harness.batch(*range(100), is_backlog=True) for _ in range(_LARGE_WRITE // 100)]
    async with harness.connected() as output:
        await harness.write(output, *batches)
        await harness.expect_all(f"after a write of {_LARGE_WRITE:,} samples")


async def _cancellation(harness: OutputHarness) -> None:
    """The gateway cancels a write that stalls, and repeats it over a new connection."""
    batch = harness.batch(*range(1000))
    async with harness.connected() as output:
        await harness.cancel_soon("write", output.write([batch]))
    async with harness.connected() as output:
        await harness.write(output, batch, repeats=[batch])
        await harness.expect_all("after a cancelled write was repeated")


async def _early_close(harness: OutputHarness) -> None:
    """`close` also follows a `connect` that has not finished."""
    output = harness.new_output()
    await harness.cancel_soon("connect", output.connect())
    await harness.call("close, after a cancelled connect,", output.close())


async def _outage(harness: OutputHarness) -> None:
    """What cannot be stored now is neither acknowledged nor made a dead letter."""
    assert harness.outage
    batch = harness.batch(1, 2)
    outage, was_acknowledged = contextlib.ExitStack(), False
    # The outage begins and ends on one thread, which SQLite's connections insist on.
    with ThreadPoolExecutor(1) as thread:
        try:
            async with harness.connected() as output:
                await asyncio.wrap_future(thread.submit(outage.enter_context, harness.outage()))
                with contextlib.suppress(LinkError, OSError):
                    await harness.write(output, batch, in_outage=True)
                    was_acknowledged = True
        finally:
            await asyncio.wrap_future(thread.submit(outage.close))
    async with harness.connected() as output:
        if not was_acknowledged:
            await harness.write(output, batch, repeats=[batch])
        await harness.expect_all("after an outage")


_CHECKS: dict[str, Callable[[OutputHarness], Awaitable[None]]] = {
    "values": _values,
    "quality": _quality,
    "schema change": _schema_change,
    "repeat": _repeat,
    "shared position": _shared_position,
    "new store": _new_store,
    "large write": _large_write,
    "cancellation": _cancellation,
    "early close": _early_close,
    "outage": _outage,
}


def assert_output_conforms(
    output: type[TypedOutput[Any] | BlockingOutput[Any]],
    *,
    settings: Mapping[str, object],
    read_back: Callable[[str], Iterable[StoredSample]],
    outage: Callable[[], AbstractContextManager[object]] | None = None,
    exactly_once: bool = False,
    only: Collection[str] | None = None,
) -> None:
    """Checks a typed output against a real target, which need not be empty.

    `settings` are the output's keys as in a config. `read_back` is given a bridge's name, and
    returns the samples of that bridge that the target has, each as `(tag, timestamp_ms, value)`.
    A bad sample is left out, or has the value None. Within `with outage():` the target must be
    unable to store anything; without `outage`, that check is left out. With `exactly_once`, a
    repeated batch must not be stored twice.

    `only` names the checks to run. The AssertionError says what the output did wrong in each.
    """
    if not issubclass(output, TypedOutput | BlockingOutput):
        raise TypeError(f"{output.__name__} is not a TypedOutput or BlockingOutput")
    if only is None:
        only = [name for name in _CHECKS if outage or name != "outage"]
    if unknown := sorted(set(only) - set(_CHECKS)):
        raise ValueError(f"there is no check {unknown[0]!r}; they are {', '.join(_CHECKS)}")
    if "outage" in only and not outage:
        raise ValueError("the check 'outage' needs the argument `outage`")
    validated = output.settings_model.model_validate({"type": "conformance", **settings})
    lines = []
    for name in only:
        harness = OutputHarness(output, validated, read_back, outage, exactly_once)
        try:
            harness.run(_CHECKS[name])
        except Violation as violation:
            lines.append(f"  {name}: {violation}")
    if lines:
        raise AssertionError("\n".join([f"{output.__name__} does not conform:", *lines]))
