"""An output's data loop: it keeps a connection to the target open, and delivers over it."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from umhpy._outputs.acknowledgements import Acknowledgements
from umhpy._outputs.config import OutputConfig
from umhpy._outputs.delivery import DeadLetters, Delivery
from umhpy._outputs.message_delivery import BlockedTopics
from umhpy._outputs.write_subscriber import RefusedFilter
from umhpy._plugin.errors import ConfigError, LinkError
from umhpy._plugin.output import Output
from umhpy._plugin.typed_output import TypedOutput
from umhpy._runtime.meter import Meter
from umhpy._util.backoff import new_backoff
from umhpy._util.errors import format_error

_CONNECT_TIMEOUT = 8.0
# When the oldest message is unanswered for this long, the output is degraded. Later it reconnects.
_STALL_DEGRADES_AFTER = 3.0
_STALL_RECONNECTS_AFTER = 15.0
# A large message adds a second for each of this many bytes, or it could never pass a slow link.
_BYTES_A_SECOND = 4000
# A connection that has lasted this long resets the back-off.
_STEADY_AFTER = 15.0
_DEAD_LETTERS_SHOWN_FOR = 300.0
# The bridges get this long to store something, before a new connection counts as having no data.
SETTLE_TIME = 2.0
# The steps of a stop. Together they must fit into the time that the supervisor allows.
_FLUSH_TIMEOUT = 0.5
CLOSE_TIMEOUT = 0.3

OutputT = TypeVar("OutputT", bound=Output[Any] | TypedOutput[Any])


class Wording(NamedTuple):
    """The reasons that differ between a broker and other targets. `{}` is the target."""

    noun: str
    connecting: str
    cannot_connect: str
    lost: str
    #: The second `{}` here, and the only one in `timed_out`, is a number of seconds.
    stalled: str
    timed_out: str
    unproven: str
    idle: str


class OutputSeen(NamedTuple):
    error: str | None = None
    connected: bool = False
    #: The target has acknowledged enough on this connection to show that delivery works.
    proven: bool = False
    #: There has been nothing to send, so nothing could prove it.
    idle: bool = False
    #: The reason, while the target does not answer.
    stall: str | None = None
    dead_letters: DeadLetters | None = None
    falling_behind: bool = False
    # The rest applies only to brokers.
    blocked_topics: BlockedTopics | None = None
    status_refusal: str | None = None
    #: A topic of metadata that the broker refuses, and why.
    metadata_refusal: str | None = None
    subscribing: bool = False
    refused_filter: RefusedFilter | None = None
    #: The broker has a quota, which the output keeps to.
    throttled: bool = False
    quota_exhausted: bool = False
    #: The quota has let no value pass for some seconds, though other messages may have.
    values_held_back: bool = False
    #: How many write requests came too fast to be looked at, if any did lately.
    dropped_requests: int = 0


class OutputConnection(ABC, Generic[OutputT]):
    """Connects, delivers and reconnects, for as long as one config of the output lasts."""

    wording: ClassVar[Wording]

    def __init__(
        self,
        config: OutputConfig,
        delivery: Delivery[OutputT, Any],
        meter: Meter,
        wake: Callable[[], None],
    ) -> None:
        self._config = config
        self._delivery = delivery
        self._meter = meter
        self._wake = wake
        self._clock = asyncio.get_running_loop().time
        self._error: str | None = None
        # None while there is no connection.
        self._acks: Acknowledgements | None = None
        # Whether this connection has at some time had no data to send.
        self._has_been_idle = False

    def observe(self) -> OutputSeen:
        acks, delivery = self._acks, self._delivery
        if not acks:
            return OutputSeen(self._error)
        dead_letters = delivery.dead_letters
        if dead_letters and self._clock() - dead_letters.last_at >= _DEAD_LETTERS_SHOWN_FOR:
            dead_letters = None
        stall = None
        if acks.stalled_for > _STALL_DEGRADES_AFTER:
            endpoint = self._config.spec.settings.endpoint
            stall = self.wording.stalled.format(endpoint, f"{_STALL_DEGRADES_AFTER:g}")
        return OutputSeen(
            # A target may accept every connection and fail at the first value, so connecting
            # does not clear the last error.
            error=None if acks.has_answered or self._has_nothing_to_send else self._error,
            connected=True,
            proven=delivery.has_delivered,
            idle=self._has_nothing_to_send and delivery.is_idle,
            stall=stall,
            dead_letters=dead_letters,
            falling_behind=delivery.backlog.is_growing,
        )

    @property
    def has_snapshot_waiting(self) -> bool:
        return self._delivery.log.has_snapshots

    async def add_snapshot(self) -> None:
        """Gives the output every tag's present value and quality, after the rows so far."""
        await self._delivery.log.add_snapshot(values=True)

    async def run(self) -> None:
        backoff, endpoint = new_backoff(), self._config.spec.settings.endpoint
        while True:
            output, failure = self._new_output(), self.wording.cannot_connect
            began = self._clock()
            try:
                async with asyncio.timeout(_CONNECT_TIMEOUT):
                    await output.connect()
                failure = self.wording.lost
                await self._serve(output)
            except* (LinkError, ConfigError, OSError, EOFError) as errors:
                error = errors.exceptions[0]
                self._error = f"{failure.format(endpoint)}: {format_error(error)}"
                self._meter.errors += 1
                is_misconfigured = isinstance(error, ConfigError)
                if self._on_failure(format_error(error), self._clock() - began):
                    backoff.reset()
            finally:
                await self._close(output)
            if is_misconfigured:
                # A change of the config cancels this.
                await asyncio.Event().wait()
            # An acknowledgement is not enough: two gateways with one client id keep throwing each
            # other off the broker, and each gets a few through in between.
            if self._clock() - began > _STEADY_AFTER:
                backoff.reset()
            await asyncio.sleep(backoff.fail(self._clock()) - self._clock())

    @abstractmethod
    def _new_output(self) -> OutputT:
        """Makes the plugin's instance for one attempt to connect."""

    def _on_failure(self, error: str, lasted: float) -> bool:
        """Called before a failed connection is closed. Returns whether to reset the back-off."""
        return False

    def _extra_tasks(
        self, output: OutputT, acks: Acknowledgements
    ) -> list[Coroutine[Any, Any, None]]:
        """What runs over a new connection beside the delivery."""
        return []

    @property
    def _has_nothing_to_send(self) -> bool:
        return self._has_been_idle

    async def _serve(self, output: OutputT) -> None:
        """Runs until the connection fails, or the output is stopped."""
        config = self._config
        self._acks = acks = Acknowledgements(self._meter)
        has_backlog = config.cursor.done < config.store.last_row
        self._has_been_idle = not (config.tags.configured or has_backlog)
        self._delivery.attach(output, acks)
        self._wake()
        try:
            async with asyncio.TaskGroup() as group:
                for task in self._extra_tasks(output, acks):
                    group.create_task(task)
                group.create_task(self._delivery.run())
                group.create_task(output.watch())
                group.create_task(self._watch_progress(acks))
        except asyncio.CancelledError:
            await self._before_stop(output)
            raise

    async def _watch_progress(self, acks: Acknowledgements) -> None:
        """Ends the connection if the target stops answering."""
        began = self._clock()

        def has_work() -> bool:
            return acks.stalled_for >= _STALL_RECONNECTS_AFTER or not self._has_been_idle

        def time_limit() -> float:
            if acks.stalled_for < _STALL_RECONNECTS_AFTER:
                return _STALL_RECONNECTS_AFTER
            return _STALL_RECONNECTS_AFTER + acks.largest_payload() // _BYTES_A_SECOND

        while acks.stalled_for < (limit := time_limit()):
            if self._clock() - began > SETTLE_TIME and self._delivery.is_idle:
                self._has_been_idle = True
            await self._config.engine.ticked.wait(has_work)
        raise LinkError(self.wording.timed_out.format(f"{limit:g}"))

    async def _before_stop(self, output: OutputT) -> None:
        """Delivers what it can in a moment, so that the next start repeats little."""
        with contextlib.suppress(LinkError, OSError):
            async with asyncio.timeout(_FLUSH_TIMEOUT):
                await self._config.store.flush()
                await self._delivery.flush()

    async def _close(self, output: OutputT) -> None:
        acks, self._acks = self._acks, None
        self._wake()
        try:
            if acks:
                await acks.cancel_pending(CLOSE_TIMEOUT)
        finally:
            with contextlib.suppress(Exception):
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    await output.close()
