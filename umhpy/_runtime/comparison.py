"""A worker's desired state beside the observed one, in words."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from umhpy._util.text import sanitize

_MAX_ROWS = 50


class Comparison(NamedTuple):
    what: str
    #: None where that side has nothing to say.
    desired: object
    observed: object

    def as_json(self) -> dict[str, Any]:
        desired, observed = _words(self.desired), _words(self.observed)
        differs = None not in (desired, observed) and self.desired != self.observed
        return {
            "what": sanitize(self.what),
            "desired": desired,
            "observed": observed,
            "differs": differs,
        }


def expect(what: str, desired: str, holds: object, otherwise: str) -> Comparison:
    return Comparison(what, desired, desired if holds else otherwise)


def compare_fields(config: object, seen: object) -> list[Comparison]:
    """For any worker: the fields of its config and its observation, paired by name."""
    desired, observed = dict(_fields(config, "config")), dict(_fields(seen, "observation"))
    names = [*(n for n in desired if n in observed), *desired, *observed]
    rows = [
        Comparison(n.replace("_", " "), desired.get(n), observed.get(n))
        for n in dict.fromkeys(names)
    ]
    return rows[:_MAX_ROWS]


def _fields(thing: Any, otherwise: str) -> Iterator[tuple[str, object]]:
    if dataclasses.is_dataclass(thing):
        yield from ((f.name, getattr(thing, f.name)) for f in dataclasses.fields(thing) if f.repr)
    elif isinstance(thing, Mapping):
        yield from ((str(key), value) for key, value in thing.items())
    elif names := getattr(type(thing), "_fields", None) or getattr(
        type(thing), "model_fields", None
    ):
        yield from ((name, getattr(thing, name)) for name in names)
    elif thing is not None and not hasattr(type(thing), "model_fields"):
        yield otherwise, thing


def _words(value: object) -> str | None:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return None if value is None else sanitize(str(value))
