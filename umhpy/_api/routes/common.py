"""The types that several routes share."""

from typing import Annotated

from pydantic import AfterValidator, Field

MAX_COUNT = 10**18
#: A larger number counts as `MAX_COUNT`, so that it fits SQLite's integers.
Count = Annotated[int, Field(ge=0), AfterValidator(lambda count: min(count, MAX_COUNT))]
Value = bool | int | float | str
BridgeName = Annotated[str, Field(examples=["press"])]
TagName = Annotated[str, Field(description="The name as in its topic.", examples=["setpoint"])]
