"""A socket or a serial port, behind one interface for sending and receiving bytes."""

import asyncio
import contextlib
import errno
import os
import termios
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from umhpy.plugin import LinkError
from umhpy.plugins.modbus.settings import ModbusSettings

if TYPE_CHECKING:
    import serial

_SERIAL_HINTS = {
    errno.ENOENT: "there is no such serial port; is the adapter plugged in?",
    errno.EACCES: "permission denied; the gateway's user needs the port's group, often dialout",
    errno.EAGAIN: "another program, or a bridge that names it by another path, has it open",
}


class Port(asyncio.Protocol, asyncio.DatagramProtocol):
    def __init__(
        self, on_data: Callable[[bytes], None], on_lost: Callable[[Exception], None]
    ) -> None:
        self._on_data = on_data
        self._on_lost = on_lost
        self._loop = asyncio.get_running_loop()
        self._socket: asyncio.Transport | None = None
        self._datagrams: asyncio.DatagramTransport | None = None
        self._serial: serial.Serial | None = None

    async def open(self, settings: ModbusSettings) -> None:
        if settings.is_serial:
            self._serial = await asyncio.to_thread(_open_serial, settings)
            self._loop.add_reader(self._serial.fileno(), self._read_serial, self._serial.fileno())
            return
        url = urlsplit(settings.url)
        peer = url.hostname or "", url.port or 0
        if settings.is_udp:
            # A connected socket takes datagrams from that peer only.
            self._datagrams, _ = await self._loop.create_datagram_endpoint(
                lambda: self, remote_addr=peer
            )
        else:
            self._socket, _ = await self._loop.create_connection(lambda: self, *peer)

    def write(self, data: bytes) -> None:
        if self._socket:
            # If it is closing, `connection_lost` is about to be called.
            if not self._socket.is_closing():
                self._socket.write(data)
        elif self._datagrams:
            self._datagrams.sendto(data)
        elif not self._serial or os.write(self._serial.fileno(), data) < len(data):
            raise LinkError("it takes no more data")

    def close(self) -> None:
        if transport := self._socket or self._datagrams:
            transport.abort()
        if port := self._serial:
            self._serial = None
            self._loop.remove_reader(port.fileno())
            # Otherwise closing waits for bytes that a stuck adapter will never send.
            with contextlib.suppress(OSError, termios.error):
                if not _is_virtual(port.port or ""):
                    port.reset_output_buffer()
            port.close()

    def abandon(self) -> None:
        """Closes it without calling back, as another port takes its place."""
        self._on_lost = lambda error: None
        self.close()

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def datagram_received(self, data: bytes, addr: object) -> None:
        self._on_data(data)

    def error_received(self, exc: Exception) -> None:
        self._on_lost(exc)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_lost(exc or LinkError("it closed the connection"))

    def _read_serial(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, 4096)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if data:
            self._on_data(data)
        else:
            self.close()
            self._on_lost(LinkError("the serial port has gone"))


def _is_virtual(path: str) -> bool:
    return Path(path).resolve().is_relative_to("/dev/pts")


def _open_serial(settings: ModbusSettings) -> "serial.Serial":
    import serial

    # A pseudo-terminal, as socat makes, has no wire, and refuses parity and 7 bits.
    virtual = _is_virtual(settings.endpoint)
    try:
        # Any other file is reported as missing, so that a config cannot probe for files.
        if not Path(settings.endpoint).is_char_device():
            raise FileNotFoundError(errno.ENOENT, "no serial port")
        return serial.Serial(
            settings.endpoint,
            baudrate=settings.baud,
            bytesize=8 if virtual else settings.character_bits,
            parity="N" if virtual else settings.parity[0].upper(),
            stopbits=settings.stop_bits,
            timeout=0,
            exclusive=True,
        )
    except (OSError, ValueError, termios.error) as error:
        hint = _SERIAL_HINTS.get(getattr(error, "errno", None) or 0)
        raise LinkError(hint or f"it is no serial port with these settings ({error})") from None
