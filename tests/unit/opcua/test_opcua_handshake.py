"""The driver's own numbers, handshake and plain framing, against those of asyncua."""

import hashlib
import struct
from datetime import UTC, datetime
from unittest import mock

import pytest
from asyncua import ua
from asyncua.common.connection import SecureConnection, TransportLimits
from asyncua.crypto.security_policies import SecurityPolicyNone
from asyncua.crypto.uacrypto import InvalidSignature
from asyncua.ua.status_codes import code_to_name_doc
from asyncua.ua.ua_binary import struct_to_binary

from umhpy.plugins.opcua import certificates, crypto, handshake, standard, status, wire
from umhpy.plugins.opcua.framing import PlainFraming
from umhpy.plugins.opcua.handshake import ChannelToken, Endpoint, Login, Signed


def test_each_number_is_that_of_the_specification():
    for name, own in vars(standard).items():
        if getattr(own, "__module__", None) == standard.__name__:
            theirs = getattr(ua, name.replace("SecurityMode", "MessageSecurityMode"))
            numbers = {key: getattr(own, key) for key in dir(own) if key[0].isupper()}
            assert numbers
            assert numbers == {key: getattr(theirs, key) for key in numbers}
    for name, number in vars(standard.ObjectIds).items():
        if name.endswith("Request_Encoding_DefaultBinary"):
            assert getattr(ua.ObjectIds, name.replace("Request", "Response")) == number + 3
    assert all(status.name(code | 1) == name for code, (name, _) in code_to_name_doc.items())


@pytest.mark.parametrize("certificate", [None, b"der"])
def test_the_requests_have_the_bytes_of_asyncua(certificate):
    kinds, mode = ua.SecurityTokenRequestType, ua.MessageSecurityMode.Sign
    assert handshake.open_channel(
        renews=True, mode=mode, nonce=b"", lifetime_ms=9
    ) == struct_to_binary(ua.OpenSecureChannelParameters(0, kinds.Renew, mode, b"", 9))

    name, kind = ua.LocalizedText("umhpy"), ua.ApplicationType.Client
    client = ua.ApplicationDescription("urn:ä", "urn:umhpy", name, kind)
    assert handshake.create_session(
        "url", "s", application="urn:ä", nonce=b"n", certificate=certificate, timeout_ms=5
    ) == struct_to_binary(
        ua.CreateSessionParameters(client, None, "url", "s", b"n", certificate, 5)
    )

    login = Login(wire.text("id"), 0, "")
    for own, theirs in {
        handshake.anonymous_token(login): ua.AnonymousIdentityToken("id"),
        handshake.certificate_token(login, b"c"): ua.X509IdentityToken("id", b"c"),
        handshake.password_token(login, "me", Signed(b"pw")): ua.UserNameIdentityToken(
            "id", "me", b"pw"
        ),
    }.items():
        signature = ua.SignatureData("rsa", certificate)
        assert handshake.activate_session(
            Signed(certificate, "rsa"), own, Signed()
        ) == struct_to_binary(ua.ActivateSessionParameters(signature, [], ["en"], theirs))


def test_a_created_session_is_read_whole_or_not_at_all():
    server = ua.ApplicationDescription("a", "b", ua.LocalizedText("c", "de"), DiscoveryUrls=["u"])
    logins = [ua.UserTokenPolicy(None, ua.UserTokenType.UserName, "t", "u", "weak")]
    endpoint = ua.EndpointDescription("u", server, b"c", ua.MessageSecurityMode.Sign, "p", logins)
    software, signature = [ua.SignedSoftwareCertificate(b"a", b"b")], ua.SignatureData("rsa", b"s")
    data = struct_to_binary(
        ua.CreateSessionResult(
            ua.NodeId(1), ua.NodeId(7, 1), 5.0, b"n", None, [endpoint], software, signature, 99
        )
    )
    listed = [Endpoint(b"c", 2, "p", [Login(wire.NOTHING, 1, "weak")], "")]
    expected = (wire.node(7, 1), 5.0, b"n", b"", listed, b"s", 99)
    assert handshake.created_session(wire.Reader(data)) == expected
    for size in range(len(data)):
        with pytest.raises(wire.MALFORMED):
            handshake.created_session(wire.Reader(data[:size]))


