"""An edge node's MQTT session. It numbers the messages, and checks that the broker passes them on.

Sparkplug sends at QoS 0, which a broker never acknowledges, and may drop without a word. So the
node subscribes to its own topics, and a message is pending until it has come back.
"""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Sequence

from umhpy._core import SparkplugCodec
from umhpy.plugin import LinkError, Messages, Received, Session
from umhpy.plugins.mqtt.output import MqttOutput
from umhpy.plugins.mqtt.settings import BrokerKeys, MqttSettings

_OWN_KINDS = ("NBIRTH", "DBIRTH", "DDATA", "DDEATH")
# A broker drops QoS 0 messages that queue up for a subscriber, so few may be pending.
_MAX_PENDING = 200
_MAX_PENDING_BYTES = 512 << 10
_MAX_DATA_BYTES = 32 << 10
# Room in a packet for MQTT's header and the payload's own, beside the topic and the metrics.
_HEADER_BYTES = 64
# The MQTT client keeps only the topic of a very large message, so that is all that can be compared.
_COMPARED_UP_TO = 100_000
_LATE_AFTER = 3.0
_LOST_AFTER = 12.0
# A message gets more time for its size: as much as the way there and back takes at 128 kbit/s.
_BYTES_A_SECOND = 8000
_RIVAL_SHOWN_FOR = 60.0


class TooLarge(LinkError):
    """The broker has announced that it takes no message of this size."""


