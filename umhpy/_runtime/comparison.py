"""A worker's desired state beside the observed one, in words."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from umhpy._util.text import sanitize

_MAX_ROWS = 50


class Comparison(NamedTuple):
    what: str
    #: Either side is None if there is nothing to show for it.
    desired: object
    observed: object

    def as_json(self) -> dict[str, Any]:
        desired, observed = _as_text(self.desired), _as_text(self.observed)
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
    """The default comparison. It pairs the fields of config and observation by name."""
    desired, observed = dict(_fields(config, "config")), dict(_fields(seen, "observation"))
    names = [*(n for n in desired if n in observed), *desired, *observed]
    rows = [
        Comparison(n.replace("_", " "), desired.get(n), observed.get(n))
        for n in dict.fromkeys(names)
    ]
    return rows[:_MAX_ROWS]


def _fields(value: Any, otherwise: str) -> Iterator[tuple[str, object]]:
    if dataclasses.is_dataclass(value):
        yield from ((f.name, getattr(value, f.name)) for f in dataclasses.fields(value) if f.repr)
    elif isinstance(value, Mapping):
        yield from ((str(key), item) for key, item in value.items())
    elif names := getattr(type(value), "_fields", None) or getattr(
        type(value), "model_fields", None
    ):
        yield from ((name, getattr(value, name)) for name in names)
    elif value is not None and not hasattr(type(value), "model_fields"):
        yield otherwise, value


def _as_text(value: object) -> str | None:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return None if value is None else sanitize(str(value))
