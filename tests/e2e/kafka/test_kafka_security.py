"""TLS and SASL. One gateway has an output for each case."""

import json
import subprocess

from kafka_peers import Cluster

PASSWORD, KEY_PASSWORD = "correct horse", "battery staple"


def certificate(folder, name, *options):
    files = "-keyout", f"{name}.key", "-out", f"{name}.pem", "-subj", f"/CN={name}"
    key = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"
    command = ["openssl", "req", "-x509", *key, *files, *options]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)


def test_each_login_delivers_and_each_mistake_is_named_without_a_secret(
    gateway, plc, tmp_path, stack
):
    signed = "-CA", "ca.pem", "-CAkey", "ca.key"
    certificate(tmp_path, "ca", "-noenc")
    certificate(tmp_path, "broker", "-noenc", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    certificate(tmp_path, "edge", *signed, "-passout", f"pass:{KEY_PASSWORD}")
    files = {"ca": "ca.pem", "cert": "broker.pem", "key": "broker.key"}
    files = {name: str(tmp_path / file) for name, file in files.items()}
    cluster = Cluster(tmp_path)
    stack.callback(cluster.stop)
    cluster.start(tls=files, login=["edge1", PASSWORD])
    cluster.reader = {
        "security.protocol": "sasl_ssl",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "edge1",
        "sasl.password": PASSWORD,
        "ssl.ca.location": files["ca"],
        "ssl.certificate.location": files["cert"],
        "ssl.key.location": files["key"],
    }

    tls = {"ca": "ca.pem", "cert": "edge.pem", "key": "edge.key", "key_password": KEY_PASSWORD}
    right = cluster.output(tls=tls, username="edge1", password=PASSWORD)
    good = {m: right | {"mechanism": m, "topic": m} for m in ("plain", "SCRAM-SHA-256")}
    good["other"] = right | {"mechanism": "scram-sha-512", "topic": "other"}
    bad = {
        "password": ({"password": "wrong horse"}, "the login failed: invalid credentials"),
        "stranger": ({"tls": True}, "is not trusted"),
        "name": ({"brokers": f"localhost:{cluster.ports[0]}"}, "or is for another name"),
        "anonymous": ({"tls": {"ca": "ca.pem"}}, "tls.cert"),
        "key": ({"tls": tls | {"key_password": "wrong staple"}}, "do not match"),
        "no_key_password": ({"tls": tls | {"key_password": None}}, "do not match"),
        "ca": ({"tls": tls | {"ca": "umhpy.yaml"}}, "tls.ca contains no PEM certificate"),
        "no_tls": ({"tls": False}, "may not be what its port expects"),
        "no_login": ({"username": None, "password": None}, "may not be what its port expects"),
    }
    plc.holding[0] = 7
    outputs = good | {name: right | keys for name, (keys, _) in bad.items()}
    bridges = {"press": plc.bridge({"n": "holding:0"})}
    gateway.start("--log-level", "debug", bridges=bridges, outputs=outputs)
    for name in good:
        gateway.wait_for(f"outputs/{name}", "healthy")
        assert cluster.first("_raw.n", topic=name).payload["value"] == 7
    for name, (_, saying) in bad.items():
        gateway.wait_for(f"outputs/{name}", "degraded", saying)
    shown = gateway.log() + json.dumps(gateway.workers())
    assert "horse" not in shown
    assert "staple" not in shown
