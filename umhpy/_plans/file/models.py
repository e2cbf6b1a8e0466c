"""The keys of a plan file."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr

from umhpy._plans.messages import (
    LONGEST_LEASE,
    LONGEST_STEP,
    MAX_STAGES,
    SHORTEST_LEASE,
    Name,
    When,
)
from umhpy._plugin.model import Duration, FilePath, Model

DEFAULT_STAGES = ("clean", "deploy", "run", "test", "terminate")


def _stages(stages: tuple[str, ...]) -> tuple[str, ...]:
    if not 0 < len(stages) <= MAX_STAGES:
        raise ValueError(f"must be 1 to {MAX_STAGES} names")
    if "vars" in stages:
        raise ValueError("vars is reserved, and cannot name a stage")
    if twice := [stage for stage in stages if stages.count(stage) > 1]:
        raise ValueError(f"{twice[0]} is there twice")
    return stages


def _lease(seconds: float) -> float:
    if not SHORTEST_LEASE <= seconds <= LONGEST_LEASE:
        raise ValueError("must be from 1s to 1h")
    return seconds


def _timeout(seconds: float) -> float:
    if not 0 < seconds <= LONGEST_STEP:
        raise ValueError("must be above 0s, and 30d at most")
    return seconds


def _url(url: str) -> str:
    if url.lower() == "local":
        return "local"
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.port != 0 and parts.path.isascii()
        is_valid = is_valid and bool(parts.hostname and parts.netloc.encode("idna"))
    except ValueError:
        is_valid = False
    if not is_valid or re.search(r"[\s@?#\x00-\x1f\x7f]", url):
        raise ValueError("must be local, or a gateway's API such as http://127.0.0.1:8080")
    return url.rstrip("/")


def _token(token: SecretStr) -> SecretStr:
    if not re.fullmatch(r"[!-~]{1,1000}", token.get_secret_value()):
        raise ValueError("must be the gateway's main token: printable ASCII, without spaces")
    return token


class PlanKeys(Model):
    name: Name | None = None
    stages: Annotated[tuple[Name, ...], AfterValidator(_stages)] = DEFAULT_STAGES
    lease: Annotated[Duration, AfterValidator(_lease)] = 15.0
    vars: Any = None
    agents: dict[Name, Any]


class AgentKeys(Model):
    url: Annotated[str, AfterValidator(_url)]
    token: Annotated[SecretStr, AfterValidator(_token)] | None = None
    ca: FilePath | None = None
    config: str | None = Field(None, pattern=r"^[^\x00]+$")
    vars: Any = None
    components: dict[Name, Any]


class CommonKeys(Model):
    """The keys that every step takes."""

    name: Name | None = None
    timeout: Annotated[Duration, AfterValidator(_timeout)] | None = None
    within: Annotated[Duration, AfterValidator(_timeout)] | None = None
    when: When = "always"
