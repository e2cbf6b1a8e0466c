"""Every route, and those that describe the gateway itself."""

import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from umhpy._api import editing, metrics, plans, store, tags, workers, writing
from umhpy._api.http import HttpError, Response, as_json
from umhpy._api.routing import Call, Route
from umhpy._util.clock import wall_ms

_HERE = Path(__file__).parent
_TYPES = {"html": "text/html", "js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}


async def _healthz(call: Call) -> Response:
    ticking = call.services.engine.ticking
    return as_json({"ticking": ticking}, 200 if ticking else 503)


async def _readyz(call: Call) -> Response:
    report = call.services.engine.root.report()
    # No reason here: this route needs no token.
    health = report.health if report.valid_until_ms >= wall_ms() else "unknown"
    return as_json({"health": health}, 200 if health == "healthy" else 503)


async def _gateway(call: Call) -> Response:
    bridges = call.holder.bridges if call.holder else ()
    access = {
        "holder": call.holder.name if call.holder else None,
        "config": bridges is None,
        "write": True if bridges is None else list(bridges),
    }
    about = {"name": call.services.config.name, "version": description()["info"]["version"]}
    return as_json({**about, "now_ms": wall_ms(), "access": access})


@cache
def description() -> dict[str, Any]:
    whole: dict[str, Any] = {}
    for path in sorted((_HERE / "openapi").glob("*.yaml")):
        _merge(whole, yaml.load(path.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    whole["info"]["version"] = version("umhpy")
    return whole


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for key, value in part.items():
        if key in whole:
            _merge(whole[key], value)
        elif not key.startswith("x-"):
            whole[key] = value


async def _openapi(call: Call) -> Response:
    return as_json(description())


async def _console(call: Call) -> Response:
    name = call.parts.get("file", "index.html")
    found = re.fullmatch(rf"[\w-]{{1,100}}\.({'|'.join(_TYPES)})", name, re.ASCII)
    if not (found and (path := _HERE.with_name("_console") / name).is_file()):
        raise HttpError(404, "there is no such file")
    return Response(path.read_bytes(), content_type=f"{_TYPES[found[1]]}; charset=utf-8")


ROUTES = [
    Route("GET", "/healthz", _healthz, "probe"),
    Route("GET", "/readyz", _readyz, "probe"),
    Route("GET", "/", _console, "page"),
    Route("GET", "/console/{file}", _console, "page"),
    Route("GET", "/api/v1/gateway", _gateway),
    Route("GET", "/api/v1/openapi.json", _openapi),
    *workers.ROUTES,
    *tags.ROUTES,
    *store.ROUTES,
    *writing.ROUTES,
    *editing.ROUTES,
    *plans.ROUTES,
    *metrics.ROUTES,
]
