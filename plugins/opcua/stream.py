"""A subscription on the server, with the messages that have arrived for it."""

import asyncio
from collections import deque
from dataclasses import dataclass, field
from typing import NamedTuple

from umhpy.plugin import DeviceError, LinkError
from umhpy.plugins.opcua.wire import Packed, Reader


class Message(NamedTuple):
    sequence: int
    #: When it was sent, in ticks of the server's clock.
    sent_at: int
    #: Empty in a keep-alive, whose sequence number is that of the next message.
    notifications: list[Packed]
    #: Whether the server has more waiting.
    more: bool

    @property
    def size(self) -> int:
        return 100 + sum(len(each.body) for each in self.notifications)


def read_message(reader: Reader, *, more: bool) -> Message:
    sequence, sent_at = reader.u32(), reader.i64()
    return Message(sequence, sent_at, [each for each in reader.array(reader.packed) if each], more)


@dataclass(eq=False)
class Stream:
    id: int
    #: The publishing interval that was asked for.
    wanted_interval: float
    publishing_interval: float
    keep_alive: float
    inbox: deque[Message] = field(default_factory=deque)
    #: The size of the messages in the inbox.
    waiting: int = 0
    #: Why the call of `subscribe` must end, once it has read the inbox.
    error: LinkError | DeviceError | None = None
    #: It is set when a message or an error arrives.
    arrived: asyncio.Event = field(default_factory=asyncio.Event)
    #: When it is deleted unless a call of `subscribe` takes it over. None while one has it.
    expires_at: float | None = None
    #: Whether its channel has broken since a call of `subscribe` last had it.
    was_interrupted: bool = False
    #: False once the server was seen not to be running, since its queued values may be wrong.
    is_resumable: bool = True

    def end(self, error: LinkError | DeviceError) -> None:
        self.error = error
        self.arrived.set()
