"""The steps that write a tag, and that wait for its value."""

import asyncio
import json
import math
import re
from typing import Annotated, Self

from pydantic import AfterValidator, PrivateAttr, model_validator

from umhpy._plans.agent.step_execution import StepExecution
from umhpy._plans.messages import Unreachable
from umhpy._plans.steps.base import BuiltinStep, WaitStep
from umhpy._plugin import names
from umhpy._plugin.driver import Value

_Bridge = Annotated[str, AfterValidator(names.one_segment)]
_Tag = Annotated[str, AfterValidator(names.mapped)]
# A subscription sends nothing for an unchanged value, so that counts as read after this long.
_UNCHANGED_WAIT = 3.0


def _typed(text: str) -> Value:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"[-+]?[0-9]{1,30}|0[xX][0-9a-fA-F]{1,16}", text):
        return int(text, 16 if "x" in text.lower() else 10)
    is_decimal = re.fullmatch(r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]{1,2})?", text)
    return float(text) if is_decimal else text


def _shown(value: Value | None) -> str:
    return json.dumps(value, ensure_ascii=False)


class Write(BuiltinStep):
    bridge: _Bridge
    tag: _Tag
    value: str | None = None
    clear: bool = False

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if self.clear == (self.value is not None):
            raise ValueError("takes either a value or `clear: true`")
        return self

    async def execute(self, execution: StepExecution) -> None:
        value: Value | None = self.value
        if self.value is not None:
            tag = await execution.retry(lambda: execution.gateway.tag(self.bridge, self.tag))
            # An enum takes its codes too.
            if not tag.takes_text or (tag.choices and self.value not in tag.choices):
                value = _typed(self.value)
        await execution.write(self.bridge, self.tag, value)
        execution.log(f"{self.tag} is " + ("cleared" if self.clear else f"set to {_shown(value)}"))


class Expect(WaitStep):
    bridge: _Bridge
    tag: _Tag
    value: str | None = None
    min: float | None = None
    max: float | None = None
    #: When the step first checked the tag, and the timestamp of the value at that time.
    _first: tuple[float, int | None] | None = PrivateAttr(None)

    @model_validator(mode="after")
    def _can_pass(self) -> Self:
        for key in sorted(self.model_fields_set):
            if getattr(self, key) is None:
                raise ValueError(f"{key} has no value; give it one, or remove the key")
        if self.value is not None and (self.min, self.max) != (None, None):
            raise ValueError("takes either a value, or min and max")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        return self

    async def check(self, execution: StepExecution) -> str:
        tag, now = (
            await execution.gateway.tag(self.bridge, self.tag),
            asyncio.get_running_loop().time(),
        )
        self._first = began, first_ms = self._first or (now, tag.time_ms)
        if tag.quality != "good" or tag.value is None:
            raise Unreachable(f"{self.tag} is {tag.quality}")
        seen = f"{self.tag} is {_shown(tag.value)}"
        if fault := self._mismatch(tag.value):
            raise Unreachable(f"{seen}, {fault}")
        # Otherwise it could pass on a value that was read before the previous step had any effect.
        is_confirmed = (tag.unchecked_ms or 0) / 1000 < now - began
        has_waited = now - began >= min(_UNCHANGED_WAIT, execution.task.timeout / 2)
        if tag.time_ms == first_ms and not (is_confirmed and has_waited):
            raise Unreachable(f"{seen}, but has not been read since the step began")
        return seen

    def _mismatch(self, value: Value) -> str | None:
        if self.value is not None:
            wanted = self.value if isinstance(value, str) else _typed(self.value)
            is_same = value == wanted and isinstance(value, bool) == isinstance(wanted, bool)
            return None if is_same else f"not {_shown(wanted)}"
        if (self.min, self.max) == (None, None):
            return None
        if isinstance(value, bool | str):
            return "which is not a number"
        if value < (-math.inf if self.min is None else self.min):
            return f"below {self.min:.15g}"
        return f"above {self.max:.15g}" if self.max is not None and value > self.max else None
