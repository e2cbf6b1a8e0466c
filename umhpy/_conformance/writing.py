"""The checks of writing. A second driver, `direct`, bypasses the proxy to read the device."""

import asyncio

from umhpy._conformance.driver_harness import (
    CALL_TIMEOUT,
    EXPECTED_ERRORS,
    WRITABLE_TAG,
    DriverHarness,
    DriverInstance,
    describe,
    is_same,
    result_or_error,
    wait_until,
)
from umhpy._conformance.violation import Violation
from umhpy._plugin.driver import Value

# One write may take this many requests, as in a read-modify-write.
_MAX_EXCHANGES = 8


async def write_round_trip(harness: DriverHarness) -> None:
    async with harness.connected() as instance, harness.connected(harness.subject.device) as direct:
        for value in harness.subject.writes:
            await instance.expect(instance.write(value), f"write() of {value!r}")
            expected = {WRITABLE_TAG: value} | harness.subject.values
            await direct.expect_values(expected, f" after a write of {value!r}")


async def interrupted_write(harness: DriverHarness) -> None:
    async with harness.connected(harness.subject.device) as direct:
        await _check_lost_request(harness, direct)
        for is_dropped in (True, False):
            for exchange in range(_MAX_EXCHANGES):
                if await _check_lost_reply(harness, direct, exchange, is_dropped):
                    break
            else:
                raise Violation("write() does not change what the device holds")


async def _check_lost_request(harness: DriverHarness, direct: DriverInstance) -> None:
    proxy, (old, new) = harness.proxy, harness.subject.writes
    await direct.expect(direct.write(old), "write()")
    async with harness.connected() as instance:
        proxy.passes_requests, requests = False, proxy.requests
        call = asyncio.create_task(instance.write(new))
        await wait_until(lambda: proxy.requests > requests or call.done())
        proxy.drop()
        result = await result_or_error(call, "write()", CALL_TIMEOUT)
        if not isinstance(result, BaseException) and not await _device_holds(direct, new):
            raise Violation(
                "write() returned, though its request never reached the device; "
                "return only when the device has accepted the value"
            )


async def _check_lost_reply(
    harness: DriverHarness, direct: DriverInstance, exchange: int, is_dropped: bool
) -> bool:
    """Holds back one of a write's replies. Returns whether the device had the value by then."""
    proxy, (old, new) = harness.proxy, harness.subject.writes
    when = "the link was dropped" if is_dropped else "the device fell silent"
    await direct.expect(direct.write(old), "write()")
    async with harness.connected() as instance:
        proxy.replies_until_stall = exchange
        call = asyncio.create_task(instance.write(new))
        await wait_until(lambda: not proxy.passes_replies or call.done())
        if not await _device_holds(direct, new):
            proxy.resume()
            await result_or_error(call, "write()", CALL_TIMEOUT)
            return False
        # With the old value back in place, a second write will show.
        await direct.expect(direct.write(old), "write()")
        if is_dropped:
            proxy.drop()
        proxy.passes_requests = True
        result = await result_or_error(call, "write()", 2 * instance.timeout(WRITABLE_TAG))
        proxy.resume()
        # A library may keep the request, and send it again ahead of the next.
        await result_or_error(
            asyncio.create_task(instance.read(WRITABLE_TAG)), "read()", CALL_TIMEOUT
        )
        if not await _device_holds(direct, old):
            raise Violation(
                f"write() sent its value twice when {when} before the reply, so a command "
                "would run twice; turn off the library's retries, and let the error pass"
            )
        if not isinstance(result, EXPECTED_ERRORS):
            raise Violation(
                f"write() {describe(result)} when {when} before the reply, though it cannot know "
                "the outcome; raise LinkError, OSError or TimeoutError"
            )
    return True


async def _device_holds(direct: DriverInstance, value: Value) -> bool:
    return is_same((await direct.expect(direct.read(WRITABLE_TAG), "read()"))[WRITABLE_TAG], value)
