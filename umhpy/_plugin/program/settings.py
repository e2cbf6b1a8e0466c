"""The keys of a worker with `type: program`."""

import shlex
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from umhpy._plugin.model import Duration, Model, ValidationContext
from umhpy._util.text import is_secret_key


def _words(command: object) -> object:
    return shlex.split(command) if isinstance(command, str) else command


def _url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "tcp") or not parts.hostname or parts.username:
        raise ValueError("must be http://HOST:PORT/PATH or tcp://HOST:PORT")
    if not (parts.port or parts.scheme == "http"):
        raise ValueError("needs a port")
    return url


def _folder(path: Path, info: ValidationInfo) -> Path:
    return info.context.folder / path if isinstance(info.context, ValidationContext) else path


def _with_secrets(env: dict[str, str]) -> dict[str, str | SecretStr]:
    return {name: SecretStr(value) if is_secret_key(name) else value for name, value in env.items()}


_Variable = Annotated[str, Field(pattern=r"^\w+$")]
_Command = Annotated[
    tuple[Annotated[str, Field(pattern=r"^[^\x00]*$")], ...],
    Field(min_length=1),
    BeforeValidator(_words, json_schema_input_type=str | list[str]),
]


class Check(Model):
    """What proves that the program works."""

    url: Annotated[str, AfterValidator(_url)] | None = Field(
        None, description="`http://…` must answer with 2xx, and `tcp://HOST:PORT` must accept."
    )
    command: _Command | None = Field(None, repr=False, description="It must exit with 0.")
    interval: Duration = Field(5.0, ge=0.1, le=3600, description="The time between checks.")
    timeout: Duration = Field(2.0, ge=0.1, le=60, description="How long one may take.")

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if bool(self.url) == bool(self.command):
            raise ValueError("needs either url or command")
        return self


class ProgramSettings(Model):
    """A worker with `type: program`."""

    command: _Command = Field(
        repr=False, description="Arguments, as a list or as a line with quotes. No shell runs it."
    )
    folder: Annotated[Path, AfterValidator(_folder)] = Field(
        Path(), validate_default=True, description="Where it runs, relative to this file."
    )
    env: Annotated[dict[_Variable, str], AfterValidator(_with_secrets)] = Field(
        {},
        repr=False,
        description="Further variables. One named like a password or token is masked.",
    )
    check: Check = Field()
    restart_after: Duration = Field(
        30.0, ge=1, description="It is restarted when no check has passed for this long."
    )

    @property
    def variables(self) -> dict[str, str]:
        given: dict[str, object] = dict(self.env)
        return {
            name: value.get_secret_value() if isinstance(value, SecretStr) else str(value)
            for name, value in given.items()
        }
