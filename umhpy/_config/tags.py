"""Collects and validates a bridge's tags, from the config and from its tag lists."""

import hashlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from umhpy._config import writable
from umhpy._config.files import Files
from umhpy._config.problems import BadConfig, Place, Problem, bad
from umhpy._config.validation import Validator
from umhpy._config.yaml.document import Map
from umhpy._config.yaml.includes import file_names
from umhpy._plugin import names
from umhpy._plugin.driver import ConnectionSettings, Driver, Tags
from umhpy._plugin.tag import Tag

if TYPE_CHECKING:
    from umhpy._config.tag_list.reader import ListedTag, TagList

MAX_TAGS = 500_000


class _InlineTag(NamedTuple):
    """A tag in the config itself."""

    name: str
    keys: Any
    place: Place
    path: str

    def where(self, key: str) -> str:
        return self.path


class CollectedTags(NamedTuple):
    tags: dict[str, Tag]
    originals: dict[str, str]
    notes: list[Problem]


class TagCollector:
    def __init__(self, files: Files, validator: Validator) -> None:
        self._files = files
        self._validator = validator
        self._lists: dict[tuple[object, ...], TagList] = {}
        self._digests: dict[str, str] = {}
        # Similar devices have equal tags. Sharing one object saves most of the time and memory.
        self._validated: dict[tuple[object, ...], Tag] = {}
        self._total = 0

    def digests(self, bridge: Map) -> list[str]:
        """Returns a hash of each of the bridge's tag lists. Raises BadConfig."""
        for name, _ in (lists := list(self._list_names(bridge))):
            if name not in self._digests:
                data = self._files.read(name, bridge.place_of("tags_file"))
                self._digests[name] = hashlib.blake2b(data).hexdigest()
        return [self._digests[name] for name, _ in lists]

    def count(self, tags: int, place: Place) -> None:
        self._total += tags
        if self._total > MAX_TAGS:
            raise bad(place, f"a gateway takes {MAX_TAGS:,} tags at most")

    def collect(
        self,
        bridge: Map,
        path: str,
        driver: type[Driver[Any, Any]],
        connection: ConnectionSettings | None,
    ) -> CollectedTags:
        found = CollectedTags({}, {}, [])
        origins: dict[str, _InlineTag | ListedTag] = {}
        for entry in self._entries(bridge, path, driver, connection, found.notes):
            tag = self._tag(driver.tag_model, entry)
            elements = tag.elements() if tag else ()
            self.count(len(elements) or 1, entry.place)
            named: list[tuple[str, Tag | None]] = [
                (f"{entry.name}[{n}]", e) for n, e in enumerate(elements)
            ]
            try:
                for shown, element in named or [(entry.name, tag)]:
                    key = names.mapped(shown)
                    if (other := origins.setdefault(key, entry)) is not entry:
                        raise ValueError(
                            f"gets the same topic ({key}) as {other.name} at {other.place}"
                        )
                    if element:
                        found.tags[key] = element
                    if shown != key:
                        found.originals[key] = shown
            except ValueError as error:
                self._validator.add_error(entry.place, entry.where("name"), str(error))
        problems = dict(driver.check(Tags(connection, found.tags))) if connection else {}
        if connection and not problems:
            problems = dict(writable.problems(driver, Tags(connection, found.tags)))
        for key, cause in problems.items():
            self._validator.add_error(origins[key].place, origins[key].where("address"), cause)
        return found

    def _list_names(self, bridge: Map) -> Iterator[tuple[str, str | None]]:
        for given in file_names(bridge, "tags_file"):
            name, mark, sheet = given.rpartition("#")
            if not (mark and name.lower().endswith((".xlsx", ".xlsm"))):
                name, sheet = given, ""
            yield self._files.beside(bridge.place_of("tags_file"), name), sheet or None

    def _entries(
        self,
        bridge: Map,
        path: str,
        driver: type[Driver[Any, Any]],
        connection: ConnectionSettings | None,
        notes: list[Problem],
    ) -> "Iterator[_InlineTag | ListedTag]":
        if isinstance(tags := bridge.get("tags"), Map):
            for name, keys in tags.items():
                keys = {"address": keys} if isinstance(keys, str) else keys
                yield _InlineTag(name, keys, tags.place_of(name), f"{path}.tags.{name}")
        for name, sheet_name in self._list_names(bridge):
            # Only a gateway with a tag list spends memory on these.
            from umhpy._config.tag_list import reader, sheets

            key, shown = (name, sheet_name, driver), self._files.shown(name)
            try:
                if key not in self._lists:
                    rules = {column.key: column for column in driver.tag_list_columns}
                    sheet = sheets.read(self._files.read(name), shown, sheet_name, rules)
                    self._lists[key] = reader.TagList(
                        sheet, shown, driver.tag_model.model_fields, rules
                    )
            except BadConfig as error:
                self._validator.problems += error.problems
                continue
            listed = self._lists[key]
            self._validator.problems += listed.problems
            if connection:
                self._validator.problems += listed.conflicts(connection)
            if not (listed.tags or listed.problems):
                self._validator.add_error(Place(shown, 1), "", "there is no tag below the header")
            notes += listed.notes
            yield from listed.tags

    def _tag(self, model: type[Tag], entry: "_InlineTag | ListedTag") -> Tag | None:
        keys = entry.keys
        try:
            key: tuple[object, ...] = (model, *keys.items())
            tag = self._validated.get(key)
        except (TypeError, AttributeError):
            key = (model, repr(keys))
            tag = self._validated.get(key)
        if not tag:
            where: str | Callable[[str], str] = (
                entry.path if isinstance(entry, _InlineTag) else entry.where
            )
            if tag := self._validator.validate(model, keys, entry.place, where):
                self._validated[key] = tag
        return tag
