"""One session: opened, kept alive, and reactivated on a new channel if its own has broken."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from umhpy.plugin import LinkError
from umhpy.plugins.opcua import handshake, security, wire
from umhpy.plugins.opcua.channel import ClosedByServer, Reply, SecureChannel
from umhpy.plugins.opcua.framing import PlainFraming
from umhpy.plugins.opcua.handshake import Endpoint
from umhpy.plugins.opcua.settings import OpcUaSettings
from umhpy.plugins.opcua.slices import Pacer
from umhpy.plugins.opcua.standard import ObjectIds
from umhpy.plugins.opcua.status import BadStatus
from umhpy.plugins.opcua.stream import Stream

if TYPE_CHECKING:
    from umhpy.plugins.opcua.certificates import Identity
    from umhpy.plugins.opcua.crypto import Policy

_T = TypeVar("_T")

#: How long a server keeps a session or subscription of which it hears nothing.
LIFETIME = 30.0
#: The answers that mean that the channel is gone, though the session may not be.
CHANNEL_GONE = {"BadSecureChannelIdInvalid", "BadSecureChannelClosed"}
#: The answers that mean that the session cannot be used.
GONE = CHANNEL_GONE | {
    "BadSessionIdInvalid",
    "BadSessionClosed",
    "BadSessionNotActivated",
    "BadShutdown",
    "BadServerHalted",
}

_CLOSE_TIMEOUT = 1.0
# A server may grant any number, even infinity.
_LONGEST_LIFETIME = 3600.0
_LARGEST_HANDSHAKE = 2**20
# A session that was reactivated this often, and never published again, is replaced.
_MOST_REACTIVATIONS = 5
_DELETE_SUBSCRIPTIONS = b"\x01"
_NAMESPACES = wire.node(ObjectIds.Server_NamespaceArray)
_ANY_READ = wire.read_options(stamped=False) + wire.array([wire.attribute(_NAMESPACES)])
_LOGIN_REFUSED = ("BadUserAccessDenied", "BadIdentityToken", "BadUserSignatureInvalid")
_CERTIFICATE_REFUSED = ("BadSecurityChecksFailed", "BadCertificate")


class _SessionKeys(NamedTuple):
    """What is needed to reach a session from another channel."""

    token: wire.Node
    nonce: bytes
    lifetime: float
    #: In bytes, or 0 if the server states no limit.
    largest_request: int


@dataclass(eq=False)
class SessionState:
    """What a session takes along to its next channel."""

    streams: dict[int, Stream] = field(default_factory=dict)
    #: The server's start time and namespaces. Subscriptions are void if either has changed.
    started: object = None
    namespaces: list[str] = field(default_factory=list)
    #: How often it was reactivated since the server last published.
    reactivations: int = 0


class _Interrupted(NamedTuple):
    ticket: _SessionKeys
    state: SessionState
    #: When the server gives up on it.
    expires_at: float


# The sessions whose channel has broken, by endpoint. They outlive a driver, since only the next
# connection can reactivate or close them.
_interrupted: dict[str, _Interrupted] = {}


async def _decode(service: str, reply: wire.Reader, decode: Callable[[wire.Reader], _T]) -> _T:
    if len(reply.data) > _LARGEST_HANDSHAKE:
        raise LinkError(f"the server's reply to {service} has more than 1 MB")
    reply.room = wire.MOST_ELEMENTS
    try:
        return await Pacer().run(len(reply.data) // 8, decode, reply)
    except wire.MALFORMED:
        raise LinkError(f"the server's reply to {service} is malformed or too long") from None


class OpcUaSession:
    def __init__(self, settings: OpcUaSettings, folder: Path) -> None:
        self.settings = settings
        self.state = SessionState()
        self._folder = folder
        self._policy: Policy | None = None
        self._channel = SecureChannel(PlainFraming())
        self._own: Identity | None = None
        self._user: Identity | None = None
        self._ticket: _SessionKeys | None = None
        self._keeper: asyncio.Task[None] | None = None

    async def open(self) -> None:
        settings = self.settings
        if security.needs_crypto(settings):
            await asyncio.to_thread(import_module, "umhpy.plugins.opcua.crypto")
            await self._load_identities()
        try:
            endpoint = await self._find_endpoint()
            if self._own:
                from umhpy.plugins.opcua import crypto

                self._policy = crypto.Policy(endpoint, settings.server_fingerprint, self._own)
            await self._new_channel()
            if not (ticket := await self._reactivate(endpoint)):
                ticket = self._ticket = await self._activate(*await self._create(endpoint))
        except (BadStatus, ClosedByServer) as error:
            raise LinkError(self._why_refused(error)) from None
        self._keeper = asyncio.create_task(self._keep(ticket.lifetime / 3))
        self._channel.limit_requests(ticket.largest_request)

    async def close(self) -> None:
        ticket, self._ticket = self._ticket, None
        if self._keeper:
            self._keeper.cancel()
        try:
            if ticket:
                await self._leave(ticket)
        finally:
            self._channel.close()
        if self._keeper:
            await asyncio.wait([self._keeper])

    @property
    def is_silent(self) -> bool:
        return self._channel.is_silent

    def probe(self, then: Callable[[Reply], None]) -> None:
        """Asks for any reply."""
        self.post("Read", _ANY_READ, then)

    def interrupt(self, why: LinkError) -> None:
        """Gives up the channel, and leaves the session to be reactivated."""
        self._channel.fail(why)

    def post(
        self, service: str, body: bytes, then: Callable[[Reply], None] = lambda _: None
    ) -> None:
        self._channel.post(service, body, self._token, then)

    async def ask(self, service: str, body: bytes) -> wire.Reader:
        """Raises BadStatus, a LinkError or a TimeoutError."""
        try:
            return await self._channel.ask(service, body, self._token, self.settings.timeout)
        except BadStatus as error:
            if error.name in GONE:
                ended = LinkError(f"the server has ended the session ({error.name})")
                if error.name in CHANNEL_GONE:
                    self.interrupt(ended)
                raise ended from None
            raise

    @property
    def _token(self) -> wire.Node:
        return self._ticket.token if self._ticket else wire.NULL

    async def _load_identities(self) -> None:
        from umhpy.plugins.opcua import certificates

        settings = self.settings
        if settings.user_certificate and settings.user_key:
            files = settings.user_certificate, settings.user_key
            self._user = await asyncio.to_thread(certificates.load, *files)
        if settings.security != "none":
            self._own = await asyncio.to_thread(certificates.own, self._folder)

    async def _new_channel(self) -> None:
        self._channel.close()
        self._channel = SecureChannel(self._policy.framing() if self._policy else PlainFraming())
        await self._channel.open(self.settings.url, self.settings.timeout)

    async def _find_endpoint(self) -> Endpoint:
        await self._new_channel()
        body = handshake.get_endpoints(self.settings.url)
        reply = await self._channel.ask("GetEndpoints", body, wire.NULL, self.settings.timeout)
        endpoints = await _decode("GetEndpoints", reply, handshake.endpoints)
        return security.choose(endpoints, self.settings)

    async def _leave(self, ticket: _SessionKeys) -> None:
        """Closes the session if the server can be reached, or else keeps it for the next driver."""
        key = self.settings.endpoint
        left = _Interrupted(ticket, self.state, time.monotonic() + ticket.lifetime)
        _interrupted[key] = left
        # A request on a stalled link may arrive later, and would delete what the server has queued.
        if self._channel.error or (self.is_silent and self.state.streams):
            return
        self.state.streams.clear()
        with contextlib.suppress(LinkError, TimeoutError):
            await self._close_session(ticket, _CLOSE_TIMEOUT)
            if _interrupted.get(key) is left:
                del _interrupted[key]

    async def _reactivate(self, endpoint: Endpoint) -> _SessionKeys | None:
        """Goes on with the interrupted session, or closes it if it has nothing worth keeping."""
        for key in [
            key for key, each in _interrupted.items() if each.expires_at < time.monotonic()
        ]:
            del _interrupted[key]
        key = self.settings.endpoint
        if not (left := _interrupted.get(key)):
            return None
        # After any other error it stays, so that the next attempt does not add a session to it.
        with contextlib.suppress(BadStatus, ClosedByServer):
            ticket = await self._activate(endpoint, left.ticket)
            left.state.reactivations += 1
            if left.state.streams and left.state.reactivations <= _MOST_REACTIVATIONS:
                _interrupted.pop(key, None)
                self._ticket, self.state = ticket, left.state
                return ticket
            _interrupted[key] = left._replace(ticket=ticket)
            await self._close_session(ticket, self.settings.timeout)
        _interrupted.pop(key, None)
        # Some servers tie a channel to one session for good.
        await self._new_channel()
        return None

    async def _close_session(self, ticket: _SessionKeys, timeout: float) -> None:
        with contextlib.suppress(BadStatus):
            await self._channel.ask("CloseSession", _DELETE_SUBSCRIPTIONS, ticket.token, timeout)

    async def _create(self, endpoint: Endpoint) -> tuple[Endpoint, _SessionKeys]:
        """Without security, the endpoint gets the certificate that came with the session."""
        own, nonce = self._own, os.urandom(32)
        request = handshake.create_session(
            self.settings.url,
            f"umhpy-{os.urandom(4).hex()}",
            application=own.uri if own else "urn:umhpy",
            nonce=nonce,
            certificate=own.der if own else None,
            timeout_ms=LIFETIME * 1000,
        )
        reply = await self._channel.ask("CreateSession", request, wire.NULL, self.settings.timeout)
        result = await _decode("CreateSession", reply, handshake.created_session)
        lifetime = result.timeout_ms / 1000
        ticket = self._ticket = _SessionKeys(
            result.token,
            result.nonce,
            min(lifetime, _LONGEST_LIFETIME) if lifetime >= 1 else LIFETIME,
            result.largest_request,
        )
        if own:
            assert self._policy
            self._policy.verify(own.der + nonce, result.signature)
            self._check_strongest(endpoint, result.endpoints)
        elif result.certificate:
            endpoint = endpoint._replace(certificate=result.certificate)
        return endpoint, ticket

    def _check_strongest(self, endpoint: Endpoint, signed: list[Endpoint]) -> None:
        """The first list was not signed, so an attacker could have removed the secure endpoints."""
        best = security.choose(signed, self.settings) if signed else endpoint
        if security.strength(best) > security.strength(endpoint):
            raise LinkError(
                "the server's signed list of endpoints has a stronger one than its public "
                "list; check the network, or set security and security_mode"
            )

    async def _activate(self, endpoint: Endpoint, ticket: _SessionKeys) -> _SessionKeys:
        request = security.activation(
            endpoint, self.settings, self._policy, self._user, ticket.nonce
        )
        reply = await self._channel.ask(
            "ActivateSession", request, ticket.token, self.settings.timeout
        )
        return ticket._replace(nonce=await _decode("ActivateSession", reply, wire.Reader.blob))

    def _why_refused(self, error: BadStatus | ClosedByServer) -> str:
        if error.name.startswith(_LOGIN_REFUSED):
            keys = "user_certificate" if self._user else "username and password"
            return f"the server refused the login ({error.name}); check {keys}"
        if self._own and error.name.startswith(_CERTIFICATE_REFUSED):
            from umhpy.plugins.opcua import certificates

            return (
                f"the server does not accept our certificate ({error.name}); have it trust "
                f"{self._folder / certificates.PUBLIC_FILE}, and check its clock"
            )
        return f"the server refused a session: {error}"

    async def _keep(self, pause: float) -> None:
        """Renews the channel's keys, and keeps a session that is seldom used from timing out."""
        channel, now = self._channel, asyncio.get_running_loop().time
        try:
            while not channel.error:
                await asyncio.sleep(min(channel.renew_at, channel.sent_at + pause) - now())
                if now() >= channel.renew_at:
                    await channel.renew(max(self.settings.timeout, pause))
                elif now() >= channel.sent_at + pause:
                    self.post("Read", _ANY_READ)
        except (BadStatus, LinkError, TimeoutError) as error:
            channel.fail(LinkError(f"the channel's keys could not be renewed: {error}"))
