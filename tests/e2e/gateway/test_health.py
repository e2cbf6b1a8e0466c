"""Green means that it works."""

import signal
import time

from harness import holds_for, until

TAGS = {"a": "holding:0"}
CHAIN = ("bridges/press/connection", "bridges/press", "instance")


def test_a_plc_that_accepts_and_stays_silent_is_never_green(gateway, plc):
    plc.go_silent()
    gateway.start(bridges={"press": plc.bridge(TAGS, timeout="200ms")})

    def nothing_is_green():
        workers = gateway.workers()
        return all(workers.get(path, {}).get("health") != "healthy" for path in CHAIN)

    holds_for(3, nothing_is_green)
    assert plc.connections
    assert "no reply" in gateway.wait_for("instance", "degraded")["reason"]
    assert gateway.request("/readyz")[0] == 503
    assert gateway.request("/healthz")[0] == 200


def test_a_plc_that_goes_silent_degrades_the_chain_in_5_s_and_recovers(gateway, plc, broker):
    plc.holding[0] = 7
    seen = broker.subscribe()
    gateway.start(
        outputs={"plant": {"type": "mqtt", "url": broker.url}},
        bridges={"press": plc.bridge(TAGS, read={})},
    ).green()
    assert gateway.request("/readyz")[0] == 200

    plc.go_silent()
    silent_ms = time.time() * 1000
    for path in CHAIN:
        report = gateway.wait_for(path, "degraded", "no reply from unit 1 within 1 s")
        assert report["since_ms"] - silent_ms < 5000
    assert gateway.health("outputs/plant") == gateway.health("store") == "healthy"
    until(lambda: seen.last("_quality/a").startswith("bad: "))
    assert gateway.tags()["a"]["timestamp_ms"] < silent_ms + 100

    plc.repair()
    gateway.green()
    until(lambda: seen.values("_raw/a") == [7, 7])
    assert seen.last("_quality/a") == "good"


def test_no_old_value_is_sent_as_new_while_the_plc_is_silent(gateway, plc, broker):
    plc.holding[0] = 7
    seen = broker.subscribe()
    read = {"interval": "50ms", "heartbeat": "200ms"}
    gateway.start(
        outputs={"plant": {"type": "mqtt", "url": broker.url}},
        bridges={"press": plc.bridge(TAGS, read=read)},
    )
    until(lambda: len(seen.values("_raw/a")) >= 3)
    plc.go_silent()
    until(lambda: seen.last("_quality/a") != "good")
    heartbeats = len(seen.values("_raw/a"))
    holds_for(1, lambda: len(seen.values("_raw/a")) == heartbeats)


def test_it_starts_with_plc_and_broker_off_and_stores_from_the_first_value(
    gateway, plc, idle_broker
):
    served = plc.counter()
    plc.stop()
    gateway.start(
        outputs={"plant": {"type": "mqtt", "url": idle_broker.url}},
        bridges={"press": plc.bridge(TAGS, timeout="10s")},
    )
    gateway.wait_for("bridges/press/connection", "degraded", "connection refused")
    gateway.wait_for("outputs/plant", "degraded", "connection refused")
    plc.start()
    until(lambda: len(served) > 5)

    gateway.process.send_signal(signal.SIGSTOP)
    seen = idle_broker.start().subscribe()
    gateway.process.send_signal(signal.SIGCONT)
    gateway.green()
    until(lambda: seen.values("_raw/a")[:6] == [1, 2, 3, 4, 5, 6], explain=seen.messages)


def test_an_outage_is_one_log_line_and_so_is_its_end(gateway, plc):
    plc.holding[0] = 7
    gateway.start(bridges={"press": plc.bridge(TAGS, timeout="500ms")}).green()
    before, asked = len(gateway.log().splitlines()), len(plc.requests)
    plc.go_silent()
    until(lambda: len(plc.connections) > 1 and len(plc.requests) > asked + 3)
    plc.repair()
    gateway.green()
    failure, recovery = gateway.log().splitlines()[before:]
    assert "warning bridges/press/connection is degraded" in failure
    assert "info    bridges/press/connection is running again" in recovery


def test_a_slow_bridge_is_checked_between_its_polls(gateway, plc):
    plc.holding[0] = 7
    bridge = plc.bridge(TAGS, read={"interval": "24h"}, check_interval="1s", timeout="500ms")
    gateway.start(bridges={"press": bridge}).green()
    plc.go_silent()
    gateway.wait_for("bridges/press/connection", "degraded")
    assert gateway.values() == {}
    plc.holding[0] = 8
    plc.repair()
    gateway.green().wait_for_values({"a": 8})


def test_a_bridge_without_tags_is_proven_by_a_reply_and_is_idle(gateway, plc):
    gateway.start(bridges={"press": plc.bridge({})}).green()
    assert plc.requests
    assert gateway.health("bridges/press/connection") == "healthy"
    assert gateway.workers()["bridges/press"]["state"] == "idle"


def test_a_stopped_bridge_degrades_nobody_and_asks_nothing(gateway, plc):
    gateway.start(bridges={"press": plc.bridge(TAGS) | {"state": "stopped"}}).green()
    assert gateway.workers()["bridges/press"]["state"] == "stopped"
    assert gateway.tags()["a"]["quality"] == "bad: the bridge is stopped"
    assert not plc.connections


def test_a_device_that_cannot_keep_up_with_its_interval_is_not_green(gateway, plc):
    plc.holding[0] = lambda: time.sleep(0.25) or 1
    gateway.start(bridges={"press": plc.bridge(TAGS)})
    gateway.wait_for("bridges/press/read", "degraded", "longer than its interval of 0.1 s")


def test_a_device_is_idle_while_it_is_expected_offline_and_only_then(gateway, plc):
    plc.holding[0] = 7
    plc.stop()
    hour = time.gmtime().tm_hour

    def offline(first, last):
        between = f"{(hour + first) % 24:02}:00-{(hour + last) % 24:02}:00"
        window = {"between": between, "timezone": "UTC"}
        return {"meter": plc.bridge(TAGS) | {"expect_offline": window}}

    gateway.start(bridges=offline(-1, 2))
    gateway.wait_for("bridges/meter", "idle", "offline, as expected")
    gateway.green()
    assert gateway.tags()["a"]["quality"].startswith("bad")
    gateway.write(bridges=offline(3, 5)).wait_for("instance", "degraded", "connection refused")
    gateway.write(bridges=offline(-1, 2))
    plc.start()
    gateway.wait_for("bridges/meter", "healthy")


def test_an_idle_output_gives_up_a_connection_on_which_nothing_is_acknowledged(gateway, broker):
    gateway.start(outputs={"plant": {"type": "mqtt", "url": broker.url}}).green()
    broker.process.send_signal(signal.SIGSTOP)
    gateway.wait_for("outputs/plant", "degraded", "acknowledged nothing for 15 s", within=40)
    broker.process.send_signal(signal.SIGCONT)
    gateway.green()


def test_sigterm_stops_it_within_5_s_though_plc_and_broker_hang(gateway, plc, broker):
    plc.counter()
    gateway.start(
        outputs={name: {"type": "mqtt", "url": broker.url} for name in "abc"},
        bridges={f"p{n}": plc.bridge(TAGS, timeout="60s") for n in range(30)},
    ).green()
    plc.go_silent()
    broker.process.send_signal(signal.SIGSTOP)
    gateway.wait_for("outputs/a", "degraded", "has acknowledged nothing")
    gateway.stop(within=5)
    assert gateway.log().endswith("edge1 has stopped\n")
