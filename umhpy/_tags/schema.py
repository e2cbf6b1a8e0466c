"""Making the schema that is stored with a bridge's values."""

from typing import Any

from umhpy._config.specs import BridgeSpec
from umhpy._plugin.data import PublishedType
from umhpy._plugin.driver import Tags
from umhpy._plugin.tag import Tag, scaling
from umhpy._store.tag_schema import StoredTag, TagSchema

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


def schema_of(spec: BridgeSpec) -> TagSchema:
    driver_tags = spec.whole()
    tags = [
        StoredTag(
            name,
            tag.contract or spec.contract,
            tag.unit,
            published_type(tag, _device_type(spec, driver_tags, name)),
            tag.description,
        )
        for name, tag in spec.tags.items()
    ]
    return TagSchema(spec.name, spec.base, tags)


def published_type(tag: Tag, device_type: PublishedType | None) -> PublishedType | None:
    """The type of the tag's values after its `enum` or scaling."""
    if tag.enum is not None:
        return "string"
    scale = scaling(tag)
    if scale is None:
        return device_type
    factor, _, divisor = scale
    stays_whole = divisor == 1 and tag.clamp == "none" and abs(factor) <= _LARGEST_EXACT_FACTOR
    return "integer" if device_type == "integer" and stays_whole else "number"


def _device_type(spec: BridgeSpec, tags: Tags[Any, Any], name: str) -> PublishedType | None:
    try:
        value_type = spec.driver.value_type(tags, name)
        return _TYPE_OF_KIND[value_type.kind] if value_type else None
    except Exception:
        # A driver may have been written to expect this question only for writable tags. Its
        # values must flow whatever it raises.
        return None
