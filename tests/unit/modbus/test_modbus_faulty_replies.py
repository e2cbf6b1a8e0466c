"""Modbus TCP and UDP replies that are split, joined, repeated, late or cut short."""

import random
import struct

import pytest

from umhpy.plugins.modbus.framing import PendingRequest, Tcp, Udp
from umhpy.plugins.modbus.settings import ModbusSettings

REQUEST = PendingRequest(ModbusSettings(url="tcp://127.0.0.1"), b"\x03\0\0\0\x06", 12)


def reply_to(frame, data):
    return frame[:4] + struct.pack(">HBBB", 3 + len(data), 1, 3, len(data)) + data


def receive(framing, data, pending=REQUEST):
    """As the client does."""
    if pending and (pdu := framing.exact_answer(pending, data)):
        return pdu
    framing.received += data
    return framing.answer(pending)


def test_each_request_gets_its_own_data_among_late_and_repeated_replies():
    dice, framing, replies, unsent = random.Random(1), Tcp(), [], b""
    for _ in range(1000):
        frame = framing.frame(REQUEST)
        # The data of a late reply may look like the awaited one.
        stray = reply_to(replies[-1], reply_to(frame, bytes(12))) if replies else b""
        replies = [*replies[-3:], reply_to(frame, data := dice.randbytes(12))]
        others = [stray, b"ping", *replies[:-1]]
        before = dice.choices(others, k=dice.randrange(3))
        unsent += b"".join([*before, *[replies[-1]] * dice.choice([1, 1, 2])])
        pdu = None
        while not pdu:
            assert unsent
            size = dice.choice([1, 2, 9, 21, 1000])
            pdu, unsent = receive(framing, unsent[:size]), unsent[size:]
        assert pdu[2:] == data


@pytest.mark.parametrize("kind", [Tcp, Udp])
@pytest.mark.parametrize("size", range(8, 21))
def test_a_reply_that_is_cut_short_is_named_and_gives_no_data_to_a_later_request(kind, size):
    framing = kind()
    assert receive(framing, reply_to(framing.frame(REQUEST), b"a" * 12)[:size]) is None
    assert str(framing.timeout_error(REQUEST)).endswith(f"only its first {size} bytes")
    pdus = [receive(framing, reply_to(framing.frame(REQUEST), b"b" * 12)) for _ in range(2)]
    assert pdus[0] in (None, pdus[1])
    assert pdus[1][2:] == b"b" * 12
