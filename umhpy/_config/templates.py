"""Bridges made from a named template and a few variables."""

import re

from umhpy._config.problems import BadConfig, Place, Problem, bad, suggest
from umhpy._config.substitution import SizeLimit, Substitution
from umhpy._config.yaml.document import MAX_CHARACTERS, MAX_NODES, Map


class _BridgeVariables(Substitution):
    """A missing variable is filled in as empty text, so that all of them are reported at once."""

    syntax = re.compile(r"\{\{ *(?P<name>[^{}]*?) *\}\}")
    fills_keys = True

    def __init__(self, values: dict[str, str], nodes: SizeLimit, characters: SizeLimit) -> None:
        super().__init__(nodes, characters)
        self._values = values
        #: Where each variable is first used.
        self.used: dict[str, Place] = {}

    def value_of(self, name: str, place: Place) -> str:
        self.used.setdefault(name, place)
        return self._values.get(name, "")


class Templates:
    """The `templates` section of a config. The size limits hold for all bridges together."""

    def __init__(self, templates: object) -> None:
        self._templates = templates if isinstance(templates, Map) else {}
        self._nodes = SizeLimit(MAX_NODES, f"the templates make more than {MAX_NODES:,} values")
        self._characters = SizeLimit(
            MAX_CHARACTERS, f"the templates make more than {MAX_CHARACTERS >> 20} MiB of text"
        )

    def expand(self, name: str, bridge: Map, place: Place) -> Map:
        """Merges a bridge's keys into its template's and fills in variables. Raises BadConfig."""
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
        given = _vars_of(bridge, path)
        values = {"name": name} | _vars_of(template, f"templates.{wanted}") | given
        variables = _BridgeVariables(values, self._nodes, self._characters)
        merged = _merge(template, bridge)
        del merged["template"]
        merged.pop("vars", None)
        filled: Map = variables.fill(merged, place)
        missing = [
            f"{path}: vars lacks {variable}, which is used at {used_at}"
            for variable, used_at in variables.used.items()
            if variable not in values
        ]
        unused = [
            f"{path}.vars.{variable}: is not used; {suggest(variable, variables.used)}"
            for variable in given
            if variable not in variables.used
        ]
        if missing or unused:
            raise BadConfig(*(Problem(place, cause) for cause in missing + unused))
        return filled


def _vars_of(owner: Map, path: str) -> dict[str, str]:
    values = owner.get("vars", {})
    if not isinstance(values, dict) or not all(isinstance(v, str) for v in values.values()):
        raise bad(
            owner.place_of("vars"), f"{path}.vars: must be names with single values, as {{unit: 7}}"
        )
    return values


def _merge(defaults: Map, overrides: Map) -> Map:
    """Mappings are merged key by key. Any other value of `overrides` replaces the default."""
    merged = Map(overrides.place)
    for source in (defaults, overrides):
        for key, value in source.items():
            if source is overrides and isinstance(value, Map) and isinstance(merged.get(key), Map):
                value = _merge(merged[key], value)
            merged.put(key, value, source.place_of(key))
    return merged
