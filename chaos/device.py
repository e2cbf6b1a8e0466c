"""A Modbus PLC, as a process of its own. It needs only the standard library, to start quickly.

Each read of its first block gets a new number, and each value encodes its PLC and register. It
reports each action on standard output before doing it, and reads its mode from standard input.
"""

import contextlib
import os
import random
import socket
import struct
import sys
import threading
import time

#: The bridges' timeout.
TIMEOUT = 1.0
#: The second block: the command's two registers, and two that are always 0.
COMMAND = 1000
SLOTS = 32
#: The modes whose replies the gateway should accept.
GOOD = ("proper", "split")


def value_of(number: int, plc: int, slot: int) -> int:
    return number << 8 | plc << 5 | slot


def origin_of(value: int) -> tuple[int, int, int]:
    return value >> 8, value >> 5 & 7, value & 31


def _crc(data: bytes) -> bytes:
    crc = 0xFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0xA001 * (crc & 1)
    return crc.to_bytes(2, "little")


def _report(*words: object) -> None:
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


def _last_arrival(peer: socket.socket) -> float:
    """Returns when data last arrived. The kernel tracks that even while this process is frozen."""
    (age_ms,) = struct.unpack_from(
        "I", peer.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 56), 52
    )
    return time.monotonic() - int(age_ms) / 1000


class Device:
    def __init__(self, plc: int, number: int, is_rtu: bool, seed: int) -> None:
        self.mode = "proper"
        self._plc, self._number, self._is_rtu = plc, number, is_rtu
        self._rng = random.Random(seed)
        self._command = bytes(4)
        self._lock = threading.Lock()
        # A late reply amid the pieces of a split one would be garbage that nobody could detect.
        self._sending = threading.Lock()

    def serve(self, peer: socket.socket) -> None:
        peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The gateway sends one request at a time, so it sent the current one after `before`.
        # The first may have waited out a freeze, and a back-off too, so it counts from its arrival.
        before, open_poll = _last_arrival(peer) - TIMEOUT + 0.3, None
        with peer, contextlib.suppress(OSError, EOFError):
            while True:
                head, pdu = self._receive(peer)
                now, mode = time.monotonic(), self.mode
                function, start, count = struct.unpack_from(">BHH", pdu)
                with self._lock:
                    reply = self._answer(pdu, now, mode)
                    number = self._number
                if function == 3 and start < COMMAND:
                    open_poll = number, before
                elif (function, count) == (3, 4):
                    if mode in GOOD:
                        _report("second", number, now)
                    # The poll continued before a timeout, so its first reply was accepted.
                    if open_poll and now - open_poll[1] < TIMEOUT:
                        _report("read", open_poll[0], now)
                    open_poll = None
                if self._has_more(peer):
                    now, open_poll = 0.0, None
                before = now
                with self._sending:
                    self._send(peer, head, reply, mode)

    def _answer(self, pdu: bytes, now: float, mode: str) -> bytes:
        function, start, count = struct.unpack_from(">BHH", pdu)
        if function == 16:
            self._command = pdu[6:10]
            _report("ran", int.from_bytes(self._command), now)
            return pdu[:5]
        if start >= COMMAND:
            block = (self._command + bytes(4))[2 * (start - COMMAND) :]
        else:
            self._number += 1
            _report(mode, self._number, now)
            values = [value_of(self._number, self._plc, slot) for slot in range(SLOTS)]
            block = struct.pack(f">{SLOTS}I", *values)[2 * start :]
        return bytes([3, 2 * count]) + block[: 2 * count]

    def _receive(self, peer: socket.socket) -> tuple[bytes, bytes]:
        def take(size: int) -> bytes:
            if len(data := peer.recv(size, socket.MSG_WAITALL)) < size:
                raise EOFError
            return data

        if self._is_rtu:
            frame = take(8)
            return b"", (frame + take(5) if frame[1] == 16 else frame)[1:-2]
        head = take(7)
        return head[:2], take(head[5] - 1)

    @staticmethod
    def _has_more(peer: socket.socket) -> bool:
        with contextlib.suppress(BlockingIOError):
            return bool(peer.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT))
        return False

    def _frame(self, head: bytes, pdu: bytes, unit: int = 1) -> bytes:
        body = bytes([unit]) + pdu
        return body + _crc(body) if self._is_rtu else head + len(body).to_bytes(4) + body

    def _send(self, peer: socket.socket, head: bytes, pdu: bytes, mode: str) -> None:
        frame = self._garbage(head, pdu) if mode == "garbage" else self._frame(head, pdu)
        if mode == "late":
            # Under RTU it must come within the quiet period; see docs/modbus.md.
            delay = TIMEOUT * self._rng.uniform(1.2, 1.4 if self._is_rtu else 2.5)
            threading.Timer(delay, self._send_late, [peer, frame]).start()
            return
        while mode == "split" and len(frame) > 1:
            cut = self._rng.randrange(1, len(frame))
            peer.sendall(frame[:cut])
            frame = frame[cut:]
            time.sleep(0.003)
        peer.sendall(frame)

    def _send_late(self, peer: socket.socket, frame: bytes) -> None:
        with self._sending, contextlib.suppress(OSError):
            peer.sendall(frame)

    def _garbage(self, head: bytes, pdu: bytes) -> bytes:
        rng, good = self._rng, self._frame(head, pdu)
        # Modbus TCP has no checksum, so there the bit is flipped in the transaction id.
        flipped = bytearray(good)
        flipped[rng.randrange(len(good)) if self._is_rtu else 0] ^= 0x40
        return rng.choice(
            [
                rng.randbytes(rng.randrange(1, 300)),
                bytes(flipped),
                self._frame(head, pdu, unit=9),
                self._frame(head, bytes([4]) + pdu[1:]),
                self._frame(head, pdu[:-2]),
                self._frame(head, bytes([pdu[0], (pdu[1] + 2) % 256]) + pdu[2:] + b"\0\0"),
            ]
        )


def main(host: str, port: str, plc: str, number: str, framing: str, seed: str) -> None:
    device = Device(int(plc), int(number), framing == "rtu+tcp", int(seed))
    listener = socket.create_server((host, int(port)))

    def accept() -> None:
        while True:
            threading.Thread(target=device.serve, args=[listener.accept()[0]], daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    for line in sys.stdin:
        device.mode = line.strip()


if __name__ == "__main__":
    main(*sys.argv[1:])
