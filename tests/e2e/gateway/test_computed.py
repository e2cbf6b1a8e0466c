"""Computed tags and alarms from a Modbus device in a child process, through a kill."""

import csv
import json

from harness import umhpy, until
from harness.promises import promised_json


def test_totals_and_alarms_reach_the_broker_and_survive_a_kill(gateway, plc, broker):
    plc.holding |= {0: 65530, 900: 700}
    tags = {"count": "holding:0", "temperature": {"address": "holding:900", "scale": 0.1}}
    filler = plc.bridge(tags, read={"interval": "50ms"}, timeout="10s") | {
        "process": "p",
        "computed": {"parts": {"counter": "count", "wrap": 65536}},
        "alarms": {"hot": {"when": "temperature > 80", "severity": "high", "message": "Too hot"}},
    }
    line = {
        "computed": {"crates": "filler.parts // 6", "fahrenheit": "filler.temperature * 1.8 + 32"}
    }
    subscriber = broker.subscribe()
    gateway.start(
        bridges={"filler": filler, "line": line},
        outputs={"plant": {"type": "mqtt", "url": broker.url}},
        api={"listen": f"127.0.0.1:{gateway.port}", "tokens": {"viewer": {"token": "only-reads"}}},
    ).green()

    def arrives(topic, value):
        until(
            lambda: value in [each["value"] for each in subscriber.payloads(topic)[-1:]],
            explain=subscriber.messages,
        )

    def alarms(*words):
        done = umhpy("alarms", gateway.path, "--json", *words)
        return promised_json(", ".join(["alarms", *words[:1]]), done.stdout)

    plc.holding |= {0: 6, 900: 850}
    arrives("line/_raw/crates", 2)
    arrives("filler/_alarm/hot", "active")
    route = "/api/v1/bridges/filler/alarms"
    assert gateway.request(f"{route}/hot/acknowledge", "POST", token="only-reads")[0] == 403
    assert gateway.request(f"{route}/parts/acknowledge", "POST", gateway.token)[0] == 404
    assert gateway.request(f"{route}/hot/shelve", "POST", gateway.token, {"for": "1y"})[0] == 400
    assert alarms("--acknowledge", "filler.hot")["state"] == "active_acknowledged"
    gateway.kill()
    plc.holding[0] = 12
    gateway.start().green()
    arrives("filler/_raw/parts", 18)
    (alarm,) = alarms()["alarms"]
    assert (alarm["state"], alarm["message"]) == ("active_acknowledged", "Too hot")
    assert umhpy("alarms", gateway.path).stdout.endswith("1 alarm: 1 active_acknowledged\n")
    assert (
        gateway.request(f"{route}/hot/shelve", "POST", gateway.token, {"for": "1h"})[1]["state"]
        == "shelved"
    )
    arrives("filler/_alarm/hot", "shelved")
    audit = gateway.request("/api/v1/writes")[1]["writes"]
    assert [(entry["source"], entry["old"], entry["new"]) for entry in audit] == [
        ("http, main token", "active_acknowledged", "shelved"),
        ("http, main token", "active", "active_acknowledged"),
    ]

    read = json.loads(umhpy("read", gateway.path, "line", "--json").stdout)["tags"]
    assert [(tag["value"], tag["quality"]) for tag in read] == [
        (None, "unknown: it needs a running gateway"),
        (185.0, "good"),
    ]
    edited, saved = gateway.folder / "edited.yaml", gateway.folder / "crates.csv"
    edited.write_text(gateway.path.read_text().replace("// 6", "// 3"))
    assert umhpy("replay", edited, "--search", "crates", "--save", saved).returncode == 0
    rows = list(csv.DictReader(saved.read_text("utf-8-sig").splitlines()))
    assert [row["value"] for row in rows] == ["0", "4", "6"]
    last = umhpy("replay", edited, "--search", "crates", "--json").stdout.splitlines()[-1]
    assert promised_json("replay", last)["value"] == 6
    assert gateway.values("line")["crates"] == 3
