"""What arrives in Kafka, and what the config may say."""

import subprocess
import sys

import jsonschema
import pytest
import yaml
from kafka_peers import TOPIC, Cluster

from harness import until
from harness.configs import REGISTRY, loaded, problems
from umhpy._config.schema import schema

KEY = "umh.v1.acme.press."


@pytest.fixture
def cluster(tmp_path, stack):
    cluster = Cluster(tmp_path)
    stack.callback(cluster.stop)
    return cluster


def test_records_have_the_topic_as_key_and_the_unit_that_they_were_read_under(
    gateway, plc, cluster
):
    served = plc.counter()
    plc.holding[1] = 7

    def config(unit, **more):
        tags = {"oven.heat": {"address": "holding:0", "unit": unit}, **more}
        outputs = {"k": cluster.output(), "b": cluster.output(topic="batches", format="batch")}
        records = {"part": {"trigger": "speed", "fields": ["speed"]}} if more else {}
        press = plc.bridge(tags, timeout="10s") | {"records": records}
        return {"bridges": {"press": press}, "outputs": outputs}

    settable = {"address": "holding:1", "write": {"mode": "once"}}
    gateway.start(**config("°C", speed=settable))
    gateway.wait_for("bridges/press", "healthy")
    assert gateway.put("speed", 9, id="w1")["result"] == "confirmed"
    until(lambda: gateway.request("/api/v1/records")[1]["records"][0]["count"])
    in_celsius = gateway.values()["oven.heat"]
    gateway.write(**config("m/s"))
    until(lambda: gateway.tags().get("oven.heat", {}).get("unit") == "m/s")
    in_speed = len(served) + 2
    until(lambda: len(served) > in_speed)
    assert gateway.health("outputs/k") != "healthy"
    gateway.stop()

    cluster.start()
    gateway.start().green()
    until(lambda: in_speed in cluster.values(KEY + "_raw.oven.heat"))
    heat = cluster.records(KEY + "_raw.oven.heat")
    assert {(r.key, r.partition, *r.payload) for r in heat} == {
        (KEY + "_raw.oven.heat", heat[0].partition, "timestamp_ms", "value")
    }
    headers = {record.payload["value"]: record.headers for record in heat}
    press = {"bridged_by": "press", "location_path": "acme.press", "data_contract": "_raw"}
    oven_heat = press | {"virtual_path": "oven", "tag_name": "heat"}
    assert headers[in_celsius] == oven_heat | {"unit": "°C"}
    assert headers[in_speed] == oven_heat | {"unit": "m/s"}

    assert cluster.first(KEY + "_raw.speed").headers == press | {"tag_name": "speed"}
    quality = cluster.first(KEY + "_quality.oven.heat")
    assert quality.headers == oven_heat | {"data_contract": "_quality"}
    until(lambda: cluster.values(KEY + "_quality.speed")[-2:] == ["good", None])
    (result,) = until(lambda: cluster.records(KEY + "_write_result.speed"))
    assert (result.payload["id"], result.payload["result"]) == ("w1", "confirmed")
    assert sorted(result.headers) == ["data_contract", "location_path", "tag_name"]
    assert cluster.records("_status") == []
    part = cluster.first(KEY + "_record.part").payload
    assert (list(part), part["speed"]) == (["timestamp_ms", "id", "speed"], 9)

    batch = cluster.first(KEY + "_batch.press", topic="batches")
    assert batch.payload["values"] == {"oven.heat": 1, "speed": 7}
    assert batch.headers == press | {"data_contract": "_batch", "tag_name": "press"}


def test_a_record_that_is_too_large_is_set_aside_and_takes_no_other_with_it(gateway, plc, cluster):
    cluster.start(limit=50_000)
    served = plc.counter()
    plc.holding[1] = 1

    def wide(tags):
        names = (f"{'x' * 400}{n}" for n in range(tags))
        return plc.bridge(dict.fromkeys(names, "holding:1"), timeout="10s")

    press = plc.bridge({"n": "holding:0"}, timeout="10s")
    bridges = {"press": press, "large": wide(100), "huge": wide(150)}
    gateway.start(bridges=bridges, outputs={"k": cluster.output(format="batch")})
    reason = gateway.wait_for("outputs/k", "degraded", "dead letter")["reason"]
    assert "umh/v1/acme/huge/_batch/huge (too large, at 61," in reason
    last = len(served) + 2

    def counted():
        return [record.payload["values"]["n"] for record in cluster.records("_batch.press")]

    until(lambda: last in counted())
    assert counted()[:last] == list(range(1, last + 1))
    assert len(cluster.first("_batch.large").payload["values"]) == 100
    assert cluster.records("_batch.huge") == []


def output(tmp_path, keys):
    return tmp_path / "c.yaml", f"name: e\noutputs:\n  k: {{type: kafka, {keys}}}\n"


@pytest.mark.parametrize(
    "keys",
    [
        "brokers: 'a, [::1]:9093', tls: true",
        "brokers: [a:9092, '[::1]:9093'], tls: {}, mechanism: plain, compression: zstd",
    ],
)
def test_brokers_and_tls_can_be_typed_in_either_form(tmp_path, keys):
    path, text = output(tmp_path, keys)
    settings = loaded(path, text).outputs["k"].settings
    assert (settings.brokers, settings.topic) == (("a:9092", "[::1]:9093"), TOPIC)
    assert settings.tls is not None
    jsonschema.validate(yaml.safe_load(text), schema(REGISTRY))


@pytest.mark.parametrize(
    ("keys", "saying"),
    [
        ("brokers: []", "must name 1 to 100 brokers"),
        ("brokers: 'a:70000'", "must be HOST:PORT"),
        ("brokers: 'SASL_SSL://a:9092'", "add `tls: true`"),
        ("brokers: 'me:hunter2@a:9092'", "must not contain a login"),
        ("brokers: a, topic: umh/v1", "must be a Kafka topic"),
        ("brokers: a, password: hunter2", "username and password must both be set"),
        ("brokers: a, mechanism: SCRAM-SHA-512", "needs username and password"),
        ("brokers: a, tls: maybe", "must be true, false, or keys"),
        ("brokers: a, tls: {ca: gone.pem}", "there is no file"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, keys, saying):
    (line,) = problems(*output(tmp_path, keys))
    assert line.startswith("c.yaml:3:")
    assert saying in line
    assert "hunter2" not in line


def test_only_a_config_that_names_kafka_misses_the_extra(tmp_path):
    def check(text, before="pass"):
        (tmp_path / "c.yaml").write_text(text)
        report = "atexit.register(lambda: print(bool(sys.modules.get('confluent_kafka'))))"
        code = f"import atexit, sys; {before}; {report}; from umhpy._cli import main; main()"
        command = [sys.executable, "-c", code, "check", tmp_path / "c.yaml"]
        return subprocess.run(command, capture_output=True, text=True)

    without, text = "sys.modules['confluent_kafka'] = None", output(tmp_path, "brokers: a")[1]
    assert check(text).stdout.endswith("False\n")
    assert check("name: e\n", without).returncode == 0
    missed = check(text, without)
    assert missed.returncode == 2
    assert "c.yaml:3:" in missed.stderr
    assert "pip install confluent-kafka" in missed.stderr
