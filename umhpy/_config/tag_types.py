"""The type that a tag's values have when they are published."""

from collections.abc import Iterator
from typing import Any

from umhpy._config.bulk import having
from umhpy._plugin.data import PublishedType
from umhpy._plugin.driver import Driver, Tags
from umhpy._plugin.tag import common_key, scaling

#: Types with the same words here can stand in for each other.
KIND_IN_WORDS: dict[PublishedType | None, str] = {
    "boolean": "a bool",
    "integer": "a number",
    "number": "a number",
    "string": "text",
}
_TYPE_OF_KIND: dict[str, PublishedType] = {
    "bool": "boolean",
    "uint": "integer",
    "int": "integer",
    "bcd": "integer",
    "float": "number",
    "text": "string",
}
# With a larger factor, a 64-bit value may overflow the core's 128 bits and become a float.
_LARGEST_EXACT_FACTOR = 2**62


def published_type(
    driver: type[Driver[Any, Any]], tags: Tags[Any, Any], name: str
) -> PublishedType | None:
    """The type after the tag's `enum` or scaling. None if only the device knows it."""
    tag = tags[name]
    if tag.enum is not None:
        return "string"
    device_type, scale = _device_type(driver, tags, name), scaling(tag)
    if scale is None:
        return device_type
    factor, _, divisor = scale
    stays_whole = divisor == 1 and tag.clamp == "none" and abs(factor) <= _LARGEST_EXACT_FACTOR
    return "integer" if device_type == "integer" and stays_whole else "number"


def problems(driver: type[Driver[Any, Any]], tags: Tags[Any, Any]) -> Iterator[tuple[str, str]]:
    """The tags whose keys do not fit the type that they have on the device."""
    for name in having("invert", tags.bridge):
        is_inverted = common_key(tags.bridge[name], "invert")
        if is_inverted and _device_type(driver, tags, name) not in ("boolean", None):
            yield name, "only a bool can be inverted"


def _device_type(
    driver: type[Driver[Any, Any]], tags: Tags[Any, Any], name: str
) -> PublishedType | None:
    try:
        value_type = driver.value_type(tags, name)
        return _TYPE_OF_KIND[value_type.kind] if value_type else None
    except Exception:
        # A driver may have been written to expect this question only for writable tags. Its
        # values must flow whatever it raises.
        return None
