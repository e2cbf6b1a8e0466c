"""Runs a private mosquitto on loopback."""

import socket
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .processes import HOST, Child, find_program, free_port, spawn

_CONFIG = """\
listener {port} {host}
allow_anonymous true
set_tcp_nodelay {nodelay}
# The default of 1,000 would drop part of a burst, and the gateway would get the blame.
max_queued_messages 10000000
# Ignored unless started as root, where changing user would cancel the parent-death signal.
user root
"""


@dataclass(frozen=True)
class Broker:
    port: int
    server: Child

    def client(self, program: str) -> list[str]:
        """Return the start of a QoS 1 command line for `mosquitto_sub` or `mosquitto_pub`."""
        path = find_program(program, "mosquitto-clients")
        return [path, "-h", HOST, "-p", str(self.port), "-q", "1", "--nodelay"]

    def publish(self, topic: str, payload: str, *, retain: bool = False) -> None:
        command = [*self.client("mosquitto_pub"), "-t", topic, "-m", payload]
        subprocess.run([*command, "-r"] if retain else command, check=True, timeout=10)


@contextmanager
def serve(folder: Path, *, nagle: bool) -> Iterator[Broker]:
    port = free_port()
    config = folder / "mosquitto.conf"
    config.write_text(_CONFIG.format(port=port, host=HOST, nodelay=str(not nagle).lower()))
    command = [find_program("mosquitto", "mosquitto"), "-c", str(config)]
    with spawn("mosquitto", command, folder) as server:
        server.wait_until(lambda: _accepts(port), "listen")
        yield Broker(port, server)


def _accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
