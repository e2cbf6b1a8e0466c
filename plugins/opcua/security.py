"""Which of a server's endpoints is used, whether it is trusted, and how the user logs in."""

import hashlib
from collections.abc import Sequence
from typing import Any

from asyncua import ua
from asyncua.crypto import security_policies as policies
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa

from umhpy.plugin import LinkError
from umhpy.plugins.opcua import wire
from umhpy.plugins.opcua.certificates import Identity
from umhpy.plugins.opcua.settings import OpcUaSettings

Policy = policies.SecurityPolicy
NO_SECURITY = policies.SecurityPolicyNone.URI

# Each from the weakest to the strongest.
_POLICIES: dict[str, Any] = {
    "none": policies.SecurityPolicyNone,
    "basic256sha256": policies.SecurityPolicyBasic256Sha256,
    "aes128sha256rsaoaep": policies.SecurityPolicyAes128Sha256RsaOaep,
    "aes256sha256rsapss": policies.SecurityPolicyAes256Sha256RsaPss,
}
_MODES = {
    ua.MessageSecurityMode.None_: "none",
    ua.MessageSecurityMode.Sign: "sign",
    ua.MessageSecurityMode.SignAndEncrypt: "sign_and_encrypt",
}
_NAMES = {policy.URI: name for name, policy in _POLICIES.items()}
# Servers also protect passwords with the two policies that are too weak for a channel.
_FOR_TOKENS = [
    NO_SECURITY,
    policies.SecurityPolicyBasic128Rsa15.URI,
    policies.SecurityPolicyBasic256.URI,
    *list(_NAMES)[1:],
]
_LOGINS = {
    ua.UserTokenType.Anonymous: "no user",
    ua.UserTokenType.UserName: "username and password",
    ua.UserTokenType.Certificate: "user_certificate and user_key",
}
_LEAST_NONCE = 32


def no_security() -> Policy:
    policy: Policy = _POLICIES["none"]()
    return policy


def strength(endpoint: ua.EndpointDescription) -> tuple[int, int]:
    return endpoint.SecurityMode, list(_NAMES).index(endpoint.SecurityPolicyUri)


def _allowed(endpoint: ua.EndpointDescription, settings: OpcUaSettings) -> bool:
    policy, mode = _NAMES.get(endpoint.SecurityPolicyUri), _MODES.get(endpoint.SecurityMode)
    if not (policy and mode) or "uatcp" not in (endpoint.TransportProfileUri or "uatcp"):
        return False
    if "none" in (settings.security, policy, mode):
        return settings.security == policy == mode
    return settings.security in ("strongest", policy) and settings.security_mode in (
        "strongest",
        mode,
    )


def choose(
    endpoints: Sequence[ua.EndpointDescription], settings: OpcUaSettings
) -> ua.EndpointDescription:
    """Its URL is never used: servers advertise names that only they can resolve."""
    if not (allowed := [endpoint for endpoint in endpoints if _allowed(endpoint, settings)]):
        names = {(each.SecurityPolicyUri or "").rpartition("#")[2][:30] for each in endpoints}
        if names == {"None"}:
            raise LinkError(
                "the server offers no security; turn it on there, or accept that with "
                "`security: none` under connection (for umhpy browse: --security none)"
            )
        modes = {_MODES.get(each.SecurityMode, "none") for each in endpoints} - {"none"}
        raise LinkError(
            f"the server offers nothing for security: {settings.security} with security_mode: "
            f"{settings.security_mode}; it has the policies {', '.join(sorted(names)[:8]) or '-'} "
            f"and the modes {', '.join(sorted(modes)) or '-'}; change the config or the server"
        )
    if usable := [endpoint for endpoint in allowed if _login(endpoint, settings)]:
        return max(usable, key=strength)
    kinds = {token.TokenType for each in allowed for token in each.UserIdentityTokens or ()}
    others = [text for kind, text in _LOGINS.items() if kind in kinds - {_kind(settings)}]
    raise LinkError(
        f"the server takes no login with {_LOGINS[_kind(settings)]}"
        + (f"; under connection, give {' or '.join(others)}" if others else " that umhpy can make")
    )


def leading(chain: bytes | None) -> bytes:
    """The server's own certificate, which those of its issuers may follow."""
    return chain[: 4 + int.from_bytes(chain[2:4], "big")] if chain else b""


