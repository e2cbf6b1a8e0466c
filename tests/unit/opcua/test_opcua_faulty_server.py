"""A faulty server gives no wrong value, loses none uncounted, and its fault is named."""

import asyncio
import contextlib
import math
import random
import struct
from dataclasses import replace

import pytest
from scripted_server import Server, connected, subscribed, tags

from harness.virtual_time import in_virtual_time
from umhpy.plugin import DeviceError, LinkError
from umhpy.plugins.opcua import wire, writer
from umhpy.plugins.opcua.standard import StatusCodes

# Where the request's handle is in the body of a reply.
HANDLE = slice(12, 16)


async def read(client, name):
    return (await client.read(tags(name)))[name].value


def write(client):
    return writer.write(client._services, wire.node("a", 1), wire.INT32, 5)


@in_virtual_time
async def test_replies_may_come_in_chunks_of_any_size_split_at_any_byte():
    server, dice = Server(), random.Random(1)

    def in_pieces(reply):
        size = dice.choice([1, 7, 1000]) if reply.kind == b"MSG" else 1000
        parts = [reply.body[at : at + size] for at in range(0, len(reply.body), size)]
        data = b"".join(server.chunk(replace(reply, body=part), b"C") for part in parts)
        data += server.chunk(replace(reply, body=b""))
        step = dice.choice([1, 5, 10**6])
        for at in range(0, len(data), step):
            server.deliver(data[at : at + step])

    server.answer = in_pieces
    async with connected(server) as client:
        for _ in range(10):
            assert await asyncio.gather(read(client, "a"), read(client, "b")) == [1, 2]


@pytest.mark.parametrize("has_handles", [True, False])
@in_virtual_time
async def test_replies_may_be_late_repeated_or_without_a_handle(has_handles):
    server, held = Server(), []

    def twice(reply):
        body = bytearray(reply.body)
        body[HANDLE] = body[HANDLE] if has_handles else bytes(4)
        for each in [*held, *[replace(reply, body=bytes(body))] * 2]:
            server.send(each)

    async with connected(server) as client:
        server.answer = held.append
        with pytest.raises(TimeoutError):
            await read(client, "a")
        server.answer = twice
        assert [await read(client, "b"), await read(client, "a")] == [2, 1]


@pytest.mark.parametrize("other", ["read", "write"])
@in_virtual_time
async def test_a_reply_under_the_id_of_another_request_answers_neither(other):
    server, held = Server(), []
    async with connected(server) as client:
        server.answer = held.append
        calls = read(client, "a"), read(client, "b") if other == "read" else write(client)
        results = asyncio.gather(*calls, return_exceptions=True)
        await asyncio.sleep(0.01)
        for reply, wrong in zip(held, reversed(held), strict=True):
            server.send(replace(reply, request=wrong.request))
        for error in await results:
            assert isinstance(error, LinkError)
            assert "the reply to another request" in str(error)


@pytest.mark.parametrize("kind", [397, 634, 829], ids=["ServiceFault", "Read", "Publish"])
@in_virtual_time
async def test_a_good_reply_of_another_service_does_not_accept_a_write(kind):
    server = Server()
    async with connected(server) as client:
        server.answer = lambda r: server.send(replace(r, body=wire.short_node(kind) + r.body[4:]))
        with pytest.raises(LinkError, match="answered Write with another service"):
            await write(client)


