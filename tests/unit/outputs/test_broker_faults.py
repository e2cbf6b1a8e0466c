"""The MQTT output against brokers that lose, refuse and delay messages, in virtual time."""

import asyncio
import itertools
import json
import random
import ssl
from itertools import pairwise

import pytest
from output_rig import Rig
from simulated_broker import (
    ACCEPT,
    HANG_UP,
    IGNORE,
    NOT_AUTHORIZED,
    QUOTA_EXCEEDED,
    SimulatedBroker,
    packet,
    quota,
)

from harness import in_virtual_time
from umhpy import _core
from umhpy.plugins.mqtt.settings import Tls
from umhpy.testing import until

MQTT = {"type": "mqtt", "url": "mqtt://127.0.0.1"}
NO_STATUS = MQTT | {"exclude": ["umh/v1/+/_status/#"]}
RESULT = "umh/v1/edge/press/_write_result/a"


def up_to(last):
    return list(range(1, last + 1))


def rig_with_tags(folder, count, **keys):
    rig = Rig(folder, out=MQTT | keys)
    rig.tags = {f"t{n}": f"holding:{n}" for n in range(count)}
    return rig


async def poll_all(rig, values, pause):
    for value in values:
        await rig.poll(pause=pause, **dict.fromkeys(rig.tags, value))


def add_result(rig, value):
    payload = json.dumps({"value": value}).encode()
    rig.store.stage("", _core.encode_message("", RESULT, payload, b"", 0), 1)
    rig.store.finish("")
    rig.store.commit()


@in_virtual_time
async def test_one_lost_acknowledgement_degrades_and_is_made_up_for(tmp_path):
    seen = itertools.count(1)
    broker = SimulatedBroker(lambda t, _: IGNORE if "_raw" in t and next(seen) == 3 else ACCEPT)
    broker.install()
    async with Rig(tmp_path, out=MQTT | {"retain": True}).running() as rig:
        await rig.count(1, 7, pause=1)
        assert "acknowledged nothing for 3 s" in rig.verdict().reason
        await rig.caught_up()
        await rig.becomes("healthy")
    assert sorted(broker.first_arrivals("_raw/a")) == up_to(7)
    assert broker.values("_raw/a")[-5:] == [3, 4, 5, 6, 7]
    assert len(broker.connections) == 2


@pytest.mark.parametrize(("size", "seconds"), [(100, 15), (60_000, 30)])
@in_virtual_time
async def test_a_large_message_gets_the_time_that_a_slow_link_needs(tmp_path, size, seconds):
    broker = SimulatedBroker().install()
    async with Rig(tmp_path, out=MQTT).running() as rig:
        await rig.poll(a=1, pause=1)
        broker.judge = lambda *_: IGNORE
        await rig.poll(a="x" * size)
        waited = await rig.becomes("degraded", f"acknowledged nothing for {seconds} s")
        assert seconds - 1 < waited < seconds + 2


@in_virtual_time
async def test_a_quiet_connection_is_pinged_as_often_as_the_broker_asks(tmp_path):
    broker = SimulatedBroker(properties=b"\x13\0\x01").install()
    async with Rig(tmp_path, out=MQTT).running():
        await asyncio.sleep(30)
    [connection] = broker.connections
    assert max(later - earlier for earlier, later in pairwise(connection.heard_at)) < 1


@in_virtual_time
async def test_without_the_status_a_silent_broker_is_noticed_by_a_ping(tmp_path):
    broker = SimulatedBroker().install()
    async with Rig(tmp_path, out=NO_STATUS).running() as rig:
        await asyncio.sleep(30)
        assert rig.verdict().health == "neutral"
        await rig.poll(a=1)
        await rig.becomes("healthy")
        broker.answers_pings = False
        assert await rig.becomes("degraded", "has not answered a ping") < 15


@pytest.mark.parametrize("keys", [MQTT, NO_STATUS], ids=["status", "no status"])
@pytest.mark.parametrize("answer", [HANG_UP, IGNORE])
@in_virtual_time
async def test_a_topic_that_ends_the_connection_is_named_and_waits(tmp_path, answer, keys):
    broker = SimulatedBroker(lambda topic, _: answer if topic.endswith("_raw/t1") else ACCEPT)
    broker.install()
    async with rig_with_tags(tmp_path, 3, **keys).running() as rig:
        await poll_all(rig, up_to(20 if answer == HANG_UP else 105), pause=1)
        assert list(rig.cursors["out"].blocked_topics) == ["umh/v1/edge/press/_raw/t1"]
        assert rig.verdict().health == "degraded"
        assert "_raw/t1" in rig.verdict().reason
        before = len(broker.connections)
        await poll_all(rig, range(200, 260), pause=10)
        assert len(broker.connections) - before <= 6
        # A retry of the topic, whose time is random, may be holding up the last values.
        await until(lambda: 259 in broker.values("_raw/t0"), within=60)
        served = broker.first_arrivals("_raw/t0")
        broker.judge = lambda *_: ACCEPT
        await until(lambda: not rig.cursors["out"].blocked_topics, within=400)
        await rig.becomes("healthy")
    assert served == sorted(served)
    assert broker.first_arrivals("_raw/t1") == broker.first_arrivals("_raw/t2") == served


