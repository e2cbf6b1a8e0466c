"""Links, and the devices on them. A driver's errors become the state of a device here."""

import asyncio
import contextlib
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from pathlib import Path
from typing import Any, Protocol, TypeGuard, TypeVar, runtime_checkable

from umhpy._config.specs import BridgeSpec, link_settings
from umhpy._plugin.driver import Driver, Results, Tags
from umhpy._plugin.errors import ConfigError, DeviceError, LinkError, TagError
from umhpy._runtime.meter import Meter
from umhpy._util.backoff import new_backoff
from umhpy._util.capabilities import overrides
from umhpy._util.errors import describe_exception, format_error
from umhpy._util.priority_lock import HIGH, HIGHEST, LOW, NORMAL, PriorityLock
from umhpy._util.request_timer import TaskTimeout
from umhpy._util.signal import Signal
from umhpy._util.text import sanitize

log = logging.getLogger("umhpy")

_T = TypeVar("_T")
AnyDriver = Driver[Any, Any]
AnyTags = Tags[Any, Any]

_CLOSE_TIMEOUT = 2.0
# When every device on a link has timed out this often in a row, the link itself may be dead.
_TIMEOUTS_BEFORE_REOPENING = 2


class Unavailable(Exception):
    """The device cannot be asked now. Its `error` says why."""


class Inconclusive(Unavailable):
    """The device works, but its answer to a write does not tell whether it has taken the value."""


class Unanswered(Exception):
    """A request with `ignore_timeout` got no reply. The device does not count as failed."""


class Withdrawn(Exception):
    """A write was no longer wanted when it got the link, so nothing was sent."""


@runtime_checkable
class CallbackReader(Protocol):
    """A driver that can read without a task. Only the Modbus driver does; it is no public API."""

    def begin_planned_read(self, tags: AnyTags, on_reply: Callable[[Any], None]) -> bool:
        """Sends the request that `read` would, unless it returns False. It has its own timeout.

        Later it calls `on_reply` once: with the bytes that `read` would give, or else with an
        object for `resume_planned_read`. The next request on the link cancels that call.
        """

    def resume_planned_read(self, tags: AnyTags, progress: Any) -> Awaitable[Results]:
        """Like `read`, but for the request that has been sent."""


