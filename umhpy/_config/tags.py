"""Collects and validates a bridge's tags, from the config and from its tag lists."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from umhpy._config import tag_types, tags_file, writable
from umhpy._config.files import Files
from umhpy._config.limits import MAX_LIST_NAMES, SizeLimit, TooLarge, tag_limit
from umhpy._config.memo import Memo
from umhpy._config.problems import BadConfig, Place, Problem
from umhpy._config.tags_file import ListUse
from umhpy._config.validation import Validator, may_name_files
from umhpy._config.yaml.document import Map
from umhpy._plugin import names
from umhpy._plugin.driver import ConnectionSettings, Driver, Tags
from umhpy._plugin.registry import PluginRegistry
from umhpy._plugin.tag import Tag

if TYPE_CHECKING:
    from umhpy._config.tag_list.formats import ListFile
    from umhpy._config.tag_list.reader import ListedTag, TagList
    from umhpy._config.tag_list.sheets import SheetReader

_NUMBER_THEM = "; `names: numbered` in tags_file tells such rows apart by their address"
# The tags of a larger bridge are kept by their keys, so that its next edit validates only the new.
_LARGE_BRIDGE = 2000
_AnyDriver = type[Driver[Any, Any]]
#: An entry of `tags_file`, and the driver and protocol that it is read for.
_ListKey = tuple[ListUse, _AnyDriver, str]
#: A tag's model, and its keys as they were typed.
_TagKey = tuple[object, ...]


class _InlineTag(NamedTuple):
    """A tag in the config itself."""

    name: str
    keys: Any
    place: Place
    path: str

    def where(self, key: str) -> str:
        return self.path


def _inline_tags(bridge: Map, path: str) -> Iterator[_InlineTag]:
    if isinstance(tags := bridge.get("tags"), Map):
        for name, keys in tags.items():
            keys = {"address": keys} if isinstance(keys, str) else keys
            yield _InlineTag(name, keys, tags.place_of(name), f"{path}.tags.{name}")


def _copy(keys: object) -> object:
    """A driver's validator may change the keys that it is given."""
    return dict(keys) if isinstance(keys, dict) else keys


def _may_be_array(keys: object) -> bool:
    """An array that is written in another way is counted later, when it is expanded."""
    return isinstance(keys, dict) and (
        "array" in keys or "[" in str(keys.get("address")) or "[" in str(keys.get("type", ""))
    )


def _may_have_arrays(tags: Map) -> bool:
    return any("[" in k if isinstance(k, str) else _may_be_array(k) for k in tags.values())


class CollectedTags(NamedTuple):
    """Several bridges may be given the same `tags` and `originals`."""

    tags: dict[str, Tag]
    originals: dict[str, str]
    notes: list[Problem]
    warnings: list[Problem]


class _Named(NamedTuple):
    """A bridge's tags, before they are checked against its connection."""

    tags: dict[str, Tag]
    originals: dict[str, str]
    by_keys: dict[_TagKey, Tag]


