"""What the MQTT client makes of unusual and faulty packets, however they are split."""

import asyncio
from unittest import mock

import pytest

from harness.virtual_time import in_virtual_time
from umhpy.plugin import LinkError, Messages, MqttSession, Session
from umhpy.plugins.mqtt.output import MqttOutput
from umhpy.plugins.mqtt.settings import MqttSettings

CONNACK, PUBLISH, PUBACK, SUBACK, DISCONNECT = 0x20, 0x30, 0x40, 0x90, 0xE0
TOO_LARGE = 0x95


def length(number, padding=0):
    """A variable byte integer, with `padding` more bytes than it needs."""
    digits = [number >> shift & 0x7F for shift in range(0, max(number.bit_length(), 1), 7)]
    *first, last = digits + [0] * padding
    return bytes([*(digit | 0x80 for digit in first), last])


def packet(kind, body, padding=0):
    return bytes([kind]) + length(len(body), padding) + body


def sized(data):
    return len(data).to_bytes(2) + data


def properties(data):
    return length(len(data)) + data


def connected(*, v5=True, messages=0):
    session = MqttSession("c", keep_alive=10, v5=v5)
    session.exchange(packet(CONNACK, bytes(2 + v5)))
    for _ in range(messages):
        session.publish(Messages([("t", b"1", False)]))
    session.exchange(b"")
    return session


def feed(session, data, step):
    pieces = (data[at : at + step] for at in range(0, len(data), step))
    return [receipt for piece in pieces for receipt in session.exchange(piece)[1]]


@pytest.mark.parametrize("step", [1, 10**6])
@pytest.mark.parametrize("reason_size", [None, 0, 120, 130, 300])
@pytest.mark.parametrize(
    ("code", "refusals"),
    [
        (0x00, []),
        (0x10, []),
        (0x87, [(0, "not authorized", False)]),
        (0x97, [(0, "quota exceeded", False)]),
        (TOO_LARGE, [(0, "packet too large", True)]),
    ],
)
def test_a_puback_settles_its_own_message_whatever_its_id_and_length(
    code, refusals, reason_size, step
):
    extra = b"" if reason_size is None else properties(b"\x1f" + sized(b"x" * reason_size))
    # The bytes of some ids equal a reason code.
    ids = [1, 0x10, 0x87, TOO_LARGE, 256, 256 + TOO_LARGE]
    acks = b"".join(packet(PUBACK, n.to_bytes(2) + bytes([code]) + extra) for n in ids)
    assert feed(connected(messages=600), acks, step) == [(n, refusals) for n in ids]


@pytest.mark.parametrize("step", [1, 10**6])
@pytest.mark.parametrize("padding", [0, 1, 3])
def test_a_length_may_have_more_bytes_than_it_needs(padding, step):
    """MQTT 3.1.1 does not forbid it."""
    session = connected(v5=False, messages=1)
    data = packet(PUBLISH, sized(b"a/b") + b"21.5", padding) + packet(PUBACK, b"\0\1", padding)
    assert feed(session, data, step) == [(1, [])]
    assert session.inbox() == [("a/b", b"21.5", False, None, None)]


@pytest.mark.parametrize("step", [1, 10**6])
@pytest.mark.parametrize(
    ("v5", "data", "cause"),
    [
        # The id 1 is that of a message, and 2 that of a subscription.
        (True, packet(SUBACK, b"\0\1\0\1"), "a subscription that was not sent"),
        (False, packet(SUBACK, b"\0\1\1"), "a subscription that was not sent"),
        (True, packet(PUBACK, b"\0\2"), "a message that was not sent"),
        (True, packet(PUBACK, b"\0\2\0\0"), "a message that was not sent"),
        (True, packet(PUBACK, b"\0\3"), "a message that was not sent"),
        (True, packet(SUBACK, b"\0\2\0"), "a SUBACK with 0 results"),
        (False, packet(SUBACK, b"\0\2"), "a SUBACK with 0 results"),
        (False, packet(PUBACK, b"\0\1\x87"), "a PUBACK of MQTT 5"),
        (True, bytes([PUBACK]) + length(2**28 - 1), "over 128 KiB"),
        (True, packet(PUBLISH, sized(b"") + properties(b"\x23\0\1") + b"1"), "topic alias"),
        (True, packet(CONNACK, b"\0\0" + properties(b"\x27\0\0\0\0")), "size limit of 0"),
    ],
)
def test_a_faulty_packet_settles_nothing_and_ends_the_session_with_its_cause(v5, data, cause, step):
    session = connected(v5=v5, messages=1)
    session.subscribe(["a/#"])
    session.exchange(b"")
    with pytest.raises(ConnectionError, match=cause):
        feed(session, data, step)


def connected_output(receive):
    session = Session(client_id="c", last_will=("w", b"", False), receive=receive)
    output = MqttOutput(MqttSettings(type="mqtt", url="mqtt://127.0.0.1"), session)
    transport = mock.Mock(is_closing=lambda: False)
    output.connection_made(transport)
    output.data_received(packet(CONNACK, bytes(3)))
    return output, transport


@in_virtual_time
async def test_a_broker_that_keeps_sending_and_reads_nothing_is_left():
    output, transport = connected_output(lambda message: None)
    unread = []
    transport.write, transport.get_write_buffer_size = unread.append, lambda: len(unread) << 20
    watching = asyncio.create_task(output.watch())
    for _ in range(100):
        output.data_received(packet(PUBLISH | 2, sized(b"a") + b"\0\1\0" + b"1"))
        await asyncio.sleep(1)
    with pytest.raises(LinkError, match="has not read the last 64 MiB"):
        watching.result()


@pytest.mark.parametrize("ending", [packet(DISCONNECT, b"\x8b"), packet(PUBACK, b"\0\7"), b"\0\0"])
@in_virtual_time
async def test_messages_that_come_together_with_the_end_of_the_session_are_handed_on(ending):
    received = []
    output, transport = connected_output(received.append)
    output.data_received(packet(PUBLISH, sized(b"a") + b"\0" + b"1") * 2 + ending)
    await asyncio.sleep(1)
    assert transport.abort.called
    assert [(message.topic, message.payload) for message in received] == [("a", b"1")] * 2