def _parsed(der: bytes) -> x509.Certificate:
    try:
        certificate = x509.load_der_x509_certificate(der)
        if isinstance(certificate.public_key(), rsa.RSAPublicKey):
            return certificate
    except Exception:
        pass
    raise LinkError("the server's certificate is not a readable RSA certificate; make a new one")


def secured(endpoint: ua.EndpointDescription, settings: OpcUaSettings, own: Identity) -> Policy:
    """The endpoint's policy, if its certificate is the one that the config trusts."""
    der = leading(endpoint.ServerCertificate)
    certificate, fingerprint = _parsed(der), hashlib.sha256(der).hexdigest()
    if fingerprint != settings.server_fingerprint:
        state = "has changed" if settings.server_fingerprint else "is not trusted yet"
        raise LinkError(
            f"the server's certificate {state}. If the server shows the SHA-1 thumbprint "
            f"{hashlib.sha1(der, usedforsecurity=False).hexdigest()}, put "
            f"`server_fingerprint: {fingerprint}` under connection "
            "(for umhpy browse: --server-fingerprint)"
        )
    make = _POLICIES[_NAMES[endpoint.SecurityPolicyUri]]
    policy: Policy = make(certificate, own.certificate, own.key, endpoint.SecurityMode)
    return policy


def _kind(settings: OpcUaSettings) -> ua.UserTokenType:
    if settings.user_certificate:
        return ua.UserTokenType.Certificate
    return ua.UserTokenType.UserName if settings.username else ua.UserTokenType.Anonymous


def _login(endpoint: ua.EndpointDescription, settings: OpcUaSettings) -> tuple[str, str] | None:
    """The URI of the strongest policy for this user's token, and the server's id for it."""
    kind = _kind(settings)
    offers = [
        (token.SecurityPolicyUri or endpoint.SecurityPolicyUri, token.PolicyId)
        for token in endpoint.UserIdentityTokens or ()
        if token.TokenType == kind
    ]
    if kind == ua.UserTokenType.Anonymous:
        return next(iter(offers), None)
    known = [offer for offer in offers if offer[0] in _FOR_TOKENS]
    return max(known, key=lambda offer: _FOR_TOKENS.index(offer[0]), default=None)


def activation(
    endpoint: ua.EndpointDescription,
    settings: OpcUaSettings,
    policy: Any,
    user: Identity | None,
    nonce: bytes,
) -> Any:
    """The parameters of ActivateSession, in answer to the server's latest nonce."""
    library: Any = policies
    uri, policy_id = _login(endpoint, settings) or (NO_SECURITY, "")
    if policy.URI != NO_SECURITY and len(nonce) < _LEAST_NONCE:
        raise LinkError("the server's nonce is too short to be secure; update the server")
    server = leading(endpoint.ServerCertificate)
    request: Any = ua.ActivateSessionParameters()
    request.LocaleIds = ["en"]
    if policy.URI != NO_SECURITY:
        request.ClientSignature.Algorithm = policy.AsymmetricSignatureURI
        request.ClientSignature.Signature = policy.asymmetric_cryptography.signature(server + nonce)
    token: Any = ua.AnonymousIdentityToken()
    if user:
        token = ua.X509IdentityToken()
        token.CertificateData = user.der
        proof = request.UserTokenSignature
        proof.Signature, proof.Algorithm = library.sign_asymmetric(user.key, server + nonce, uri)
    elif settings.username:
        token = ua.UserNameIdentityToken()
        token.UserName = settings.username
        token.Password = settings.password.get_secret_value().encode() if settings.password else b""
        if uri != NO_SECURITY:
            token.Password, token.EncryptionAlgorithm = _encrypted(
                token.Password + nonce, server, uri
            )
        elif endpoint.SecurityMode == ua.MessageSecurityMode.Sign:
            raise LinkError(
                "the server wants the password in the clear; use security_mode: sign_and_encrypt"
            )
    token.PolicyId = policy_id
    request.UserIdentityToken = token
    return request


def _encrypted(secret: bytes, server: bytes, uri: str) -> tuple[bytes, str]:
    library: Any = policies
    key: Any = _parsed(server).public_key()
    # RSA takes less than its key's size at a time, by the padding of OAEP with SHA-256.
    data, size = wire.blob(secret), key.key_size // 8 - 66
    blocks = [
        library.encrypt_asymmetric(key, data[at : at + size], uri)
        for at in range(0, len(data), size)
    ]
    return b"".join(block for block, _ in blocks), blocks[0][1]
