"""Which of a server's endpoints is used, whether it is trusted, and how the user logs in."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from umhpy.plugin import LinkError
from umhpy.plugins.opcua import handshake
from umhpy.plugins.opcua.handshake import NO_SECURITY, POLICY_PREFIX, Endpoint, Login, Signed
from umhpy.plugins.opcua.settings import OpcUaSettings
from umhpy.plugins.opcua.standard import SecurityMode, UserTokenType

if TYPE_CHECKING:
    from umhpy.plugins.opcua.certificates import Identity
    from umhpy.plugins.opcua.crypto import Policy

# Each from the weakest to the strongest.
_NAMES = {
    NO_SECURITY: "none",
    POLICY_PREFIX + "Basic256Sha256": "basic256sha256",
    POLICY_PREFIX + "Aes128_Sha256_RsaOaep": "aes128sha256rsaoaep",
    POLICY_PREFIX + "Aes256_Sha256_RsaPss": "aes256sha256rsapss",
}
_MODES: dict[int, str] = {
    SecurityMode.None_: "none",
    SecurityMode.Sign: "sign",
    SecurityMode.SignAndEncrypt: "sign_and_encrypt",
}
# Servers also protect passwords with the two policies that are too weak for a channel.
_FOR_TOKENS = [
    NO_SECURITY,
    POLICY_PREFIX + "Basic128Rsa15",
    POLICY_PREFIX + "Basic256",
    *list(_NAMES)[1:],
]
_LOGINS: dict[int, str] = {
    UserTokenType.Anonymous: "no user",
    UserTokenType.UserName: "username and password",
    UserTokenType.Certificate: "user_certificate and user_key",
}
_LEAST_NONCE = 32


def needs_crypto(settings: OpcUaSettings) -> bool:
    return settings.security != "none" or _kind(settings) != UserTokenType.Anonymous


def strength(endpoint: Endpoint) -> tuple[int, int]:
    return endpoint.mode, list(_NAMES).index(endpoint.policy)


def _allowed(endpoint: Endpoint, settings: OpcUaSettings) -> bool:
    policy, mode = _NAMES.get(endpoint.policy), _MODES.get(endpoint.mode)
    if not (policy and mode) or "uatcp" not in (endpoint.transport or "uatcp"):
        return False
    if "none" in (settings.security, policy, mode):
        return settings.security == policy == mode
    return settings.security in ("strongest", policy) and settings.security_mode in (
        "strongest",
        mode,
    )


def choose(endpoints: Sequence[Endpoint], settings: OpcUaSettings) -> Endpoint:
    """Its URL is never used: servers advertise names that only they can resolve."""
    if not (allowed := [endpoint for endpoint in endpoints if _allowed(endpoint, settings)]):
        names = {each.policy.rpartition("#")[2][:30] for each in endpoints}
        if names == {"None"} and settings.security != "none":
            raise LinkError(
                "the server offers no security; turn it on there, or accept that with "
                "`security: none` under connection (for umhpy browse: --security none)"
            )
        modes = {_MODES.get(each.mode, "none") for each in endpoints} - {"none"}
        raise LinkError(
            f"the server offers nothing for security: {settings.security} with security_mode: "
            f"{settings.security_mode}; it has the policies {', '.join(sorted(names)[:8]) or '-'} "
            f"and the modes {', '.join(sorted(modes)) or '-'}; change the config or the server"
        )
    if usable := [endpoint for endpoint in allowed if _login(endpoint, settings)]:
        return max(usable, key=strength)
    kinds = {login.kind for each in allowed for login in each.logins}
    others = [text for kind, text in _LOGINS.items() if kind in kinds - {_kind(settings)}]
    raise LinkError(
        f"the server takes no login with {_LOGINS[_kind(settings)]}"
        + (f"; under connection, give {' or '.join(others)}" if others else " that umhpy can make")
    )


def _kind(settings: OpcUaSettings) -> UserTokenType:
    if settings.user_certificate:
        return UserTokenType.Certificate
    return UserTokenType.UserName if settings.username else UserTokenType.Anonymous


def _login(endpoint: Endpoint, settings: OpcUaSettings) -> Login | None:
    """The way to log in this user that has the strongest policy."""
    kind = _kind(settings)
    offers = [
        login._replace(policy=login.policy or endpoint.policy)
        for login in endpoint.logins
        if login.kind == kind
    ]
    if kind == UserTokenType.Anonymous:
        return next(iter(offers), None)
    known = [offer for offer in offers if offer.policy in _FOR_TOKENS]
    return max(known, key=lambda offer: _FOR_TOKENS.index(offer.policy), default=None)


def activation(
    endpoint: Endpoint,
    settings: OpcUaSettings,
    policy: "Policy | None",
    user: "Identity | None",
    nonce: bytes,
) -> bytes:
    """The parameters of ActivateSession, in answer to the server's latest nonce."""
    login = _login(endpoint, settings)
    assert login, "`choose` gives no other endpoint"
    if policy and len(nonce) < _LEAST_NONCE:
        raise LinkError("the server's nonce is too short to be secure; update the server")
    challenge, proof = endpoint.own_certificate + nonce, Signed()
    if user:
        from umhpy.plugins.opcua import crypto

        token = handshake.certificate_token(login, user.der)
        proof = crypto.signed_by(user, challenge, login.policy)
    elif settings.username:
        password = _password(endpoint, settings, login, nonce)
        token = handshake.password_token(login, settings.username, password)
    else:
        token = handshake.anonymous_token(login)
    return handshake.activate_session(policy.sign(challenge) if policy else Signed(), token, proof)


def _password(endpoint: Endpoint, settings: OpcUaSettings, login: Login, nonce: bytes) -> Signed:
    from umhpy.plugins.opcua import crypto

    password = settings.password.get_secret_value().encode() if settings.password else b""
    if login.policy != NO_SECURITY:
        return crypto.encrypted(password + nonce, endpoint.own_certificate, login.policy)
    if endpoint.mode == SecurityMode.Sign:
        raise LinkError(
            "the server wants the password in the clear; use security_mode: sign_and_encrypt"
        )
    return Signed(password)