class Device:
    """One bridge's use of a link, with that bridge's own error and back-off."""

    def __init__(self, spec: BridgeSpec, data_dir: Path) -> None:
        self.driver = driver = spec.driver
        self.settings = settings = spec.connection
        self.folder = data_dir / spec.protocol
        self.offline = spec.offline
        self.name = settings.endpoint or "the device"
        self.link: Link | None = None
        self.can_ping = overrides(driver, Driver.ping)
        #: The shortest time between polls, if it has tags.
        self.poll_interval: float | None = None
        #: The tags that the connection worker reads to check the device.
        self.probe: AnyTags = Tags(settings, {})
        #: Why it does not work, from the last failure until the next reply.
        self.error: str | None = None
        self.misconfigured = False
        self.asked_at: float | None = None
        self.replied_at: float | None = None
        self.retry_at = 0.0
        self.consecutive_timeouts = 0
        self.meter = Meter("requests")
        #: Fires when the link opens, and when the device fails or answers again.
        self.changed = Signal()
        #: The write worker holds it, so that the link stays open until that worker has stopped.
        self.write_lock = asyncio.Lock()
        #: What the driver keeps from one call of `subscribe` to the next. See `Sink.state`.
        self.subscription_state: dict[str, Any] = {}
        self._unreachable = False
        self._backoff = new_backoff()
        #: The event loop's clock.
        self.now = asyncio.get_running_loop().time

    @property
    def ready(self) -> bool:
        """Whether it may be asked now."""
        if not (self.link and self.link.driver):
            return False
        return not self.error or (not self.misconfigured and self._backoff.ready(self.now()))

    @property
    def timeout(self) -> float:
        return self.probe.timeout

    @property
    def is_expected_offline(self) -> bool:
        return self._unreachable and bool(self.offline and self.offline.include(time.time()))

    @property
    def is_answering(self) -> bool:
        return self.ready and not self.error and self.replied_at is not None

    async def request(
        self,
        tags: AnyTags,
        work: Callable[[AnyDriver], Awaitable[_T]],
        *,
        urgent: bool = False,
        first: bool = False,
        timeouts: int = 1,
        ignore_timeout: bool = False,
        locked_link: "Link | None" = None,
    ) -> _T:
        """Waits for the link, and runs `work` within `timeouts` times the timeout of `tags`.

        An `urgent` request goes ahead of polls. With `first`, it also goes ahead of urgent ones.
        A caller that has the lock already passes `locked_link`, and this call releases it.
        """
        if not (link := locked_link or self.link):
            raise Unavailable
        if not locked_link and (self.error or not link.lock.try_acquire()):
            # A device that has failed may use up a whole timeout, so the others go first.
            await link.lock.acquire(
                HIGHEST if first else HIGH if urgent else LOW if self.error else NORMAL
            )
        began, timeout = time.perf_counter(), timeouts * tags.timeout
        try:
            driver = self._begin_call(link)
            try:
                link.timeout.seconds = timeout
                with link.timeout:
                    result = await work(driver)
            except Exception as error:
                if ignore_timeout and isinstance(error, TimeoutError | DeviceError):
                    raise Unanswered(str(error) or "no reply") from None
                if not await self._take_error(link, driver, error, timeout):
                    raise
                raise Unavailable from None
        except (TagError, Inconclusive):
            self.meter.errors += 1
            self.answered()
            raise
        finally:
            link.lock.release()
        self.meter.add(1, time.perf_counter() - began)
        self.answered()
        return result

    async def call(self, work: Callable[[AnyDriver], Awaitable[_T]]) -> _T:
        """Runs `work` without the link's lock, and without a timeout.

        Like `request`, it raises Unavailable, a TagError, or an unexpected exception of the driver.
        """
        if not (link := self.link):
            raise Unavailable
        driver = self._begin_call(link)
        try:
            return await work(driver)
        except Exception as error:
            if not await self._take_error(link, driver, error, None):
                raise
        raise Unavailable

    def _begin_call(self, link: "Link") -> AnyDriver:
        if link is not self.link or not link.driver or (self.error and not self.ready):
            raise Unavailable
        self.asked_at = self.now()
        return link.driver

    async def _take_error(
        self, link: "Link", driver: AnyDriver, error: Exception, timeout: float | None
    ) -> bool:
        """Whether the error has become the device's state. If not, it is the caller's to handle."""
        if isinstance(error, TagError | Withdrawn | Inconclusive):
            return False
        # If the link was reopened meanwhile, this error says nothing about the new driver.
        return link.driver is not driver or await self._failed(link, error, timeout)

    def answered(self) -> None:
        has_changed = self.error or self.replied_at is None
        self.asked_at = self.replied_at = self.now()
        if has_changed and self.link:
            self.error, self.consecutive_timeouts, self._unreachable = None, 0, False
            self._backoff.reset()
            self.link.backoff.reset()
            self.changed.fire()

    def fail(self, why: str, *, unreachable: bool) -> None:
        self.error, self._unreachable = sanitize(why), unreachable
        self.meter.errors += 1
        self.changed.fire()

    def refuse_config(self, error: ConfigError) -> None:
        self.misconfigured = True
        self.fail(str(error), unreachable=False)

    def reset_backoff(self) -> None:
        """Lets the device be asked again at once, since a new config may have fixed it."""
        self.misconfigured, self.retry_at = False, 0.0
        self._backoff.reset()

    async def _failed(self, link: "Link", error: Exception, timeout: float | None) -> bool:
        """Fails the device or the link, and tells whether the error is of an expected kind."""
        if isinstance(error, TimeoutError | DeviceError):
            timed_out = isinstance(error, TimeoutError)
            self.consecutive_timeouts = self.consecutive_timeouts + 1 if timed_out else 0
            self.retry_at = self._backoff.fail(self.now())
            why = str(error) or "no reply" + (f" within {timeout:g} s" if timeout else "")
            self.fail(f"{self.name}: {why}", unreachable=timed_out or _is_offline(error))
            if all(
                device.consecutive_timeouts >= _TIMEOUTS_BEFORE_REOPENING for device in link.devices
            ):
                await link.fail(None)
        elif isinstance(error, ConfigError):
            self.refuse_config(error)
        elif isinstance(error, LinkError | OSError | EOFError):
            await link.fail(f"lost {self.name}: {format_error(error)}")
        else:
            # Nobody knows what state the driver is in.
            await link.fail(f"the driver failed: {describe_exception(error)}", unreachable=False)
            return False
        return True


