"""`umhpy status`: shows the running gateway's workers."""

import argparse
import json
import sys
import time

from umhpy._cli.client import Client
from umhpy._cli.errors import BadInput, Failure
from umhpy._cli.terminal import CLEAR, as_of, paint, tree

# Shorter than a report's validity, so a frozen gateway leaves no green on the screen.
_TIMEOUT = 3.0


def main(arguments: argparse.Namespace) -> int:
    client = Client(arguments)
    if not arguments.watch:
        text, healthy = _fetch(client, arguments.json)
        print(text)
        return 0 if healthy else 1
    shown = None
    while True:
        try:
            text, _ = _fetch(client, arguments.json)
        except BadInput:
            raise
        except Failure as failure:
            as_json = json.dumps({"workers": [], "error": str(failure)})
            text = as_json if arguments.json else f"{paint('? unknown', 'yellow')}  {failure}"
        if text != shown:
            screen = sys.stdout.isatty() and not arguments.json
            print(CLEAR * screen + text + "\n" * (not screen and not arguments.json), flush=True)
        shown = text
        time.sleep(1)


def _fetch(client: Client, as_json: bool) -> tuple[str, bool]:
    with client.ask("/api/v1/workers", _TIMEOUT) as response:
        answer = response.json()
        # By the gateway's own clock: this machine's may differ.
        reports = as_of(answer["workers"], answer["now_ms"])
        text = json.dumps({"workers": reports}) if as_json else "\n".join(tree(reports))
        return text, any(not r["parent"] and r["health"] == "healthy" for r in reports)
