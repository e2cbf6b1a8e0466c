"""`umhpy tail`: prints values as the running gateway stores them."""

import argparse
import json
from datetime import datetime
from urllib.parse import urlencode

from umhpy._cli.client import Client
from umhpy._cli.errors import Failure
from umhpy._cli.terminal import paint, shown
from umhpy._util.text import printable

# The gateway sends an empty line every few seconds.
_TIMEOUT = 15.0


def main(arguments: argparse.Namespace) -> int:
    route = f"/api/v1/tail?{urlencode({'search': arguments.search})}"
    with Client(arguments).ask(route, _TIMEOUT) as response:
        for line in filter(bytes.strip, response):
            entry = json.loads(line)
            if arguments.json:
                print(json.dumps(entry), flush=True)
            else:
                stamp = paint(_time(entry["timestamp_ms"]), "dim")
                print(stamp, printable(entry["topic"]), shown(entry["value"]), flush=True)
    raise Failure("the gateway has closed the connection")


def _time(time_ms: int) -> str:
    try:
        return datetime.fromtimestamp(time_ms / 1000).time().isoformat("milliseconds")
    except (ValueError, OverflowError, OSError):
        return str(time_ms)
