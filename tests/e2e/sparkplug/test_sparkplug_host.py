"""A real gateway and broker, with a host and a decoder that others have written."""

import json
import signal
import subprocess
import sys
import time

import pytest
from sparkplug_peers import Recorder, SradHost

from harness import until
from harness.promises import assert_promised
from harness.sparkplug import BAD, command
from umhpy.plugins.sparkplug.output import SparkplugOutput
from umhpy.testing import assert_output_conforms

DCMD = "spBv1.0/cologne/DCMD/edge1/press"
TAGS = {
    "count": "holding:0",
    "oil.temperature": {"address": "holding:1", "type": "int16", "scale": 0.5, "unit": "°C"},
    "start": {"address": "holding:2", "type": "int16", "write": {"mode": "once", "max": 9}},
    "running": "coil:0",
}


def output(broker, **keys):
    return {"scada": {"type": "sparkplug", "url": broker.url, "group": "cologne", **keys}}


def audit_log(gateway):
    return gateway.request("/api/v1/writes", token=gateway.token)[1]["writes"]


@pytest.mark.timeout(900)
def test_srad_follows_a_command_a_rebirth_a_new_tag_a_restart_and_a_dead_plc(
    gateway, broker, plc, stack
):
    plc.holding |= {1: 0xFFFF - 10, 2: 0, 3: 77}
    plc.coil[0] = 1
    served = plc.counter()
    recorder, host = Recorder(broker, stack, "first"), SradHost(broker, stack)
    bridge = plc.bridge(TAGS) | {"write": {"from": ["scada"]}}
    gateway.start(outputs=output(broker, primary_host="scada1"), bridges={"press": bridge}).green()
    host.wait_for("oil/temperature", -5.5)
    assert host.current()["running"] is True
    assert until(lambda: recorder.check().current("oil/temperature")).unit == "°C"

    alias = host.metrics("start")[0]["alias"]
    host.send(f"write press {alias} -3")
    host.wait_for("start", -3)
    until(lambda: recorder.check() and recorder.commands)
    # A repeat, a value over the limit, an old command, one without a time, and a read-only tag.
    broker.send(*recorder.commands[0])
    now_ms, one = round(time.time() * 1000), {"name": "start", "long_value": 1}
    broker.send(DCMD, command(one | {"long_value": 10}, timestamp_ms=now_ms))
    broker.send(DCMD, command(one, timestamp_ms=now_ms - 3_600_000))
    broker.send(DCMD, command(one))
    broker.send(DCMD, command(one | {"name": "count"}, timestamp_ms=now_ms))
    until(lambda: len(audit_log(gateway)) >= 5, explain=lambda: audit_log(gateway))
    results = sorted(entry["result"] for entry in audit_log(gateway))
    assert results == ["confirmed", "expired", "rejected", "rejected", "rejected"]
    assert {entry["source"] for entry in audit_log(gateway)} == {"output scada"}

    births = len(host.events("birth"))
    host.send("rebirth")
    until(lambda: len(host.events("birth")) > births)
    until(lambda: recorder.check().bd_seqs == [0, 0])

    gateway.write(bridges={"press": bridge | {"tags": TAGS | {"level": "holding:3"}}})
    host.wait_for("level", 77)
    # srad has found no fault, for which it would have asked for a rebirth of its own.
    assert recorder.check().count("DDEATH") == 0
    assert sum("/NCMD/" in topic for topic, _ in recorder.commands) == 1

    # The recorder must be there before the node, which waits for the host.
    broker.stop()
    recorder.process.kill()
    gateway.wait_for("outputs/scada", "degraded")
    missed = len(served) + 1
    until(lambda: len(served) > missed + 3)
    host.process.send_signal(signal.SIGSTOP)
    recorder = Recorder(broker.start(), stack, "second")
    host.process.send_signal(signal.SIGCONT)
    until(lambda: any(m["value"] == missed and m["historical"] for m in host.metrics("count")), 60)
    gateway.green()

    plc.stop()
    until(lambda: recorder.check().messages[-1] == ("DDEATH", "press") and not host.current())
    last = len(served)
    plc.start()
    host.wait_for("level", 77)
    # The broker was killed, and may have taken along one message that it had sent to the node only.
    assert len(set(range(1, last)) - {m["value"] for m in host.metrics("count")}) <= 1

    gateway.kill()
    until(lambda: recorder.check().messages[-1] == ("NDEATH", None) and not host.current())
    gateway.start().green()
    host.wait_for("level", 77)
    gateway.stop()
    until(lambda: not host.current())
    first, second = recorder.check().bd_seqs
    assert second == first + 1 > 1
    assert not recorder.commands
    assert plc.writes == [(6, 2, [0xFFFF - 2])]


