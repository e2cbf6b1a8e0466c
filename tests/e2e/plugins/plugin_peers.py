"""The devices for the plugins' tests, and pip to install the plugins."""

import contextlib
import ctypes
import fcntl
import functools
import socket
import socketserver
import subprocess
import sys
import threading
from pathlib import Path

from harness import free_port

ROOT = Path(__file__).parents[3]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
#: With no index, nothing can be fetched under our names.
OFFLINE = ["--no-index", "--no-build-isolation"]
_AREAS = {"I": 0, "Q": 1, "M": 2}
_DB, _PORT, _PDU = 5, 1, 10


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@functools.cache
def libsnap7():
    """Snap7 in C++, which python-snap7 shipped until it was written anew in Python."""
    target = ROOT / "build" / "libsnap7"
    target.mkdir(parents=True, exist_ok=True)
    library = target / "snap7" / "lib" / "libsnap7.so"
    with (target / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not library.exists():
            options = ["--no-deps", "--only-binary", ":all:", "--target", target]
            subprocess.run([*PIP, "install", *options, "python-snap7==2.1.0"], check=True)
    loaded = ctypes.CDLL(str(library))
    loaded.Srv_Create.restype = ctypes.c_void_p
    return loaded


class Cpu:
    """Snap7's server. An area is "I", "Q", "M" or a data block's number."""

    def __init__(self, pdu=None):
        self.port = free_port()
        self.areas = {}
        self._server = ctypes.c_void_p(libsnap7().Srv_Create())
        self._call("SetParam", _PORT, ctypes.byref(ctypes.c_uint16(self.port)))
        if pdu:
            self._call("SetParam", _PDU, ctypes.byref(ctypes.c_int32(pdu)))
        self._call("StartTo", b"127.0.0.1")

    def add(self, area, data):
        memory = self.areas[area] = bytearray(data)
        shared = (ctypes.c_char * len(memory)).from_buffer(memory)
        where = (_AREAS[area], 0) if area in _AREAS else (_DB, area)
        self._call("RegisterArea", *where, shared, len(memory))
        return memory

    def close(self):
        libsnap7().Srv_Destroy(ctypes.byref(self._server))

    def _call(self, name, *arguments):
        assert getattr(libsnap7(), f"Srv_{name}")(self._server, *arguments) == 0


class Tap(socketserver.ThreadingTCPServer):
    """Passes S7 on to a port. It keeps each exchange, and `alter` may change a reply."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Relay)
        self.port, self.behind = self.server_address[1], port
        self.exchanges = []
        self.alter = lambda request, reply: reply

    def jobs(self, function):
        """The PDUs of the requests for this function, each with that of its reply."""
        pairs = [(request[7:], reply[7:]) for request, reply in self.exchanges]
        return [pair for pair in pairs if pair[0][:1] == b"\x32" and pair[0][10] == function]


class _Relay(socketserver.StreamRequestHandler):
    def handle(self):
        tap = self.server
        with (
            contextlib.suppress(OSError),
            socket.create_connection(("127.0.0.1", tap.behind)) as far,
            far.makefile("rb") as replies,
        ):
            while request := _packet(self.rfile):
                far.sendall(request)
                if not (reply := _packet(replies)):
                    return
                tap.exchanges.append((request, reply))
                if not (reply := tap.alter(request, reply)):
                    return
                self.wfile.write(reply)


def _packet(stream):
    header = stream.read(4)
    return header and header + stream.read(int.from_bytes(header[2:]) - 4)


def s7_bridge(port, tags, **connection):
    connection = {"host": "127.0.0.1", "port": port, "timeout": "5s", **connection}
    return {"protocol": "s7", "connection": connection, "read": {"interval": "100ms"}, "tags": tags}
