"""State trees with the core's interface, as far as the benchmark uses it: one facet, and a reader
who is never far behind. A value of None removes its path."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import compress
from operator import ne

Change = tuple[str, str | None]


class VersionLog:
    """The values in a dict, and a bounded list of the changes, whose index is the version."""

    _MOST = 200_000

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._log: list[Change] = []
        self._dropped = 0

    @property
    def version(self) -> int:
        return self._dropped + len(self._log)

    def set(self, facet: str, path: str, value: str | None) -> bool:
        values, log = self._values, self._log
        if values.get(path) == value:
            return False
        if value is None:
            del values[path]
        else:
            values[path] = value
        log.append((path, value))
        if len(log) > self._MOST:
            del log[: self._MOST // 2]
            self._dropped += self._MOST // 2
        return True

    def replace(self, facet: str, values: Sequence[tuple[str, str]]) -> None:
        for path, value in _differences(self._values, dict(values)):
            self.set(facet, path, value)

    def since(self, facet: str, version: int) -> tuple[bool, list[Change]]:
        if version < self._dropped:
            return True, list(self._values.items())
        return False, list(dict(self._log[version - self._dropped :]).items())


class VersionOrder:
    """Each path is stored once, in the order of its last change."""

    def __init__(self) -> None:
        self.version = 0
        self._entries: dict[str, tuple[int, Change]] = {}

    def set(self, facet: str, path: str, value: str | None) -> bool:
        entries = self._entries
        if old := entries.get(path):
            if old[1][1] == value:
                return False
            del entries[path]
        elif value is None:
            return False
        self.version = version = self.version + 1
        entries[path] = (version, (path, value))
        return True

    def replace(self, facet: str, values: Sequence[tuple[str, str]]) -> None:
        old = {path: value for _, (path, value) in self._entries.values() if value is not None}
        for path, value in _differences(old, dict(values)):
            self.set(facet, path, value)

    def since(self, facet: str, version: int) -> tuple[bool, list[Change]]:
        changes = []
        for changed_at, change in reversed(self._entries.values()):
            if changed_at <= version:
                break
            changes.append(change)
        return False, changes


class LogWithHoles:
    """The core's own design: a log of the changes, in which a later one blanks the earlier."""

    def __init__(self) -> None:
        self.version = 0
        self._versions: list[int] = []
        self._log: list[Change | None] = []
        self._places: dict[str, int] = {}

    def set(self, facet: str, path: str, value: str | None) -> bool:
        log, places = self._log, self._places
        if (place := places.get(path)) is not None and (old := log[place]):
            if old[1] == value:
                return False
            log[place] = None
        elif value is None:
            return False
        places[path] = place = len(log)
        log.append((path, value))
        self.version = version = self.version + 1
        self._versions.append(version)
        if place > 2 * len(places):
            self._versions = list(compress(self._versions, log))
            self._log = list(filter(None, log))
            self._places = {change[0]: n for n, change in enumerate(filter(None, log))}
        return True

    def replace(self, facet: str, values: Sequence[tuple[str, str]]) -> None:
        old = {path: value for path, value in filter(None, self._log) if value is not None}
        for path, value in _differences(old, dict(values)):
            self.set(facet, path, value)

    def since(self, facet: str, version: int) -> tuple[bool, list[Change]]:
        return False, list(filter(None, self._log[bisect_right(self._versions, version) :]))


class Comparison:
    """No versions: the values in a dict, compared with the copy that the reader saw last."""

    version = 0

    def __init__(self) -> None:
        self._values: dict[str, str] = {}
        self._seen: dict[str, str] = {}

    def set(self, facet: str, path: str, value: str | None) -> bool:
        if value is None:
            return self._values.pop(path, None) is not None
        changed, self._values[path] = self._values.get(path) != value, value
        return changed

    def replace(self, facet: str, values: Sequence[tuple[str, str]]) -> None:
        self._values = dict(values)

    def since(self, facet: str, version: int) -> tuple[bool, list[Change]]:
        changes = _differences(self._seen, self._values)
        for path, value in changes:
            if value is None:
                del self._seen[path]
            else:
                self._seen[path] = value
        return False, changes


def _differences(old: dict[str, str], new: dict[str, str]) -> list[Change]:
    changes: list[Change] = list(compress(new.items(), map(ne, map(old.get, new), new.values())))
    # The sizes tell whether anything was removed, which mostly saves a second pass.
    if len(old) + sum(path not in old for path, _ in changes) > len(new):
        changes += ((path, None) for path in old.keys() - new.keys())
    return changes
