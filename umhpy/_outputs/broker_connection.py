"""The connection of an `Output`. Beside the values it carries the status and write requests."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any

from umhpy._outputs.acknowledgements import Acknowledgements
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
from umhpy._runtime.meter import Meter
from umhpy._util.capabilities import overrides


class BrokerConnection(OutputConnection[Output[Any]]):
    wording = Wording(
        noun="broker",
        connecting="connecting to {}",
        cannot_connect="cannot connect to {}",
        lost="lost {}",
        stalled="{} has acknowledged nothing for {} s",
        timed_out="it has acknowledged nothing for {} s",
        unproven="waiting for the first acknowledgement from {}",
        idle="connected to {}, with nothing to send yet",
    )
    _delivery: MessageDelivery

    def __init__(self, config: OutputConfig, meter: Meter, wake: Callable[[], None]) -> None:
        super().__init__(config, MessageDelivery(config, wake), meter, wake)
        kind, settings = config.spec.kind, config.spec.settings
        assert issubclass(kind, Output)
        assert isinstance(settings, OutputSettings)
        self._kind, self._settings = kind, settings
        # These belong to the present connection. Each stays None if the plugin lacks its method.
        self._status: StatusPublisher | None = None
        self._subscriber: WriteSubscriber | None = None
        self._has_connected = False

    def observe(self) -> OutputSeen:
        seen, status, subscriber = super().observe(), self._status, self._subscriber
        if not seen.connected:
            return seen
        if status:
            # A broker may accept the status and refuse the values, so any values must pass too.
            is_proven = status.is_accepted and (seen.proven or self._has_been_idle)
            seen = seen._replace(proven=is_proven, status_refusal=status.refusal)
        if subscriber:
            is_subscribing = not subscriber.is_subscribed
            seen = seen._replace(subscribing=is_subscribing, refused_filter=subscriber.refused)
        return seen._replace(blocked_topics=self._delivery.blocked_topics)

    @property
    def _has_nothing_to_send(self) -> bool:
        return not self._status and self._has_been_idle

    def _new_output(self) -> Output[Any]:
        spec, subscriber = self._config.spec, WriteSubscriber(self._config)
        if overrides(self._kind, Output.subscribe):
            self._subscriber = subscriber
        will = online_message(spec, False)
        session = Session(client_id=spec.client_id, last_will=will, receive=subscriber.receive)
        return self._kind(self._settings, session)

    def _extra_tasks(
        self, output: Output[Any], acks: Acknowledgements
    ) -> list[Coroutine[Any, Any, None]]:
        tasks = []
        if overrides(self._kind, Output.publish_status):
            self._status = StatusPublisher(
                self._config, lambda status: acks.track(output.publish_status(status)), self._wake
            )
            tasks.append(self._status.run())
        if self._subscriber:
            tasks.append(
                self._subscriber.run(
                    lambda topics: acks.track(output.subscribe(topics)), self._wake
                )
            )
        if self._has_connected:
            tasks.append(self._restore_retained())
        self._has_connected = True
        return tasks

    async def _restore_retained(self) -> None:
        """Publishes again what a broker loses if it restarts without persistence."""
        began = self._clock()

        def has_caught_up() -> bool:
            has_settled = self._clock() - began > SETTLE_TIME
            return has_settled and self._delivery.backlog_rows <= self._delivery.window

        await self._config.engine.ticked.wait(has_caught_up)
        self._config.tags.announce(values=self._settings.retain)

    async def _before_stop(self, output: Output[Any]) -> None:
        await super()._before_stop(output)
        with contextlib.suppress(LinkError, OSError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                # Unless the broker knows that the gateway is offline, it must keep the last will.
                if self._status and await self._status.publish_offline():
                    await output.goodbye()