def error_chunk(reason):
    return b"ERRF" + struct.pack("<II", 12 + len(reason), StatusCodes.BadUnexpectedError) + reason


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda s, r: s.chunk(r, channel=9), "another channel or token"),
        (lambda s, r: s.chunk(r, token=9), "another channel or token"),
        (lambda s, r: s.chunk(r, step=2), "out of sequence"),
        (lambda s, r: s.chunk(r, step=0), "out of sequence"),
        (lambda s, r: s.chunk(r, b"X"), "does not continue the message"),
        (lambda s, r: s.chunk(r, b"C") + s.chunk(replace(r, request=1)), "does not continue"),
        (lambda s, r: s.chunk(replace(r, body=r.body[:10])), "malformed message"),
        (lambda s, r: s.chunk(replace(r, body=bytes(70_000))), "70,024 bytes"),
        (lambda s, r: s.chunk(replace(r, kind=b"OPN")), "answered Read with another service"),
        (lambda s, r: s.chunk(r)[3:], "bytes that are no OPC UA message"),
        (lambda s, r: b"ACKF" + wire.u32(28) + bytes(20), "acknowledged the connection twice"),
        (lambda s, r: error_chunk(wire.text("No licence")), r"BadUnexpectedError \(No licence\)"),
        (lambda s, r: error_chunk(wire.NOTHING), "with BadUnexpectedError$"),
        (lambda s, r: error_chunk(b""), "with BadUnexpectedError$"),
    ],
)
@in_virtual_time
async def test_a_faulty_chunk_ends_the_channel_with_its_cause(fault, cause):
    server = Server()
    async with connected(server) as client:
        server.answer = lambda reply: server.deliver(fault(server, reply))
        with pytest.raises(LinkError, match=cause):
            await read(client, "a")


@pytest.mark.parametrize("speaks_first", [True, False])
@in_virtual_time
async def test_a_server_of_another_protocol_is_named_whoever_speaks_first(speaks_first):
    greeting = b"SSH-2.0-OpenSSH_9.2\r\n"

    class Other(Server):
        async def connect(self, factory, *_):
            await super().connect(factory)
            if speaks_first:
                self._protocol.data_received(greeting)

        def write(self, data):
            self.deliver(greeting)

    with pytest.raises(LinkError, match="is not OPC UA"):
        async with connected(Other()):
            pass


@pytest.mark.parametrize(
    "service", ["OpenSecureChannel", "GetEndpoints", "CreateSession", "ActivateSession", "Read"]
)
@in_virtual_time
async def test_a_reply_that_is_cut_short_never_makes_the_driver_fail_unexpectedly(service):
    errors = []
    for size in range(22, 60, 4):
        server = Server()
        server.answer = lambda r, server=server, size=size: server.send(
            replace(r, body=r.body[:size]) if r.service == service else r
        )
        try:
            async with connected(server):
                pass
        except (LinkError, DeviceError) as error:
            errors.append(str(error))
    assert errors
    assert all("malformed" in error for error in errors)


@pytest.mark.parametrize("session_ms", [0.0, math.nan, 2e4, 1e12, math.inf])
@pytest.mark.parametrize("token_ms", [300, 10_000])
@in_virtual_time
async def test_the_token_is_renewed_in_time_whatever_lifetimes_are_granted(token_ms, session_ms):
    server = Server()
    server.token_ms, server.session_ms = token_ms, session_ms
    async with connected(server) as client:
        for _ in range(3):
            token = server.token
            await asyncio.sleep(token_ms / 1000)
            assert token < server.token <= token + 2
            assert await read(client, "a") == 1


@in_virtual_time
async def test_a_renewal_that_gives_no_token_ends_the_channel_and_is_not_repeated():
    server = Server()
    server.token_ms = 1000

    def as_message(reply):
        server.token = 2
        if server.asked.count("OpenSecureChannel") < 10:
            server.send(replace(reply, kind=b"MSG"))

    async with connected(server) as client:
        server.answer = as_message
        server.asked.clear()
        await asyncio.sleep(2)
        assert server.asked == ["OpenSecureChannel"]
        with pytest.raises(LinkError, match="answered OpenSecureChannel with another service"):
            await read(client, "a")


@in_virtual_time
async def test_requests_that_are_never_answered_do_not_pile_up(monkeypatch):
    monkeypatch.setattr("umhpy.plugins.opcua.channel._MOST_UNANSWERED", 20)
    server = Server()

    async def write_often(client):
        for _ in range(30):
            with contextlib.suppress(TimeoutError):
                await write(client)

    async with connected(server) as client:
        server.answer = lambda reply: reply.service == "Write" or server.send(reply)
        with pytest.raises(LinkError, match="has left 20 requests unanswered"):
            await write_often(client)


