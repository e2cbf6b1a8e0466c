"""Bridges made from a named template and a few variables."""

import re
from typing import Any

from umhpy._config.problems import BadConfig, Place, Problem, bad, suggest
from umhpy._config.yaml.document import MAX_CHARACTERS, MAX_NODES, Map

_VARIABLE = re.compile(r"\{\{ *([^{}]*?) *\}\}")


class Templates:
    def __init__(self, templates: object) -> None:
        self._templates = templates if isinstance(templates, Map) else {}
        self._nodes = self._characters = 0

    def expand(self, name: str, bridge: Map, place: Place) -> Map:
        """The bridge's own keys laid over its template's. Raises BadConfig."""
        path, wanted = f"bridges.{name}", bridge.get("template")
        if "template" not in bridge:
            if "vars" in bridge:
                raise bad(bridge.place_of("vars"), f"{path}.vars: needs a `template` beside it")
            return bridge
        if not isinstance(wanted, str) or wanted not in self._templates:
            cause = f"there is no such template; {suggest(str(wanted), self._templates)}"
            raise bad(bridge.place_of("template"), f"{path}.template: {cause}")
        template = self._templates[wanted]
        if not isinstance(template, Map) or "template" in template:
            raise bad(
                place, f"{path}: the template {wanted} must hold a bridge's keys, and no template"
            )
        given = _variables(bridge, path)
        self._values = {"name": name} | _variables(template, f"templates.{wanted}") | given
        self._used: dict[str, Place] = {}
        merged = _laid_over(template, bridge)
        del merged["template"]
        merged.pop("vars", None)
        filled: Map = self._fill(merged, place)
        problems = [
            Problem(place, f"{path}: vars lacks {variable}, which is used at {at}")
            for variable, at in self._used.items()
            if variable not in self._values
        ] + [
            Problem(place, f"{path}.vars.{variable}: is not used; {suggest(variable, self._used)}")
            for variable in given
            if variable not in self._used
        ]
        if problems:
            raise BadConfig(*problems)
        return filled

    def _fill(self, value: Any, place: Place) -> Any:
        self._nodes += 1
        if self._nodes > MAX_NODES:
            raise bad(place, f"the templates make more than {MAX_NODES:,} values")
        if isinstance(value, list):
            return [self._fill(item, place) for item in value]
        if isinstance(value, Map):
            filled = Map(value.place)
            for key, inner in value.items():
                at = value.place_of(key)
                if (new_key := self._fill(key, at)) in filled:
                    raise bad(at, f"{new_key} is set twice once the variables are filled in")
                filled.put(new_key, self._fill(inner, at), at)
            return filled
        if isinstance(value, str) and "{{" in value:
            return _VARIABLE.sub(lambda found: self._value_of(found[1], place), value)
        return value

    def _value_of(self, variable: str, place: Place) -> str:
        self._used.setdefault(variable, place)
        value = self._values.get(variable, "")
        self._characters += len(value)
        if self._characters > MAX_CHARACTERS:
            raise bad(place, f"the templates make more than {MAX_CHARACTERS >> 20} MiB of text")
        return value


def _variables(owner: Map, path: str) -> dict[str, str]:
    values = owner.get("vars", {})
    if not isinstance(values, dict) or not all(isinstance(v, str) for v in values.values()):
        raise bad(
            owner.place_of("vars"), f"{path}.vars: must be names with single values, as {{unit: 7}}"
        )
    return values


def _laid_over(below: Map, above: Map) -> Map:
    merged = Map(above.place)
    for source in (below, above):
        for key, value in source.items():
            if source is above and isinstance(value, Map) and isinstance(merged.get(key), Map):
                value = _laid_over(merged[key], value)
            merged.put(key, value, source.place_of(key))
    return merged
