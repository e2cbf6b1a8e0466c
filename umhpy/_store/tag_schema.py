"""The stored schema of a bridge, which says what the tag indexes in its log entries stand for.

A stored schema never changes. A change to the bridge's tags is stored as a new schema.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from json.encoder import encode_basestring_ascii as _quoted
from operator import add, itemgetter
from typing import Any, NamedTuple, Self

from umhpy._plugin.data import PublishedType

_FORMAT = 2
#: One call of the JSON library holds the GIL, and so a large schema is converted in parts.
TAGS_AT_ONCE = 2000
_CHARACTERS_AT_ONCE = 64 << 10
_TAGS_KEY, _BETWEEN_TAGS = '"tags":[', '"],["'
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


class StoredTag(NamedTuple):
    """One tag. It is stored as a list, to which a later version may append."""

    name: str
    contract: str
    unit: str = ""
    type: PublishedType | None = None
    description: str = ""


def details(contract: str, unit: str, kind: PublishedType | None, description: str) -> str:
    """What follows a tag's name in the text of a schema."""
    shown = "null" if kind is None else _quoted(kind)
    return f",{_quoted(contract)},{_quoted(unit)},{shown},{_quoted(description)}]"


class TagSchema(NamedTuple):
    bridge: str
    #: The levels of its topics up to the contract.
    base: str
    tags: list[StoredTag]
    #: The name of the data model that the bridge follows, if any.
    model: str | None = None
    #: The names of the tags that are alarms, whatever their contract.
    alarms: tuple[str, ...] = ()

    def dumps(self) -> str:
        tags = self.tags
        return self.dumps_with([tag.name for tag in tags], [details(*tag[1:]) for tag in tags])

    def dumps_with(self, names: Iterable[str], rest: Iterable[str]) -> str:
        """The text with other tags than its own. `rest` has the `details` for each name."""
        head = {"format": _FORMAT, "bridge": self.bridge, "base": self.base, "model": self.model}
        tags, parts = map(add, map(_quoted, names), rest), []
        while part := ",[".join(islice(tags, TAGS_AT_ONCE)):
            parts.append(f"[{part}")
        alarms = f',"alarms":{_to_json(self.alarms)}' if self.alarms else ""
        return f"{_to_json(head)[:-1]},{_TAGS_KEY}{','.join(parts)}]{alarms}}}"

    @classmethod
    def loads(cls, text: str) -> Self:
        """Reads either format. Damaged text raises ValueError, KeyError or TypeError."""
        schema, tags = cls.load_lazily(text)
        return schema._replace(tags=[StoredTag(*tag) for tag in tags])

    @classmethod
    def load_in_parts(cls, text: str, size: int) -> Iterator[Self]:
        """Like `loads`, but gives the schema once for each `size` tags, with only those."""
        schema, tags = cls.load_lazily(text)
        yield schema._replace(tags=[StoredTag(*tag) for tag in islice(tags, size)])
        while part := [StoredTag(*tag) for tag in islice(tags, size)]:
            yield schema._replace(tags=part)

    @staticmethod
    def find_tags(text: str) -> tuple[int, int] | None:
        """Where the first tag begins and the last one ends, in a text of the present format."""
        if not text.startswith(f'{{"format":{_FORMAT},'):
            return None
        # No name before or after the tags has a bracket.
        start = text.index(_TAGS_KEY) + len(_TAGS_KEY)
        return start, max(start, text.rfind("]]") + 1)

    @classmethod
    def load_lazily(cls, text: str) -> tuple[Self, Iterator[list[Any]]]:
        """The schema without its tags, and the fields of each, which are read as they are used."""
        if found := cls.find_tags(text):
            start, end = found
            fields = json.loads(text[:start] + text[end:])
            tags: Iterable[list[Any]] = chain.from_iterable(_lists(text, start, end))
        else:
            fields = json.loads(text)
            tags = fields["tags"]
        # Format 1 has the device's raw type after the unit. It does not say whether the tag was
        # scaled or had an enum, so the published type cannot be told from it.
        known = len(StoredTag._fields) if "format" in fields else StoredTag._fields.index("type")
        alarms = tuple(fields.get("alarms", ()))
        schema = cls(fields["bridge"], fields["base"], [], fields.get("model"), alarms)
        return schema, map(itemgetter(slice(known)), tags)


def _lists(text: str, start: int, end: int) -> Iterator[list[list[Any]]]:
    """Parses the tags between these positions, some at a time."""
    size = _CHARACTERS_AT_ONCE
    while start < end:
        found = text.find(_BETWEEN_TAGS, start + size, end)
        stop = end if found < 0 else found + len('"]')
        try:
            tags = json.loads(f"[{text[start:stop]}]")
        except ValueError:
            if stop == end:
                raise
            # What looked like the end of a tag was inside one of its texts.
            size *= 2
        else:
            yield tags
            start, size = stop + len(","), _CHARACTERS_AT_ONCE


def upgrade_schema(text: str) -> str:
    """Turns a schema's text of format 1 into format 2, for the store's migration.

    Text of format 2 stays as it is, so repeating the call after a crash is safe. The schema keeps
    its id and the order of its tags. Damaged text raises ValueError, KeyError or TypeError.
    """
    return TagSchema.loads(text).dumps()
