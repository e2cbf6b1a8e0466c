"""The fleet view on a real broker: in the console, over HTTP and in the terminal."""

import itertools
import json
import signal

import pytest
from playwright.sync_api import expect

from harness import Broker, Gateway, until
from harness.gateway import umhpy
from harness.promises import promised_json

pytestmark = pytest.mark.xdist_group("console fleet")

MARKUP = "<img src=x onerror=alert(1)>\x1b[2J"
SHOWN = MARKUP.replace("\x1b", "\\x1b")


@pytest.fixture(scope="module")
def mosquitto(tmp_path_factory):
    broker = Broker(tmp_path_factory.mktemp("broker"))
    yield broker.start()
    broker.stop()


@pytest.fixture(scope="module")
def plant(idle_gateway, mosquitto):
    outputs = {"plant": {"type": "mqtt", "url": mosquitto.url, "client_id": "hub"}}
    return idle_gateway.start(name="hub", outputs=outputs, fleet={"from": "plant"})


def listed(plant):
    return {each["name"]: each for each in plant.request("/api/v1/fleet")[1].get("gateways", ())}


def wait_for(plant, name, health, saying=""):
    def entry():
        found = listed(plant).get(name)
        return found and found["health"] == health and saying in json.dumps(found) and found

    return until(entry, 60, lambda: listed(plant))


def test_the_view_shows_what_is_reported_as_text_and_nothing_stale_as_healthy(
    plant, mosquitto, console, plc, tmp_path, stack
):
    edge = Gateway(tmp_path)
    stack.callback(edge.kill)
    outputs = {
        "plant": {
            "type": "mqtt",
            "url": mosquitto.url,
            "status_interval": "2s",
            "keep_alive": "2m",
        },
        "down": {"type": "mqtt", "url": Broker(tmp_path).url},
    }
    plc.holding[0] = 1
    bridges = {"press": plc.bridge({"oil": "holding:0"})}
    edge.start(location="acme.cologne.hall", outputs=outputs, bridges=bridges)
    own = wait_for(plant, "hub", "healthy")
    assert (
        f'umhpy_info{{name="hub",version="{own["version"]}"}}'
        in plant.fetch("/metrics")[2].decode()
    )
    entry = wait_for(plant, "edge1", "degraded", '"path": "outputs/down"')
    assert (entry["location"], len(entry["causes"])) == ("acme.cologne.hall", 1)
    until(lambda: listed(plant)["edge1"]["backlog_values"])

    # A gateway of the first release, with markup wherever it can stand.
    base, boot, times = "umh/v1/acme/_status/odd", {"boot_id": "b"}, itertools.count()
    report = boot | {"state": MARKUP, "health": "degraded", "reason": MARKUP}
    mosquitto.send(f"{base}/instance", report | {"inherited": True}, "-r")
    mosquitto.send(f"{base}/<b>bold", report | {"inherited": False}, "-r")
    for _ in range(2):
        online = {"online": True, "timestamp_ms": next(times), "valid_for_ms": 600_000}
        mosquitto.send(f"{base}/online", boot | online, "-r")
    mosquitto.send("umh/v1/acme/_status/huge/online", b"x" * 1_000_000, "-r")
    wait_for(plant, "odd", "degraded", "<b>bold")
    wait_for(plant, "huge", "unknown", "cannot be read")
    done = umhpy("fleet", plant.path)
    assert (done.returncode, "\x1b" in done.stdout) == (1, False)
    assert f"    <b>bold: {SHOWN}\n" in done.stdout
    promised_json("fleet", umhpy("fleet", plant.path, "--json").stdout)

    page = console.go()
    page.get_by_role("link", name="Fleet", exact=True).click()
    rows = console.region("Gateways").locator("tbody tr")
    expect(rows.filter(has_text="odd")).to_contain_text(f"<b>bold: {SHOWN}")
    expect(rows.last).to_contain_text(own["config_hash"])
    expect(console.figure("Degraded")).to_have_text("2")
    assert page.locator("main img, main b").count() == 0

    for retired in ("odd", "huge"):
        mosquitto.send(f"umh/v1/acme/_status/{retired}/online", b"", "-r")
    edge.write(outputs={"plant": outputs["plant"]})
    until(lambda: wait_for(plant, "edge1", "healthy")["config_hash"] != entry["config_hash"])
    until(lambda: listed(plant)["edge1"]["backlog_values"] == 0)
    expect(rows).to_have_count(2)
    until(lambda: umhpy("fleet", plant.path).returncode == 0)

    edge.process.send_signal(signal.SIGSTOP)
    assert wait_for(plant, "edge1", "unknown", "silent")["backlog_values"] is None
    expect(rows.first).to_contain_text("Unknown")
    assert plant.health("fleet") == "healthy"

    # After a restart of both, the broker knows nothing of the frozen gateway. It is still missed.
    mosquitto.stop()
    plant.wait_for("fleet", "degraded", mosquitto.url)
    expect(console.figure("Healthy")).to_have_text("0")
    expect(page.get_by_role("alert")).to_contain_text(mosquitto.url)
    page.close()
    plant.stop()
    mosquitto.start()
    wait_for(plant.start(), "edge1", "unknown", "it was here before")
    assert "Traceback" not in plant.log()
