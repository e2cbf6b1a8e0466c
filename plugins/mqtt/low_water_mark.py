"""Reading many acknowledgements at once, by raising the socket's receive low-water mark.

By default mosquitto allows 20 messages in flight, and acknowledges each in a packet of its own.
Waking up for each packet costs several times as much as all other work on a value. So while
messages are queued, or many are in flight, SO_RCVLOWAT makes the socket readable only when most
of them are acknowledged. At other times the mark is 1, since it would delay write requests too.
"""

import asyncio
import contextlib
import socket

from umhpy.plugin import MqttSession

_ACK_BYTES = 4
# Each acknowledgement is a TCP segment, and many hundreds of unread ones stall the connection.
_MAX_UNREAD_ACKS = 100
# A broker with Nagle's algorithm sends one acknowledgement and then waits for the client, and a
# distant broker is slowed by any delay. Both show as a pause, which turns the mark off for a while.
_MAX_PAUSE = 0.005
_DISABLED_FOR = 0.1
# A burst that lasts longer than this is a backlog. The mark is then three quarters of the
# acknowledgements, so that the broker still has work while the gateway sends more.
_MAX_BURST = 1.0


class LowWaterMark:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._mark = 1
        self._was_active = False
        self._has_timer = self._in_burst = False
        self._disabled_until = self._burst_began = 0.0

    def update(self, transport: asyncio.Transport, session: MqttSession) -> None:
        """Call it after each exchange with the broker."""
        acks = session.in_flight if session.in_flight > _MAX_UNREAD_ACKS else session.blocked_on
        self._was_active, now = True, self._loop.time()
        if not self._in_burst:
            self._burst_began = now
        self._in_burst = bool(acks)
        enough = acks if now - self._burst_began < _MAX_BURST else acks * 3 // 4
        mark = max(min(enough, _MAX_UNREAD_ACKS) * _ACK_BYTES, 1)
        if mark != self._mark and now >= self._disabled_until:
            self._set(transport, mark)
            if not self._has_timer:
                self._check_for_pause(transport)

    def _check_for_pause(self, transport: asyncio.Transport) -> None:
        if self._mark > 1 and not self._was_active:
            self._disabled_until = self._loop.time() + _DISABLED_FOR
            self._set(transport, 1)
        self._was_active, self._has_timer = False, self._mark > 1
        if self._has_timer:
            self._loop.call_later(_MAX_PAUSE, self._check_for_pause, transport)

    def _set(self, transport: asyncio.Transport, mark: int) -> None:
        self._mark = mark
        with contextlib.suppress(OSError):
            if not transport.is_closing():
                raw = transport.get_extra_info("socket")
                raw.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, mark)