class TagCollector:
    def __init__(
        self, files: Files, validator: Validator, plugins: PluginRegistry, memo: Memo
    ) -> None:
        self._memo = memo
        self._files = files
        self._plugins = plugins
        self._validator = validator
        self._lists: dict[_ListKey, TagList] = {}
        self._unread: dict[_ListKey, ListFile] = {}
        self._digests: dict[str, str] = {}
        # By the id and place of a `tags_file`. Its value is kept, so that no other gets that id.
        self._used: dict[tuple[int, Place], tuple[object, list[ListUse]]] = {}
        # Its problems are reported in another way.
        self._quiet_validator = Validator()
        # Similar devices have equal tags. Sharing one object saves most of the time and memory.
        self._validated: dict[_TagKey, Tag] = {}
        # Bridges of one template have the very same `tags`, and several may name the same lists.
        self._collected: dict[tuple[object, ...], _Named] = {}
        self._total = tag_limit()
        self._list_uses = SizeLimit(
            MAX_LIST_NAMES, f"the bridges may name {MAX_LIST_NAMES:,} tag lists at most"
        )

    def digests(self, bridge: Map) -> list[str]:
        """Returns a hash of each of the bridge's tag lists. Raises BadConfig."""
        place = bridge.place_of("tags_file")
        self._list_uses.add(len(tags_file.entries(bridge)), place)
        names = [use.name for use in self._uses(bridge)]
        for name in names:
            if name not in self._digests:
                self._digests[name] = hashlib.blake2b(self._files.read(name, place)).hexdigest()
        return [self._digests[name] for name in names]

    def _list_keys(self, bridge: Map, driver: _AnyDriver) -> list[_ListKey]:
        return [(use, driver, str(bridge.get("protocol")).lower()) for use in self._uses(bridge)]

    def _uses(self, bridge: Map) -> list[ListUse]:
        if "tags_file" not in bridge:
            return []
        given = bridge["tags_file"]
        if (key := (id(given), bridge.place_of("tags_file"))) not in self._used:
            self._used[key] = given, tags_file.uses(bridge, self._files, self._quiet_validator)
        return self._used[key][1]

    def keep(self, path: str) -> dict[_TagKey, Tag]:
        """The validated tags that the last load has left for this bridge. They are kept."""
        return self._memo.get(("tags", path)) or {}

    def check_size(
        self,
        changed: Sequence[tuple[Map, Place, _AnyDriver]],
        unchanged: Iterable[tuple[int, Place]],
    ) -> None:
        """Reads the tag lists, and counts all tags before any are validated or expanded.

        `unchanged` has the number of tags of each bridge that will not be collected again.
        Raises TooLarge.
        """
        total = tag_limit()
        for tags, place in unchanged:
            total.add(tags, place)
            self._total.add(tags, place)
        uses = [key for bridge, _, driver in changed for key in self._list_keys(bridge, driver)]
        # Problems with single tags are reported later, by `collect`.
        validator = Validator(files_must_exist=False)
        inline: dict[tuple[int, _AnyDriver], int] = {}
        for bridge, place, driver in changed:
            if (same := (id(bridge.get("tags")), driver)) not in inline:
                if isinstance(typed := bridge.get("tags"), Map) and not _may_have_arrays(typed):
                    inline[same] = len(typed)
                else:
                    inline[same] = self._count(driver, _inline_tags(bridge, ""), validator, total)
            total.add(inline[same], place)
        at_least, estimate = self._measure(uses), copy.copy(total)
        for key in uses:
            estimate.add(at_least.get(key, 0), Place(self._files.shown(key[0].name)))
        for key in at_least:
            with self._collecting_problems():
                self._lists[key] = self._read_list(key)
        sizes: dict[_ListKey, int] = {}
        for key in filter(self._lists.__contains__, uses):
            if key not in sizes:
                listed = self._lists[key]
                if any(map(_may_be_array, listed.keys)):
                    sizes[key] = self._count(key[1], listed.tags, validator, total)
                else:
                    sizes[key] = len(listed.names)
            total.add(sizes[key], Place(self._files.shown(key[0].name)))

    def _count(
        self,
        driver: _AnyDriver,
        entries: "Iterable[_InlineTag | ListedTag]",
        validator: Validator,
        limit: SizeLimit,
    ) -> int:
        """Counts tags, with each element of an array as one. It stops once they exceed `limit`."""
        count = 0
        for entry in entries:
            count += 1
            if _may_be_array(entry.keys):
                validator.problems.clear()
                tag = self._tag(driver.tag_model, entry, validator, {})
                # The class is asked, because a driver's tag may have a key of the same name.
                count += max(type(tag).element_count(tag) - 1, 0) if tag else 0
                if count > limit.remaining:
                    break
        return count

    def _measure(self, uses: list[_ListKey]) -> dict[_ListKey, int]:
        """Checks each list's size, and says how many tags the readable ones have at least."""
        at_least = {}
        for key in dict.fromkeys(uses):
            with self._collecting_problems():
                self._unread[key] = self._list_file(key)
                at_least[key] = self._unread[key].measure()
        return at_least

    def read_alone(self, use: ListUse, driver: _AnyDriver, protocol: str) -> "TagList":
        """Reads one list, whatever its rows' problems are. Raises BadConfig if it has no rows."""
        key = use, driver, protocol
        self._unread[key] = self._list_file(key)
        self._unread[key].measure()
        return self._read_list(key)

    def first_rows(self, use: ListUse, driver: _AnyDriver, protocol: str) -> list[list[str]]:
        """The top of a list in which `read_alone` has found no header. Raises BadConfig."""
        return self._sheets.first_rows(self._list_file((use, driver, protocol)).source)

    def _read_list(self, key: _ListKey) -> "TagList":
        from umhpy._config.tag_list.reader import TagList

        (use, driver, _), file = key, self._unread.pop(key)
        source = file.source
        listed = TagList(file.sheet(), source, use, driver.tag_model.model_fields)
        self._validator.add_all(listed.problems)
        if not (listed.names or listed.problems):
            self._validator.add_error(Place(source.file, 1), "", listed.why_empty)
        return listed

    def _list_file(self, key: _ListKey) -> "ListFile":
        from umhpy._config.tag_list.columns import folded
        from umhpy._config.tag_list.formats import ListFile
        from umhpy._config.tag_list.sheets import Source

        use, driver, protocol = key
        source = Source(
            self._files.read(use.name),
            self._files.shown(use.name),
            use.sheet,
            {column.key: column for column in driver.tag_list_columns},
            {folded(heading): meaning for heading, meaning in use.settings.columns.items()},
            use.settings.encoding,
        )
        return ListFile(source, use, protocol, self._sheets, self._plugins.tag_list_formats)

    @cached_property
    def _sheets(self) -> "SheetReader":
        # Only a gateway with a tag list spends memory on these modules.
        from umhpy._config.tag_list.sheets import SheetReader

        return SheetReader()

    @contextmanager
    def _collecting_problems(self) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            raise
        except BadConfig as error:
            self._validator.add_all(error.problems)

    def collect(
        self,
        bridge: Map,
        path: str,
        driver: type[Driver[Any, Any]],
        connection: ConnectionSettings | None,
    ) -> CollectedTags:
        lists = [self._lists[key] for key in self._list_keys(bridge, driver) if key in self._lists]
        notes, warnings = self._check_lists(lists, connection)
        same, problems = (driver, id(bridge.get("tags")), *map(id, lists)), self._validator.problems
        named = self._collected.get(same)
        if named and len(named.tags) <= self._total.remaining:
            self._total.remaining -= len(named.tags)
        else:
            before = len(problems)
            self._validated.update(self.keep(path))
            named = self._named_in_bulk(driver.tag_model, bridge, lists) or self._named(
                driver.tag_model, _entries(bridge, path, lists)
            )
            if len(problems) == before:
                self._collected[same] = named
        if len(named.tags) <= _LARGE_BRIDGE or may_name_files(driver.tag_model):
            named.by_keys.clear()
        if named.by_keys or self.keep(path):
            self._memo.put(("tags", path), named.by_keys)
        if connection and (causes := _check(driver, Tags(connection, named.tags))):
            origins = self._origins(driver.tag_model, _entries(bridge, path, lists))
            for key, cause in causes.items():
                self._validator.add_error(origins[key].place, origins[key].where("address"), cause)
        return CollectedTags(named.tags, named.originals, notes, warnings)

    def _check_lists(
        self, lists: "list[TagList]", connection: ConnectionSettings | None
    ) -> tuple[list[Problem], list[Problem]]:
        """Returns the notes and the warnings."""
        notes, warnings = [], []
        for listed in lists:
            notes += listed.notes
            warnings += listed.warnings
            if connection:
                problems, missing = listed.check_missing_keys(connection)
                self._validator.add_all([*listed.conflicts(connection), *problems])
                warnings += missing
        return notes, warnings

    def _named_in_bulk(
        self, model: type[Tag], bridge: Map, lists: "list[TagList]"
    ) -> _Named | None:
        """Gives what `_named` gives, but faster. It is None if there is a problem or an array."""
        sources: list[tuple[list[str], list[Any], Iterable[int]]] = []
        if isinstance(own := bridge.get("tags"), Map):
            keys = [{"address": each} if isinstance(each, str) else each for each in own.values()]
            sources.append((list(own), keys, range(len(own))))
        sources += ((listed.names, listed.keys, listed.positions) for listed in lists)
        count = sum(len(shown) for shown, _, _ in sources)
        if count > self._total.remaining or may_name_files(model) or _are_renamed(lists):
            return None
        named = _Named({}, {}, {})
        for shown, keys, positions in sources:
            if (tags := self._single_tags(model, keys, bridge.place, named.by_keys)) is None:
                return None
            mapped = shown
            if not names.are_plain(shown):
                try:
                    mapped = [names.mapped(name) for name in shown]
                except ValueError:
                    return None
                named.originals.update(p for p in zip(mapped, shown, strict=True) if p[0] != p[1])
            named.tags.update(zip(mapped, map(tags.__getitem__, positions), strict=True))
        if len(named.tags) < count:
            return None
        self._total.remaining -= count
        return named

    def _single_tags(
        self, model: type[Tag], all_keys: list[Any], place: Place, by_keys: dict[_TagKey, Tag]
    ) -> list[Tag] | None:
        """Adds the tags to `by_keys`. It is None unless each is valid, and none is an array."""
        tags, validator = [], self._quiet_validator
        for keys in all_keys:
            key, tag = self._known(model, keys)
            if not tag:
                validator.problems.clear()
                if not (tag := validator.validate(model, _copy(keys), place, "")):
                    return None
                self._validated[key] = tag
            if tag.elements():
                return None
            by_keys[key] = tag
            tags.append(tag)
        return tags

    def _known(self, model: type[Tag], keys: Any) -> tuple[_TagKey, Tag | None]:
        """The key of `_validated` for a tag's keys, and what it has there."""
        try:
            key: _TagKey = (model, *keys, *keys.values())
            return key, self._validated.get(key)
        except (TypeError, AttributeError):
            key = (model, repr(keys))
            return key, self._validated.get(key)

    def _named(self, model: type[Tag], entries: "Iterable[_InlineTag | ListedTag]") -> _Named:
        """Validates the entries, expands the arrays among them, and maps their names."""
        tags, originals, by_keys = named = _Named({}, {}, {})
        origins: dict[str, _InlineTag | ListedTag] = {}
        validator, total = self._validator, self._total
        for entry in entries:
            is_first = not validator.problems
            tag = self._tag(model, entry, validator, by_keys)
            if not (tag or isinstance(entry, _InlineTag)) and is_first:
                place, cause = validator.problems.pop()
                validator.add_error(place, "", cause + entry.how_to_exclude())
            name = entry.name
            is_new = name not in origins and total.remaining > 0
            if tag and is_new and names.is_plain(name) and not tag.elements():
                # Most tags are like this, and need none of what follows.
                origins[name], tags[name] = entry, tag
                total.remaining -= 1
                continue
            elements = _elements(name, tag)
            total.add(len(elements), entry.place)
            try:
                for shown, element in elements:
                    key = names.mapped(shown)
                    if (other := origins.setdefault(key, entry)) is not entry:
                        fix = "" if isinstance(entry, _InlineTag) else _NUMBER_THEM
                        raise ValueError(
                            f"gets the same topic ({key}) as {other.name} at {other.place}{fix}"
                        )
                    if element:
                        tags[key] = element
                    if shown != key:
                        originals[key] = shown
            except ValueError as error:
                validator.add_error(entry.place, entry.where("name"), str(error))
        return named

    def _origins(
        self, model: type[Tag], entries: "Iterable[_InlineTag | ListedTag]"
    ) -> "dict[str, _InlineTag | ListedTag]":
        """The entry that each tag comes from."""
        origins: dict[str, _InlineTag | ListedTag] = {}
        validator = Validator(files_must_exist=False)
        for entry in entries:
            validator.problems.clear()
            with suppress(ValueError):
                for shown, _ in _elements(entry.name, self._tag(model, entry, validator, {})):
                    origins.setdefault(names.mapped(shown), entry)
        return origins

    def _tag(
        self,
        model: type[Tag],
        entry: "_InlineTag | ListedTag",
        validator: Validator,
        by_keys: dict[_TagKey, Tag],
    ) -> Tag | None:
        """Adds the tag to `by_keys`, if it is valid."""
        key, tag = self._known(model, entry.keys)
        if not tag:
            where: str | Callable[[str], str] = (
                entry.path if isinstance(entry, _InlineTag) else entry.where
            )
            tag = validator.validate(model, entry.keys, entry.place, where)
        if tag:
            self._validated[key] = by_keys[key] = tag
        return tag


def _are_renamed(lists: "list[TagList]") -> bool:
    return any(listed.is_numbered or listed.has_references for listed in lists)


def _entries(bridge: Map, path: str, lists: "list[TagList]") -> "Iterator[_InlineTag | ListedTag]":
    tags = [listed.tags for listed in lists]
    if _are_renamed(lists):
        from umhpy._config.tag_list.numbering import numbered

        tags = numbered(lists, (tag.name for tag in _inline_tags(bridge, path)))
    return chain(_inline_tags(bridge, path), *tags)


def _elements(name: str, tag: Tag | None) -> list[tuple[str, Tag | None]]:
    """An array's elements, or else the tag itself, each with its name as it is shown."""
    if tag and (elements := tag.elements()):
        first = type(tag).first_index(tag)
        return [(f"{name}[{n}]", each) for n, each in enumerate(elements, first)]
    return [(name, tag)]


def _check(driver: _AnyDriver, tags: Tags[Any, Any]) -> dict[str, str]:
    """What is wrong with tags in view of their connection and of each other, by name."""
    return dict(driver.check(tags)) or {
        **dict(writable.problems(driver, tags)),
        **dict(tag_types.problems(driver, tags)),
    }
