"""A relay in front of a broker, which records each PUBLISH and its PUBACK.

A subscriber would not do: a broker that is killed forgets what it has acknowledged.
"""

import asyncio
import contextlib
import json
from collections.abc import Callable

from chaos.device import origin_of
from chaos.ledger import Ledger, Sent, now

_CONNECT, _PUBLISH, _PUBACK = 1, 3, 4


def _varint(data: bytes | bytearray, at: int) -> tuple[int, int]:
    """Returns the number and where it ends. Raises IndexError if it is incomplete."""
    number = shift = 0
    while True:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 128:
            return number, at


async def _relay(
    source: asyncio.StreamReader, sink: asyncio.StreamWriter, see: Callable[[int, bytes], None]
) -> None:
    pending = bytearray()
    with contextlib.closing(sink), contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            pending += data
            while True:
                try:
                    size, start = _varint(pending, 1)
                except IndexError:
                    break
                if len(pending) < start + size:
                    break
                see(pending[0], bytes(pending[start : start + size]))
                del pending[: start + size]
            if sink.is_closing():
                return
            sink.write(data)
            await sink.drain()


class MqttRelay:
    """Relays and records one connection."""

    def __init__(self, ledger: Ledger, output: str) -> None:
        self._ledger = ledger
        self._output = output
        self._has_properties = False
        self._open: dict[bytes, list[Sent]] = {}

    async def run(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, port: int
    ) -> None:
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            answers, broker = await asyncio.open_connection("127.0.0.1", port)
            await asyncio.gather(
                _relay(reader, broker, self._from_gateway),
                _relay(answers, writer, self._from_broker),
            )

    def _from_gateway(self, first: int, body: bytes) -> None:
        if first >> 4 == _CONNECT:
            self._has_properties = body[6] == 5
        elif first >> 4 == _PUBLISH:
            end = 2 + int.from_bytes(body[:2])
            size, start = _varint(body, end + 2) if self._has_properties else (0, end + 2)
            try:
                values = self._values_in(body[2:end].decode(), body[start + size :])
            except (ValueError, KeyError, TypeError):
                self._ledger.errors.append(f"{self._output} was sent {body[:300]!r}")
                return
            if not body[:end].endswith(b"/online"):
                self._open[body[end : end + 2]] = values
            self._ledger.sent += values

    def _values_in(self, topic: str, payload: bytes) -> list[Sent]:
        _, _, _, bridge, contract, *rest = topic.split("/")
        if contract not in ("_raw", "_batch", "_write_result") or not payload:
            return []
        message = json.loads(payload)
        if contract == "_write_result":
            self._ledger.results[int(message["id"])].add(message["result"])
            return []
        values = message["values"] if contract == "_batch" else {rest[0]: message["value"]}
        times, usual = message.get("timestamps_ms", {}), message["timestamp_ms"]
        return [
            Sent(self._output, bridge, tag, value, times.get(tag, usual), now())
            for tag, value in values.items()
        ]

    def _from_broker(self, first: int, body: bytes) -> None:
        if first >> 4 == _PUBACK and body[2:3] < b"\x80":
            acks, at = self._ledger.acks[self._output], now()
            if acks and at - acks[-1] > 1 and body[:2] in self._open:
                self._ledger.resumed[self._output].append(at)
            acks.append(at)
            for sent in self._open.pop(body[:2], []):
                if isinstance(sent.value, int):
                    numbers = self._ledger.acknowledged[sent.output, sent.bridge, sent.tag]
                    numbers.setdefault(origin_of(sent.value)[0], at)
