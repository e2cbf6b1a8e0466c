"""One request at a time on one link, with the pauses that the line needs.

Many devices close the socket after a reply or when it is idle. That is no failure: the client
connects again for the next request. A read that the closing has cut off is sent once more, and a
write never is.
"""

import asyncio
import contextlib
import struct
from collections.abc import Callable

from umhpy.plugin import LinkError, RequestTimer, TagError
from umhpy.plugins.modbus.exceptions import ExceptionResponse
from umhpy.plugins.modbus.framing import EXCEPTION, Framing, PendingRequest, Tcp, Udp
from umhpy.plugins.modbus.location import Span
from umhpy.plugins.modbus.port import Port
from umhpy.plugins.modbus.settings import ModbusSettings

_READ_FUNCTIONS = {"coil": 1, "discrete": 2, "holding": 3, "input": 4}
_REQUEST_SIZE = 5
# This is room for a few of the longest frames. Older bytes cannot belong to the reply.
_MAX_RECEIVED = 2048
# After one unit's timeout the others wait only this long, since a reply names its unit.
_BUS_QUIET = 0.05
# How long a device that is expected to close the socket gets to do so, before it is asked again.
_CLOSE_WAIT = 0.1
# A device with a single socket needs a moment before it listens again.
_RECONNECT_PAUSES = (0.01, 0.04, 0.15)

#: The PDU that answers a request.
Reply = asyncio.Future[bytes]
OnReply = Callable[[bytes | Reply], None]

# Until when a unit on a line may still send a late reply. It outlives a reopened link.
_late_until: dict[tuple[str, int], float] = {}


def framing_for(settings: ModbusSettings) -> type[Framing]:
    if settings.framing == "tcp":
        return Udp if settings.is_udp else Tcp
    from umhpy.plugins.modbus import serial_framing

    return serial_framing.Rtu if settings.framing == "rtu" else serial_framing.Ascii


def read_request(settings: ModbusSettings, span: Span) -> PendingRequest:
    """`settings` are those of the device that is asked."""
    pdu = struct.pack(">BHH", _READ_FUNCTIONS[span.table], span.start, span.end - span.start)
    on_line = time_on_line(settings, span) if settings.is_serial else 0
    return PendingRequest(settings, pdu, span.size, on_line)


def time_on_line(settings: ModbusSettings, span: Span) -> float:
    """How long a request and its reply occupy the link, without the device's own delay."""
    return (
        settings.wire_time(_REQUEST_SIZE) + settings.wire_time(2 + span.size) + 2 * settings.silence
    )


def longest_wait(settings: ModbusSettings, span: Span) -> float:
    """An upper bound on how long `ModbusClient.ask` takes."""
    pauses = settings.pause_after_connect + _BUS_QUIET
    if settings.framing != "tcp":
        pauses += _quiet_period(settings)
    tries = 2 if settings.is_udp else 1
    return pauses + tries * settings.timeout + time_on_line(settings, span)


def _quiet_period(settings: ModbusSettings) -> float:
    return settings.timeout if settings.quiet_period is None else settings.quiet_period


