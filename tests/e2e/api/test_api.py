import socket
import stat
import time

import pytest

from harness import free_port, umhpy, until
from umhpy._config.models import ApiSettings


def raw(gateway, data):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=20) as peer:
        peer.sendall(data)
        return peer.recv(10_000)


def test_workers_are_a_tree_of_reports_that_run_out(gateway, plc):
    plc.holding[0] = 1
    workers = gateway.start(bridges={"press": plc.bridge({"a": "holding:0"})}).green().workers()
    assert {path: worker["parent"] for path, worker in workers.items()} == {
        "instance": None,
        "config": "instance",
        "store": "instance",
        "clock": "instance",
        "event_loop": "instance",
        "api": "instance",
        "bridges/press": "instance",
        "bridges/press/connection": "bridges/press",
        "bridges/press/read": "bridges/press",
        "bridges/press/write": "bridges/press",
    }
    for path, worker in workers.items():
        # Without writable tags, the write worker has a cycle only once a minute.
        seconds = 65 if path.endswith("/write") else 6
        assert worker["since_ms"] < worker["valid_until_ms"] < (time.time() + seconds) * 1000


def test_tags_can_be_filtered_and_paged(gateway, plc):
    plc.holding[0] = 5
    tags = {f"t{n}": "holding:0" for n in range(1200)}
    other = {"Süd 1": {"address": "holding:9", "unit": "°C"}}
    gateway.start(bridges={"press": plc.bridge(tags), "oven": plc.bridge(other)})
    gateway.wait_for("bridges/oven", "degraded")
    gateway.wait_for("bridges/press", "healthy")

    def names(query):
        answer = gateway.request(f"/api/v1/tags?{query}")[1]
        return [tag["name"] for tag in answer["tags"]], answer["total"]

    assert names("") == ([*tags, "Sud_1"], 1201)
    assert names("bridge=press&offset=499&limit=2") == (["t499", "t500"], 1200)
    assert names("quality=bad") == names("search=s%C3%BCd") == (["Sud_1"], 1)
    assert names("limit=0") == ([], 1201)
    entry = gateway.tags()["Sud_1"]
    assert (entry["topic"], entry["display_name"]) == ("umh/v1/acme/oven/_raw/Sud_1", "Süd 1")
    assert entry["value"] is entry["timestamp_ms"] is None
    for query, status in [("limit=-1", 400), ("lmit=1", 400), ("quality=x", 400), ("bridge=", 404)]:
        assert gateway.request(f"/api/v1/tags?{query}")[0] == status


def test_a_token_is_made_once_and_every_change_needs_it(gateway):
    path = gateway.start().folder / "data" / "token"
    token = path.read_text().strip()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert gateway.request("/api/v1/workers", "POST")[0] == 401
    assert gateway.request("/api/v1/workers", "POST", "wrong")[0] == 401
    gateway.stop()
    assert gateway.start().request("/api/v1/workers", "POST", token)[0] == 405
    assert token not in gateway.log()


def test_off_loopback_reading_needs_a_token_too(gateway):
    # The gateway takes only addresses that it can be sure of for loopback. This one is loopback
    # all the same, so that the test opens no port to the network.
    gateway.env = {"UMHPY_TOKEN": "main-token"}
    api = {"token": "${UMHPY_TOKEN}", "tokens": {"wall": {"token": "wall-token"}}}
    gateway.start(api={"listen": f"127.1:{gateway.port}", **api})
    until(lambda: gateway.request("/readyz") == (200, {"health": "healthy"}))
    for route in ("/api/v1/workers", "/api/v1/tags", "/api/v1/tail", "/nothing"):
        assert gateway.request(route)[0] == gateway.request(route, token="main")[0] == 401
    for token in ("main-token", "wall-token"):
        assert gateway.request("/api/v1/workers", token=token)[0] == 200
    assert "needs its token" in umhpy("status", "--url", gateway.url).stderr
    assert umhpy("status", "--url", gateway.url, env=gateway.env).returncode == 0


@pytest.mark.parametrize(
    ("host", "loopback"),
    [
        ("127.0.0.1", True),
        ("[::1]", True),
        ("localhost", True),
        ("0.0.0.0", False),
        ("[::]", False),
    ],
)
def test_which_addresses_are_loopback(host, loopback):
    assert ApiSettings(listen=f"{host}:80").loopback is loopback


def test_bad_and_oversized_requests_are_refused(gateway):
    gateway.start()
    assert raw(gateway, b"\x16\x03\x01 nonsense\r\n\r\n").startswith(b"HTTP/1.1 400")
    assert raw(gateway, b"GET /" + b"x" * 16_400).startswith(b"HTTP/1.1 431")
    head = b"POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 99999999\r\n\r\n"
    assert raw(gateway, head + b"x" * 65_537).startswith(b"HTTP/1.1 413")
    assert raw(gateway, b"GET /healthz HTTP/1.0\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert "Traceback" not in gateway.log()


def test_idle_clients_cannot_lock_out_a_health_check(gateway, stack):
    gateway.start()
    for _ in range(150):
        stack.enter_context(socket.create_connection(("127.0.0.1", gateway.port)))
    assert gateway.request("/healthz")[0] == 200


def test_a_stream_that_has_nothing_to_say_still_finds_out_that_its_reader_has_gone(gateway, plc):
    plc.counter()
    gateway.start(bridges={"press": plc.bridge({"a": "holding:0"})}).green()
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=20) as peer:
        peer.sendall(b"GET /api/v1/tail?search=typo HTTP/1.1\r\nHost: localhost\r\n\r\n")
        until(lambda: peer.recv(10_000).endswith(b"1\r\n\n\r\n"))


def test_a_port_in_use_degrades_only_the_api_until_it_is_free(gateway):
    gateway.start().green()
    port = free_port()
    with socket.create_server(("127.0.0.1", port)):
        gateway.write(api={"listen": f"127.0.0.1:{port}"})
        gateway.wait_for("api", "degraded", f"in use; it still listens on {gateway.url}")
    gateway.url = f"http://127.0.0.1:{port}"
    until(lambda: gateway.request("/readyz")[0] == 200)
