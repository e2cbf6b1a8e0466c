"""Messages as the chunks of a secure channel (OPC 10000-6, section 6.7.2), without security.

`crypto` has the framing that signs and encrypts.
"""

import struct
from typing import Protocol

from umhpy.plugins.opcua import wire
from umhpy.plugins.opcua.handshake import NO_SECURITY, ChannelToken
from umhpy.plugins.opcua.standard import SecurityMode

# The message's header with the channel's id, the token's id, and the sequence header.
_HEADERS = 24
_LAST_SEQUENCE = 2**32 - 1
# A sequence number may wrap around from within this distance of the end, to below it.
_WRAP = 1024


class WrongChunk(ValueError):
    """A chunk does not belong where it has arrived. Its text says why."""


class ChunkCheck:
    """Checks that each chunk is the next of its channel, and has one of the last two tokens."""

    def __init__(self) -> None:
        self.channel = self.token = self._earlier_token = 0
        self._sequence: int | None = None

    def use_token(self, token: ChannelToken) -> None:
        self.channel, self.token, self._earlier_token = token.channel, token.id, self.token

    def check_token(self, channel: int, token: int) -> None:
        if channel != self.channel or token not in (self.token, self._earlier_token):
            raise WrongChunk("the chunk is of another channel or token")

    def check_sequence(self, sequence: int) -> None:
        last, self._sequence = self._sequence, sequence
        if last is None or sequence == last + 1:
            return
        if last < _LAST_SEQUENCE - _WRAP or sequence >= _WRAP:
            raise WrongChunk(f"the chunk is out of sequence: {sequence} follows {last}")


class Framing(Protocol):
    """The state of one channel. `kind` is `OPN`, `MSG` or `CLO`."""

    mode: SecurityMode
    nonce_size: int

    def largest_body(self, chunk_size: int) -> int: ...

    def chunks(self, kind: bytes, request: int, message: bytes, chunk_size: int) -> bytes: ...

    def verified(self, chunk: bytes) -> tuple[int, bytes]:
        """The id of the chunk's request, and its body. It raises if the chunk is not right."""

    def use_token(self, token: ChannelToken, own_nonce: bytes) -> None: ...


class PlainFraming:
    mode = SecurityMode.None_
    nonce_size = 0

    def __init__(self) -> None:
        self._check = ChunkCheck()
        self._sent = 0

    def largest_body(self, chunk_size: int) -> int:
        return chunk_size - _HEADERS

    def chunks(self, kind: bytes, request: int, message: bytes, chunk_size: int) -> bytes:
        if kind == b"OPN":
            security = wire.text(NO_SECURITY) + wire.NOTHING + wire.NOTHING
        else:
            security = wire.u32(self._check.token)
        chunks, size = [], self.largest_body(chunk_size)
        for at in range(0, len(message), size):
            self._sent = self._sent % _LAST_SEQUENCE + 1
            rest = security + struct.pack("<II", self._sent, request) + message[at : at + size]
            flag = b"C" if at + size < len(message) else b"F"
            header = struct.pack("<II", 12 + len(rest), self._check.channel)
            chunks.append(kind + flag + header + rest)
        return b"".join(chunks)

    def verified(self, chunk: bytes) -> tuple[int, bytes]:
        reader = wire.Reader(chunk, at=8)
        channel = reader.u32()
        if chunk.startswith(b"OPN"):
            policy, _, _ = reader.text(), reader.blob(), reader.blob()
            if policy != NO_SECURITY:
                raise WrongChunk("the chunk has another security policy")
        else:
            self._check.check_token(channel, reader.u32())
        self._check.check_sequence(reader.u32())
        return reader.u32(), chunk[reader.at :]

    def use_token(self, token: ChannelToken, own_nonce: bytes) -> None:
        self._check.use_token(token)
