"""The checks of reading and of the link. Each raises a Fault."""

import asyncio
import socket

from umhpy._conformance.bench import (
    BAD,
    NOT_A_BUG,
    PATIENCE,
    Bench,
    Fault,
    Link,
    cancel,
    happens,
    outcome,
    told,
)
from umhpy._conformance.proxy import HOST
from umhpy._plugin.driver import Driver
from umhpy._plugin.errors import DeviceError, TagError
from umhpy._util.capabilities import overrides

BLOCKS = (
    "it blocks the event loop, which stops every other bridge; "
    "for a library that blocks, subclass BlockingDriver"
)
# Long enough for a driver to send its next request, unless it first waits out the late reply.
_MOMENT = 0.1


async def plain_read(bench: Bench) -> None:
    values = bench.subject.values
    async with bench.link() as link:
        await link.expect_values(values)
        if overrides(bench.subject.driver, Driver.ping):
            await link.expect(link.ping(next(iter(values))), "ping()")
        await bench.expect_closed(link, "")


async def silent_device(bench: Bench) -> None:
    first, *_ = values = bench.subject.values
    # A busy machine can make one call look as if it had blocked, but hardly two.
    for is_second_try in (False, True):
        async with bench.link() as link:
            await link.expect_values(values)
            call = await bench.unanswered(link.read(first))
            has_blocked = call.done() and bench.proxy.has_kept_a_reply
            _judge_silence(await outcome(call, "read()", link.timeout(first)), "read()")
            if not has_blocked:
                await _late_reply(bench, link, "timed out")
                break
            if is_second_try:
                raise Fault(BLOCKS)
    async with bench.link() as link:
        can_ping = overrides(bench.subject.driver, Driver.ping)
        call = await bench.unanswered(link.ping(first) if can_ping else link.read(first))
        what = "ping()" if can_ping else "read()"
        _judge_silence(await outcome(call, what, _MOMENT), what)
        await bench.expect_closed(link, " while the device was silent")


def _judge_silence(result: object, what: str) -> None:
    if not isinstance(result, NOT_A_BUG):
        is_bug = isinstance(result, Exception) and not isinstance(result, TagError)
        raise Fault(
            f"{what} {_told(result)} while the device was silent, which counts as "
            f"{'a bug' if is_bug else 'an answer'}; go on waiting, or raise TimeoutError"
        )


async def _late_reply(bench: Bench, link: Link, how: str) -> None:
    """The first tag's reply has been kept. It arrives while the second is being read."""
    proxy, (name, value) = bench.proxy, list(bench.subject.values.items())[1]
    requests, call = proxy.requests, asyncio.create_task(link.read(name))
    await happens(lambda: proxy.requests > requests or call.done(), _MOMENT)
    proxy.mend()
    result = await outcome(call, "read()", PATIENCE)
    advice = "a late reply must not be taken for the next: match them up, or raise LinkError"
    if isinstance(result, dict):
        try:
            link.compare(result, {name: value}, f" after a call had {how}")
        except Fault as fault:
            raise Fault(f"{fault}; {advice}") from None
    elif not isinstance(result, NOT_A_BUG):
        raise Fault(f"read() {told(result)} after a call had {how}; {advice}")


async def cancellation(bench: Bench) -> None:
    first, *_ = values = bench.subject.values
    async with bench.link() as link:
        await link.expect_values(values)
        await cancel(await bench.unanswered(link.read(first)), "read()")
        await _late_reply(bench, link, "been cancelled")
    async with bench.link() as link:
        await link.expect_values(values, " on a new link after a cancelled call")


async def dropped_link(bench: Bench) -> None:
    first, *_ = values = bench.subject.values
    for when in ("between two calls", "in the middle of the call"):
        async with bench.link() as link:
            await link.expect_values(values)
            call = None if "between" in when else await bench.unanswered(link.read(first))
            bench.proxy.drop()
            call = call or asyncio.create_task(link.read(first))
            result = await outcome(call, "read()", PATIENCE)
            if isinstance(result, dict) and bench.proxy.connections:
                # It has connected again by itself, which does no harm to a read.
                link.compare(result, {first: values[first]}, " after the link was dropped")
            elif not isinstance(result, NOT_A_BUG) or isinstance(result, DeviceError):
                raise Fault(
                    f"read() {_told(result)} when the link was dropped {when}; "
                    "raise LinkError or OSError, so that the gateway connects afresh"
                )
            await bench.expect_closed(link, " after the link was dropped")
    async with bench.link() as link:
        await link.expect_values(values, " on a new link after a dropped one")


async def one_bad_tag(bench: Bench) -> None:
    first, *rest = values = bench.subject.values
    address = bench.subject.tags[BAD].address
    advice = "give a TagError for it, so that the other tags go on"
    async with bench.link() as link:
        call = asyncio.create_task(link.read(first, BAD, *rest))
        if not isinstance(found := await outcome(call, "read()", PATIENCE), dict):
            raise Fault(f"read() {told(found)} because of the bad tag {address}; {advice}")
        if not isinstance(found[BAD], TagError):
            raise Fault(f"read() made up {found[BAD]!r} for the bad tag {address}; {advice}")
        if not str(found[BAD]):
            raise Fault(f"the TagError for {address} has no text to show as the reason")
        link.compare(found, values, " beside a bad tag")
        await link.expect_values(values, " after a bad tag")


async def failed_connect(bench: Bench) -> None:
    proxy = bench.proxy
    with socket.socket() as nobody:
        nobody.bind((HOST, 0))
        async with bench.unopened(nobody.getsockname()) as link:
            result = await outcome(
                asyncio.create_task(link.driver.connect()), "connect()", PATIENCE
            )
            _judge_connect(result, "nobody listened")
            await link.close(" after connect() had failed")
    for is_dropped in (True, False):
        async with bench.unopened() as link:
            proxy.passes_requests, requests = False, proxy.requests
            call = asyncio.create_task(link.driver.connect())
            await happens(lambda: proxy.connections or call.done())  # noqa: B023
            await happens(lambda: proxy.requests > requests or call.done(), 1.0)  # noqa: B023
            if is_dropped:
                proxy.drop()
                _judge_connect(await outcome(call, "connect()", PATIENCE), "the device hung up")
            else:
                await cancel(call, "connect()")
            how = "failed" if is_dropped else "been cut short"
            await bench.expect_closed(link, f" after connect() had {how}")


def _judge_connect(result: object, when: str) -> None:
    if isinstance(result, BaseException) and not isinstance(result, NOT_A_BUG):
        raise Fault(
            f"connect() {told(result)} when {when}; "
            "raise LinkError or OSError, so that the gateway tries again and says why"
        )


def _told(result: object) -> str:
    """Of a call that has read one tag."""
    if isinstance(result, dict):
        return f"gave {next(iter(result.values()))!r}"
    return told(result)
