"""`umhpy alarms`: lists the running gateway's alarms, or acknowledges or shelves one."""

import argparse
import json
from collections import Counter
from datetime import datetime
from typing import Any, get_args

from umhpy._cli.client import Client
from umhpy._cli.errors import BadInput, Failure
from umhpy._cli.terminal import records
from umhpy._config.formula_settings import Severity
from umhpy._plugin import names
from umhpy._util.text import count, printable

_TIMEOUT = 30.0


def main(arguments: argparse.Namespace) -> int:
    if bool(arguments.shelve) != bool(arguments.length):
        raise BadInput("--shelve and --for go together, as in --shelve press.hot --for 1h")
    if arguments.acknowledge or arguments.shelve:
        return _act(arguments)
    with Client(arguments).ask("/api/v1/alarms", _TIMEOUT) as response:
        alarms = response.json()["alarms"]
        listed = [alarm for alarm in alarms if arguments.all or alarm["state"] != "normal"]
        listed.sort(key=lambda alarm: -get_args(Severity).index(alarm["severity"]))
        lines = records([_as_row(alarm) for alarm in listed])
    if arguments.json:
        print(json.dumps({"alarms": listed}))
    else:
        print("\n".join([*lines, _summary(alarms)]))
    return 0


def _summary(alarms: list[dict[str, Any]]) -> str:
    states = Counter(alarm["state"] or "unknown" for alarm in alarms)
    parts = ", ".join(f"{number:,} {state}" for state, number in sorted(states.items()))
    return f"{count(len(alarms), 'alarm')}: {parts}" if alarms else "The config has no alarms."


def _act(arguments: argparse.Namespace) -> int:
    bridge, _, name = (arguments.acknowledge or arguments.shelve).partition(".")
    try:
        route = f"/api/v1/bridges/{names.one_segment(bridge)}/alarms/{names.mapped(name)}"
    except ValueError:
        raise BadInput("name the alarm with its bridge, as in press.hot") from None
    action, body = (
        ("shelve", {"for": arguments.length}) if arguments.shelve else ("acknowledge", {})
    )
    with Client(arguments).ask(f"{route}/{action}", _TIMEOUT, body) as response:
        answer = response.json()
        if response.status != 200:
            raise (BadInput if response.status in (400, 404) else Failure)(
                printable(answer["error"])
            )
        print(json.dumps(answer) if arguments.json else "\n".join(records([_as_row(answer)])))
    return 0


def _as_row(alarm: dict[str, Any]) -> dict[str, object]:
    return {
        "alarm": f"{alarm['bridge']}.{alarm['name']}",
        "state": alarm["state"] or "unknown",
        "severity": alarm["severity"],
        "since": _local_time(alarm["since_ms"]),
        "shelved_until": _local_time(alarm["shelved_until_ms"]),
        "message": alarm["message"],
        "quality": None if alarm["quality"] == "good" else alarm["quality"],
    }


def _local_time(time_ms: int | None) -> str | None:
    return (
        f"{datetime.fromtimestamp(time_ms / 1000).astimezone():%Y-%m-%d %H:%M:%S}"
        if time_ms
        else None
    )
