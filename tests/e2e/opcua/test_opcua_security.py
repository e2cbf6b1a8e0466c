import re
import stat

import pytest
from opcua_peers import CONNECTION, READ, STILL_PLANT, STILL_VALUES, at, make_pair

from harness import holds_for, until
from umhpy.plugins.opcua import certificates

POLICIES = ["Basic256Sha256", "Aes128Sha256RsaOaep", "Aes256Sha256RsaPss"]
ALL = ",".join(f"{each}_{mode}" for each in POLICIES for mode in ("Sign", "SignAndEncrypt"))
SERIAL = {"serial": at("Plant.Serial")}


@pytest.fixture
def pair(tmp_path):
    return make_pair(tmp_path, "server")


@pytest.fixture
def secure(pair, gateway):
    """Starts a server that trusts the gateway, and gives the keys that make it mutual."""
    folder = gateway.folder / "data" / "opcua"
    certificates.own(folder)

    def start(peer, **options):
        trust = [folder / "client.der", *([options["user"]] if "user" in options else [])]
        usual = {"policies": f"NoSecurity,{ALL}", "trust": ",".join(map(str, trust))}
        peer.start(**pair._asdict() | usual | options)
        return {"security": None, "server_fingerprint": pair.fingerprint}

    return start


def policies_used(cable):
    """From the header of each request to open a channel."""
    found = re.findall(rb"(?s)OPNF.{12}[a-z:/.]+/UA/SecurityPolicy#(\w+)", cable.sent)
    return {each.decode().replace("_", "") for each in found}


def test_each_policy_signs_or_encrypts_as_told_and_the_default_is_the_strongest(
    either, gateway, secure, cable_to
):
    keys, cables, bridges = secure(either), {}, {}
    choices = [(each, mode) for each in POLICIES for mode in ("sign", "sign_and_encrypt")]
    for policy, mode in [*choices, (None, None)]:
        cable = cables[policy, mode] = cable_to(either)
        connection = keys | {"url": cable.url, "security": policy, "security_mode": mode}
        bridges[f"{policy}-{mode}"] = either.bridge(STILL_PLANT, **connection)
    gateway.start(bridges=bridges).green(within=60)
    assert all(gateway.values(name) == STILL_VALUES for name in bridges)
    for (policy, mode), cable in cables.items():
        assert policies_used(cable) == {"None", policy or "Aes256Sha256RsaPss"}
        assert (b"Plant.Serial" in cable.sent) == (mode == "sign")


def test_trust_is_set_up_by_following_the_reasons(either, gateway, pair, tmp_path):
    stranger = make_pair(tmp_path, "stranger")
    either.start(**pair._asdict(), policies=ALL, trust=stranger.certificate)
    gateway.start(bridges={"plc": either.bridge(SERIAL, security=None)})
    reason = gateway.wait_for(CONNECTION, "degraded", "not trusted yet")["reason"]
    assert f"`server_fingerprint: {pair.fingerprint}`" in reason
    assert either.do("sessions") == 0

    bridge = either.bridge(SERIAL, security=None, server_fingerprint=pair.fingerprint)
    gateway.write(bridges={"plc": bridge})
    reason = gateway.wait_for(CONNECTION, "degraded", "does not accept our certificate")["reason"]
    ours = gateway.folder / "data" / "opcua" / "client.der"
    assert f"have it trust {ours}" in reason
    made = ours.read_bytes()
    assert {stat.S_IMODE(each.stat().st_mode) for each in ours.parent.iterdir()} == {0o600}

    gateway.stop()
    either.restart(trust=ours)
    gateway.start().green()
    assert ours.read_bytes() == made

    either.restart(**stranger._asdict())
    reason = gateway.wait_for(CONNECTION, "degraded", "has changed", within=60)["reason"]
    assert stranger.fingerprint in reason
    assert (gateway.values(), either.do("sessions")) == ({}, 0)


def test_no_security_is_used_only_when_the_config_says_so(either, gateway):
    gateway.start(bridges={"plc": either.start().bridge(SERIAL, security=None)})
    gateway.wait_for(CONNECTION, "degraded", "`security: none`")
    assert either.do("sessions") == 0


