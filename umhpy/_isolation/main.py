"""The entry point of a child process. Its arguments are two sockets and the log level."""

import asyncio
import faulthandler
import gc
import logging
import os
import signal
import socket
import sys
import threading

import uvloop

from umhpy._isolation.child_service import ChildService
from umhpy._isolation.rpc import RpcChannel
from umhpy._runtime.engine import Engine
from umhpy._runtime.events import current_worker
from umhpy._util.text import mask

# The main process ends a stuck child. The watchdog is here to name the code at fault.
_WATCHDOG = 3600.0
# Both sides count whole seconds, so a later warning might lose the race against the kill.
_WARN_AFTER = 2
_STOP_TIMEOUT = 1.0


class _BufferedSender:
    """Sends messages in bulk. It blocks while the gateway is busy, so nothing piles up here."""

    def __init__(self, peer: socket.socket) -> None:
        self._peer = peer
        self._waiting: list[bytes] = []
        self._lock = threading.Lock()
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()

    def send(self, data: bytes) -> None:
        if threading.get_ident() != self._thread:
            self._write(data)
            return
        if not self._waiting:
            self._loop.call_soon(self.flush)
        self._waiting.append(data)

    def flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        self._write(b"".join(waiting))

    def _write(self, data: bytes) -> None:
        try:
            with self._lock:
                self._peer.sendall(data)
        except OSError:
            os._exit(1)


class _LogForwarder(logging.Handler):
    def __init__(self, channel: RpcChannel) -> None:
        super().__init__()
        self._channel = channel

    def emit(self, record: logging.LogRecord) -> None:
        worker = getattr(record, "worker", None)
        # The gateway logs a worker's failure itself, but does not have the traceback.
        if record.exc_info or not worker:
            trace = record.exc_info and mask(logging.Formatter().formatException(record.exc_info))
            message = mask(record.getMessage())
            self._channel.notify(
                "log", record.levelno, message, trace, worker or current_worker.get()
            )


async def _serve(incoming: socket.socket, outgoing: socket.socket, level: int) -> None:
    sender, engine = _BufferedSender(outgoing), Engine(_WATCHDOG, _WARN_AFTER)
    service = ChildService(engine, sender.send, sender.flush)
    logging.basicConfig(handlers=[_LogForwarder(service.channel)], level=logging.CRITICAL)
    logging.getLogger("asyncio").setLevel(logging.ERROR)
    logging.getLogger("umhpy").setLevel(level)
    reader, _writer = await asyncio.open_unix_connection(sock=incoming)
    with service.running():
        gc.freeze()
        await service.channel.serve(reader, lambda _: None)
    await engine.stop(engine.now() + _STOP_TIMEOUT)


def main() -> None:
    faulthandler.enable()
    # A service manager may signal every process. The gateway needs its child for safe values.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    incoming, outgoing = (socket.socket(fileno=int(number)) for number in sys.argv[1:3])
    for each in (incoming, outgoing):
        each.set_inheritable(False)
    uvloop.new_event_loop().run_until_complete(_serve(incoming, outgoing, int(sys.argv[3])))
    # A normal exit would wait for a plugin's stuck threads.
    os._exit(0)


if __name__ == "__main__":
    main()
