"""A minimal MQTT client that only publishes, so that it adds almost nothing to a timing."""

import select
import socket
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice, pairwise

from .broker import Broker
from .processes import HOST

_CONNECT, _PUBLISH_AT_QOS_1 = 0x10, 0x32
_ACK_BYTES = 4
_TIMEOUT = 30
# Each acknowledgement is a segment, and many hundreds of them left unread stall the connection.
_MOST_UNREAD = 100 * _ACK_BYTES
_ACCEPTED = b"\x20\x02\x00\x00"


def _text(text: str) -> bytes:
    return struct.pack(">H", len(text.encode())) + text.encode()


def _packet(kind: int, body: bytes) -> bytes:
    high, low = divmod(len(body), 128)
    return bytes([kind, low | 128, high] if high else [kind, low]) + body


def _publication(number: int, topic: str, payload: str) -> bytes:
    identifier = struct.pack(">H", number % 0xFFFF + 1)
    return _packet(_PUBLISH_AT_QOS_1, _text(topic) + identifier + payload.encode())


@contextmanager
def _session(broker: Broker) -> Iterator[socket.socket]:
    with socket.create_connection((HOST, broker.port)) as link:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # MQTT 3.1.1, a clean session, no keep-alive.
        link.sendall(_packet(_CONNECT, _text("MQTT") + b"\x04\x02\0\0" + _text("benchmark")))
        if link.recv(len(_ACCEPTED), socket.MSG_WAITALL) != _ACCEPTED:
            raise broker.server.error("refused the publisher")
        yield link


@contextmanager
def connect(broker: Broker) -> Iterator[Callable[[str, str], None]]:
    """Yield a function of topic and payload. It does not wait for the acknowledgement."""
    with _session(broker) as link:
        numbers = count()

        def publish(topic: str, payload: str) -> None:
            link.sendall(_publication(next(numbers), topic, payload))
            with suppress(BlockingIOError):
                link.recv(4096, socket.MSG_DONTWAIT)

        yield publish


def flood(broker: Broker, messages: Iterable[tuple[str, str]], in_flight: int) -> None:
    """Publish as fast as the broker acknowledges.

    All is encoded beforehand. Half a window goes out in one write whenever the half before last
    has been acknowledged, and the kernel does not wake us for each acknowledgement.
    """
    packets = (_publication(number, *message) for number, message in enumerate(messages))
    halves = []
    while half := list(islice(packets, in_flight // 2)):
        halves.append((b"".join(half), len(half) * _ACK_BYTES))
    with _session(broker) as link:
        link.sendall(halves[0][0])
        for (_, owed), (data, _) in pairwise([*halves, (b"", 0)]):
            link.sendall(data)
            while owed:
                link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, min(owed, _MOST_UNREAD))
                # A recv that has taken a part would wait for a whole low-water mark again.
                ready = select.select([link], [], [], _TIMEOUT)[0]
                if not (received := ready and link.recv(owed, socket.MSG_DONTWAIT)):
                    raise broker.server.error("did not acknowledge the publisher's messages")
                owed -= len(received)
