"""Sets a bridge's `state` in a file's text, and leaves everything else as it was typed."""

from typing import Any

import yaml

from umhpy._config.yaml.document import LOADER
from umhpy._plugin.names import one_segment


def with_state(text: str, bridge: str, state: str) -> str | None:
    """Returns the new text, or None if the bridge's keys are not written out in this file."""
    try:
        bridges = _entry(yaml.compose(text, LOADER), "bridges")
        keys = _entry(bridges, bridge)
    except (yaml.YAMLError, ValueError):
        return None
    if not (isinstance(keys, yaml.MappingNode) and keys.value):
        return None
    if any(key.value == "state" for key, _ in keys.value):
        if not (old := _entry(keys, "state")):
            return None
        start, end = old.start_mark.index, old.end_mark.index
        is_plain = text[start:end].strip("\"'") in ("active", "stopped")
        return text[:start] + state + text[end:] if is_plain else None
    first = keys.value[0][0].start_mark
    gap = ", " if keys.flow_style else "\n" + " " * first.column
    return f"{text[: first.index]}state: {state}{gap}{text[first.index :]}"


def _entry(mapping: Any, name: str) -> Any:
    for key, value in mapping.value if isinstance(mapping, yaml.MappingNode) else ():
        # An alias leads to a node further up, which others share.
        if one_segment(key.value) == name and value.start_mark.index >= key.end_mark.index:
            return value
    return None
