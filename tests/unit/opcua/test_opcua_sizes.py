"""However large a reply is, the event loop decodes only a slice of it at a time."""

import asyncio
import itertools
import random
import struct
import threading

import pytest

from umhpy.plugin import TagError
from umhpy.plugins.opcua import wire
from umhpy.plugins.opcua.channel import SecureChannel
from umhpy.plugins.opcua.framing import PlainFraming
from umhpy.plugins.opcua.layouts import DataType, Field
from umhpy.plugins.opcua.members import Members, large_members
from umhpy.plugins.opcua.slices import read_slice
from umhpy.plugins.opcua.wire import Oversized, Reader, TooLarge

BYTE, DOUBLE, STRING, BYTE_STRING, NODE_ID = 3, 11, 12, 15, 17
SEVEN = bytes([1, BYTE, 7])
READ_REPLY = wire.short_node(634) + bytes(24)


def array_value(kind, element, count):
    return bytes([1, 0x80 | kind]) + wire.u32(count) + element * count


def read_all(data, count):
    """The slices of values, and how many values were decoded outside the event loop's thread."""
    in_threads = []

    def value(reader):
        found = reader.data_value()[0]
        in_threads.append(threading.current_thread() is not threading.main_thread())
        return found

    async def read():
        reader, slices = Reader(data), []
        while (done := sum(map(len, slices))) < count:
            slices.append(await read_slice(reader, count - done, value))
        assert reader.at == len(data)
        return slices

    return asyncio.run(read()), sum(in_threads)


def test_an_array_of_numbers_past_the_limit_is_skipped_by_its_length():
    [[refused, after]], in_threads = read_all(array_value(DOUBLE, bytes(8), 500_000) + SEVEN, 2)
    assert isinstance(refused, Oversized)
    assert (after, in_threads) == (7, 0)


def test_an_array_of_texts_past_the_limit_is_refused_before_its_first_element():
    # Decoding the first would raise another error, as it is longer than the message.
    with pytest.raises(TooLarge):
        read_all(array_value(STRING, wire.u32(2**30), 100_001), 1)


def test_many_arrays_in_one_reply_are_decoded_in_slices():
    slices, in_threads = read_all(array_value(STRING, wire.blob(b"a"), 2000) * 30, 30)
    assert all(sum(map(len, values)) <= wire.SLICE for values in slices)
    assert [value for values in slices for value in values] == [["a"] * 2000] * 30
    assert in_threads == 0


def test_one_long_array_is_decoded_in_a_thread():
    slices, in_threads = read_all(SEVEN + array_value(STRING, wire.blob(b"a"), 9000) + SEVEN, 3)
    assert (slices, in_threads) == ([[7], [["a"] * 9000], [7]], 1)


def test_arrays_in_an_array_count_together():
    inner = array_value(STRING, wire.blob(b""), 400)[1:]
    with pytest.raises(TooLarge):
        read_all(array_value(wire.VARIANT, inner, 400), 1)


@pytest.mark.parametrize("kind", [STRING, BYTE_STRING])
def test_a_huge_text_is_skipped(kind):
    [[refused, after]], _ = read_all(bytes([1, kind]) + wire.blob(bytes(10**7)) + SEVEN, 2)
    assert isinstance(refused, TagError)
    assert after == 7


def test_a_huge_node_id_is_refused():
    with pytest.raises(TooLarge):
        read_all(bytes([1, NODE_ID]) + wire.node("a" * 10_000, 1), 1)


def doubling(levels):
    """A structure of no bytes at all, with 2 ** levels empty structures in it."""
    layout = DataType("Empty", wire.STRUCTURE, fields=[])
    for _ in range(levels):
        fields = [Field(name, layout, -1, False, False) for name in "ab"]
        layout = DataType("Pair", wire.STRUCTURE, fields=fields)
    return wire.Packed(wire.node(1), b""), {wire.node(1): layout}


def deep(levels):
    value = [1]
    for _ in range(levels):
        value = [value]
    return value, {}


@pytest.mark.parametrize(("value", "layouts"), [doubling(60), deep(200)], ids=["wide", "deep"])
def test_a_small_value_that_expands_without_end_is_refused(value, layouts):
    with pytest.raises(TooLarge):
        Members(value, layouts)
    [refused] = asyncio.run(large_members(value, layouts)).values.values()
    assert isinstance(refused, Oversized)


class Socket:
    def is_closing(self):
        return False

    def write(self, data): ...


def test_a_reply_past_the_size_limit_fails_only_its_request():
    numbers = iter(range(1, 1000))

    def chunk(kind, request, body):
        header = struct.pack("<5I", 24 + len(body), 0, 0, next(numbers), request)
        return b"MSG" + kind + header + body

    async def ask_twice():
        channel, replies = SecureChannel(PlainFraming()), []
        channel.connection_made(Socket())
        channel._is_open = True
        for _ in range(2):
            channel.post("Read", b"", wire.NULL, replies.append)
        for _ in range(300):
            channel.data_received(chunk(b"C", 1, bytes(60_000)))
        channel.data_received(chunk(b"F", 1, b"") + chunk(b"F", 2, READ_REPLY + b"!"))
        return replies

    too_large, good = asyncio.run(ask_twice())
    assert too_large.name == "BadResponseTooLarge"
    assert good.take(1) == b"!"


def test_the_quick_decoding_of_changes_equals_the_general_one():
    dice, encoded = random.Random(1), []
    sizes = {1: 1, 2: 1, 3: 1, 4: 2, 5: 2, 6: 4, 7: 4, 8: 8, 9: 8, 10: 4, 11: 8, 13: 8}
    for mask, (kind, size) in itertools.product(range(64), sizes.items()):
        ticks = dice.choice([0, -1, 116_444_736_000_000_000, 133 * 10**15, 2**63 - 1])
        fields = {
            1: bytes([kind]) + dice.randbytes(size),
            2: dice.choice([bytes(4), dice.randbytes(4)]),
            4: struct.pack("<q", ticks),
            8: bytes(8),
            16: bytes(2),
            32: bytes(2),
        }
        present = b"".join(field for bit, field in fields.items() if mask & bit)
        encoded.append(dice.randbytes(4) + bytes([mask]) + present)
    quick, general = Reader(b"".join(encoded)), Reader(b"".join(encoded))
    # Compared as text, since NaN equals nothing and True equals 1.
    assert repr(quick.changes(len(encoded))) == repr([general.change() for _ in encoded])
    assert quick.at == general.at == len(quick.data)
