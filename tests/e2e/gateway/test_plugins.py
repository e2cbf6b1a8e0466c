"""A stranger's plugin, found through its entry point, and the four kinds of error."""

import re
from pathlib import Path

import pytest

from harness import holds_for, umhpy, until
from harness.promises import promised_json
from harness.scripted import install

FAULTY_DRIVERS = """
from umhpy import plugin

class Abstract(plugin.Driver):
    async def connect(self): ...
    async def close(self): ...

class Raising(Abstract):
    def __init__(self, settings):
        raise KeyError("port")
    async def read(self, tags): ...

@plugin.hookimpl
def umhpy_drivers():
    return {"abstract": Abstract, "raising": Raising}
"""


@pytest.fixture
def running(gateway, script, plc):
    plc.holding[0] = 1
    gateway.start(bridges={"own": script.bridge(), "press": plc.bridge({"p": "holding:0"})}).green()
    assert gateway.values("own") == {"a": 1, "b": "two"}
    return gateway


def test_plugins_lists_each_and_one_that_fails_hides_no_other(gateway, script):
    done = umhpy("plugins", "--json", env=gateway.env)
    plugins = {each["name"]: each for each in promised_json("plugins", done.stdout)["plugins"]}
    assert done.returncode == 1
    assert "No module named 'nowhere'" in plugins["broken"]["error"]
    assert plugins["scripted"]["provides"]["workers"] == ["always_fine", "tank"]
    assert plugins["modbus"]["provides"] == {"drivers": ["modbus"], "steps": ["simulate"]}


def test_a_tags_error_leaves_the_rest_flowing(running, script):
    script.set(values={"b": 3})
    running.wait_for("bridges/own/read", "degraded", "1 of 2 tags bad, first a: no such thing")
    assert running.values("own") == {"b": 3}
    assert running.health("bridges/own/connection") == "healthy"


@pytest.mark.parametrize(("kind", "reconnects"), [("DeviceError", False), ("LinkError", True)])
def test_a_devices_error_keeps_the_link_and_a_links_does_not(running, script, kind, reconnects):
    script.set(raises=kind)
    running.wait_for("bridges/own/connection", "degraded", "scripted")
    script.set(values={"a": 5, "b": 6})
    running.green().wait_for_values({"a": 5, "b": 6}, "own")
    assert (script.calls("connect") > 1) == (script.calls("close") > 0) == reconnects


def test_a_config_error_waits_for_a_new_config(running, script):
    script.set(raises="ConfigError")
    running.wait_for("bridges/own/connection", "degraded", "scripted")
    script.set(values={"a": 5})
    reads = script.calls("read")
    holds_for(1.5, lambda: script.calls("read") == reads)
    del running.config["bridges"]["own"]["tags"]["b"]
    running.write().green()


def test_an_unexpected_exception_degrades_its_ancestors_and_nothing_else(running, script):
    script.set(raises="ZeroDivisionError")
    running.wait_for("bridges/own/read", "degraded", "ZeroDivisionError: scripted")
    running.wait_for("instance", "degraded", "ZeroDivisionError")
    workers = running.workers()
    assert {path for path, w in workers.items() if w["health"] == "degraded"} == {
        "instance",
        "bridges/own",
        "bridges/own/connection",
        "bridges/own/read",
    }
    assert running.values("own") == {}
    assert "s3cret-word" not in running.log() + str(workers) + str(running.tags())
    script.set(values={"a": 5, "b": 6})
    running.green()


def test_a_read_that_hangs_is_timed_out(running, script):
    script.set(hangs=True)
    running.wait_for("bridges/own/connection", "degraded", "no reply within 1 s")
    assert running.health("bridges/press") == "healthy"


def test_a_subscription_takes_new_tags_without_a_gap_and_withholds_clashes(gateway, script, broker):
    seen = broker.subscribe()
    script.set(values={"Speed": 1})
    gateway.start(
        outputs={"plant": {"type": "mqtt", "url": broker.url}},
        bridges={"own": script.bridge("pushing", {"m": "*"}, rescan="1s", heartbeat="1s")},
    ).green()
    script.set(values={"Speed": 2, "Größe[1]": 3, "a b": 4, "a/b": 5})
    gateway.wait_for("bridges/own/read", "degraded", "2 tags withheld: m.a b gets the same topic")
    gateway.wait_for_values({"m.Speed": 2, "m.Gro_e.1": 3})
    assert (script.calls("subscribe"), script.calls("unsubscribe")) == (2, 0)
    until(lambda: seen.values("_raw/m/Speed")[-2:] == [2, 2])

    script.set(values={"Speed": 2}, raises="DeviceError")
    gateway.wait_for("bridges/own", "degraded", "scripted")
    assert gateway.values() == {}
    script.set(values={"Speed": 2})
    gateway.green().wait_for_values({"m.Speed": 2})