class ModbusClient:
    def __init__(self, settings: ModbusSettings) -> None:
        self._settings = settings
        self._silence = settings.silence
        self._loop = asyncio.get_running_loop()
        self._port = Port(self._received, self._lost)
        self._framing = framing_for(settings)()
        self._timer = RequestTimer(self._time_out)
        self._asked: tuple[PendingRequest, Reply] | None = None
        # The request of `begin`. It becomes `_asked` unless its reply is faultless.
        self._begun: tuple[PendingRequest, OnReply] | None = None
        self._error: Exception | None = None
        self._free_at = 0.0
        # A TCP connection is opened again only to a device that has answered on this link.
        self._may_reconnect = False
        self._is_tcp = not (settings.is_serial or settings.is_udp)
        self._has_ended = asyncio.Event()
        # The replies on this connection, and on the last one that the device has closed.
        self._replies = 0
        self._closes_after: int | None = None

    async def open(self) -> None:
        await self._port.open(self._settings)
        self._free_at = self._loop.time() + self._settings.pause_after_connect

    def close(self) -> None:
        self._may_reconnect = False
        self._port.close()

    async def read(self, settings: ModbusSettings, span: Span) -> bytes:
        return await self.ask(read_request(settings, span))

    def begin(self, pending: PendingRequest, on_reply: OnReply) -> bool:
        """Sends a read request, unless it would have to wait for that and so returns False.

        `on_reply` gets the data bytes of a faultless reply, or else a `Reply` to pass to `ask`.
        """
        if (
            self._error
            or not self._framing.has_ids
            or self._replies == self._closes_after
            or self._loop.time() < self._free_at
        ):
            return False
        self._port.write(self._framing.frame(pending))
        self._asked, self._begun = None, (pending, on_reply)
        self._timer.start(pending.timeout)
        return True

    async def ask(self, pending: PendingRequest, reply: Reply | None = None) -> bytes:
        """Sends a read request, unless `begin` has, and returns the data bytes of the reply."""
        if not reply:
            if self._replies == self._closes_after:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._has_ended.wait(), _CLOSE_WAIT)
            if self._error and self._may_reconnect:
                await self._reconnect()
        try:
            return (await self._exchange(pending, reply))[2:]
        except TimeoutError:
            # Nothing but the client repeats a lost datagram.
            if not pending.settings.is_udp:
                raise
        except (LinkError, OSError):
            if not (self._may_reconnect and self._replies):
                raise
            await self._reconnect()
        return (await self._exchange(pending))[2:]

    async def write(self, settings: ModbusSettings, pdu: bytes, expires_at: float) -> None:
        # On a socket that the device is about to close, the outcome would be unknown.
        if self._may_reconnect and (self._error or self._replies == self._closes_after):
            await self._reconnect()
        await self._wait_for_quiet(settings)
        if self._loop.time() >= expires_at:
            raise TagError("it expired while the device was being waited for, and was not sent")
        on_line = settings.wire_time(len(pdu)) + settings.wire_time(_REQUEST_SIZE + 2)
        await self._exchange(PendingRequest(settings, pdu, None, on_line))

    async def _reconnect(self) -> None:
        for pause in (*_RECONNECT_PAUSES, None):
            self._port.abandon()
            self._port = Port(self._received, self._lost)
            self._framing.discard()
            self._error, self._replies = None, 0
            self._has_ended.clear()
            try:
                await self.open()
            except BaseException as error:
                # If this call is cancelled, the next request connects.
                self._error = LinkError("it closed the connection")
                if pause is None or not isinstance(error, ConnectionError):
                    raise
                await asyncio.sleep(pause)
            else:
                return

    async def _exchange(self, pending: PendingRequest, reply: Reply | None = None) -> bytes:
        loop, framing = self._loop, self._framing
        if not reply:
            self._begun = None
            if not framing.has_ids or loop.time() < self._free_at:
                await self._wait_for_quiet(pending.settings)
            if self._error:
                raise self._error
            reply = loop.create_future()
            self._port.write(framing.frame(pending))
            self._asked = pending, reply
            self._timer.start(pending.timeout)
        try:
            pdu = await reply
        except BaseException:
            if not framing.has_ids:
                self._expect_late_reply(pending.settings)
            raise
        finally:
            self._timer.stop()
            self._asked = None
        if pdu[0] & EXCEPTION:
            raise ExceptionResponse(pdu[1])
        return pdu

    async def _wait_for_quiet(self, settings: ModbusSettings) -> None:
        now, endpoint = self._loop.time(), settings.endpoint
        for key in [key for key, until in _late_until.items() if until <= now]:
            del _late_until[key]
        late = [
            until
            for (line, unit), until in _late_until.items()
            if line == endpoint and (unit == settings.unit_id or settings.accept_any_unit)
        ]
        # Each byte that arrives makes `_free_at` later.
        while (wait := max([self._free_at, *late]) - self._loop.time()) > 0:  # noqa: ASYNC110
            await asyncio.sleep(wait + 0.001)

    def _expect_late_reply(self, settings: ModbusSettings) -> None:
        now = self._loop.time()
        self._free_at = max(self._free_at, now + _BUS_QUIET)
        _late_until[settings.endpoint, settings.unit_id] = now + _quiet_period(settings)

    def _received(self, data: bytes) -> None:
        framing = self._framing
        if self._silence:
            self._free_at = max(self._free_at, self._loop.time() + self._silence)
        if begun := self._begun:
            if pdu := framing.exact_answer(begun[0], data):
                self._begun, self._may_reconnect = None, self._is_tcp
                self._replies += 1
                self._timer.stop()
                begun[1](pdu[2:])
                return
            self._hand_over()
        pending, reply = self._asked or (None, None)
        try:
            if not (pdu := framing.exact_answer(pending, data) if pending else None):
                framing.received += data
                if not framing.has_ids:
                    del framing.received[:-_MAX_RECEIVED]
                pdu = framing.answer(pending)
            if pdu and reply and not reply.done():
                self._asked, self._may_reconnect = None, self._is_tcp
                self._replies += 1
                reply.set_result(pdu)
        except LinkError as error:
            self._lost(error)
            self.close()
        except Exception as error:
            self._replies += 1
            self._fail(error)

    def _hand_over(self) -> None:
        """Lets the request of `begin`, if there is one, go on as if `ask` had sent it."""
        if begun := self._begun:
            reply: Reply = self._loop.create_future()
            # The poll may be cancelled before it gets to `ask`, and asyncio would log the error.
            reply.add_done_callback(lambda _: reply.cancelled() or reply.exception())
            self._begun, self._asked = None, (begun[0], reply)
            begun[1](reply)

    def _time_out(self) -> None:
        self._hand_over()
        if self._asked:
            self._fail(self._framing.timeout_error(self._asked[0]))

    def _lost(self, error: Exception) -> None:
        self._hand_over()
        if not self._error:
            hint = "" if self._may_reconnect else self._framing.hint()
            # A timeout of the socket means that the link is dead, not that a device is silent.
            if isinstance(error, TimeoutError):
                error = LinkError("timed out")
            elif hint and isinstance(error, LinkError):
                error = LinkError(f"{error}{hint}")
            self._error, self._closes_after = error, self._replies or self._closes_after
            self._has_ended.set()
        self._fail(self._error)

    def _fail(self, error: Exception) -> None:
        if self._asked and not self._asked[1].done():
            self._asked[1].set_exception(error)
        self._asked = None
