"""An output's data loop: it keeps a connection to the broker, and all that runs over it."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from umhpy._outputs.config import OutputConfig
from umhpy._outputs.delivery import WINDOW, Acknowledgements, Delivery
from umhpy._outputs.status_publisher import StatusPublisher, online_message
from umhpy._outputs.write_subscriber import WriteSubscriber
from umhpy._plugin.errors import ConfigError, LinkError
from umhpy._plugin.output import Output, Session
from umhpy._runtime.meter import Meter
from umhpy._util.backoff import new_backoff
from umhpy._util.capabilities import overrides
from umhpy._util.errors import format_error

_CONNECT_TIMEOUT = 8.0
DEGRADED_AFTER = 3.0
_RECONNECT_AFTER = 15.0
_SET_ASIDE_SHOWN = 300.0
# The backlog is looked at this often. If it has grown three times in a row, it is shown.
_BACKLOG_STEP = 10.0
_SETTLED = 2.0
_DRAIN_TIME = 0.5
_SIGN_OFF_TIME = 0.3


class OutputSeen(NamedTuple):
    error: str | None = None
    connected: bool = False
    acknowledged: bool = False
    #: It has no status to send, and has had no values, so nothing can prove it.
    idle: bool = False
    stalled: bool = False
    #: The number of topics that are held back, the first of them, and why.
    held: tuple[int, str, str] | None = None
    status_refusal: str | None = None
    set_aside: tuple[int, str, str] | None = None
    falling_behind: bool = False
    subscribing: bool = False
    subscription_refusal: tuple[str, str] | None = None


class OutputConnection:
    """Under one config."""

    def __init__(self, config: OutputConfig, meter: Meter, wake: Callable[[], None]) -> None:
        self.config = config
        self._meter = meter
        self._wake = wake
        self._error: str | None = None
        self._delivery = Delivery(config.spec, config.store, config.cursor, wake)
        self._acks: Acknowledgements | None = None
        self._status: StatusPublisher | None = None
        self._inbox = WriteSubscriber(config)
        self._takes_writes = overrides(config.spec.kind, Output.subscribe)
        # A broker that restarts without persistence has lost what was retained.
        self._may_have_forgotten = False
        self._was_quiet = False
        self._backlogs: deque[int] = deque(maxlen=4)
        self._backoff = new_backoff()
        self._clock = asyncio.get_running_loop().time

    def look(self) -> OutputSeen:
        acks, delivery, held = self._acks, self._delivery, self.config.cursor.blocked_topics
        if not acks:
            return OutputSeen(self._error)
        aside, backlogs = delivery.set_aside, list(self._backlogs)
        lately = aside and self._clock() - aside[0] < _SET_ASIDE_SHOWN
        has_nothing_to_send = not self._status and self._was_quiet
        return OutputSeen(
            # A broker may accept each connection, and end it at the first value.
            error=None if acks.any or has_nothing_to_send else self._error,
            idle=has_nothing_to_send and delivery.is_idle,
            connected=True,
            acknowledged=self._is_proven(),
            subscribing=self._takes_writes and not self._inbox.is_subscribed,
            subscription_refusal=self._inbox.refused,
            stalled=acks.stalled_for > DEGRADED_AFTER,
            held=(len(held), next(iter(held)), delivery.refusal) if held else None,
            status_refusal=self._status.refusal if self._status else None,
            set_aside=(delivery.set_aside_count, *aside[1:]) if aside and lately else None,
            falling_behind=len(backlogs) == 4 and backlogs == sorted(set(backlogs)),
        )

    def _is_proven(self) -> bool:
        """A broker may take the status and refuse the values, so values count if there are any."""
        if not self._status:
            return self._delivery.has_delivered
        return self._status.is_accepted and (self._delivery.has_delivered or self._was_quiet)

    async def run(self) -> None:
        spec = self.config.spec
        while True:
            self._inbox = WriteSubscriber(self.config)
            will = online_message(spec, False)
            session = Session(client_id=spec.client_id, last_will=will, receive=self._inbox.receive)
            output, failing = spec.kind(spec.settings, session), "cannot connect to"
            began = self._clock()
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT):
                    await output.connect()
                failing = "lost"
                await self._serve(output)
            except* (LinkError, ConfigError, OSError, EOFError) as errors:
                error = errors.exceptions[0]
                self._error = f"{failing} {spec.settings.endpoint}: {format_error(error)}"
                self._meter.errors += 1
                misconfigured = isinstance(error, ConfigError)
            finally:
                if self._acks:
                    self._acks.abandon()
                    self._may_have_forgotten = True
                self._acks = self._status = None
                self._wake()
                with contextlib.suppress(Exception):
                    async with asyncio.timeout(_SIGN_OFF_TIME):
                        await output.close()
            if misconfigured:
                await asyncio.Event().wait()
            # Not at the first acknowledgement: two gateways of one name take turns at that.
            if self._clock() - began > _RECONNECT_AFTER:
                self._backoff.reset()
            await asyncio.sleep(self._backoff.fail(self._clock()) - self._clock())

    async def _serve(self, output: Output[Any]) -> None:
        config = self.config
        self._acks = acks = Acknowledgements(self._meter)
        has_backlog = config.cursor.done < config.store.last_row
        self._was_quiet = not (config.tags.configured or has_backlog)
        self._backlogs.clear()
        self._delivery.connected(output, acks)
        if overrides(type(output), Output.publish_status):
            self._status = StatusPublisher(
                config.spec,
                config.engine,
                config.store,
                lambda m: acks.track(output.publish_status(m)),
                self._wake,
            )
        self._wake()
        try:
            async with asyncio.TaskGroup() as group:
                if self._status:
                    group.create_task(self._status.run())
                group.create_task(self._delivery.run())
                if self._takes_writes:
                    subscribing = self._inbox.run(
                        lambda f: acks.track(output.subscribe(f)), self._wake
                    )
                    group.create_task(subscribing)
                group.create_task(output.watch())
                group.create_task(self._watch_progress(acks))
        except asyncio.CancelledError:
            await self._sign_off(output)
            raise

    async def _watch_progress(self, acks: Acknowledgements) -> None:
        config, sample_at, began = self.config, 0.0, self._clock()

        def has_work() -> bool:
            is_due = self._clock() >= sample_at or acks.stalled_for >= _RECONNECT_AFTER
            return is_due or self._may_have_forgotten or not self._was_quiet

        while acks.stalled_for < _RECONNECT_AFTER:
            if self._clock() >= sample_at:
                sample_at = self._clock() + _BACKLOG_STEP
                self._backlogs.append(config.store.last_row - config.cursor.done)
            has_caught_up = config.store.last_row - config.cursor.done <= WINDOW
            has_settled = self._clock() - began > _SETTLED
            self._was_quiet |= has_settled and self._delivery.is_idle
            if self._may_have_forgotten and has_caught_up and has_settled:
                self._may_have_forgotten = False
                config.tags.announce(values=config.spec.settings.retain)
            await config.engine.ticked.wait(has_work)
        raise LinkError(f"it has acknowledged nothing for {_RECONNECT_AFTER:g} s")

    async def _sign_off(self, output: Output[Any]) -> None:
        """Delivers what a moment allows, so that a restart repeats little, and says goodbye."""
        self.config.store.commit()
        with contextlib.suppress(LinkError, OSError):
            async with asyncio.timeout(_DRAIN_TIME):
                await self._delivery.drain()
        with contextlib.suppress(LinkError, OSError):
            async with asyncio.timeout(_SIGN_OFF_TIME):
                if self._status and await self._status.sign_off():
                    await output.goodbye()
