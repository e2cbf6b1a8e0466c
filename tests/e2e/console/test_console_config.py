"""Editing the config, and starting and stopping a bridge."""

import re

import pytest
from browsing import TOKEN
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("console config")

CONFIG = """\
# Hall 2
name: edge1
api: {{listen: "127.0.0.1:{port}", token: {token}}}
bridges:
  press:
    protocol: modbus
    connection: {{url: "{url}"}}
    tags:
      force: {{address: "holding:0", unit: kN}}  # calibrated in May
"""


@pytest.fixture(scope="module")
def plant(idle_gateway, press):
    press.holding |= {0: 7, 1: 8}
    idle_gateway.original = CONFIG.format(port=idle_gateway.port, token=TOKEN, url=press.url)
    idle_gateway.path.write_text(idle_gateway.original)
    return idle_gateway.start().green()


@pytest.fixture
def editor(console, plant):
    plant.path.write_text(plant.original, newline="\r\n")
    area = console.sign_in().go("config").get_by_label("Config text")
    expect(area).to_have_value(re.compile("calibrated in May"))
    return area


def change(editor, old, new):
    assert old in editor.input_value()
    editor.fill(editor.input_value().replace(old, new))


def save(console):
    console.button("Review and save…").click()
    console.answer("Save")
    expect(console.page.get_by_text("Saved. The gateway follows")).to_be_visible()


def test_an_edit_is_checked_previewed_saved_and_can_be_undone(console, editor, plant):
    before = plant.path.read_bytes()
    assert TOKEN not in editor.input_value()
    editor.press("Control+End")
    editor.press_sequentially("      speed: holding:x")
    expect(console.region("Check")).to_contain_text("Line 10")
    console.button("Review and save…").click()
    expect(console.page.get_by_role("alert")).to_contain_text("Not saved")

    change(editor, "holding:x", "holding:1\n")
    console.button("Review and save…").click()
    expect(console.dialog).to_contain_text(re.compile(r"changedbridges/press.*10\+ +speed"))
    assert plant.path.read_bytes() == before
    console.answer("Cancel")
    save(console)
    plant.wait_for_values({"force": 7, "speed": 8})
    assert plant.path.read_bytes() == before + b"      speed: holding:1\r\n"

    console.button("Restore").first.click()
    expect(editor).not_to_have_value(re.compile("speed"))
    save(console)
    assert plant.path.read_bytes() == before


def test_neither_of_two_edits_at_once_is_lost(console, editor, plant):
    console.may_fail = {409}
    change(editor, "kN", "MN")
    # An edit outlasts a look at another view.
    console.go("store")
    console.go("config")
    console.button("Review and save…").click()
    expect(console.dialog).to_be_visible()
    plant.path.write_text(plant.original.replace("Hall 2", "Hall 3"))
    console.answer("Save")
    expect(editor).to_have_value(re.compile("Hall 3.*MN", re.DOTALL))

    plant.path.write_text(plant.original.replace("Hall 2", "Hall 3").replace("kN", "N"))
    console.button("Review and save…").click()
    expect(editor).to_have_value(re.compile("<<<.*unit: MN.*===.*unit: N.*>>>", re.DOTALL))
    expect(console.region("Check")).to_contain_text("marker lines")
    editor.fill(re.sub(r"<<<.*\n|===.*\n.*\n>>>.*\n", "", editor.input_value()))
    save(console)
    assert plant.path.read_text() == plant.original.replace("Hall 2", "Hall 3").replace("kN", "MN")


def test_a_bridge_is_stopped_and_started_through_the_file(console, plant):
    console.sign_in().go("workers/bridges/press")
    console.button("Stop bridge").click()
    console.answer("Stop")
    console.expect_state("bridges/press", "Stopped")
    assert "state: stopped" in plant.path.read_text()
    console.button("Start bridge").click()
    console.answer("Start")
    console.expect_state("bridges/press", "Running")
