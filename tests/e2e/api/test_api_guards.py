"""Who may ask, from where, and how much."""

import http.client
import re
import socket
import ssl
import subprocess

import pytest

from harness import umhpy, until
from umhpy._api.routes import route_groups


def certificate(folder, name):
    files = "-keyout", folder / "key.pem", "-out", folder / "cert.pem"
    kind = "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"
    command = ["openssl", "req", "-x509", *kind, "-subj", f"/CN={name}", *files]
    subprocess.run(command, check=True, capture_output=True)
    return (folder / "cert.pem").read_text()


def test_nothing_can_be_changed_without_the_right_token(gateway, plc):
    plc.holding[0] = 1
    tags = {"t": {"address": "holding:0", "write": "hold"}}
    api = {"listen": gateway.url[7:], "tokens": {"wall": {"token": "wall-token"}}}
    before = gateway.start(api=api, bridges={"press": plc.bridge(tags)}).path.read_bytes()
    routes = [route for group in route_groups() for route in group]
    guarded = [route for route in routes if route.method != "GET" or "config" in route.path]
    assert len(guarded) >= 9
    for route in guarded:
        path = re.sub(r"\{\w+\}", "t", route.path.replace("{bridge}", "press"))
        body = None if route.method == "GET" else {"value": 5}
        answers = [
            gateway.request(path, route.method, t, body)[0] for t in (None, "x", "wall-token")
        ]
        assert answers == [401, 401, 403], route.path
    assert (plc.holding[0], gateway.path.read_bytes()) == (1, before)
    access = [
        gateway.request("/api/v1/gateway", token=t)[1]["access"] for t in ("x", gateway.token)
    ]
    assert access == [
        {"holder": None, "config": False, "write": []},
        {"holder": "main token", "config": True, "write": True},
    ]


def test_other_sites_are_kept_out_by_host_and_origin(gateway):
    gateway.start(api={"listen": gateway.url[7:], "hosts": ["Edge1.example"]})
    own = gateway.url[7:]
    for host, origin, status in [
        (own, None, 200),
        (own, gateway.url, 200),
        ("localhost:1", "http://localhost:1", 200),
        ("[::1]:80", None, 200),
        ("EDGE1.example.:443", None, 200),
        (own, "https://edge1.example", 200),
        ("rebound.example", None, 403),
        ("127.0.0.1.rebound.example", None, 403),
        ("[", None, 403),
        (own, "http://other.example", 403),
        (own, "http://127.0.0.1:1", 403),
        (own, "null", 403),
    ]:
        headers = {"Host": host} | ({"Origin": origin} if origin else {})
        assert gateway.fetch("/api/v1/workers", **headers)[0] == status, (host, origin)
    assert gateway.fetch("/healthz", Host="rebound.example")[0] == 200
    assert "default-src 'none'" in gateway.fetch("/nothing")[1]["Content-Security-Policy"]
    for path in ("/console/../routes.py", "/console/..%2Froutes.py", "/console/%00.js"):
        assert gateway.fetch(path)[0] == 404


def test_only_the_main_token_may_send_a_large_body(gateway):
    gateway.start()
    body = {"file": "umhpy.yaml", "text": "name: edge1\n" + "#\n" * 33_000}
    assert gateway.request("/api/v1/config/preview", "POST", gateway.token, body)[0] == 200
    head = b"POST /api/v1/config/preview HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\n"
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=20) as peer:
        peer.sendall(head + b"x" * 65_537)
        assert peer.recv(100).startswith(b"HTTP/1.1 413")


def test_streams_are_limited_and_stuck_readers_hold_nothing_up(gateway, plc, stack):
    plc.counter()
    tags = {f"a_rather_long_name_{n}": "holding:0" for n in range(300)}
    gateway.start(bridges={"press": plc.bridge(tags, read={"interval": "200ms"})}).green()

    def stream(route):
        peer = stack.enter_context(socket.socket())
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        peer.connect(("127.0.0.1", gateway.port))
        peer.sendall(b"GET /api/v1/%b HTTP/1.1\r\nHost: localhost\r\n\r\n" % route)
        return peer, int(peer.recv(12)[9:])

    peers = [stream(b"tail" if n < 4 else b"changes") for n in range(33)]
    assert [status for _, status in peers] == [200] * 32 + [429]
    start = gateway.values()["a_rather_long_name_0"]
    until(lambda: gateway.values()["a_rather_long_name_0"] > start + 10)
    assert gateway.health() == "healthy"
    peers[-2][0].close()
    until(lambda: stream(b"changes")[1] == 200)


def test_tls_serves_a_renewed_certificate_and_keeps_the_old_one_over_a_bad_file(gateway):
    first = certificate(gateway.folder, "first")
    gateway.start().write(
        api={"listen": gateway.url[7:], "tls": {"cert": "cert.pem", "key": "key.pem"}}
    )
    until(lambda: "https://" in umhpy("status", gateway.path).stdout, explain=gateway.log)

    def served():
        return ssl.get_server_certificate(("127.0.0.1", gateway.port), timeout=10)

    assert served() == first
    assert "not trusted" in umhpy("status", "--url", f"https://{gateway.url[7:]}").stderr
    plain = http.client.HTTPConnection("127.0.0.1", gateway.port, timeout=10)
    plain.request("GET", "/healthz")
    with pytest.raises((OSError, http.client.HTTPException)):
        plain.getresponse()
    plain.close()
    second = certificate(gateway.folder, "second")
    until(lambda: served() == second)
    (gateway.folder / "key.pem").write_text("no key")
    until(lambda: "is still served" in umhpy("status", gateway.path).stdout)
    gateway.config["api"]["hosts"] = ["edge1.example"]
    gateway.write()
    until(lambda: gateway.log().count("the config has changed: api") == 2)
    until(lambda: "is still served" in umhpy("status", gateway.path).stdout)
    assert served() == second
    assert "Traceback" not in gateway.log()
