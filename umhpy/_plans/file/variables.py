"""`{{ name }}`, and the values that it can stand for."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from umhpy._config.problems import BadConfig, Place, bad, suggest
from umhpy._config.yaml.document import Map
from umhpy._config.yaml.environment import Environment
from umhpy._plans.messages import MAX_BYTES

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")
# The last group is a mistake. Docker's and kubectl's `{{.Name}}` is none.
_REFERENCE = re.compile(r"\{\{\{\{|\{\{ *(" + NAME.pattern + r") *\}\}|(\{\{(?! *\.))")
_MAX_DEPTH = 32


class Piece(NamedTuple):
    text: str
    is_value: bool


class Budget:
    """Aliases and variables can make much of little, so all that is filled in is counted."""

    def __init__(self) -> None:
        #: The names of the variables that have been filled in.
        self.used: set[str] = set()
        self._characters, self._values = 16 * MAX_BYTES, 1_000_000

    def spend(self, characters: int, place: Place) -> None:
        self._characters -= characters
        self._values -= 1
        if min(self._characters, self._values) < 0:
            raise TooLarge(
                *bad(place, "with its variables filled in, the plan is too large").problems
            )


class TooLarge(BadConfig):
    """There is no use in looking for further problems."""


class Variables:
    """Its methods raise BadConfig."""

    def __init__(
        self,
        environment: Environment,
        budget: Budget,
        fixed: Mapping[str, str],
        written: Mapping[str, tuple[str, Place]] | None = None,
    ) -> None:
        """`fixed` values are taken as they are, and win over those written in the file."""
        self._environment, self._budget = environment, budget
        self._fixed, self._written = fixed, written or {}
        self._known = dict(fixed)
        self._under_way: list[str] = []

    def below(self, owner: Map, **fixed: str) -> "Variables":
        """With the `vars` of `owner` laid over these."""
        given, written = owner.get("vars") or Map(owner.place), dict(self._written)
        if not isinstance(given, Map):
            raise bad(owner.place_of("vars"), "vars: must be names with values, as {unit: 7}")
        for name, value in given.items():
            place = given.place_of(name)
            if not NAME.fullmatch(name):
                raise bad(place, f"vars.{name}: a name has letters, digits, _ and -")
            if name in ("agent", "component"):
                raise bad(place, f"vars.{name}: this always stands for the {name}'s name")
            if not isinstance(value, str):
                raise bad(place, f'vars.{name}: must be a single value; write "" for an empty one')
            written[name] = value, place
        return Variables(self._environment, self._budget, {**self._fixed, **fixed}, written)

    def pieces(self, text: str, place: Place) -> list[Piece]:
        """The text as it is written, and between that the values."""
        pieces, done = [], 0
        for found in _REFERENCE.finditer(text):
            if found[2]:
                cause = (
                    "a variable is written {{ name }}, with no filter; for a plain {{ write {{{{"
                )
                raise bad(place, cause)
            pieces.append(Piece(text[done : found.start()], False))
            pieces.append(
                Piece(self._value(found[1], place), True) if found[1] else Piece("{{", False)
            )
            done = found.end()
        self._budget.spend(len(text), place)
        return [*pieces, Piece(text[done:], False)]

    def fill(self, data: Any, place: Place) -> Any:
        """With `${NAME}` from the environment too. A value is not searched again."""
        self._budget.spend(0, place)
        if isinstance(data, list):
            return [self.fill(item, place) for item in data]
        if isinstance(data, Map):
            filled = Map(data.place)
            for key, value in data.items():
                filled.put(key, self.fill(value, data.place_of(key)), data.place_of(key))
            return filled
        if not isinstance(data, str):
            return data
        expand, pieces = self._environment.expand, self.pieces(data, place)
        try:
            whole = "".join(text if is_value else expand(text) for text, is_value in pieces)
        except ValueError as error:
            raise bad(place, str(error)) from None
        _check_text(whole, place)
        return whole

    def _value(self, name: str, place: Place) -> str:
        if name not in self._known:
            if name not in self._written:
                hint = suggest(name, sorted({*self._fixed, *self._written}))
                whose = f" for {self._fixed['agent']}" if "agent" in self._fixed else ""
                raise bad(place, f"there is no variable {name}{whose}; {hint}")
            if name in self._under_way or len(self._under_way) > _MAX_DEPTH:
                raise bad(place, f"the variable {name} is made of itself, or of too many others")
            self._under_way.append(name)
            try:
                self._known[name] = self.fill(*self._written[name])
            finally:
                self._under_way.pop()
        self._budget.used.add(name)
        _check_text(self._known[name], place)
        self._budget.spend(len(self._known[name]), place)
        return self._known[name]


def _check_text(text: str, place: Place) -> None:
    if re.search(r"[\ud800-\udfff]", text):
        raise bad(place, "a value from --var or the environment is not UTF-8")