@in_virtual_time
async def test_values_flow_although_the_broker_hangs_up_at_the_status(tmp_path):
    broker = SimulatedBroker(lambda topic, _: HANG_UP if "_status" in topic else ACCEPT).install()
    async with Rig(tmp_path, out=MQTT).running() as rig:
        await rig.count(1, 20, pause=1)
        assert broker.first_arrivals("_raw/a") == up_to(20)
        await rig.becomes("degraded", "refuses umh/v1/edge/_status")
        assert not rig.cursors["out"].blocked_topics


@pytest.mark.parametrize("link", ["random", "fixed time", "fixed count", "killed"])
@pytest.mark.parametrize("seed", range(3))
@in_virtual_time
async def test_a_failing_link_gets_no_topic_set_aside(tmp_path, link, seed):
    chance, broker = random.Random(seed), SimulatedBroker(round_trip=0.1).install()
    if link == "fixed count":
        limit = (2, 5, 9)[seed]
        broker.judge = lambda *_: (
            HANG_UP if len(broker.connections[-1].heard_at) > limit else ACCEPT
        )
    elif link == "fixed time":
        broker.lifetime = lambda: (0.15, 0.45, 0.95)[seed]
    elif link == "random":
        broker.lifetime = lambda: chance.expovariate(2)
    async with rig_with_tags(tmp_path, 3).running() as rig:
        for value in up_to(60):
            await poll_all(rig, [value], pause=2)
            if link == "killed" and broker.connections:
                broker.is_up = chance.random() < 0.6
                broker.lifetime = lambda: chance.uniform(0.1, 3)
                broker.connections[-1].cut()
            assert not rig.cursors["out"].blocked_topics
            assert "set aside" not in rig.verdict().reason
        vars(broker).update(is_up=True, judge=lambda *_: ACCEPT, lifetime=lambda: float("inf"))
        await rig.caught_up()
        await rig.becomes("healthy")
    assert [broker.first_arrivals(f"_raw/{tag}") for tag in rig.tags] == [up_to(60)] * 3