def now_ms() -> int:
    return max(time.time_ns() // 1_000_000, 0)


def _key(topic: str, payload: bytes | None) -> tuple[str, bytes | None]:
    return topic, payload if payload and len(payload) <= _COMPARED_UP_TO else None


class Link:
    def __init__(
        self,
        keys: BrokerKeys,
        *,
        client_id: str,
        group: str,
        node: str,
        death_metrics: bytes,
        receive: Callable[[Received], None],
    ) -> None:
        """`receive` gets the messages of the filters that are given to `subscribe`."""
        #: It rises when the oldest pending message comes back, and while that may yet do so.
        self.progress = 0
        self._has_had_echo = False
        self._group, self._node, self._receive = group, node, receive
        self._death_metrics = death_metrics
        self._born_ms = 0
        self._own_prefixes = tuple(self.topic(kind) for kind in _OWN_KINDS)
        session = Session(client_id=client_id, last_will=self._death(), receive=self._on_message)
        settings = {name: getattr(keys, name) for name in BrokerKeys.model_fields}
        self._mqtt = MqttOutput(MqttSettings.model_construct(**settings), session)
        self._mqtt.is_awaited = lambda: bool(self._pending)
        self._clock = asyncio.get_running_loop().time
        self._seq: int | None = None
        # The sizes of the pending messages, oldest first. Only very large ones can share a key.
        self._pending: dict[tuple[str, bytes | None], list[int]] = {}
        self._pending_bytes = 0
        self._progress_at, self._rival_at = 0.0, -math.inf
        self._error: Exception | None = None
        self._waiting: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._tasks: list[asyncio.Task[None]] = []

    def topic(self, kind: str, device: str | None = None) -> str:
        topic = f"spBv1.0/{self._group}/{kind}/{self._node}"
        return f"{topic}/{device}" if device else topic

    @property
    def problem(self) -> str | None:
        if self._oldest_has_waited() > _LATE_AFTER:
            return self._why_pending()
        if self._clock() - self._rival_at < _RIVAL_SHOWN_FOR:
            return (
                f"another client publishes as the edge node {self._group}/{self._node}; "
                "give one of them another `node`"
            )
        return None

    async def connect(self) -> None:
        await self._mqtt.connect()
        watches = self._watch_connection(), self._watch_progress()
        self._tasks = [asyncio.create_task(watch) for watch in watches]

    async def subscribe(self, needed: Sequence[str], optional: str) -> str | None:
        """Subscribes to these and the node's own topics. Returns why `optional` was refused."""
        own = [self.topic(kind, "+" if kind.startswith("D") else None) for kind in _OWN_KINDS]
        filters, why_not_optional = [optional, *needed, *own], None
        for refusal in await self._mqtt.subscribe(filters):
            why = f"it refuses a subscription to {filters[refusal.index]} ({refusal.reason})"
            if refusal.index:
                raise LinkError(why)
            why_not_optional = why
        return why_not_optional

    async def close(self) -> None:
        """It sends no DISCONNECT, so the broker publishes the will even if this NDEATH is lost."""
        try:
            if self._seq is not None:
                with contextlib.suppress(LinkError, OSError):
                    await self._mqtt.publish(Messages([self._death()]))
        finally:
            for task in self._tasks:
                task.cancel()
            await self._mqtt.close()

    def room_for_metrics(self, topic: str) -> int:
        """How many bytes of metrics a data message should have at most."""
        room = self._mqtt.max_packet_size - len(topic.encode()) - _HEADER_BYTES
        return max(min(room, _MAX_DATA_BYTES), 0)

    def publish(self, topic: str, metrics: bytes, *, is_node_birth: bool = False) -> None:
        """Sends the metrics under the next `seq`. Call it when `has_room`. Raises TooLarge."""
        if self._error:
            raise self._error
        seq = 0 if is_node_birth or self._seq is None else (self._seq + 1) % 256
        # Hosts ignore what is older than the NBIRTH, as all would be after the clock is set back.
        timestamp_ms = max(now_ms(), self._born_ms + 1 if is_node_birth else self._born_ms)
        if is_node_birth:
            self._born_ms = timestamp_ms
        payload = SparkplugCodec.header(timestamp_ms, seq) + metrics
        try:
            self._mqtt.publish_at_most_once(topic, payload)
        except ValueError:
            raise TooLarge(
                f"the message on {topic} has {len(payload):,} bytes, and the broker takes packets "
                f"of {self._mqtt.max_packet_size:,}; raise its limit, or `exclude` some tags"
            ) from None
        self._seq = seq
        if not self._pending:
            self._progress_at = self._clock()
        self._pending.setdefault(_key(topic, payload), []).append(len(payload))
        self._pending_bytes += len(payload)

    def has_room(self) -> bool:
        return len(self._pending) < _MAX_PENDING and self._pending_bytes < _MAX_PENDING_BYTES

    def is_all_confirmed(self) -> bool:
        return not self._pending

    async def until(self, condition: Callable[[], bool], timeout: float | None = None) -> bool:
        """Waits for a condition that an incoming message brings about. Raises if the link fails."""
        if not (self._error or condition()):
            done = asyncio.get_running_loop().create_future()
            self._waiting[done] = condition
            try:
                await asyncio.wait([done], timeout=timeout)
            finally:
                del self._waiting[done]
        if self._error:
            raise self._error
        return condition()

    def fail(self, error: Exception) -> None:
        """From now on, waiting and publishing raise this error."""
        self._error = self._error or error
        self._wake()

    def _death(self) -> tuple[str, bytes, bool]:
        payload = SparkplugCodec.header(max(now_ms(), self._born_ms), None) + self._death_metrics
        return self.topic("NDEATH"), payload, False

    def _why_pending(self) -> str:
        (topic, _), sizes = next(iter(self._pending.items()))
        return (
            f"the broker has not passed on a message of {sizes[0]:,} bytes on {topic}; either the "
            "broker or the link is stalled or slow, or the broker must take that size and let this "
            "client both publish and subscribe there"
        )

    async def _watch_connection(self) -> None:
        try:
            await self._mqtt.watch()
        except Exception as error:
            self.fail(error)

    async def _watch_progress(self) -> None:
        while (time_left := self._time_limit() - self._oldest_has_waited()) > 0:
            # Otherwise the gateway's own limit for a write would end it before this one.
            self.progress += bool(self._pending)
            await asyncio.sleep(min(max(time_left, 0.1), _LOST_AFTER))
        self.fail(LinkError(self._why_pending()))

    def _time_limit(self) -> float:
        return _LOST_AFTER + next(iter(self._pending.values()), [0])[0] / _BYTES_A_SECOND

    def _oldest_has_waited(self) -> float:
        """For how many seconds the oldest pending message has been the oldest."""
        return self._clock() - self._progress_at if self._pending else 0.0

    def _on_message(self, message: Received) -> None:
        key = _key(message.topic, message.payload)
        if not message.topic.startswith(self._own_prefixes):
            self._receive(message)
        elif message.retained:
            return
        elif sizes := self._pending.get(key):
            if sizes is next(iter(self._pending.values())):
                self.progress, self._progress_at = self.progress + 1, self._clock()
                self._has_had_echo = True
            self._pending_bytes -= sizes.pop(0)
            if not sizes:
                del self._pending[key]
        elif self._has_had_echo:
            # Before the NBIRTH has come back, this could be a message of the last connection.
            self._rival_at = self._clock()
        self._wake()

    def _wake(self) -> None:
        for done, condition in self._waiting.items():
            if not done.done() and (self._error or condition()):
                done.set_result(None)