@pytest.mark.parametrize(
    ("messages", "values", "dropped"),
    [
        # Each message is a sequence number, its time in seconds, and the value or None.
        pytest.param([(1, 1, 10), (2, 2, 20), (1, 1, 10)], [10, 20], 0, id="repeated"),
        pytest.param([(1, 1, 10), (2, 1, 20), (1, 1, 10)], [10, 20], 0, id="repeated at once"),
        pytest.param([(1, 1, 10), (3, 3, 30), (2, 2, 20)], [10, 30], 1, id="overtaken"),
        pytest.param([(2, 2, 20), (3, 3, 30)], [20, 30], 1, id="first is lost"),
        pytest.param([(2, 2, 20), (1, 1, 10)], [20], 1, id="first is overtaken"),
        pytest.param([(1, 1, 10), (1, 2, 20), (1, 3, 10)], [10, 20, 10], 0, id="never counts"),
        pytest.param([(0, 1, 10), (1, 2, 20), (2, 3, 30)], [10, 20, 30], 0, id="counts from 0"),
        pytest.param([(1, 5, 10), (2, 1, 20)], [10, 20], 0, id="clock is set back"),
        pytest.param(
            [(1, 1, 10), (2, 2, 20), (3, 3, 30), (1, 4, 40), (3, 6, 60)],
            [10, 20, 30, 40, 60],
            1,
            id="counts again from 1, and loses one",
        ),
        pytest.param(
            [(1, 1, 10), (3, 2, None), (2, 3, 20)], [10, 20], 1, id="keep-alive is one ahead"
        ),
    ],
)
@in_virtual_time
async def test_an_old_message_never_replaces_a_newer_value_and_a_lost_one_is_counted(
    messages, values, dropped
):
    server = Server()
    async with subscribed(server, "a") as sink:
        for sequence, sent_at, value in messages:
            await server.publish(sequence, sent_at, **({"a": value} if value else {}))
    assert (sink.values, sink.dropped) == ([("a", value) for value in values], dropped)
    assert isinstance(sink.error, asyncio.CancelledError)


def replacing(server, old, new):
    server.answer = lambda reply: server.send(replace(reply, body=reply.body.replace(old, new)))


@in_virtual_time
async def test_a_value_of_the_wrong_size_does_not_give_its_bytes_to_the_next_tag():
    server = Server()
    server.values = {"a": 0x0706_0100_0000_0000, "b": 2}
    async with connected(server) as client:
        # It says Int32, and has the bytes of an Int64.
        replacing(server, b"\x08" + bytes(5) + b"\x01", b"\x06" + bytes(5) + b"\x01")
        with pytest.raises(LinkError, match="reply to Read is malformed"):
            await client.read(tags("a", "b"))


@pytest.mark.parametrize("count", [-1, 0, 1, 3])
@in_virtual_time
async def test_a_wrong_number_of_changes_ends_the_subscription(count):
    server = Server()
    async with subscribed(server, "a", "b") as sink:
        first = wire.u32(server.handles["a"])
        replacing(server, wire.u32(2) + first + b"\x03", struct.pack("<i", count) + first + b"\x03")
        await server.publish(1, 1, a=10, b=20)
    assert (sink.values, str(sink.error)) == ([], "the server sent a malformed notification")


@pytest.mark.parametrize(("kind", "dropped"), [(809, 1), (916, 0)], ids=["unknown", "events"])
@in_virtual_time
async def test_a_notification_of_an_unknown_kind_is_counted_as_lost(kind, dropped):
    server = Server()
    async with subscribed(server, "a") as sink:
        replacing(server, wire.short_node(811), wire.short_node(kind))
        await server.publish(1, 1, a=10)
    assert (sink.values, sink.dropped) == ([], dropped)


@pytest.mark.parametrize("kind", range(26, 32))
def test_a_value_of_a_type_that_is_not_assigned_yet_is_a_byte_string(kind):
    """OPC 10000-6, section 5.2.2.16. Failing would take all other tags of the session along."""
    assert wire.Reader(bytes([kind]) + wire.blob(b"abc")).variant() == "YWJj"
