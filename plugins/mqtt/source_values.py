"""What messages, and the lack of them, mean for some tags. It does no I/O, and reads no clock."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from umhpy.plugin import Reading, Received, TagError
from umhpy.plugins.mqtt.source_settings import MqttTag
from umhpy.plugins.payloads.document import parse_json, parse_plain
from umhpy.plugins.payloads.timestamp import timestamp_ms

Change = tuple[str, Reading | TagError]


class TopicValues:
    """Each `now` is in seconds on a monotonic clock."""

    def __init__(self, tags: Mapping[str, MqttTag]) -> None:
        self._tags = tags
        self.names_by_topic: dict[str, list[str]] = defaultdict(list)
        for name, tag in tags.items():
            self.names_by_topic[tag.address].append(name)
        #: The tags that have had no result so far.
        self.waiting = set(tags)
        self._topics_with_retained: set[str] = set()
        self._last_timed: dict[str, Reading] = {}
        self._stale_at: dict[str, float] = {}

    def receive(self, message: Received, now: float, wall_ms: int) -> Iterator[Change]:
        names = self.names_by_topic.get(message.topic, [])
        if message.retained and names:
            # The broker sends it again for each subscription to that topic, also another bridge's.
            if message.topic in self._topics_with_retained:
                return
            self._topics_with_retained.add(message.topic)
            names = [name for name in names if self._tags[name].timestamp and name in self.waiting]
        if not names:
            return
        self.waiting.difference_update(names)
        try:
            document = _parse(message.payload, any(self._tags[name].field for name in names))
        except TagError as error:
            yield from (self._fail(name, f"{message.topic}: {error}") for name in names)
            return
        for name in names:
            try:
                yield from self._take(name, document, message, now, wall_ms)
            except TagError as error:
                yield self._fail(name, f"{message.topic}: {error}")

    def _take(
        self, name: str, document: object, message: Received, now: float, wall_ms: int
    ) -> Iterator[Change]:
        tag, age = self._tags[name], 0.0
        reading = Reading(tag.value_in(document))
        if tag.timestamp:
            reading.timestamp_ms = timestamp_ms(document, tag.timestamp)
            # A relay that repeats a dead sensor's last message must not keep the tag fresh.
            if reading == self._last_timed.get(name):
                return
            self._last_timed[name] = reading
            age = max(0, wall_ms - reading.timestamp_ms) / 1000
        is_stale = tag.stale_after and age >= tag.stale_after
        if not (is_stale and message.retained):
            yield name, reading
        if is_stale:
            why = "its last message is older than stale_after, unless a clock is wrong"
            self._stale_at.pop(name, None)
            yield name, TagError(f"{message.topic}: {why}")
        elif tag.stale_after:
            self._stale_at[name] = now + tag.stale_after - age

    def _fail(self, name: str, why: str) -> Change:
        self._stale_at.pop(name, None)
        self._last_timed.pop(name, None)
        return name, TagError(why)

    def refuse(self, topic: str) -> Iterator[Change]:
        self.waiting.difference_update(names := self.names_by_topic[topic])
        return (self._fail(name, f"the broker refuses a subscription to {topic}") for name in names)

    def expire(self, now: float) -> Iterator[Change]:
        for name in [name for name, at in self._stale_at.items() if at <= now]:
            del self._stale_at[name]
            tag = self._tags[name]
            yield name, TagError(f"{tag.address}: no new value for {tag.stale_after:g} s")

    def give_up_waiting(self) -> Iterator[Change]:
        """Says for each tag that has had no result why that is."""
        waiting, self.waiting = self.waiting, set()
        for name in sorted(waiting):
            topic, why = self._tags[name].address, "no message has come yet"
            if topic in self._topics_with_retained:
                why = "only a retained message has come, and without `timestamp` its age is unknown"
            yield name, TagError(f"{topic}: {why}")


def _parse(payload: bytes | None, has_fields: bool) -> object:
    if payload is None:
        raise TagError("the message is larger than 128 KiB, or is not valid MQTT")
    # That is how a retained message is cleared.
    if not payload:
        raise TagError("the message is empty")
    # Firmware that is written in C often sends a string's closing NUL too.
    return parse_json(payload.rstrip(b"\0")) if has_fields else parse_plain(payload)
