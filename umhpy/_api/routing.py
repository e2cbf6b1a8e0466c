"""Finding a request's route, and checking where it comes from and who may ask."""

import hmac
import ipaddress
import json
import re
import socket
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from umhpy._api.http import MAX_BODY, HttpError, Request, Response
from umhpy._api.plan_agent import PlanAgent
from umhpy._config.models import ApiSettings, split_listen
from umhpy._gateway.services import Services

_LARGEST_NUMBER = 10**18


@dataclass(frozen=True)
class Holder:
    name: str
    token: str = field(repr=False)
    #: The bridges that it may write to. None for the main token, which may do everything.
    bridges: Sequence[str] | None = None


@dataclass(frozen=True)
class Call:
    services: Services
    plan_agent: PlanAgent
    request: Request
    holder: Holder | None
    #: What stood for each `{name}` in the route's path.
    parts: dict[str, str]

    def number(self, option: str, default: int) -> int:
        text = self.request.query.get(option, str(default))
        if not (text.isascii() and text.isdigit() and len(text) < 20):
            raise HttpError(400, f"{option} must be a whole number, 0 or more")
        return min(int(text), _LARGEST_NUMBER)

    def choice(self, option: str, *choices: str) -> str | None:
        if (given := self.request.query.get(option)) not in (None, *choices):
            raise HttpError(400, f"{option} must be one of {', '.join(choices)}")
        return given

    def texts(self, *keys: str) -> list[str]:
        """The body's values, if it is a JSON object with text under just these keys."""
        try:
            body: Any = json.loads(self.request.body)
            if body.keys() == set(keys):
                return [body[key].encode().decode() for key in keys]
        except (ValueError, AttributeError, RecursionError):
            pass
        raise HttpError(400, f"the body must be a JSON object with text for {', '.join(keys)}")


@dataclass(frozen=True)
class Route:
    method: str
    #: `{name}` stands for one segment, and `{path}` for one or more.
    path: str
    handle: Callable[[Call], Awaitable[Response]]
    #: `probe` needs nothing, and `page` a known Host. `read` needs a token too, off loopback.
    #: `write` needs one that may write to `{bridge}`, and `main` the main token.
    access: Literal["probe", "page", "read", "write", "main"] = "read"
    options: tuple[str, ...] = ()
    max_body: int = MAX_BODY

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        path = re.escape(self.path).replace(r"\{path\}", "(?P<path>.+)")
        return re.compile(re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", path))


class Router:
    def __init__(
        self,
        services: Services,
        plan_agent: PlanAgent,
        settings: ApiSettings,
        main_token: str,
        routes: Sequence[Route],
    ) -> None:
        self._services = services
        self._plan_agent = plan_agent
        self._routes = routes
        self._loopback = settings.loopback
        self._holders = [Holder("main token", main_token)] + [
            Holder(f"token {name}", other.token.get_secret_value(), other.write)
            for name, other in settings.tokens.items()
        ]
        self._listed = set(settings.hosts)
        own = ("localhost", socket.gethostname(), split_listen(settings.listen)[0])
        self._names = self._listed | {name.lower() for name in own}

    def body_limit(self, head: Request) -> int:
        """Only the main token can make the gateway hold a large body."""
        holder = self._holder(head)
        routes = self._matching(head) if holder and holder.bridges is None else {}
        return routes[head.method][0].max_body if head.method in routes else MAX_BODY

    async def handle(self, request: Request) -> Response:
        routes, holder = self._matching(request), self._holder(request)
        reads = request.method in ("GET", "HEAD")
        route, parts = routes.get("GET" if reads else request.method, (None, {}))
        access = route.access if route else "read"
        if access != "probe":
            self._check_source(request)
        is_free = access in ("probe", "page") or (access == "read" and reads and self._loopback)
        if not (holder or is_free):
            message = "this needs the gateway's token, as `Authorization: Bearer TOKEN`"
            raise HttpError(401, message, ("WWW-Authenticate", "Bearer"))
        if not routes:
            raise HttpError(404, "there is no such route")
        if not route:
            allowed = ", ".join([*routes, *["HEAD"] * ("GET" in routes)])
            raise HttpError(405, f"this route takes {allowed}", ("Allow", allowed))
        if holder and holder.bridges is not None:
            if access == "main":
                raise HttpError(403, "this needs the gateway's main token")
            if access == "write" and parts["bridge"] not in holder.bridges:
                raise HttpError(403, "this token may not write to this bridge")
        if access not in ("probe", "page") and request.query.keys() - route.options:
            raise HttpError(400, f"unknown option; there are {', '.join(route.options) or 'none'}")
        return await route.handle(Call(self._services, self._plan_agent, request, holder, parts))

    def _matching(self, request: Request) -> dict[str, tuple[Route, dict[str, str]]]:
        return {
            route.method: (route, {key: unquote(part) for key, part in found.groupdict().items()})
            for route in self._routes
            if (found := route.pattern.fullmatch(request.path))
        }

    def _holder(self, request: Request) -> Holder | None:
        scheme, _, given = request.headers.get(b"authorization", b"").partition(b" ")
        found = [h for h in self._holders if hmac.compare_digest(given.strip(), h.token.encode())]
        return found[0] if found and scheme.lower() == b"bearer" else None

    def _check_source(self, request: Request) -> None:
        """Keeps out the pages of other sites, also one whose name has been pointed at us."""
        host = request.headers.get(b"host", b"localhost").decode("latin-1").lower()
        name = _host_name(f"//{host}")
        if not (name in self._names or "*" in self._listed or _is_address(name)):
            raise HttpError(403, "the gateway does not go by this name; add it to api.hosts")
        if (given := request.headers.get(b"origin")) is not None:
            origin = given.decode("latin-1").lower()
            if origin.partition("://")[2] != host and _host_name(origin) not in self._listed:
                raise HttpError(403, "this comes from another site; if that is ours, see api.hosts")


def _host_name(url: str) -> str:
    try:
        return (urlsplit(url).hostname or "").rstrip(".")
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
