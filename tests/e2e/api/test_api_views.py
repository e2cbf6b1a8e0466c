"""The routes behind the console's views."""

import csv
import io
import json
import time
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from harness import until


def test_changes_bring_each_delta_and_tell_root_causes_from_their_effects(gateway, plc, stack):
    plc.holding[0] = 1
    gateway.start(bridges={"press": plc.bridge({"a": "holding:0"}, timeout="200ms")}).green()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    lines = map(json.loads, stack.enter_context(opener.open(f"{gateway.url}/api/v1/changes")))
    first = next(lines)
    tree = {worker["path"]: worker for worker in first["workers"]}
    assert (first["whole"], tree.keys()) == (True, gateway.workers().keys())

    def follow():
        line = next(lines)
        assert not line["whole"]
        assert "store" not in [worker["path"] for worker in line["workers"]]
        tree.update({worker["path"]: worker for worker in line["workers"]})
        for path in line["removed"]:
            del tree[path]
        return {path: w["inherited"] for path, w in tree.items() if w["health"] == "degraded"}

    plc.go_silent()
    press = "bridges/press"
    expected = {"instance": True, press: True, f"{press}/read": True, f"{press}/connection": False}
    until(lambda: follow() == expected)

    page = gateway.request(f"/api/v1/workers/{press}/connection")[1]
    assert [row["what"] for row in page["comparison"] if row["differs"]][-1] == "replies"
    assert {"degraded", "running"} <= {event.get("state") for event in page["events"]}
    assert "connect" in {event.get("action") for event in page["events"]}
    assert "is degraded" in page["logs"][0]["message"]
    assert (page["failures"], page["meter"]["counts"]) == (1, "requests")
    assert min(page["meter"][key] for key in ("total", "errors", "seconds")) > 0
    for path in tree:
        rows = gateway.request(f"/api/v1/workers/{path}")[1]["comparison"]
        assert rows
        assert "cannot be shown" not in str(rows)
    gateway.write(bridges={})
    until(lambda: follow() == {} and press not in tree)


def test_history_is_what_was_stored_through_gaps_and_changes_of_config(gateway, plc, broker):
    plc.counter()
    plc.holding.update({10: 0x3D31, 11: 0x2B31})
    tags = {"n": "holding:0", "text": {"address": "holding:10", "type": "string", "length": 2}}
    bridge, seen = plc.bridge(tags, read={"interval": "50ms"}, timeout="500ms"), broker.subscribe()
    gateway.start(outputs={"p": {"type": "mqtt", "url": broker.url}}, bridges={"press": bridge})
    until(lambda: len(seen.values("_raw/n")) > 10)
    bridge["tags"] = {"first": "holding:10", **tags}
    gateway.write()
    until(lambda: seen.values("_raw/first"))
    count = len(seen.values("_raw/n"))
    until(lambda: len(seen.values("_raw/n")) > count + 10)
    plc.go_silent()
    until(lambda: seen.values("_quality/n")[-1].startswith("bad"))

    def history(tag, query=""):
        return gateway.request(f"/api/v1/bridges/press/tags/{tag}/history?{query}")[1]["history"]

    whole = history("n")
    values = [entry for entry in whole if "value" in entry]
    assert values == seen.payloads("_raw/n")
    assert (whole[0]["quality"], whole[-1]["quality"][:4]) == ("good", "bad:")
    assert [e for e in history("n", "points=1") if "value" in e] == [values[0], values[-1]]
    middle = values[len(values) // 2]["timestamp_ms"]
    earlier, later = history("n", f"to_ms={middle}"), history("n", f"from_ms={middle + 1}")
    assert earlier
    assert later
    assert earlier + later == whole

    _, headers, body = gateway.fetch("/api/v1/bridges/press/tags/text/history?format=csv")
    rows = list(csv.DictReader(io.StringIO(body.decode("utf-8-sig"))))
    assert {row["value"] for row in rows} == {"", "'=1+1"}
    assert rows[0]["time_utc"].startswith(time.strftime("%Y-", time.gmtime()))
    assert headers["Content-Disposition"] == 'attachment; filename="press.text.csv"'
    for route in ("press/tags/x/history", "x/tags/n/history", "press/tags/n%22/history?format=csv"):
        assert gateway.fetch(f"/api/v1/bridges/{route}")[0] == 404
    gateway.kill()
    gateway.start()
    assert "bad: the gateway was not running" in [
        e.get("quality") for e in history("n")[len(whole) :]
    ]


def test_the_backlog_is_counted_and_metrics_say_the_same(gateway, plc, idle_broker):
    plc.counter()
    tags = {f'"a{n}\\': "holding:0" for n in range(10)}
    gateway.start(
        store={"max_size": "10MB"},
        outputs={"plant": {"type": "mqtt", "url": idle_broker.url}},
        bridges={"press": plc.bridge(tags, read={"interval": "50ms"})},
    )
    until(lambda: min(gateway.values().values(), default=0) > 30)
    plc.go_silent()
    gateway.wait_for("bridges/press/connection", "degraded")
    entries = gateway.request("/api/v1/bridges/press/tags/a0_/history")[1]["history"]
    stored, store = 10 * sum("value" in e for e in entries), gateway.request("/api/v1/store")[1]
    assert store["outputs"][0]["backlog_values"] == stored
    assert abs(store["outputs"][0]["oldest_undelivered_ms"] - entries[0]["timestamp_ms"]) < 5000
    assert 7e6 < store["outage_ms"] / 1000 * store["bytes_per_second"] < 1e7

    def metrics():
        families = text_string_to_metric_families(gateway.fetch("/metrics")[2].decode())
        return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}

    found = metrics()
    assert found["umhpy_backlog_values", "plant"] == stored
    assert found["umhpy_values_total", "bridges/press/read"] == stored
    assert found["umhpy_tags", "press", "bad"] == 10
    assert found["umhpy_worker_healthy", "instance"] == 0
    assert found["umhpy_worker_degraded", "outputs/plant"] == 1
    assert "a0" not in str(found.keys())
    idle_broker.start()
    until(lambda: metrics()["umhpy_backlog_values", "plant"] == 0, 40)
    assert metrics()["umhpy_messages_total", "outputs/plant"] > stored

    def oldest():
        return gateway.request("/api/v1/store")[1]["outputs"][0]["oldest_undelivered_ms"]

    # Qualities, which are no values, may be still on their way.
    until(lambda: oldest() is None)
