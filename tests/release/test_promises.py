"""What a release has promised keeps working, and what it has stored keeps opening."""

import json
import re
import zipfile
from pathlib import Path

import pytest
import surface

from harness import umhpy, until
from harness.promises import PROMISED

HERE = Path(__file__).parent


def test_the_public_surface_is_the_one_that_is_promised():
    promised, now = set((HERE / "surface.txt").read_text().splitlines()), set(surface.lines())
    assert sorted(promised - now) == [], "programs that use these would break"
    assert sorted(now - promised) == [], "make these private, or promise them: see surface.py"


def test_each_command_that_prints_json_has_its_keys_promised():
    lines = (HERE / "surface.txt").read_text().splitlines()
    commands = {line.split()[1] for line in lines if re.fullmatch("command .* --json", line)}
    listed = {re.split("[ ,]", subject)[1] for subject, _ in PROMISED if "umhpy " in subject}
    # What `schema` prints is in surface.txt, as the keys of the config.
    assert commands - listed == {"schema"}


def unpack(name, folder):
    """The archives are never made again. The scripts `make_format_*.py` tell what is in them."""
    with zipfile.ZipFile(HERE / f"{name}.zip") as archive:
        archive.extractall(folder)
    # This file would show that the folder is a copy, which it is not after an upgrade.
    (folder / "data" / "folder-id").unlink(missing_ok=True)


@pytest.mark.parametrize("name", ["format-1", "format-1-killed", "format-2", "format-2-killed"])
def test_a_released_data_dir_opens_whole(gateway, broker, name):
    unpack(name, gateway.folder)
    expected = json.loads((gateway.folder / "expected.json").read_text())
    # Held values belong to the device's address, at which there is no device any more.
    if "${STATE" not in (text := gateway.path.read_text()):
        gateway.path.write_text(text.replace("  press:\n", "  press:\n    state: stopped\n"))
    gateway.env = {"BROKER": broker.url, "API": gateway.url[7:], "STATE": "stopped"}
    seen = broker.subscribe()
    gateway.start()

    def arrived():
        return [[m.topic, m.payload] for m in seen.messages("umh/v1/acme/press/")]

    def is_result(message):
        return "/_write_result/" in message[0]

    until(lambda: len(arrived()) >= len(expected["messages"]))
    # The results of writes overtake the values.
    first = arrived()[: len(expected["messages"])]
    assert sorted(first, key=is_result) == sorted(expected["messages"], key=is_result)
    for route, (key, entries) in expected["routes"].items():
        # The samples of format 2 also list their saves of the config.
        query = "?config=true" if key == "writes" and "format-2" in name else ""
        found = gateway.request(route + query, token=gateway.token)[1][key]
        assert [
            {name: e[name] for name in old} for e, old in zip(found, entries, strict=True)
        ] == entries
    assert gateway.put("go", 7, id="first") == expected["command"]


@pytest.mark.parametrize("source", ["data folder", "backup"])
def test_the_totals_alarms_and_records_of_format_2_go_on(gateway, broker, plc, tmp_path, source):
    unpack("format-2-killed", tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())
    if source == "backup":
        assert umhpy("restore", tmp_path / "backup.zip", tmp_path / "restored").returncode == 0
        gateway.folder, gateway.path = tmp_path / "restored", tmp_path / "restored" / "umhpy.yaml"
    plc.holding |= dict.fromkeys(range(10), 0) | {10: 3}
    gateway.env = {"BROKER": broker.url, "API": gateway.url[7:], "PLC": plc.url}
    seen = broker.subscribe()
    gateway.start()
    until(lambda: gateway.values().get("parts") == 5, explain=gateway.values)
    assert gateway.values()["worn"] == "active_acknowledged"
    plc.holding[10] = 4
    until(lambda: seen.last("_press_v1/parts") == 6 and len(seen.payloads("_record/part")) == 3)
    stored = [payload for topic, payload in expected["messages"] if topic.endswith("_record/part")]
    assert seen.payloads("_record/part")[:2] == stored
    assert gateway.request("/api/v1/records", token=gateway.token)[1]["records"][0]["count"] == 3