def test_a_policy_that_is_not_on_offer_is_not_replaced_by_another(asyncua, gateway, secure):
    keys = secure(asyncua, policies="NoSecurity,Basic256Sha256_Sign")
    bridge = asyncua.bridge(SERIAL, **keys, security_mode="sign_and_encrypt")
    gateway.start(bridges={"plc": bridge})
    gateway.wait_for(CONNECTION, "degraded", "policies Basic256Sha256, None and the modes sign")


def test_a_list_of_endpoints_without_its_strongest_is_found_out(asyncua, gateway, secure):
    gateway.start(bridges={"plc": asyncua.bridge(SERIAL, **secure(asyncua, thinned=1))})
    gateway.wait_for(CONNECTION, "degraded", "signed list of endpoints has a stronger one")
    until(lambda: asyncua.do("sessions") == 0)


@pytest.mark.parametrize("mode", ["sign", "sign_and_encrypt"])
def test_only_the_right_password_logs_in_and_it_shows_nowhere(
    either, gateway, secure, cable_to, mode
):
    cable = cable_to(either)
    keys = secure(either, password="s3cret-ü") | {"url": cable.url, "security_mode": mode}
    gateway.start(bridges={"plc": either.bridge(SERIAL, **keys)})
    gateway.wait_for(CONNECTION, "degraded", "give username and password")
    keys["username"] = "operator"
    gateway.write(bridges={"plc": either.bridge(SERIAL, **keys, password="s3cret-wrong")})
    gateway.wait_for(CONNECTION, "degraded", "refused the login")
    gateway.write(bridges={"plc": either.bridge(SERIAL, **keys, password="s3cret-ü")})
    gateway.wait_for_values({"serial": "0042"})
    until(lambda: either.do("sessions") == 1)
    assert b"s3cret" not in cable.sent
    assert "s3cret" not in gateway.log() + str(gateway.workers())


def test_only_a_known_user_certificate_logs_in(either, gateway, secure, tmp_path):
    user, stranger = make_pair(tmp_path, "user"), make_pair(tmp_path, "stranger")
    keys = secure(either, user=user.certificate)

    def bridges(certificate, key):
        files = {"user_certificate": certificate.name, "user_key": key.name}
        return {"plc": either.bridge(SERIAL, **keys, **files)}

    gateway.start(bridges=bridges(user.certificate, stranger.key))
    gateway.wait_for(CONNECTION, "degraded", "must hold the RSA key of the certificate")
    gateway.write(bridges=bridges(*stranger))
    gateway.wait_for(CONNECTION, "degraded", "refused the login")
    gateway.write(bridges=bridges(*user))
    gateway.wait_for_values({"serial": "0042"})


def test_keys_are_renewed_without_a_break(open62541, gateway, secure, cable_to, watched):
    cable = cable_to(open62541)
    keys = secure(open62541, token_ms=3000) | {"url": cable.url}
    gateway.start(bridges={"plc": open62541.bridge({"n": at("Plant.Counter")}, **keys)}).green()
    until(lambda: cable.received.count(b"OPNF") >= 5)
    holds_for(1, lambda: gateway.health() == "healthy")
    assert watched.values("_quality/n") == ["good"]


def test_a_broken_encrypted_connection_leaves_no_session_behind(either, gateway, secure, cable_to):
    cable = cable_to(either)
    keys = secure(either, password="s3cret") | {"username": "operator", "password": "s3cret"}
    gateway.start(bridges={"plc": either.bridge(SERIAL, **keys, url=cable.url)}).green()
    opened = cable.sent.count(b"HELF")
    cable.pull()
    until(lambda: cable.sent.count(b"HELF") > opened)
    gateway.wait_for_values({"serial": "0042"})
    assert either.do("sessions") == 1


def test_thousands_of_tags_keep_their_own_values_when_encrypted(open62541, gateway, secure):
    keys = secure(open62541, load=3000)
    bridge = open62541.bridge({"l": at("Load", browse=True)}, read={"interval": "1s"}, **keys)
    gateway.start(bridges={"plc": bridge})
    gateway.wait_for(READ, "healthy", "3,000 monitored", within=60)
    assert all(name.endswith(f".n{value // 100_000}") for name, value in gateway.values().items())