class Link:
    """One driver, shared by the devices at its endpoint."""

    def __init__(self) -> None:
        self.driver: AnyDriver | None = None
        #: The same driver, if it is one.
        self.callback_reader: CallbackReader | None = None
        self.devices: list[Device] = []
        self.lock = PriorityLock()
        #: It limits the request that holds the lock.
        self.timeout = TaskTimeout()
        self.backoff = new_backoff()
        self._now = asyncio.get_running_loop().time

    def needs_opening(self, device: Device) -> bool:
        if self.driver:
            # The newest device has the newest config.
            ours, theirs = self.driver.settings, device.settings
            newest = device is self.devices[-1]
            return newest and ours is not theirs and link_settings(ours) != link_settings(theirs)
        return not device.misconfigured and self.backoff.ready(self._now())

    async def open(self, device: Device) -> None:
        async with self.lock.acquired():
            if not self.needs_opening(device):
                return
            await self.close()
            driver = None
            try:
                driver = device.driver(device.settings)
                driver.folder = device.folder
                async with asyncio.timeout(device.settings.connect_timeout):
                    await driver.connect()
            except BaseException as error:
                await _close(driver)
                if isinstance(error, ConfigError):
                    device.refuse_config(error)
                elif isinstance(error, LinkError | DeviceError | OSError | EOFError):
                    await self.fail(f"cannot connect to {device.name}: {format_error(error)}")
                elif isinstance(error, Exception):
                    await self.fail(
                        f"the driver failed: {describe_exception(error)}", unreachable=False
                    )
                    raise
                else:
                    raise
            else:
                self.driver = driver
                self.callback_reader = driver if _is_callback_reader(driver) else None
                for each in self.devices:
                    each.asked_at = None
                    each.changed.fire()

    async def fail(self, why: str | None, *, unreachable: bool = True) -> None:
        """Closes the link. If `why` is None, each device keeps the error that it has."""
        self.backoff.fail(self._now())
        driver, self.driver = self.driver, None
        if why:
            for device in self.devices:
                device.fail(why, unreachable=unreachable)
        await _close(driver)

    async def close(self) -> None:
        driver, self.driver = self.driver, None
        await _close(driver)


def _is_callback_reader(driver: object) -> TypeGuard[CallbackReader]:
    # `isinstance` with a protocol is slow, and a thousand links may open at once.
    return issubclass(type(driver), CallbackReader)


def _is_offline(error: Exception) -> bool:
    return isinstance(error, DeviceError) and error.offline


async def _close(driver: AnyDriver | None) -> None:
    try:
        async with asyncio.timeout(_CLOSE_TIMEOUT):
            if driver:
                await driver.close()
    except Exception as error:
        log.debug("closing a link failed: %s", describe_exception(error))


async def wait_for_writes(write_lock: asyncio.Lock) -> None:
    with contextlib.suppress(TimeoutError, asyncio.CancelledError):
        await asyncio.wait_for(write_lock.acquire(), _CLOSE_TIMEOUT)
        write_lock.release()


class Links:
    def __init__(self) -> None:
        self._links: dict[object, Link] = {}

    def __iter__(self) -> Iterator[Link]:
        return iter(self._links.values())

    @contextlib.asynccontextmanager
    async def joined(self, device: Device) -> AsyncIterator[Link]:
        """Puts the device on its link for the `async with` block. The last to leave closes it."""
        key = (device.driver, device.settings.endpoint or device)
        link = device.link = self._links.get(key) or self._links.setdefault(key, Link())
        link.devices.append(device)
        link.backoff.reset()
        try:
            yield link
        finally:
            await wait_for_writes(device.write_lock)
            device.link = None
            link.devices.remove(device)
            if not link.devices:
                # It is closed before another is opened, because some devices accept one socket.
                async with link.lock.acquired():
                    if not link.devices:
                        await link.close()
                if not link.devices and self._links.get(key) is link:
                    del self._links[key]
