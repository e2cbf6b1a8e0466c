"""Checks the `write` key of tags, as far as that is possible without the device."""

from collections.abc import Iterator
from typing import Any

from umhpy._config.bulk import having
from umhpy._plugin.driver import Driver, Tags
from umhpy._plugin.encoding import checked, encoded, typed
from umhpy._plugin.errors import TagError
from umhpy._util.capabilities import overrides


def problems(driver: type[Driver[Any, Any]], tags: Tags[Any, Any]) -> Iterator[tuple[str, str]]:
    for name in having("write", tags):
        try:
            _check(driver, tags, name)
        except ValueError as error:
            yield name, str(error)


def _check(driver: type[Driver[Any, Any]], tags: Tags[Any, Any], name: str) -> None:
    tag, rule = tags[name], tags[name].write
    if not overrides(driver, Driver.write):
        raise ValueError("its protocol's driver cannot write")
    if rule.verify_tag and tags.named(rule.verify_tag) is None:
        raise ValueError(f"its verify_tag {rule.verify_tag} is not a tag of this bridge")
    try:
        kind = driver.value_type(tags, name)
    except TagError:
        return
    is_number = not tag.enum and not (kind and kind.kind in ("bool", "text"))
    if not is_number and (rule.min is not None or rule.max is not None):
        raise ValueError("write.min and write.max are for numbers")
    if rule.mode == "heartbeat" and kind and kind.kind == "text":
        raise ValueError("a heartbeat needs a bool or a number")
    key, text = "allowed", ""
    try:
        for text in rule.allowed:
            encoded(typed(text, tag, kind), tag, kind)
        if rule.safe is not None:
            key, text = "safe", rule.safe
            checked(typed(text, tag, kind), tag, kind)
    except ValueError as error:
        raise ValueError(f"write.{key} has {text}, but {error}") from None