def test_a_sink_that_is_called_from_a_thread_says_what_to_do(gateway, script):
    script.set(values={"a": 1, "b": 2}, puts_from_a_thread=True)
    gateway.start(bridges={"own": script.bridge("pushing")})
    until(lambda: "use loop.call_soon_threadsafe" in gateway.log(), explain=gateway.log)


def test_a_plugin_that_cannot_be_used_degrades_only_what_uses_it(gateway, script, plc):
    plc.holding[0] = 1
    offers = (
        "from scripted_plugin import Scripted, plugin\n@plugin.hookimpl\ndef umhpy_drivers():\n"
    )
    (script.folder / "rival.py").write_text(
        offers + " return dict(pushing=Scripted, modbus=Scripted)"
    )
    (script.folder / "newer.py").write_text(f"umhpy_api = 2\n{offers} return dict(newer=Scripted)")
    install(gateway, "rival", rival="rival", newer="newer")
    causes = {
        "broken": "failed to load: ModuleNotFoundError",
        "newer": "needs version 2 of the plugin API",
        "pushing": "both rival and scripted provide pushing",
    }
    bridges = {name: script.bridge(name) for name in (*causes, "scripted")}
    gateway.start(bridges=bridges | {"press": plc.bridge({"p": "holding:0"})})
    for name, cause in causes.items():
        gateway.wait_for(f"bridges/{name}", "degraded", cause)
    gateway.wait_for_values({"a": 1, "b": "two", "p": 1})
    for command, code in (["plugins"], 1), (["check", gateway.path], 2):
        done = umhpy(*command, env=gateway.env)
        assert done.returncode == code
        assert causes["newer"] in done.stdout + done.stderr
    gateway.write(bridges={"typo": script.bridge("modbsu")})
    gateway.wait_for("config", "degraded", "there is no modbsu; installed are ")


def test_a_driver_that_cannot_be_created_is_named_as_a_bug(gateway):
    (install(gateway, "faulty", faulty="faulty") / "faulty.py").write_text(FAULTY_DRIVERS)
    gateway.write(bridges={name: {"protocol": name} for name in ("abstract", "raising")})
    done = umhpy("check", gateway.path, env=gateway.env)
    assert done.returncode == 2
    assert "the plugin faulty has a bug: Abstract must define read" in done.stderr
    assert "raising has a bug: creating its driver raises KeyError: 'port'" in done.stderr
    gateway.start().wait_for("bridges/abstract", "degraded", "has a bug")
    gateway.wait_for("bridges/raising/connection", "degraded", "the driver failed: KeyError")


def test_a_plugins_worker_runs_from_the_config_and_shows_what_differs(gateway, script):
    tank = {"type": "tank", "level": 2, "password": "s3cret-word"}
    gateway.start(workers={"fine": {"type": "always_fine"}, "tank 1": tank}).green()
    tank["level"] = 5
    gateway.write().wait_for("instance", "degraded", "workers/tank_1: low")
    rows = gateway.request("/api/v1/workers/workers/tank_1")[1]["comparison"]
    assert rows[0] == {"what": "level", "desired": "5", "observed": "3", "differs": True}
    assert "s3cret" not in str(rows)
    tank["levle"] = tank.pop("level")
    gateway.write().wait_for("config", "degraded", "unknown key; did you mean level?")


def test_the_worker_in_the_docs_copies_a_tag_between_two_devices(gateway, make_plc):
    page = (Path(__file__).parents[3] / "docs/reference/processes.md").read_text()
    (code,) = [block for block in re.findall(r"```python\n(.*?)```", page, re.S) if "Copy" in block]
    (install(gateway, "copy", copy="copy_speed") / "copy_speed.py").write_text(code)
    filler, labeller = make_plc(), make_plc()
    filler.holding[0], labeller.holding[0] = 120, 0
    writable = labeller.bridge({"speed": {"address": "holding:0", "write": "hold"}})
    bridges = {"filler": filler.bridge({"speed": "holding:0"}), "labeller": writable}
    gateway.start(workers={"pacer": {"type": "copy_speed"}}, bridges=bridges)
    gateway.wait_for("workers/pacer", "degraded", "does not list pacer under write.from")
    assert labeller.holding[0] == 0

    writable["write"] = {"from": ["pacer"]}
    gateway.write().wait_for("workers/pacer", "healthy", "the speeds agree")
    assert labeller.holding[0] == 120
