"""The running gateway follows the saved file."""

import time

import pytest

from harness import holds_for, umhpy, until


@pytest.fixture
def line(gateway, make_plc):
    """A green gateway with the bridges press and oven, and their devices."""
    plcs = {name: make_plc() for name in ("press", "oven")}
    for plc in plcs.values():
        plc.holding |= {0: 10, 1: 11}
    bridges = {name: plc.bridge({"a": "holding:0"}, timeout="10s") for name, plc in plcs.items()}
    gateway.start(bridges=bridges).green()
    return plcs


def since(gateway, part=""):
    return {path: w["since_ms"] for path, w in gateway.workers().items() if part in path}


def test_adding_a_tag_takes_under_2_s_and_touches_only_its_read_flow(gateway, line):
    untouched = since(gateway, "oven") | since(gateway, "connection")
    gateway.config["bridges"]["press"]["tags"]["b"] = "holding:1"
    gateway.write()
    saved = time.monotonic()
    gateway.wait_for_values({"a": 10, "b": 11}, "press")
    assert next(r.at for r in line["press"].requests if r.count == 2) - saved < 2
    assert untouched.items() <= since(gateway.green()).items()
    assert len(line["press"].connections) == 1
    assert "the config has changed: bridges/press\n" in gateway.log()


def test_a_comment_changes_nothing(gateway, line):
    before = since(gateway)
    copy = gateway.folder / "data" / "last-good-umhpy.yaml.zip"
    gateway.path.write_text("# a remark\n" + gateway.path.read_text())
    until(lambda: copy.exists() and b"# a remark" in copy.read_bytes())
    assert since(gateway) == before
    assert "changed" not in gateway.log()


def test_bridges_come_go_stop_and_move(gateway, line):
    bridges = gateway.config["bridges"]
    bridges["saw"] = bridges.pop("oven")
    bridges["press"]["state"] = "stopped"
    gateway.write().wait_for("bridges/saw", "healthy")
    until(lambda: not since(gateway, "oven") and not since(gateway, "press/"))
    line["press"].holding[0] = 99
    bridges["saw"]["connection"]["url"] = line["press"].url
    gateway.write().wait_for_values({"a": 99}, "saw")


@pytest.mark.parametrize(
    ("text", "saying"),
    [
        ("", "umhpy.yaml:1: the file is empty"),
        ("name: edge1\nbridges:\n", "umhpy.yaml:2: bridges: has no value"),
        ('name: edge1\nbridges:\n  press: {protocol: "mod', "umhpy.yaml:3: this is not valid YAML"),
        (None, "umhpy.yaml: cannot read it: no such file"),
    ],
)
def test_the_last_good_config_keeps_running_also_after_a_restart(gateway, plc, text, saying):
    plc.counter()
    (gateway.folder / "tags.csv").write_text("name,address\nn,holding:0\n")
    bridge = plc.bridge({}) | {"tags_file": "tags.csv"}
    gateway.start(data_dir="else/where", bridges={"press": bridge}).green()
    until(lambda: (gateway.folder / ".umhpy.yaml.data_dir").exists())

    gateway.path.unlink() if text is None else gateway.path.write_text(text)
    gateway.wait_for("config", "degraded", saying)
    assert gateway.health("bridges/press") == "healthy"
    assert umhpy("check", gateway.path).returncode == 2
    gateway.kill()
    (gateway.folder / "tags.csv").rename(gateway.folder / "away.csv")
    gateway.start(write=False).wait_for("instance", "degraded", saying)
    gateway.wait_for("bridges/press", "healthy")

    (gateway.folder / "away.csv").rename(gateway.folder / "tags.csv")
    gateway.write().green()


def test_tag_lists_and_included_files_reload_like_the_config(gateway, plc):
    plc.holding |= {0: 10, 1: 11}
    folder = gateway.folder / "lines"
    folder.mkdir()
    (folder / "tags.csv").write_text("name,address\na,holding:0\n")
    gateway.start(include="lines/*.yaml").green()
    (folder / "one.yaml").write_text(
        f"bridges:\n  press: {{protocol: modbus, connection: {{url: '{plc.url}'}}, "
        "tags_file: tags.csv}\n"
    )
    gateway.wait_for_values({"a": 10})
    (folder / "tags.csv").write_text("name,address\na,holding:0\nb,holding:x\n")
    gateway.wait_for("config", "degraded", 'tags.csv:3: row 3 (b), column "address"')
    (folder / "tags.csv").write_text("name,address\na,holding:0\nb,holding:1\n")
    gateway.green().wait_for_values({"a": 10, "b": 11})
    assert len(plc.connections) == 1


def test_a_new_output_learns_of_values_that_do_not_change(gateway, line, broker):
    seen = broker.subscribe()
    gateway.write(outputs={"plant": {"type": "mqtt", "url": broker.url}})
    until(lambda: seen.last("oven/_raw/a") == 10 and seen.last("oven/_quality/a") == "good")


def test_a_new_data_dir_asks_for_a_restart(gateway):
    gateway.start().green().write(data_dir="other")
    gateway.wait_for("config", "degraded", "restart the gateway")
    holds_for(0.2, lambda: not (gateway.folder / "other").exists())
