import socket
import time
from pathlib import Path

import pytest
from opcua_peers import CONNECTION, READ, STILL_PLANT, STILL_VALUES, at

from harness import free_port, holds_for, until

COUNTER = {"counter": at("Plant.Counter")}


def counts_on(gateway):
    gateway.green()
    count = until(lambda: gateway.values().get("counter"))
    until(lambda: gateway.values().get("counter", 0) > count)


def test_a_restart_with_other_namespace_indexes_shows_and_data_resumes_on_the_right_tags(
    either, gateway, watched
):
    tags = STILL_PLANT | {
        "uri": at("Plant.Temperature"),
        "path": {"address": "/Objects/Plant/Temperature"},
        "polled": at("Plant.Temperature", mode="poll"),
    }
    expected = STILL_VALUES | dict.fromkeys(["uri", "path", "polled"], 23.4)
    gateway.start(bridges={"plc": either.start().bridge(tags)}).green()
    either.stop()
    gateway.wait_for("instance", "degraded", within=10)
    assert gateway.values() == {}
    either.start(decoy=1)
    gateway.green(within=60)
    assert gateway.values() == expected
    for name in ("uri", "path", "polled", "plant/Temperature"):
        until(lambda name=name: len(watched.values(f"_raw/{name}")) > 1)
        assert set(watched.values(f"_raw/{name}")) == {23.4}


@pytest.mark.parametrize("mode", ["subscribe", "poll"])
def test_a_frozen_server_is_degraded_within_10_s_and_data_resumes(either, gateway, mode):
    bridge = either.start().bridge(COUNTER, mode=mode, read={"interval": "1s"})
    gateway.start(bridges={"plc": bridge}).green()
    either.freeze()
    gateway.wait_for("instance", "degraded", within=10)
    assert gateway.values() == {}
    either.thaw()
    counts_on(gateway)
    until(lambda: either.do("sessions") == 1)


def test_a_stall_of_three_seconds_costs_no_session(open62541, gateway, watched):
    gateway.start(bridges={"plc": open62541.start().bridge(COUNTER)}).green()
    open62541.freeze()
    holds_for(3, lambda: gateway.health() == "healthy")
    open62541.thaw()
    counts_on(gateway)
    assert watched.values("_quality/counter") == ["good"]


@pytest.mark.parametrize("death", ["silence_subscriptions", "delete_subscriptions"])
def test_a_dead_subscription_on_a_server_that_answers_shows_within_10_s_and_is_rebuilt(
    asyncua, gateway, watched, death
):
    # The polled tag proves all the while that the server answers.
    tags = COUNTER | {"polled": at("Plant.Counter", mode="poll")}
    gateway.start(bridges={"plc": asyncua.start().bridge(tags, read={"interval": "1s"})}).green()
    asyncua.do(death)
    gateway.wait_for(READ, "degraded", "subscription", within=10)
    counts_on(gateway)
    until(lambda: len(watched.values("_quality/counter")) == 3)
    assert [each[:4] for each in watched.values("_quality/counter")] == ["good", "bad:", "good"]
    assert (asyncua.do("sessions"), asyncua.do("subscriptions")) == (1, 1)


@pytest.mark.timeout(300, func_only=True)
def test_after_50_reconnects_the_server_holds_one_session(either, gateway, cable_to):
    cable = cable_to(either.start(max_sessions=5))
    gateway.start(bridges={"plc": either.bridge(COUNTER, url=cable.url)}).green()
    descriptors = Path(f"/proc/{gateway.process.pid}/fd")
    before = len(list(descriptors.iterdir()))
    for _ in range(50):
        cable.pull()
        pulled_at = time.time() * 1000

        def is_back(pulled_at=pulled_at):
            # In this order, since the tag is good until the gateway has noticed the break.
            tag = cable.connections and gateway.tags()["counter"]
            return tag and tag["quality"] == "good" and tag["timestamp_ms"] > pulled_at

        until(is_back, explain=gateway.workers)
    assert either.do("sessions") == 1
    assert cable.connections == 1
    until(lambda: len(list(descriptors.iterdir())) <= before + 2)


def test_bridges_share_a_session_and_each_way_out_closes_what_it_opened(asyncua, gateway):
    bridge = asyncua.start().bridge(COUNTER)

    def server_holds(*counts):
        until(lambda: (asyncua.do("sessions"), asyncua.do("subscriptions")) == counts, within=10)

    gateway.start(bridges={"a": bridge, "b": dict(bridge)}).green()
    server_holds(1, 2)
    gateway.write(bridges={"a": bridge})
    server_holds(1, 1)
    counts_on(gateway)
    gateway.write(bridges={"a": bridge | {"state": "stopped"}})
    server_holds(0, 0)
    gateway.write(bridges={"a": bridge})
    server_holds(1, 1)
    gateway.stop()
    server_holds(0, 0)


def test_a_killed_gateway_leaves_one_session_with_a_short_timeout(asyncua, gateway):
    gateway.start(bridges={"plc": asyncua.start().bridge(COUNTER)}).green()
    gateway.kill()
    assert asyncua.do("session_timeouts") == [30]


def test_the_advertised_address_is_never_used(asyncua, gateway):
    asyncua.start(advertise=f"opc.tcp://127.0.0.1:{free_port()}/elsewhere")
    gateway.start(bridges={"plc": asyncua.bridge(COUNTER)})
    counts_on(gateway)


@pytest.mark.parametrize(
    ("answer", "timeout", "reason"),
    [
        (b"", "1s", "no reply within 1 s"),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", "30s", "is not OPC UA"),
    ],
)
def test_a_port_that_is_no_opc_ua_server_is_degraded_in_words(
    open62541, gateway, stack, answer, timeout, reason
):
    listener = stack.enter_context(socket.create_server(("127.0.0.1", open62541.port)))
    gateway.start(bridges={"plc": open62541.bridge(COUNTER, timeout=timeout)})
    with listener.accept()[0] as connection:
        connection.sendall(answer)
        gateway.wait_for(CONNECTION, "degraded", reason)
        connection.settimeout(10)
        while connection.recv(1000):
            pass
