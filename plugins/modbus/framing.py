"""Matching a reply to its request, and the frames of Modbus TCP and UDP."""

import itertools
import re
import struct
from abc import ABC, abstractmethod
from collections.abc import Iterator
from functools import lru_cache

from umhpy.plugin import DeviceError, LinkError
from umhpy.plugins.modbus.exceptions import DOUBLED, BadReply
from umhpy.plugins.modbus.settings import ModbusSettings

# What follows the transaction id in a TCP frame: the protocol id 0, the length, and the unit.
_HEADER = struct.Struct(">2xHB")
_PDU_START = 2 + _HEADER.size
EXCEPTION = 0x80
# A write is answered with this many bytes of its own PDU.
WRITE_REPLY = {5: 5, 6: 5, 15: 5, 16: 5, 22: 7}
# A transaction id, the protocol id 0, a short length, a unit, and a function that is ever sent.
_FRAME_START = re.compile(
    rb"..\0\0(?:\0[\x02-\xff]|\x01.).[\x01-\x06\x0f\x10\x16\x81-\x86\x8f\x90\x96]", re.DOTALL
)
_SHORTEST_START = 8
_SHORTEST_RTU_REPLY = 5
_MAX_SKIPPED = 65_536
_LAST_ID = 65_000
_NOT_TCP = "what it sends is not Modbus TCP; for a serial converter try rtu+tcp://"


class PendingRequest:
    """A request, with all that can be worked out before it is sent. It may be sent many times."""

    __slots__ = ("pdu", "settings", "size", "tcp_frame", "tcp_reply_start", "timeout")

    def __init__(
        self, settings: ModbusSettings, pdu: bytes, size: int | None, on_line: float = 0.0
    ) -> None:
        """`on_line` is how long the request and its reply take on a serial line."""
        self.settings = settings
        self.pdu = pdu
        #: The number of data bytes that the reply must have. None for a write.
        self.size = size
        self.timeout = settings.timeout + on_line
        #: Its TCP frame, and that of a faultless reply up to the data. Both lack the frame's id.
        self.tcp_frame = _HEADER.pack(1 + len(pdu), settings.unit_id) + pdu
        self.tcp_reply_start = b""
        if size is not None:
            self.tcp_reply_start = _HEADER.pack(3 + size, settings.unit_id) + bytes([pdu[0], size])

    def unit_fault(self, unit: int) -> Exception | None:
        if unit == self.settings.unit_id or self.settings.accept_any_unit:
            return None
        return DeviceError(
            f"unit {self.settings.unit_id} was asked and unit {unit} answered; "
            "correct unit_id, or set accept_any_unit"
        )

    def fault(self, reply: bytes) -> Exception | None:
        """Why `reply` does not answer this request, or None if it does."""
        function = self.pdu[0]
        if reply[0] == function | EXCEPTION and len(reply) >= 2:
            return None
        if reply[0] != function:
            return BadReply(f"function {function} was asked and function {reply[0]} answered")
        if self.size is None:
            repeats = reply == self.pdu[: WRITE_REPLY[function]]
            return None if repeats else BadReply("the reply does not repeat what was written")
        size = len(reply) - 2
        if size < 0 or reply[1] > size:
            return BadReply("the reply is shorter than its own byte count says")
        if reply[1] < self.size:
            return BadReply(
                f"the reply has {reply[1]} bytes of the {self.size} asked for; lower max_block"
            )
        if size > self.size and not self.settings.accept_surplus:
            if size == 2 * self.size and function > 2:
                return BadReply(f"{DOUBLED}, or accept_surplus if the first are the right ones")
            return BadReply(
                f"the reply has {size} bytes where {self.size} were asked for; "
                "set accept_surplus if the first are the right ones"
            )
        return None


