"""The PLCs and brokers: processes that can be killed and frozen."""

import asyncio
import getpass
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from benchmarks.processes import find_program, free_port
from chaos import device
from chaos.ledger import Ledger, Reply
from chaos.mqtt_relay import MqttRelay
from chaos.sandbox import with_parent_death_signal


class Peer:
    process: subprocess.Popen[bytes]
    url: str

    def __init__(self, name: str, ledger: Ledger) -> None:
        self.name = name
        #: Where the gateway connects.
        self.port = free_port()
        self._ledger = ledger

    @property
    def worked_at(self) -> float:
        """When it last served the gateway."""
        raise NotImplementedError

    def start(self) -> None:
        raise NotImplementedError

    def kill(self) -> int:
        self.process.kill()
        return self.process.wait()


class Plc(Peer):
    def __init__(self, name: str, ledger: Ledger, host: str, index: int, framing: str) -> None:
        super().__init__(name, ledger)
        self.url = f"{framing}://{host}:{self.port}"
        self.framing = framing
        #: How many numbers it has served in each mode.
        self.served = Counter[str]()
        self._arguments = [host, str(self.port), str(index)]
        self._read_at = 0.0
        self._partial_line = b""

    @property
    def worked_at(self) -> float:
        return self._read_at

    def start(self) -> None:
        number = str(len(self._ledger.replies[self.name]))
        program = [sys.executable, "-I", "-S", device.__file__]
        command = with_parent_death_signal(*program, *self._arguments, number, self.framing, number)
        self.process = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self.process.stdout
        asyncio.get_running_loop().add_reader(self.process.stdout, self._read_reports)

    def set_mode(self, mode: str) -> None:
        assert self.process.stdin
        self.process.stdin.write(f"{mode}\n".encode())

    def kill(self) -> int:
        code = super().kill()
        assert self.process.stdin
        assert self.process.stdout
        if not self.process.stdout.closed:
            while self._read_reports():
                pass
            asyncio.get_running_loop().remove_reader(self.process.stdout)
            self.process.stdin.close()
            self.process.stdout.close()
        return code

    def _read_reports(self) -> bool:
        assert self.process.stdout
        data = os.read(self.process.stdout.fileno(), 1 << 16)
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        replies = self._ledger.replies[self.name]
        for what, number, at in (line.decode().split() for line in lines):
            if what == "ran":
                self._ledger.ran[self.name, int(number)] += 1
            elif what == "second":
                self._ledger.second_replies[self.name].append(float(at))
            elif what == "read":
                replies[int(number)].read_at = self._read_at = float(at)
            else:
                replies[int(number)] = Reply(float(at), sys.intern(what))
                self.served[what] += 1
        return bool(data)


class Broker(Peer):
    """mosquitto, behind an `MqttRelay`."""

    def __init__(self, name: str, ledger: Ledger, host: str, folder: Path) -> None:
        super().__init__(name, ledger)
        self.url = f"mqtt://{host}:{self.port}"
        self.own_port = free_port()
        self._host = host
        self._settings = folder / f"{name}.conf"
        self._settings.write_text(
            f"user {'root' if os.getuid() == 0 else getpass.getuser()}\nlog_dest none\n"
            f"set_tcp_nodelay true\nlistener {self.own_port} 127.0.0.1\nallow_anonymous true\n"
        )

    @property
    def worked_at(self) -> float:
        return (self._ledger.acks[self.name] or [0.0])[-1]

    def start(self) -> None:
        mosquitto = find_program("mosquitto", "mosquitto")
        with self._settings.with_suffix(".log").open("ab") as log:
            self.process = subprocess.Popen(
                with_parent_death_signal(mosquitto, "-c", self._settings), stderr=log
            )

    async def start_relay(self) -> asyncio.Server:
        return await asyncio.start_server(
            lambda reader, writer: MqttRelay(self._ledger, self.name).run(
                reader, writer, self.own_port
            ),
            self._host,
            self.port,
        )

    async def publish(self, topic: str, payload: bytes, *, retain: bool) -> None:
        try:
            _, writer = await asyncio.open_connection("127.0.0.1", self.own_port)
        except OSError:
            return
        body = len(topic).to_bytes(2) + topic.encode() + payload
        assert len(body) < 128
        connect = b"\x10\x0c\0\x04MQTT\x04\x02\0\0\0\0"
        writer.write(connect + bytes([0x30 | retain, len(body)]) + body + b"\xe0\0")
        # Closing with the CONNACK unread would reset the connection.
        asyncio.get_running_loop().call_later(0.5, writer.close)