@pytest.mark.parametrize("rate", [10, 100, 400])
@in_virtual_time
async def test_a_quota_slows_the_output_down_to_its_rate_and_keeps_the_order(tmp_path, rate):
    broker = SimulatedBroker(quota(rate), properties=b"\x21\0\x14").install()
    broker.is_up = False
    async with rig_with_tags(tmp_path, 40).running() as rig:
        await poll_all(rig, up_to(rate // 2), pause=0)
        broker.is_up = True
        await until(lambda: broker.accepted)
        began = asyncio.get_running_loop().time()
        await rig.caught_up()
        assert asyncio.get_running_loop().time() - began < 36
        await rig.becomes("healthy", "quota")
        assert not rig.cursors["out"].blocked_topics
    for tag in rig.tags:
        assert broker.first_arrivals(f"_raw/{tag}") == up_to(rate // 2)
    assert len(broker.connections) == 1


@in_virtual_time
async def test_no_new_value_overtakes_one_that_a_quota_has_kept_from_being_sent(tmp_path):
    broker = SimulatedBroker(properties=b"\x21\0\x04").install()
    # The missing answer keeps the call open, so that only the plugin knows of the refusal.
    answers = iter([QUOTA_EXCEEDED, ACCEPT, ACCEPT, IGNORE])
    async with rig_with_tags(tmp_path, 12, **NO_STATUS).running() as rig:
        await poll_all(rig, [1], pause=5)
        broker.judge = lambda *_: next(answers, ACCEPT)
        await poll_all(rig, [2], pause=0.5)
        await rig.poll(t11=3)
        await rig.caught_up()
    assert broker.first_arrivals("_raw/t11") == [1, 2, 3]


@in_virtual_time
async def test_a_value_that_overtook_a_throttled_one_is_repeated_after_it(tmp_path):
    seen = itertools.count(1)
    broker = SimulatedBroker(
        lambda topic, _: QUOTA_EXCEEDED if "_raw" in topic and next(seen) == 2 else ACCEPT
    ).install()
    async with Rig(tmp_path, out=MQTT).running() as rig:
        await rig.count(1, 4, pause=0)
        await rig.caught_up()
    assert broker.values("_raw/a") == [1, 3, 4, 2, 3, 4]


@in_virtual_time
async def test_a_quota_that_is_used_up_degrades_and_loses_nothing(tmp_path):
    broker = SimulatedBroker(lambda *_: QUOTA_EXCEEDED).install()
    async with Rig(tmp_path, out=MQTT).running() as rig:
        await rig.count(1, 100, pause=1)
        assert "a quota is used up" in rig.verdict().reason
        assert (rig.cursors["out"].done, rig.cursors["out"].blocked_topics) == (0, {})
        broker.judge = lambda *_: ACCEPT
        await rig.caught_up()
        await rig.becomes("healthy")
    assert broker.values("_raw/a") == up_to(100)


@pytest.mark.parametrize("seconds_between_values", [6, 1000])
@in_virtual_time
async def test_a_quota_that_holds_back_all_values_degrades_soon_and_steadily(
    tmp_path, seconds_between_values
):
    broker, clock = SimulatedBroker().install(), asyncio.get_running_loop().time

    def judge(topic, _):
        nonlocal passed_at
        if "_raw" in topic:
            if clock() < passed_at + seconds_between_values:
                return QUOTA_EXCEEDED
            passed_at = clock()
        return ACCEPT

    async with Rig(tmp_path, out=MQTT).running() as rig:
        await rig.count(1, 3, pause=1)
        await rig.becomes("healthy")
        broker.judge, passed_at, verdicts = judge, clock(), []
        # Values are so rare that the backlog is not seen to grow for a long time.
        for value in range(4, 8):
            await rig.poll(a=value)
            for _ in range(12):
                await asyncio.sleep(0.5)
                verdicts.append(rig.verdict())
        # These are the first 2.5 s, and all from 4.5 s on.
        assert {each.health for each in verdicts[:5]} == {"healthy"}
        assert {each.health for each in verdicts[8:]} == {"degraded"}
        assert "has held back all values" in verdicts[8].reason
        broker.judge = lambda *_: ACCEPT
        await rig.caught_up()
        await rig.becomes("healthy")
    assert broker.first_arrivals("_raw/a") == up_to(7)


@in_virtual_time
async def test_a_quota_on_one_topic_does_not_hold_up_the_others(tmp_path):
    broker = SimulatedBroker(lambda t, _: QUOTA_EXCEEDED if t.endswith("_raw/t0") else ACCEPT)
    broker.install()
    async with rig_with_tags(tmp_path, 2).running() as rig:
        await poll_all(rig, up_to(200), pause=1)
        assert "refuses 1 topic (quota exceeded)" in rig.verdict().reason
        assert broker.first_arrivals("_raw/t1")[:150] == up_to(150)


@pytest.mark.parametrize("tags", [1, 100])
@in_virtual_time
async def test_a_long_round_trip_is_filled_with_messages_whatever_the_size_of_a_poll(
    tmp_path, tags
):
    broker = SimulatedBroker(round_trip=0.15).install()
    broker.is_up = False
    async with rig_with_tags(tmp_path, tags).running() as rig:
        await poll_all(rig, up_to(6000 // tags), pause=0)
        broker.is_up = True
        await until(lambda: broker.accepted)
        assert await until(lambda: rig.cursors["out"].done == rig.store.last_row) < 1
    assert broker.values("_raw/t0") == up_to(6000 // tags)


@in_virtual_time
async def test_an_output_that_falls_behind_soon_says_so_and_one_that_catches_up_does_not(tmp_path):
    SimulatedBroker(round_trip=0.15, properties=b"\x21\0\x14").install()
    async with rig_with_tags(tmp_path, 100).running() as rig:
        await poll_all(rig, up_to(120), pause=0.1)
        assert "the backlog grows; use `format: batch`" in rig.verdict().reason
        await rig.becomes("healthy")
        while rig.cursors["out"].done < rig.store.last_row - 1:
            await poll_all(rig, [rig.store.last_row], pause=3)
            assert rig.verdict().health == "healthy"


@in_virtual_time
async def test_a_result_overtakes_the_backlog_and_comes_once(tmp_path):
    broker = SimulatedBroker(round_trip=0.15, properties=b"\x21\0\x14").install()
    broker.is_up = False
    async with rig_with_tags(tmp_path, 100).running() as rig:
        await poll_all(rig, up_to(50), pause=0)
        add_result(rig, 1)
        broker.is_up = True
        await until(lambda: broker.accepted)
        assert await until(lambda: broker.values(RESULT) == [1]) < 0.5
        await asyncio.sleep(5)
        add_result(rig, 2)
        assert await until(lambda: broker.values(RESULT) == [1, 2]) < 0.5
        assert len(broker.values("_raw/t0")) < 20
        await rig.caught_up()
    assert (broker.values(RESULT), broker.values("_raw/t0")) == ([1, 2], up_to(50))


@pytest.mark.parametrize("answer", [IGNORE, NOT_AUTHORIZED])
@in_virtual_time
async def test_a_result_that_went_ahead_in_vain_comes_after_a_restart(tmp_path, answer):
    broker = SimulatedBroker(lambda topic, _: answer if topic == RESULT else ACCEPT).install()
    rig = rig_with_tags(tmp_path, 10)
    async with rig.running():
        await poll_all(rig, up_to(50), pause=0)
        add_result(rig, 1)
        await asyncio.sleep(5)
    broker.judge = lambda *_: ACCEPT
    async with rig.running():
        await rig.caught_up()
    assert broker.values(RESULT) == [1]


@pytest.mark.parametrize("retain", [False, True])
@in_virtual_time
async def test_a_reconnect_restores_what_is_retained_and_no_other_output_notices(tmp_path, retain):
    broker = SimulatedBroker().install()
    rig = Rig(tmp_path, out=MQTT | {"retain": retain}, other="messages", database="typed")
    async with rig.running():
        await rig.poll(a=1, b=2, pause=5)
        before = dict(broker.retained), len(rig["other"].calls), len(rig["database"].calls)
        broker.restart()
        await asyncio.sleep(10)
        await rig.poll(a=1, b=2, pause=1)
        assert (broker.retained.keys(), len(rig["other"].calls), len(rig["database"].calls)) == (
            before[0].keys(),
            *before[1:],
        )
        values = [topic for topic in broker.retained if "_raw" in topic]
        assert len(values) == 2 * retain
        assert all(broker.retained[topic] == before[0][topic] for topic in values)


@pytest.mark.parametrize("kind", ["messages", "typed"])
@in_virtual_time
async def test_a_new_output_starts_with_the_present_values_and_no_other_notices(tmp_path, kind):
    async with Rig(tmp_path, out=kind).running() as rig:
        await rig.poll(a=1, b=5)
        await rig.poll(a=2)
        await rig.add_output("new", kind)
        await rig.poll(a=3, b=5)
        await rig.caught_up("new")
    assert rig["new"].received == [("a", 2), ("b", 5), ("a", 3)]
    assert rig["out"].received == [("a", 1), ("b", 5), ("a", 2), ("a", 3)]


@pytest.mark.parametrize("contract", ["_status", "_write_result", "_quality", "_batch"])
@in_virtual_time
async def test_exclude_applies_to_every_topic_and_include_only_to_tags(tmp_path, contract):
    broker = SimulatedBroker().install()
    patterns = {
        "include": ["umh/v1/edge/press/_raw/a"],
        "exclude": [f"umh/v1/edge/{contract}/#", f"umh/v1/edge/press/{contract}/#"],
    }
    async with Rig(tmp_path, out=MQTT | patterns | {"format": "batch"}).running() as rig:
        await rig.poll(a=1)
        add_result(rig, 1)
        await rig.caught_up()
        await rig.becomes("healthy")
    contracts = {"_status", "_write_result", "_quality", "_batch"}
    assert {each for each in contracts if broker.topics(f"/{each}/")} == contracts - {contract}
    assert broker.connections[0].has_will == (contract != "_status")


@pytest.mark.parametrize("goodbye", [packet(0xE0, b"\x8e\0"), None], ids=["with a code", "without"])
@in_virtual_time
async def test_being_pushed_off_the_broker_names_the_likely_cause(tmp_path, goodbye):
    broker = SimulatedBroker().install()
    async with Rig(tmp_path, out=MQTT).running() as rig:
        for _ in range(2):
            await rig.poll(a=1, pause=3)
            broker.connections[-1].send(goodbye)
        await rig.becomes("degraded", "same name")
        assert "umhpy.edge.out" in rig.verdict().reason


@in_virtual_time
async def test_a_flood_is_cut_short_and_shown_and_delivery_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr("umhpy.plugins.mqtt.output._RECEIVE_SLICE", 0)
    handled = []
    monkeypatch.setattr("umhpy._outputs.write_subscriber.WriteSubscriber.receive", handled.append)
    broker = SimulatedBroker().install()
    async with Rig(tmp_path, out=MQTT).running() as rig:
        await rig.poll(a=1)
        broker.connections[0]._client.data_received(packet(0x30, b"\0\x01t\0x") * 50_000)
        assert len(handled) == 1
        await rig.poll(a=2)
        await rig.becomes("degraded", "40,000 got no answer")
        assert (len(handled), broker.values("_raw/a")) == (10_000, [1, 2])
        await asyncio.sleep(60)
        await rig.becomes("healthy")


def test_tls_takes_a_plain_ca_also_where_python_is_strict_by_default(monkeypatch):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda **_: context)
    assert not Tls().context().verify_flags & ssl.VERIFY_X509_STRICT
    assert (context.verify_mode, context.check_hostname) == (ssl.CERT_REQUIRED, True)
