"""An MQTT broker in memory, for the real MQTT plugin in virtual time."""

import asyncio
import json
import math
from unittest import mock

ACCEPT, QUOTA_EXCEEDED, NOT_AUTHORIZED = 0, 0x97, 0x87
HANG_UP, IGNORE = "hang up", "ignore"


def packet(first, body=b""):
    size, length = len(body), b""
    while size > 127:
        size, length = size >> 7, length + bytes([size & 127 | 128])
    return bytes([first]) + length + bytes([size]) + body


def quota(rate):
    """A `judge` that accepts `rate` messages a second, and as many in a burst."""
    tokens, filled_at = rate, None

    def judge(topic, payload):
        nonlocal tokens, filled_at
        now = asyncio.get_running_loop().time()
        tokens, filled_at = min(rate, tokens + (now - (filled_at or now)) * rate), now
        if tokens < 1:
            return QUOTA_EXCEEDED
        tokens -= 1
        return ACCEPT

    return judge


class SimulatedBroker:
    def __init__(self, judge=lambda topic, payload: ACCEPT, *, round_trip=0.01, properties=b""):
        #: Gives a PUBACK code, HANG_UP or IGNORE for each message.
        self.judge = judge
        self.round_trip = round_trip
        #: Those of its CONNACK.
        self.properties = properties
        self.is_up = self.answers_pings = True
        #: Gives the seconds after which a new connection is cut.
        self.lifetime = lambda: math.inf
        #: Each accepted `(topic, payload)`, and the retained payloads by topic.
        self.accepted, self.retained = [], {}
        self.connections = []

    def install(self):
        """Makes the running event loop connect to this broker, whatever the address."""
        asyncio.get_running_loop().create_connection = self._connect
        return self

    def values(self, end):
        return [json.loads(data)["value"] for topic, data in self.accepted if topic.endswith(end)]

    def first_arrivals(self, end):
        return list(dict.fromkeys(self.values(end)))

    def topics(self, part):
        return {topic for topic, _ in self.accepted if part in topic}

    def restart(self):
        self.retained.clear()
        self.connections[-1].cut()

    async def _connect(self, make_protocol, *_):
        await asyncio.sleep(self.round_trip)
        if not self.is_up:
            raise ConnectionRefusedError("connection refused")
        self.connections.append(_Connection(self, make_protocol()))


class _Connection(asyncio.Transport):
    """The client's transport, and the broker's side of it."""

    def __init__(self, broker, client):
        super().__init__({"socket": mock.Mock(setsockopt=lambda *_: None)})
        self.has_will = False
        #: When each packet came.
        self.heard_at = []
        self._broker, self._client = broker, client
        self._loop = asyncio.get_running_loop()
        self._is_open = self._is_reading = self._is_v5 = True
        # Timers that are due together run in any order, so each takes the next item of a queue.
        self._to_broker, self._to_client = [], []
        if (lifetime := broker.lifetime()) < math.inf:
            self._loop.call_later(lifetime, self.cut)
        client.connection_made(self)

    def write(self, data):
        self._to_broker.append(data)
        self._loop.call_later(self._broker.round_trip / 2, self._read)

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return not self._is_open

    def cut(self):
        if self._is_open:
            self._is_open = self._is_reading = False
            self._loop.call_soon(self._client.connection_lost, None)

    close = abort = cut

    def send(self, data):
        """None closes the connection."""
        self._to_client.append(data)
        self._loop.call_later(self._broker.round_trip / 2, self._deliver)

    def _deliver(self):
        if (data := self._to_client.pop(0)) is None:
            self.cut()
        elif self._is_open:
            self._client.data_received(data)

    def _read(self):
        data, at, replies = self._to_broker.pop(0), 0, []
        while at < len(data) and self._is_reading:
            first, size, shift = data[at], 0, 0
            while True:
                at += 1
                size, shift = size | (data[at] & 127) << shift, shift + 7
                if data[at] < 128:
                    break
            self.heard_at.append(self._loop.time())
            replies.append(self._reply_to(first, data[at + 1 : at + 1 + size]))
            at += 1 + size
        if any(replies):
            self.send(b"".join(replies))
        if not self._is_reading:
            self.send(None)

    def _reply_to(self, first, body):
        broker = self._broker
        if first == 0x10:
            self._is_v5, self.has_will = body[6] == 5, bool(body[7] & 4)
            properties = bytes([len(broker.properties)]) + broker.properties
            return packet(0x20, b"\0\0" + properties * self._is_v5)
        if first == 0xC0 and broker.answers_pings:
            return packet(0xD0)
        if first >> 4 != 3:
            return b""
        end = 2 + int.from_bytes(body[:2])
        topic, number, payload = body[2:end].decode(), body[end : end + 2], body[end + 2 :]
        if self._is_v5:
            payload = payload[1 + payload[0] :]
        verdict = broker.judge(topic, payload)
        if verdict in (HANG_UP, IGNORE):
            self._is_reading = verdict == IGNORE
            return b""
        if verdict != ACCEPT:
            return packet(0x40, number + bytes([verdict]))
        broker.accepted.append((topic, payload))
        if first & 1:
            broker.retained[topic] = payload
        return packet(0x40, number)
