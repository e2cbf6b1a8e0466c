"""YAML as plain data that remembers its lines.

Every scalar stays the text that was typed, so `on`, `007` and `22:00` are never mistaken. The
models convert where they want a number or a boolean.
"""

import re
from collections.abc import Callable, Iterable
from typing import Any

import yaml

from umhpy._config.problems import BadConfig, Place, Problem, bad

MAX_DEPTH = 32
#: Counted as if every alias were written out.
MAX_NODES = 5_000_000
MAX_CHARACTERS = 256 << 20
_NULLS = {"", "~", "null", "Null", "NULL"}
_NOT_YAML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")
LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class Map(dict[str, Any]):
    """A YAML mapping that knows the file and line of each key."""

    __slots__ = ("place", "places")

    def __init__(self, place: Place) -> None:
        self.place = place
        # Only for keys that are not on the mapping's own line, which saves much memory.
        self.places: dict[str, Place] | None = None

    def put(self, key: str, value: Any, place: Place) -> None:
        self[key] = value
        if place != self.place or self.places:
            self.places = self.places or {}
            self.places[key] = place

    def place_of(self, key: str) -> Place:
        return self.places.get(key, self.place) if self.places else self.place


def locate(data: Any, path: Iterable[str | int], start: Place) -> Place:
    """The line of the deepest part of `path` that exists."""
    for step in path:
        if isinstance(data, Map) and isinstance(step, str) and step in data:
            start, data = data.place_of(step), data[step]
        elif isinstance(data, list) and isinstance(step, int) and step < len(data):
            data = data[step]
            start = data.place if isinstance(data, Map) else start
        else:
            break
    return start


def parse(text: str, file: str, expand: Callable[[str], str]) -> Map:
    """`expand` is given each value that holds a `$`. It may raise ValueError."""
    if found := _NOT_YAML.search(text):
        line = text.count("\n", 0, found.start()) + 1
        raise bad(Place(file, line), f"there is a control character ({found[0]!a}) here")
    # YAML allows a tab on a blank line, but libyaml does not.
    text = re.sub(r"(?m)^[ \t\xa0]+(?=$|#)", "", text)
    # Text from a web page or a chat brings no-break spaces, which YAML takes for letters.
    text = (
        re.sub(r"(?m)^[ \xa0]+|(?<=\w:)\xa0", lambda found: " " * len(found[0]), text)
        if "\xa0" in text
        else text
    )
    builder = _Builder(text, file, expand)
    try:
        root = builder.document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, file) from None
    if builder.problems:
        raise BadConfig(*builder.problems)
    if root is None:
        raise bad(Place(file, 1), "the file is empty")
    if not isinstance(root, Map):
        raise bad(Place(file, 1), "expected keys such as `name: edge1`, with a space after the :")
    return root


def _syntax_error(error: yaml.MarkedYAMLError, text: str, file: str) -> BadConfig:
    lines = text.rstrip("\n").split("\n")
    at = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
    cause = f"this is not valid YAML: {error.problem}"
    if "\t" in re.split(r"\S", lines[at], maxsplit=1)[0]:
        cause = "this line is indented with a tab; YAML needs spaces"
    elif lines[at].startswith("```"):
        cause = "this line is a Markdown code fence; remove it"
    elif "flow" in (error.context or "") and "${" in lines[at]:
        cause += '; between brackets, a variable needs quotes, as "${NAME}"'
    elif error.context and error.context_mark and error.context_mark.line < at:
        cause += f" ({error.context} that begins on line {error.context_mark.line + 1})"
    return bad(Place(file, at + 1), cause)


class _Builder:
    def __init__(self, text: str, file: str, expand: Callable[[str], str]) -> None:
        self.problems: list[Problem] = []
        self._next: Callable[[], Any] = LOADER(text).get_event
        self._file = file
        self._expand = expand
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._nodes = self._characters = self._deepest = 0
        self._last = Place(file, 1)

    def document(self) -> Any:
        root = None
        self._next()
        while isinstance(self._next(), yaml.DocumentStartEvent):
            event = self._next()
            if (node := self._node(event, 0)) is not None:
                if root is not None:
                    raise bad(self._place(event), "a second document begins here; remove the ---")
                root = node
            self._next()
        return root

    def _place(self, event: Any) -> Place:
        if (line := event.start_mark.line + 1) != self._last.line:
            self._last = Place(self._file, line)
        return self._last

    def _node(self, event: Any, depth: int) -> Any:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event, depth)
        if event.tag and event.tag != "tag:yaml.org,2002:str":
            raise bad(self._place(event), "a value that begins with ! must be in quotes")
        nodes, characters, deepest = self._nodes, self._characters, self._deepest
        self._deepest = depth
        self._count(event, 1, 0, depth)
        value: Any
        if kind is yaml.ScalarEvent:
            value = self._scalar(event)
        elif kind is yaml.MappingStartEvent:
            value = self._mapping(event, depth + 1)
        else:
            value = []
            while type(item := self._next()) is not yaml.SequenceEndEvent:
                value.append(self._node(item, depth + 1))
        if event.anchor:
            size = (self._nodes - nodes, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (value, *size)
        self._deepest = max(deepest, self._deepest)
        return value

    def _alias(self, event: Any, depth: int) -> Any:
        if event.anchor not in self._anchors:
            raise bad(self._place(event), "no anchor of this name is complete above this line")
        value, nodes, characters, height = self._anchors[event.anchor]
        self._deepest = max(self._deepest, depth + height)
        self._count(event, nodes, characters, depth + height)
        return value

    def _count(self, event: Any, nodes: int, characters: int, depth: int) -> None:
        self._nodes += nodes
        self._characters += characters
        if depth > MAX_DEPTH:
            raise bad(self._place(event), f"this is nested more than {MAX_DEPTH} levels deep")
        if self._nodes > MAX_NODES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_NODES:,} values or {MAX_CHARACTERS >> 20} MiB"
            raise bad(self._place(event), f"with its aliases written out the file exceeds {limit}")

    def _scalar(self, event: Any) -> str | None:
        text: str = event.value
        self._characters += len(text)
        if not event.style and not event.tag and text in _NULLS:
            return None
        if "$" in text:
            try:
                return self._expand(text)
            except ValueError as error:
                self.problems.append(Problem(self._place(event), str(error)))
        return text

    def _mapping(self, start: Any, depth: int) -> Map:
        mapping = Map(self._place(start))
        merged: list[Any] = []
        while type(event := self._next()) is not yaml.MappingEndEvent:
            place = self._place(event)
            if type(event) is not yaml.ScalarEvent:
                raise bad(place, "a key must be text; put it in quotes if it has brackets")
            key, value = event.value, self._node(self._next(), depth)
            self._characters += len(key)
            if key == "<<" and not event.style:
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(source, Map) for source in merged):
                    raise bad(place, "<< takes an alias of a mapping, or a list of them")
            elif key in mapping:
                first = mapping.place_of(key).line
                self.problems.append(Problem(place, f"{key} is already set on line {first}"))
            else:
                mapping.put(key, value, place)
        for source in merged:
            for key, value in source.items():
                if key not in mapping:
                    mapping.put(key, value, source.place_of(key))
        return mapping
