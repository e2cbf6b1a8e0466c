"""Making the schema that is stored with a bridge's values, and comparing it with the last one."""

from collections.abc import Callable
from itertools import islice
from typing import NamedTuple, TypeVar

from umhpy._config.specs import BridgeSpec
from umhpy._config.tag_types import published_type
from umhpy._plugin.data import PublishedType
from umhpy._plugin.driver import Driver
from umhpy._store.tag_schema import TAGS_AT_ONCE, StoredTag, TagSchema, details
from umhpy._util.capabilities import overrides

_T = TypeVar("_T")


class SchemaChange(NamedTuple):
    """How a bridge's schema differs from the stored one. A text is None if there is no schema."""

    text: str | None
    old_text: str | None
    old_base: str
    #: The tags whose topics the bridge no longer has, each with its index in the old schema.
    left: list[tuple[int, StoredTag]]
    #: For a driver that discovers tags: those that the old schema did not have.
    new_names: set[str]


def discovers(spec: BridgeSpec | None) -> bool:
    return spec is not None and overrides(spec.driver, Driver.discover)


def schema_of(spec: BridgeSpec) -> TagSchema:
    each = zip(spec.tags, _details(spec, lambda *fields: fields), strict=True)
    return _without_tags(spec)._replace(tags=[StoredTag._make((n, *rest)) for n, rest in each])


def _without_tags(spec: BridgeSpec) -> TagSchema:
    alarms = tuple(name for name, formula in spec.computed.items() if formula.kind == "alarm")
    return TagSchema(spec.name, spec.base, [], spec.model.name if spec.model else None, alarms)


def _details(
    spec: BridgeSpec, make: Callable[[str, str, PublishedType | None, str], _T]
) -> list[_T]:
    """Calls `make` with the fields of each `StoredTag` that follow its name."""
    driver, driver_tags, tags, computed = spec.driver, spec.whole(), spec.tags, spec.computed
    fields = spec.model.fields if spec.model else {}

    def of(name: str) -> _T:
        if name in fields:
            kind: PublishedType | None = fields[name].type
        elif name in computed:
            kind = computed[name].type
        else:
            kind = published_type(driver, driver_tags, name)
        tag = tags[name]
        return make(tag.contract or spec.contract, tag.unit, kind, tag.description)

    if fields:
        return [of(name) for name in tags]
    return [*spec.for_device_tags(of), *map(of, islice(tags, len(driver_tags), None))]


def schema_change(
    spec: BridgeSpec | None, old_text: str | None, old: BridgeSpec | None = None
) -> SchemaChange:
    """`old` is what `old_text` was made from, if that is known. It saves reading the text."""
    text = _without_tags(spec).dumps_with(spec.tags, _details(spec, details)) if spec else None
    if text == old_text:
        return SchemaChange(text, old_text, "", [], set())
    if spec and old and _only_adds(old, spec):
        return SchemaChange(text, old_text, old.base, [], set())
    new_names = set(spec.tags) if spec and discovers(spec) else set()
    left: list[tuple[int, StoredTag]] = []
    first, base = 0, ""
    for part in TagSchema.load_in_parts(old_text, TAGS_AT_ONCE) if old_text else ():
        base, own = part.base, spec.tags if spec and spec.base == part.base else {}
        left += ((n, tag) for n, tag in enumerate(part.tags, first) if tag.name not in own)
        new_names.difference_update(tag.name for tag in part.tags)
        first += len(part.tags)
    return SchemaChange(text, old_text, base, left, new_names)


def _only_adds(old: BridgeSpec, new: BridgeSpec) -> bool:
    # The schema of a driver that discovers may have more tags than its spec.
    is_comparable = old.base == new.base and not (discovers(old) or discovers(new))
    return is_comparable and old.tags.keys() <= new.tags.keys()
