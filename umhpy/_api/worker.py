"""The worker that keeps the API listening."""

import contextlib
import re
import secrets
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from umhpy._api.http import Server
from umhpy._api.plan_agent import PlanAgent
from umhpy._api.routes import ROUTES
from umhpy._api.routing import Router
from umhpy._config.api_locator import CERTIFICATE_FILE, TOKEN_FILE, URL_FILE
from umhpy._config.files import Stamp, stamp
from umhpy._config.models import ApiSettings, ApiTls, split_listen
from umhpy._gateway.instance import ExtraChildren
from umhpy._gateway.services import Services
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.verdict import Degraded, Running, Starting, Verdict
from umhpy._runtime.worker import Child, Snapshot
from umhpy._util.atomic_file import write_atomically
from umhpy._util.errors import format_error

_ANY_HOST = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


def children(services: Services) -> ExtraChildren:
    """What lists the workers of the API and of the plan agent, for `gateway`."""
    agent = PlanAgent(services)
    return lambda: {
        "api": Child(ApiWorker, ApiConfig(services, agent, services.config.api)),
        **agent.children(),
    }


@dataclass(frozen=True)
class ApiConfig:
    services: Services
    plan_agent: PlanAgent
    settings: ApiSettings


class ApiSeen(NamedTuple):
    serving: ApiSettings | None
    url: str
    error: str | None
    has_new_certificate: bool


class ApiWorker(BuiltinWorker[ApiConfig, ApiSeen]):
    _server: Server | None = None
    _serving: ApiSettings | None = None
    _granted: tuple[ApiSettings, str] | None = None
    _url = ""
    _port = 0
    _error: str | None = None
    _stamps: tuple[Stamp, ...] = ()

    async def observe(self) -> ApiSeen:
        is_renewed = self._stamps != _stamps(self.config.settings.tls)
        return ApiSeen(self._serving, self._url, self._error, is_renewed)

    @staticmethod
    def decide(s: Snapshot[ApiConfig, ApiSeen]) -> Verdict:
        seen, settings = s.seen, s.config.settings
        if seen.serving != settings:
            if seen.error:
                still = f"; it still listens on {seen.url}" if seen.serving else ""
                return Degraded(seen.error + still, do=ApiWorker.listen)
            return Starting(f"opening {settings.listen}", do=ApiWorker.listen)
        do = ApiWorker.renew if seen.has_new_certificate else None
        if seen.error:
            return Degraded(f"{seen.error}; the certificate from before is still served", do)
        return Running(f"listening on {seen.url}", do)

    def compare(self, seen: ApiSeen) -> list[Comparison]:
        settings = self.config.settings
        return [
            expect("listening on", settings.listen, seen.serving == settings, "nothing"),
            Comparison("TLS", bool(settings.tls), seen.url.startswith("https")),
            Comparison("further tokens", len(settings.tokens), None),
        ]

    async def listen(self) -> None:
        """Whatever fails, the API stays within reach as it was, so that the fault can be mended."""
        services, settings, old = self.config.services, self.config.settings, self._serving
        doing = f"keep a token in {services.data_dir}"
        try:
            token = (
                settings.token.get_secret_value()
                if settings.token
                else _own_token(services.data_dir)
            )
            doing = f"listen on {settings.listen}"
            if old and self._server and self._granted != (settings, token):
                # A token that was taken away must not outlast this.
                self._granted, where = (settings, token), {"listen": old.listen}
                self._server.site = Router(
                    services,
                    self.config.plan_agent,
                    settings.model_copy(update=where),
                    token,
                    ROUTES,
                )
                self._server.hang_up()
            tls = self._context() or (self._server.tls if self._server and settings.tls else None)
            if settings.tls and not tls:
                return
            if not (old and self._server and old.listen == settings.listen):
                await self._move(
                    Server(Router(services, self.config.plan_agent, settings, token, ROUTES)), old
                )
        except (OSError, UnicodeError) as error:
            self._error = f"cannot {doing}: {format_error(error)}"
            return
        assert self._server
        host = split_listen(settings.listen)[0]
        self._server.tls, self._serving = tls, settings
        self._url = _url(settings, host, self._port)
        with contextlib.suppress(OSError):
            url = _url(settings, _ANY_HOST.get(host, host), self._port)
            (services.data_dir / URL_FILE).write_text(url + "\n")

    async def _move(self, new: Server, old: ApiSettings | None) -> None:
        host, port = split_listen(self.config.settings.listen)
        # The old one may be what is in the way, as from 127.0.0.1 to 0.0.0.0.
        if old and self._server and port == self._port:
            self._server.close()
        try:
            self._port = await new.listen(host, port)
        except BaseException:
            if old and self._server and port == self._port:
                await self._server.listen(split_listen(old.listen)[0], port)
            raise
        if self._server:
            self._server.close()
        self._server = new

    async def renew(self) -> None:
        if (context := self._context()) and self._server:
            self._server.tls = context

    def _context(self) -> ssl.SSLContext | None:
        tls = self.config.settings.tls
        self._stamps, self._error = _stamps(tls), None
        if not tls:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            # With None, OpenSSL would ask for the password on the terminal.
            password = tls.key_password.get_secret_value() if tls.key_password else ""
            context.load_cert_chain(tls.cert, tls.key, password)
        except ssl.SSLError:
            self._error = "api.tls: cert, key and key_password are no PEM files that go together"
        except OSError as error:
            self._error = f"api.tls: cannot read cert or key: {format_error(error)}"
        else:
            with contextlib.suppress(OSError, IndexError):
                # For the command line to trust. The file may hold the key as well.
                own = _CERTIFICATE.findall(tls.cert.read_bytes())[0]
                write_atomically(self.config.services.data_dir / CERTIFICATE_FILE, own + b"\n")
        return None if self._error else context

    async def close(self) -> None:
        if self._server:
            self._server.close()
        with contextlib.suppress(OSError):
            (self.config.services.data_dir / URL_FILE).unlink()


def _stamps(tls: ApiTls | None) -> tuple[Stamp, ...]:
    return (stamp(tls.cert), stamp(tls.key or tls.cert)) if tls else ()


def _url(settings: ApiSettings, host: str, port: int) -> str:
    return f"{'https' if settings.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def _own_token(data_dir: Path) -> str:
    path = data_dir / TOKEN_FILE
    if not (path.exists() and path.read_bytes().strip()):
        write_atomically(path, secrets.token_urlsafe(32).encode() + b"\n")
    return path.read_text("utf-8", "replace").strip()
