"""The probes, the gateway's name and version, and the console's files."""

import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from typing_extensions import TypedDict

from umhpy._api.access import Token
from umhpy._api.http import HttpError, Json, Response
from umhpy._api.route import RouteGroup
from umhpy._gateway.services import Services
from umhpy._runtime.verdict import Health
from umhpy._util.clock import wall_ms

_CONSOLE = Path(__file__).parents[2] / "_console"
_MEDIA_TYPES = {
    "html": "text/html",
    "js": "text/javascript",
    "css": "text/css",
    "svg": "image/svg+xml",
}

routes = RouteGroup()


class Liveness(TypedDict):
    ticking: bool


@routes.add("GET", "/healthz", "probe", responses={"503": Liveness})
async def probe_liveness(services: Services) -> Json[Liveness]:
    """200 while the supervisor runs its cycles, else 503."""
    ticking = services.engine.ticking
    return Json({"ticking": ticking}, 200 if ticking else 503)


class Readiness(TypedDict):
    health: Literal[Health, "unknown"]


@routes.add("GET", "/readyz", "probe", responses={"503": Readiness})
async def probe_readiness(services: Services) -> Json[Readiness]:
    """200 while the instance is healthy, else 503."""
    report = services.engine.root.report()
    if report.valid_until_ms < wall_ms():
        return Json({"health": "unknown"}, 503)
    # The reason is left out, because this route needs no token.
    return Json({"health": report.health}, 200 if report.health == "healthy" else 503)


class Permissions(TypedDict):
    holder: Annotated[str | None, Field(description="The token's name, if it is valid.")]
    config: bool
    write: Annotated[bool | list[str], Field(description="All bridges, or these.")]


class GatewayInfo(TypedDict):
    name: str
    version: str
    now_ms: int
    access: Permissions


@routes.add("GET", "/api/v1/gateway")
async def show_gateway(services: Services, token: Token | None) -> Json[GatewayInfo]:
    """The gateway's name and version, and what the token may do."""
    access = Permissions(holder=None, config=False, write=[])
    if token:
        bridges = True if token.is_main else list(token.bridges)
        access = Permissions(holder=token.name, config=token.is_main, write=bridges)
    name = services.config.name
    return Json({"name": name, "version": _version(), "now_ms": wall_ms(), "access": access})


@cache
def _version() -> str:
    return version("umhpy")


@routes.add("GET", "/", "console")
@routes.add("GET", "/console/{file}", "console")
async def serve_console(file: str = "index.html") -> Response:
    found = re.fullmatch(r"[\w-]{1,100}\.(\w{1,10})", file, re.ASCII)
    if not (found and found[1] in _MEDIA_TYPES and (_CONSOLE / file).is_file()):
        raise HttpError(404, "the console has no such file")
    response = Response((_CONSOLE / file).read_bytes())
    response.content_type = f"{_MEDIA_TYPES[found[1]]}; charset=utf-8"
    return response