def test_computed_tags_alarms_and_records_are_metrics(gateway, broker, plc, stack):
    plc.holding |= {0: 20, 1: 0}
    press = plc.bridge({"heat": "holding:0", "serial": "holding:1"}) | {
        "computed": {"half": {"expr": "heat / 2", "unit": "K", "description": "Half"}},
        "alarms": {"hot": {"when": "heat > 80"}},
        "records": {"part": {"trigger": "serial", "fields": ["serial", "heat"]}},
    }
    line = {"computed": {"oil.total": {"expr": "press.heat + 1"}}}
    recorder = Recorder(broker, stack, "messages")

    def shows(name, value):
        def matches():
            metric = recorder.check().current(name)
            return metric and metric.value == value and metric

        return until(matches, explain=lambda: recorder.check().metrics)

    gateway.start(outputs=output(broker), bridges={"press": press, "line": line}).green()
    assert shows("half", 10.0)[-2:] == ("DOUBLE", "K")
    assert shows("hot", "normal").device == "press"
    assert shows("oil/total", 21).device == "line"
    plc.holding |= {0: 90, 1: 7}
    shows("hot", "active")
    (record,) = until(lambda: recorder.check().values("Last Record/part"))
    assert json.loads(record).items() >= {"serial": 7, "heat": 90}.items()
    plc.stop()
    until(lambda: list(recorder.check().births) == ["line"])
    assert shows("oil/total", None).quality == BAD
    assert ("DDEATH", "line") not in recorder.check().messages
    gateway.stop()
    until(lambda: recorder.check().count("NDEATH"))
    assert_promised("Sparkplug", recorder.check().names)


def test_it_passes_the_conformance_suite_for_outputs(broker, stack):
    recorder = Recorder(broker, stack, "messages")

    def read_back(bridge):
        recorder.catch_up()
        data = [m for m in recorder.check().metrics if (m.kind, m.device) == ("DDATA", bridge)]
        samples = [m for m in data if not m.name.startswith("Last Record/")]
        return [(m.name.replace("/", "."), m.timestamp_ms, m.value) for m in samples]

    settings = {"url": broker.url, "group": "cologne", "node": "edge1"}
    assert_output_conforms(SparkplugOutput, settings=settings, read_back=read_back)


def test_it_is_not_green_on_a_broker_that_silently_drops_its_data(gateway, idle_broker, plc):
    rules = idle_broker.folder / "acl"
    rules.write_text("topic readwrite spBv1.0/#\ntopic deny spBv1.0/+/DDATA/#\n")
    idle_broker.start(f"acl_file {rules}")
    plc.counter()
    bridges = {"press": plc.bridge({"count": "holding:0"})}
    gateway.start(outputs=output(idle_broker, version="3.1.1"), bridges=bridges)
    gateway.wait_for("outputs/scada", "degraded", "has not passed on a message")


def test_only_a_config_that_names_sparkplug_imports_it(tmp_path):
    code = (
        "import atexit, sys; from umhpy._cli import main; "
        "atexit.register(lambda: print('umhpy.plugins.sparkplug' in sys.modules)); main()"
    )
    for keys, is_imported in [("type: mqtt", False), ("type: sparkplug, group: g", True)]:
        path = tmp_path / "c.yaml"
        path.write_text(f"name: edge\noutputs: {{out: {{{keys}, url: 'mqtt://127.0.0.1'}}}}\n")
        printed = subprocess.check_output([sys.executable, "-c", code, "check", path], text=True)
        assert printed.split()[-1] == str(is_imported)
