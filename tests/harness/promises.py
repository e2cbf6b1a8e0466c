"""Compares what a test has seen with `tests/release/results.txt`.

That file lists the promises that take a peer or a running command to check. So the checks are in
the end-to-end tests, which have those already. Each line is a subject, a colon and a name.
"""

import json
from pathlib import Path

_PATH = Path(__file__).parents[1] / "release" / "results.txt"
PROMISED = [tuple(line.split(": ", 1)) for line in _PATH.read_text().splitlines()]


def assert_promised(subject, names):
    promised, now = {name for each, name in PROMISED if each == subject}, set(names)
    assert not promised - now, f"{subject} has lost {sorted(promised - now)}, which were promised"
    assert not now - promised, f"leave {sorted(now - promised)} out of {subject}, or add to {_PATH}"


def promised_json(command, text, named_by_data=()):
    """Parses what a command has printed, and checks its keys.

    `named_by_data` are the keys of those objects whose own keys come from the config or the device.
    """

    def paths(value, path):
        if isinstance(value, list):
            for each in value:
                yield from paths(each, f"{path}*.")
        elif isinstance(value, dict):
            is_data = path.removesuffix(".").rpartition(".")[2] in named_by_data
            for key, each in value.items():
                yield from () if is_data else [path + key]
                yield from paths(each, f"{path}{'*' if is_data else key}.")

    assert_promised(f"umhpy {command}", paths(parsed := json.loads(text), ""))
    return parsed
