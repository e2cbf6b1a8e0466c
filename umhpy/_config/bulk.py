"""Goes through a bridge's tags without a step of Python code for each, as it may have 100,000."""

from collections.abc import Callable, Iterator, Mapping
from itertools import compress
from operator import attrgetter
from typing import Any, TypeVar

_T = TypeVar("_T")


def having(key: str, tags: Mapping[str, Any]) -> Iterator[str]:
    """The names of the tags in which this key is true."""
    return compress(tags, map(attrgetter(key), tags.values()))


def once_per_object(work: Callable[[str], _T], tags: Mapping[str, Any]) -> list[_T]:
    """The result for each name, in order. Tags with equal keys are one object, and share a call."""
    ids = list(map(id, tags.values()))
    results = {key: work(name) for key, name in dict(zip(ids, tags, strict=True)).items()}
    return list(map(results.__getitem__, ids))
