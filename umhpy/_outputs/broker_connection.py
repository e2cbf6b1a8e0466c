"""The connection of an `Output`. Beside the values it carries the status and write requests."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any

from umhpy._core import Messages
from umhpy._outputs.acknowledgements import Acknowledgements
from umhpy._outputs.call import Call
from umhpy._outputs.config import OutputConfig
from umhpy._outputs.connection import (
    CLOSE_TIMEOUT,
    SETTLE_TIME,
    OutputConnection,
    OutputSeen,
    Wording,
)
from umhpy._outputs.message_delivery import MessageDelivery
from umhpy._outputs.status_publisher import StatusPublisher, online_message
from umhpy._outputs.write_subscriber import WriteSubscriber
from umhpy._plugin.errors import LinkError
from umhpy._plugin.output import Output, OutputSettings, Session
from umhpy._plugin.traffic import traffic_settings
from umhpy._runtime.meter import Meter
from umhpy._store.reader import topic_matcher
from umhpy._util.capabilities import overrides
from umhpy._util.text import sanitize

if TYPE_CHECKING:
    from umhpy._outputs.metadata_publisher import MetadataPublisher

# Two gateways that push each other off a broker reconnect within the longest back-off.
_TAKEOVER_WITHIN = 45.0
_DROPPED_SHOWN_FOR = 60.0


class BrokerConnection(OutputConnection[Output[Any]]):
    wording = Wording(
        noun="broker",
        connecting="connecting to {}",
        cannot_connect="cannot connect to {}",
        lost="lost {}",
        stalled="{} has acknowledged nothing for {} s, or not the oldest message",
        timed_out="it has acknowledged nothing for {} s, or not the oldest message",
        unproven="waiting for the first acknowledgement from {}",
        idle="connected to {}, with nothing to send yet",
    )
    _delivery: MessageDelivery

    def __init__(self, config: OutputConfig, meter: Meter, wake: Callable[[], None]) -> None:
        super().__init__(config, MessageDelivery(config, wake), meter, wake)
        kind, settings = config.spec.kind, config.spec.settings
        assert issubclass(kind, Output)
        assert isinstance(settings, OutputSettings)
        self._kind, self._settings, self._traffic = kind, settings, traffic_settings(settings)
        # These belong to the present connection. Each stays None if the plugin lacks its method.
        self._status: StatusPublisher | None = None
        self._subscriber: WriteSubscriber | None = None
        self._metadata: MetadataPublisher | None = None
        self._has_connected = False
        self._sender = self._delivery.sender
        self._is_allowed = topic_matcher((), settings.exclude)
        # How many connections in a row have worked, and then ended soon for no known reason.
        self._short_connections = 0
        self._dropped_requests, self._dropped_at = 0, 0.0

    async def run(self) -> None:
        try:
            with self._config.store.appended.calling(self._delivery.find_results):
                await super().run()
        finally:
            self._sender.detach("the output has stopped")

    def observe(self) -> OutputSeen:
        seen, status, subscriber = super().observe(), self._status, self._subscriber
        if not seen.connected:
            return seen
        seen = seen._replace(proven=seen.proven or self._sender.has_delivered)
        if status and not status.has_online:
            seen = seen._replace(status_refusal=status.refusal)
        elif status:
            # A broker may accept the status and refuse the values, so any values must pass too.
            is_proven = status.is_accepted and (seen.proven or self._has_been_idle)
            seen = seen._replace(proven=is_proven, status_refusal=status.refusal)
        if subscriber:
            is_subscribing = not subscriber.is_subscribed
            seen = seen._replace(subscribing=is_subscribing, refused_filter=subscriber.refused)
        now, throttle = self._clock(), self._sender.throttle
        if now - self._dropped_at > _DROPPED_SHOWN_FOR:
            self._dropped_requests = 0
        return seen._replace(
            # The last connection's error stands until the message that it names has passed.
            error=self._error if self._sender.hang_ups.accused else seen.error,
            blocked_topics=self._delivery.blocked_topics,
            metadata_refusal=self._metadata.refusal if self._metadata else None,
            throttled=throttle.is_active(now),
            quota_exhausted=throttle.is_exhausted(now),
            values_held_back=throttle.holds_back_values(now),
            dropped_requests=self._dropped_requests,
        )

    @property
    def _has_nothing_to_send(self) -> bool:
        return not (self._status and self._status.has_online) and self._has_been_idle

    def _new_output(self) -> Output[Any]:
        spec, subscriber = self._config.spec, WriteSubscriber(self._config)
        if overrides(self._kind, Output.subscribe):
            self._subscriber = subscriber
        will = online_message(spec, self._traffic, False)
        session = Session(
            client_id=spec.client_id,
            last_will=will,
            has_last_will=self._traffic.status != "off" and self._is_allowed(will[0]),
            receive=subscriber.receive,
            count_dropped=self._count_dropped,
        )
        return self._kind(self._settings, session)

    def _count_dropped(self, requests: int) -> None:
        self._dropped_requests += requests
        self._dropped_at = self._clock()
        self._meter.errors += requests

    def _on_failure(self, error: str, lasted: float) -> bool:
        acks, hang_ups = self._acks, self._sender.hang_ups
        if not acks:
            self._short_connections = 0
            return False
        has_worked = acks.has_answered and not acks.stalled_for > SETTLE_TIME
        has_advanced = self._sender.detach(error)
        is_short = has_worked and lasted < _TAKEOVER_WITHIN and not hang_ups.culprit
        self._short_connections = self._short_connections + 1 if is_short else 0
        if hang_ups.culprit:
            self._error = (
                f"{self._error}; that happens at {sanitize(hang_ups.culprit)}, which is set aside"
            )
        elif hang_ups.accused:
            self._error = (
                f"{self._error}; checking whether {sanitize(hang_ups.accused.topic)} is the cause"
            )
        elif self._short_connections > 1 and self._status:
            client_id = getattr(self._settings, "client_id", None) or self._config.spec.client_id
            self._error = (
                f"{self._error}; this keeps happening, so another gateway may have the same name, "
                f"and with it the client id {client_id}; give each its own `name` or `client_id`"
            )
        return has_advanced

    def _extra_tasks(
        self, output: Output[Any], acks: Acknowledgements
    ) -> list[Coroutine[Any, Any, None]]:
        tasks, send = [], self._sender.send
        if overrides(self._kind, Output.publish_status) and self._traffic.status != "off":
            self._status = StatusPublisher(
                self._config,
                self._traffic,
                lambda status: send(Call("status", status)),
                self._is_allowed,
                self._wake,
            )
            tasks.append(self._status.run())
        if self._subscriber:
            tasks.append(
                self._subscriber.run(lambda filters: send(_subscriptions(filters)), self._wake)
            )
        if (
            self._traffic.metadata
            or f"metadata/{self._config.spec.name}" in self._config.store.notes
        ):
            from umhpy._outputs import metadata_publisher

            self._metadata = metadata_publisher.MetadataPublisher(
                self._config,
                lambda messages: send(Call("status", messages)),
                is_wanted=self._traffic.metadata,
            )
            tasks.append(self._metadata.run())
        if self._has_connected:
            tasks.append(self._restore_retained())
        self._has_connected = True
        return tasks

    async def _restore_retained(self) -> None:
        """Publishes again what a broker loses if it restarts without persistence."""
        began = self._clock()

        def has_caught_up() -> bool:
            has_settled = self._clock() - began > SETTLE_TIME
            return (
                has_settled and self._config.cursor.done >= self._delivery.backlog.last_overdue_row
            )

        await self._config.engine.ticked.wait(has_caught_up)
        await self._delivery.log.add_snapshot(values=self._settings.retain)

    async def _before_stop(self, output: Output[Any]) -> None:
        await super()._before_stop(output)
        with contextlib.suppress(LinkError, OSError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                # Unless the broker knows that the gateway is offline, it must keep the last will.
                if self._status and await self._status.publish_offline():
                    await output.goodbye()


def _subscriptions(filters: Sequence[str]) -> Call:
    return Call("subscriptions", Messages([(each, b"", False) for each in filters]))
