"""The worker that keeps a bridge's link open. It is healthy while the device replies."""

import asyncio
import contextlib
import math
from dataclasses import dataclass
from typing import NamedTuple

from umhpy._devices.link import Device, Links, Unavailable
from umhpy._plugin.errors import TagError
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.meter import Meter
from umhpy._runtime.verdict import Degraded, Idle, Running, Starting, Verdict
from umhpy._runtime.worker import Snapshot


@dataclass(frozen=True)
class ConnectionConfig:
    device: Device
    links: Links


class ConnectionSeen(NamedTuple):
    is_open: bool
    needs_opening: bool
    needs_check: bool
    error: str | None
    expected_offline: bool
    #: Whether anything asks the device regularly: a poll or a check.
    is_monitored: bool
    has_replied: bool
    #: The time within which it should have replied, if that has passed.
    overdue: float | None


# A device that has replied within so many seconds is never overdue.
_LEAST_PATIENCE = 3.0
_ANSWERS_POLLS = ConnectionSeen(
    is_open=True,
    needs_opening=False,
    needs_check=False,
    error=None,
    expected_offline=False,
    is_monitored=True,
    has_replied=True,
    overdue=None,
)


class ConnectionWorker(BuiltinWorker[ConnectionConfig, ConnectionSeen]):
    initial = Starting("connecting")
    # The link has timeouts of its own, but the wait for its lock has none.
    action_timeout = 1800.0
    has_immutable_snapshots = True

    @property
    def meter(self) -> Meter:
        return self.config.device.meter

    async def run(self) -> None:
        device = self.config.device
        async with self.config.links.joined(device):
            with device.changed.calling(self.wake):
                self.wake()
                await asyncio.Event().wait()

    async def observe(self) -> ConnectionSeen:
        device = self.config.device
        link, settings, now = device.link, device.settings, device.now()
        # This runs every second for each bridge, so the usual case has a shortcut.
        if (
            (link and link.driver and link.driver.settings is settings and not device.error)
            and (device.poll_interval and device.asked_at and device.replied_at)
            and now - device.replied_at < _LEAST_PATIENCE
            and now - device.asked_at < settings.check_interval
        ):
            return _ANSWERS_POLLS
        pause = device.poll_interval or math.inf
        if device.can_ping:
            pause = min(pause, settings.check_interval)
        if device.asked_at is None or device.error:
            # If the bridge has tags, the read worker is about to ask, so no check is needed.
            check_is_due = device.poll_interval is None
        else:
            check_is_due = now - device.asked_at >= settings.check_interval
        limit = pause + 2 * device.timeout + _LEAST_PATIENCE
        return ConnectionSeen(
            bool(link and link.driver),
            bool(link and link.needs_opening(device)),
            check_is_due and device.can_ping and device.ready,
            device.error,
            device.is_expected_offline,
            pause < math.inf,
            device.replied_at is not None,
            limit if now - (device.replied_at or now) > limit else None,
        )

    @staticmethod
    def decide(s: Snapshot[ConnectionConfig, ConnectionSeen]) -> Verdict:
        seen, device = s.seen, s.config.device
        do = None
        if seen.needs_opening or seen.needs_check:
            do = ConnectionWorker.connect if seen.needs_opening else ConnectionWorker.check
        if seen.expected_offline:
            return Idle(f"offline, as expected at this time: {seen.error}", do)
        if seen.error:
            return Degraded(seen.error, do)
        if not seen.is_open or seen.needs_opening:
            return Starting(f"connecting to {device.name}", do)
        if not seen.is_monitored:
            return Idle("connected, but there are no tags to check the device with")
        if not seen.has_replied:
            return Starting(f"waiting for the first reply from {device.name}", do)
        if seen.overdue:
            return Degraded(f"{device.name} has not replied for {seen.overdue:.0f} s", do)
        return Running(f"{device.name} answers", do)

    def compare(self, seen: ConnectionSeen) -> list[Comparison]:
        device = self.config.device
        answers = seen.has_replied and not (seen.error or seen.overdue)
        return [
            Comparison("device", device.settings.device or device.name, None),
            expect("link", "open", seen.is_open, "closed"),
            expect("replies", "in time", answers, seen.error or "none"),
            Comparison("timeout", f"{device.settings.timeout:g} s", None),
        ]

    async def connect(self) -> None:
        device = self.config.device
        if device.link:
            await device.link.open(device)

    async def check(self) -> None:
        device = self.config.device
        with contextlib.suppress(Unavailable, TagError):
            await device.request(device.probe, lambda driver: driver.ping(device.probe))
