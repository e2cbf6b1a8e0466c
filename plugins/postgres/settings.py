"""The keys of a PostgreSQL output."""

import re
from importlib.util import find_spec
from typing import Annotated, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from umhpy.plugin import Duration, TypedOutputSettings
from umhpy.plugins.optional_tls import OptionalTls

_FORM = "postgresql://USER@HOST:PORT/DATABASE"
# PostgreSQL cuts a longer name short, and would then use another role or database.
_MAX_NAME_BYTES = 63


class Address(NamedTuple):
    user: str
    host: str
    port: int
    database: str


def _parse_url(url: str) -> Address:
    """No message quotes the URL, since it may hold a password."""
    if re.match(r"[^/]*://[^@/\[]*:.*@", url):
        raise ValueError("must not contain a password; use the key password")
    if "?" in url:
        raise ValueError("must end with the database's name; for TLS, add `tls: true`")
    try:
        parts = urlsplit(url.strip())
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise ValueError(f"must be {_FORM}") from None
    if parts.scheme not in ("postgresql", "postgres") or parts.fragment or port == 0:
        raise ValueError(f"must be {_FORM}")
    if not re.fullmatch(r"[\w.:-]+", host):
        raise ValueError(f"must name one host, as in {_FORM}")
    names = {"user": unquote(parts.username or ""), "database": unquote(parts.path.strip("/"))}
    for what, name in names.items():
        if not name:
            raise ValueError(f"must name the {what}, as in {_FORM}")
        if not name.isprintable() or len(name.encode()) > _MAX_NAME_BYTES:
            raise ValueError(f"the {what}'s name must be printable, and 63 bytes at most")
    return Address(names["user"], host, port or 5432, names["database"])


def _check_url(url: str) -> str:
    _parse_url(url)
    return url


def _check_schema(name: str) -> str:
    if not re.fullmatch(r"(?!pg_)[a-z_][a-z0-9_]{0,62}", name):
        raise ValueError("must be up to 63 of a-z 0-9 _, and not begin with a digit or pg_")
    return name


def _check_keep(seconds: float) -> float:
    if seconds < 86_400:
        raise ValueError("must be at least 1d; `m` means minutes, so write three months as 90d")
    return seconds


class PostgresSettings(TypedOutputSettings):
    """An output with `type: postgres`."""

    url: Annotated[str, Field(max_length=1000), AfterValidator(_check_url)] = Field(
        description=f"`{_FORM}`. The port is 5432 unless given."
    )
    password: SecretStr | None = Field(None, max_length=10_000, description="The user's password.")
    # pydantic's models have a method that is called `schema`.
    schema_name: Annotated[str, AfterValidator(_check_schema)] = Field(
        "umhpy", alias="schema", description="The schema that holds the tables and views."
    )
    keep: Annotated[Duration, AfterValidator(_check_keep)] | None = Field(
        None, description="How long rows are kept, at least `1d`. Default: for ever."
    )
    tls: OptionalTls = Field(None)

    @property
    def address(self) -> Address:
        return _parse_url(self.url)

    @property
    def endpoint(self) -> str:
        _, host, port, database = self.address
        return f"postgresql://{f'[{host}]' if ':' in host else host}:{port}/{database}"

    @model_validator(mode="before")
    @classmethod
    def _check_installed(cls, keys: object) -> object:
        if not find_spec("asyncpg"):
            raise ValueError(
                "PostgreSQL needs asyncpg, which is not installed; run `pip install asyncpg`"
            )
        return keys