@pytest.mark.parametrize("size", [1, 999, 1000, 1001, 3000])
def test_plain_chunks_have_the_bytes_of_asyncua(size):
    own, message = PlainFraming(), bytes(n % 251 for n in range(size))
    theirs = SecureConnection(SecurityPolicyNone(), TransportLimits(max_send_buffer=1024))
    assert own.chunks(b"OPN", 1, b"open", 1024) == theirs.message_to_binary(b"open", b"OPN", 1)
    own.use_token(ChannelToken(5, 6, 0, b""), b"")
    theirs.security_token = ua.ChannelSecurityToken(5, 6)
    for kind in (b"MSG", b"CLO"):
        assert own.chunks(kind, 2, message, 1024) == theirs.message_to_binary(message, kind, 2)


@pytest.mark.parametrize(
    ("last", "channel", "token", "sequence", "is_right"),
    [
        (8, 5, 7, 9, True),
        (8, 5, 6, 9, True),
        (2**32 - 1000, 5, 7, 1, True),
        (8, 4, 7, 9, False),
        (8, 5, 8, 9, False),
        (8, 5, 7, 8, False),
        (8, 5, 7, 10, False),
        (8, 5, 7, 1, False),
    ],
)
def test_a_plain_chunk_must_be_the_next_of_its_channel(last, channel, token, sequence, is_right):
    def chunk(*numbers):
        return b"MSGF" + struct.pack("<5I", 25, *numbers, 3) + b"!"

    framing = PlainFraming()
    for given in (6, 7):
        framing.use_token(ChannelToken(5, given, 0, b""), b"")
    framing.verified(chunk(5, 7, last))
    if is_right:
        assert framing.verified(chunk(channel, token, sequence)) == (3, b"!")
    else:
        with pytest.raises(ValueError, match="the chunk is"):
            framing.verified(chunk(channel, token, sequence))


@pytest.fixture(scope="module")
def identity(tmp_path_factory):
    return certificates.own(tmp_path_factory.mktemp("opcua"))


@pytest.mark.parametrize("mode", [2, 3], ids=["sign", "sign_and_encrypt"])
@pytest.mark.parametrize("first_token", [0, 6])
def test_a_secured_chunk_may_have_the_previous_token_whatever_the_wall_clock_does(
    identity, mode, first_token
):
    endpoint = Endpoint(identity.der, mode, handshake.POLICY_PREFIX + "Basic256Sha256", [], "")
    trusted = hashlib.sha256(identity.der).hexdigest()
    client, server = (crypto.Policy(endpoint, trusted, identity).framing() for _ in range(2))

    def use_token(framing, number):
        nonce = bytes([number]) * 32
        framing.use_token(ChannelToken(5, number, 3_600_000, nonce), nonce)

    use_token(client, first_token)
    use_token(server, first_token)
    use_token(client, 7)
    with mock.patch("asyncua.common.connection.datetime") as clock:
        clock.now.return_value = datetime(2200, 1, 1, tzinfo=UTC)
        assert client.verified(server.chunks(b"MSG", 1, b"old", 8192)) == (1, b"old")
    use_token(server, 7)
    chunk = server.chunks(b"MSG", 2, b"new", 8192)
    assert client.verified(chunk) == (2, b"new")
    with pytest.raises(ValueError, match="out of sequence"):
        client.verified(chunk)
    with pytest.raises(InvalidSignature):
        client.verified(server.chunks(b"MSG", 3, b"new", 8192)[:-16] + bytes(16))