class Framing(ABC):
    #: Whether a late reply can be told from the next request's.
    has_ids = False

    def __init__(self) -> None:
        self.received = bytearray()

    @abstractmethod
    def frame(self, pending: PendingRequest) -> bytes:
        """The bytes to send. From now on, `answer` looks for their reply."""

    @abstractmethod
    def answer(self, pending: PendingRequest | None) -> bytes | None:
        """The reply's PDU, once it has been received. Raises if no valid one can come any more."""

    def exact_answer(self, pending: PendingRequest, data: bytes) -> bytes | None:
        """A shortcut for the usual case: the PDU, if `data` is a faultless reply and nothing else.

        After None, add `data` to `received`, and call `answer`.
        """
        return None

    @abstractmethod
    def timeout_error(self, pending: PendingRequest) -> Exception:
        """The error to raise when the timeout has passed without a reply."""

    def hint(self) -> str:
        """What the bytes so far suggest about a missing reply, to be added to a message."""
        return ""

    def discard(self) -> None:
        """Forgets the bytes of a connection that has ended."""
        self.received.clear()


def no_reply(pending: PendingRequest, hint: str) -> TimeoutError:
    settings = pending.settings
    return TimeoutError(
        f"no reply from unit {settings.unit_id} within {settings.timeout:g} s{hint}"
    )


@lru_cache(maxsize=4096)
def _request_counter(url: str) -> Iterator[int]:
    """It outlives a link, since a modem may deliver a late reply to the next connection."""
    return itertools.count()


class Tcp(Framing):
    """Bytes between frames, such as a modem's heartbeat, are skipped.

    Frames are taken in order and whole, so the data of one is never searched for another.
    """

    has_ids = True

    def __init__(self) -> None:
        super().__init__()
        self._counter: Iterator[int] | None = None
        self._id = b""
        self._strays = 0
        # How many bytes of the awaited reply have come, if that is not all of it.
        self._cut_short = 0
        # How many bytes were skipped since the last frame.
        self._skipped = 0

    def frame(self, pending: PendingRequest) -> bytes:
        if not self._counter:
            self._counter = _request_counter(pending.settings.url)
        self._id = (1 + next(self._counter) % _LAST_ID).to_bytes(2)
        self._strays = self._cut_short = 0
        return self._id + pending.tcp_frame

    def exact_answer(self, pending: PendingRequest, data: bytes) -> bytes | None:
        if (
            len(data) - _PDU_START - 2 == pending.size
            and data.startswith(self._id + pending.tcp_reply_start)
            and not self.received
        ):
            self._skipped = 0
            return data[_PDU_START:]
        return None

    def answer(self, pending: PendingRequest | None) -> bytes | None:
        received = self.received
        while len(received) >= _SHORTEST_START:
            header = _FRAME_START.search(received)
            if junk := header.start() if header else len(received) - _SHORTEST_START + 1:
                self._skipped += junk
                del received[:junk]
                if self._skipped > _MAX_SKIPPED:
                    self.discard()
                    raise LinkError(_NOT_TCP)
            if not header:
                break
            if len(received) < (end := 6 + (received[4] << 8 | received[5])):
                if received.startswith(self._id):
                    self._cut_short = len(received)
                break
            transaction, unit, reply = received[:2], received[6], bytes(received[_PDU_START:end])
            del received[:end]
            self._skipped = 0
            if pending and transaction == self._id:
                if fault := pending.unit_fault(unit) or pending.fault(reply):
                    raise fault
                return reply
            self._strays += 1
        return None

    def timeout_error(self, pending: PendingRequest) -> Exception:
        if self._cut_short:
            return no_reply(pending, f", only its first {self._cut_short} bytes")
        if self._strays:
            return no_reply(pending, ", only replies to other requests; try a longer timeout")
        return no_reply(pending, self.hint())

    def hint(self) -> str:
        is_frame = _FRAME_START.match(self.received)
        junk = 0 if is_frame else self._skipped + len(self.received)
        return f"; {_NOT_TCP}" if junk >= _SHORTEST_RTU_REPLY else ""

    def discard(self) -> None:
        super().discard()
        self._skipped = 0


class Udp(Tcp):
    def answer(self, pending: PendingRequest | None) -> bytes | None:
        try:
            return super().answer(pending)
        finally:
            # A frame never goes on in the next datagram.
            self._skipped += len(self.received)
            self.received.clear()
