"""Giving values to a shell line without making them part of it.

Each value goes into the environment, and the line refers to it there. The shell does not parse
what it expands, so the quoting is followed only to make each value come out as one word.
"""

import re
from collections.abc import Sequence

from umhpy._config.substitution import TextPart

_PLACEHOLDER = "\0"
_HERE = re.compile(r"<<-?[ \t]*(\\?)(['\"]?)([\w.-]+)\2")
_CLOSERS = {"'": "'", '"': '"', "`": "`", "(": ")", "((": ")", "#": "\n"}


def line_and_environment(segments: Sequence[TextPart]) -> tuple[str, dict[str, str]]:
    """Raises ValueError where a value cannot stand."""
    if any(_PLACEHOLDER in segment.text for segment in segments):
        raise ValueError("cannot hold a NUL character")
    values = [segment.text for segment in segments if segment.is_value]
    environment = {f"UMHPY_VALUE_{number}": value for number, value in enumerate(values, 1)}
    line = "".join(_PLACEHOLDER if segment.is_value else segment.text for segment in segments)
    first, *rest = line.split(_PLACEHOLDER)
    parts = [first]
    for (name, value), within, after in zip(
        environment.items(), _quoting_contexts(line), rest, strict=True
    ):
        if within == "<<'":
            raise ValueError("a variable cannot stand in a here-document whose mark is quoted")
        # Arithmetic does evaluate what it is given.
        if within == "((" and not re.fullmatch("-?[0-9]+", value):
            raise ValueError("a variable in $(( )) must be a whole number")
        # A backslash in front would take the reference apart, so it stands for itself.
        if within != "'" and (len(parts[-1]) - len(parts[-1].rstrip("\\"))) % 2:
            parts.append("\\")
        forms = {"'": "'\"${%s}\"'", '"': "${%s}", "((": "${%s}", "<<": "${%s}"}
        parts += [forms.get(within, '"${%s}"') % name, after]
    return "".join(parts), environment


def _quoting_contexts(line: str) -> list[str]:
    """For each mark, what it stands within: a key of `_CLOSERS`, `<<`, `<<'` or nothing."""
    places: list[str] = []
    stack, documents, at = [""], list[re.Match[str]](), 0
    while at < len(line):
        within, character = stack[-1], line[at]
        at += 1
        if character == _PLACEHOLDER:
            places.append("((" if "((" in stack else within)
        elif character == "\n" and within in ("", "(", "#"):
            stack = stack[:-1] if within == "#" else stack
            while documents:
                at = _skip_document(line, at, documents.pop(0), places)
        elif character == _CLOSERS.get(within):
            stack.pop()
        elif within in ("'", "#"):
            pass
        elif character == "\\":
            at += line[at : at + 1] != _PLACEHOLDER
        elif line.startswith("$(", at - 1):
            stack += ["((", "(("] if line.startswith("((", at) else ["("]
            at += 2 if line.startswith("((", at) else 1
        elif character == "`" or (within != '"' and character in "'\"("):
            stack.append("((" if within == "((" and character == "(" else character)
        elif within in ('"', "(("):
            pass
        elif character == "#" and line[at - 2 : at - 1] in " \t\n;&|(":
            stack.append("#")
        elif found := _HERE.match(line, at - 1):
            documents.append(found)
            at = found.end()
    return places


def _skip_document(line: str, at: int, head: re.Match[str], places: list[str]) -> int:
    found = re.compile(rf"^\t*{re.escape(head[3])}$", re.MULTILINE).search(line, at)
    end = found.end() if found else len(line)
    places += ["<<'" if head[1] or head[2] else "<<"] * line.count(_PLACEHOLDER, at, end)
    return end
