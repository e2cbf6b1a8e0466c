"""Real processes and real sockets for the tests, and virtual time for those that need none."""

from harness.broker import Broker
from harness.gateway import Gateway, umhpy
from harness.plc import Plc
from harness.virtual_time import in_virtual_time
from harness.waiting import free_port, holds_for, until

__all__ = [
    "Broker",
    "Gateway",
    "Plc",
    "free_port",
    "holds_for",
    "in_virtual_time",
    "umhpy",
    "until",
]
