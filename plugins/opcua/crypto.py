"""Signing and encrypting, by asyncua and cryptography.

Those take 25 MB, so a session imports this only if its config has security or a user.
"""

import hashlib
from typing import Any

from asyncua import ua
from asyncua.common.connection import MessageChunk, SecureConnection, TransportLimits
from asyncua.common.utils import Buffer
from asyncua.crypto import security_policies as policies
from asyncua.ua.ua_binary import header_from_binary
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import rsa

from umhpy.plugin import LinkError
from umhpy.plugins.opcua import wire
from umhpy.plugins.opcua.certificates import Identity
from umhpy.plugins.opcua.framing import ChunkCheck, WrongChunk
from umhpy.plugins.opcua.handshake import ChannelToken, Endpoint, Signed
from umhpy.plugins.opcua.standard import SecurityMode

# asyncua's annotations do not fit these calls.
_library: Any = policies
_POLICIES: dict[str, Any] = {
    policy.URI: policy
    for policy in (
        policies.SecurityPolicyBasic256Sha256,
        policies.SecurityPolicyAes128Sha256RsaOaep,
        policies.SecurityPolicyAes256Sha256RsaPss,
    )
}


class Policy:
    """An endpoint's security policy. Its certificate must be the one that the config trusts."""

    def __init__(self, endpoint: Endpoint, trusted: str | None, own: Identity) -> None:
        der = endpoint.own_certificate
        certificate, fingerprint = _parsed(der), hashlib.sha256(der).hexdigest()
        if fingerprint != trusted:
            state = "has changed" if trusted else "is not trusted yet"
            raise LinkError(
                f"the server's certificate {state}. If the server shows the SHA-1 thumbprint "
                f"{hashlib.sha1(der, usedforsecurity=False).hexdigest()}, put "
                f"`server_fingerprint: {fingerprint}` under connection "
                "(for umhpy browse: --server-fingerprint)"
            )
        mode = ua.MessageSecurityMode(endpoint.mode)
        self._policy = _POLICIES[endpoint.policy](certificate, own.certificate, own.key, mode)

    def framing(self) -> "SecuredFraming":
        return SecuredFraming(self._policy)

    def sign(self, data: bytes) -> Signed:
        policy = self._policy
        return Signed(policy.asymmetric_cryptography.signature(data), policy.AsymmetricSignatureURI)

    def verify(self, data: bytes, signature: bytes) -> None:
        try:
            self._policy.asymmetric_cryptography.verify(data, signature)
        except Exception:
            raise LinkError("the server's signature does not match its certificate") from None


class _Connection(SecureConnection):
    """Gives each chunk once its signature is verified.

    asyncua would join them itself. It hides which request an abort chunk is for, and fails the
    whole channel for one message that is too large.
    """

    def _receive(self, msg: MessageChunk) -> Any:
        return msg

    def _check_sym_header(self, security_hdr: Any) -> None:
        """`ChunkCheck` checks the token. asyncua would let it expire by the wall clock."""


class SecuredFraming:
    """A `Framing` on asyncua's secure channel."""

    def __init__(self, policy: Any) -> None:
        self.mode = SecurityMode(policy.Mode)
        self.nonce_size: int = policy.secure_channel_nonce_length
        self._policy = policy
        self._limits = TransportLimits()
        self._secure: Any = _Connection(policy, self._limits)
        self._check = ChunkCheck()

    def largest_body(self, chunk_size: int) -> int:
        return MessageChunk.max_body_size(self._policy.symmetric_cryptography, chunk_size)

    def chunks(self, kind: bytes, request: int, message: bytes, chunk_size: int) -> bytes:
        self._limits.max_send_buffer = chunk_size
        data: bytes = self._secure.message_to_binary(message, kind, request)
        return data

    def verified(self, chunk: bytes) -> tuple[int, bytes]:
        buffer = Buffer(chunk)
        verified = self._secure.receive_from_header_and_body(header_from_binary(buffer), buffer)
        if not chunk.startswith(b"OPN"):
            channel, token = verified.MessageHeader.ChannelId, verified.SecurityHeader.TokenId
            self._check.check_token(channel, token)
        self._check.check_sequence(verified.SequenceHeader.SequenceNumber)
        return verified.SequenceHeader.RequestId, verified.Body

    def use_token(self, token: ChannelToken, own_nonce: bytes) -> None:
        if not token.server_nonce:
            raise WrongChunk("the token lacks the nonce that the keys need")
        self._check.use_token(token)
        result: Any = ua.OpenSecureChannelResult()
        result.ServerNonce, given = token.server_nonce, result.SecurityToken
        given.ChannelId, given.TokenId = token.channel, token.id
        given.RevisedLifetime = token.lifetime_ms
        if self._secure.is_open():
            self._secure.set_channel(result, ua.SecurityTokenRequestType.Renew, own_nonce)
            self._secure.revolve_tokens()
        else:
            self._secure.set_channel(result, ua.SecurityTokenRequestType.Issue, own_nonce)


def signed_by(user: Identity, data: bytes, policy: str) -> Signed:
    return Signed(*_library.sign_asymmetric(user.key, data, policy))


def encrypted(secret: bytes, certificate: bytes, policy: str) -> Signed:
    key: Any = _parsed(certificate).public_key()
    # RSA takes less than its key's size at a time, by the padding of OAEP with SHA-256.
    data, size = wire.blob(secret), key.key_size // 8 - 66
    blocks = [
        _library.encrypt_asymmetric(key, data[at : at + size], policy)
        for at in range(0, len(data), size)
    ]
    return Signed(b"".join(block for block, _ in blocks), blocks[0][1])


def _parsed(der: bytes) -> x509.Certificate:
    try:
        certificate = x509.load_der_x509_certificate(der)
        if isinstance(certificate.public_key(), rsa.RSAPublicKey):
            return certificate
    except Exception:
        pass
    raise LinkError("the server's certificate is not a readable RSA certificate; make a new one")
