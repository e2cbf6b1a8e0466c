"""Finding tags, reading their history and writing to them."""

import csv
import re
import struct

import pytest
from browsing import TOKEN, WALL_TOKEN
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("console tags")

MARKUP = "<img src=x onerror=alert(1)>"
HUGE = 2**64 - 3


def registers(start, data):
    return dict(enumerate(struct.unpack(f">{len(data) // 2}H", data), start))


@pytest.fixture(scope="module")
def plant(idle_gateway, press):
    press.counter(0)
    press.holding |= {1: 20, 2: 0} | registers(3, HUGE.to_bytes(8)) | registers(7, MARKUP.encode())
    hold = {"mode": "hold", "min": 0, "max": 250}
    tags = {
        "strokes": "holding:0",
        "setpoint": {"address": "holding:1", "unit": "°C", "write": hold},
        "mode": {"address": "holding:2", "enum": {0: "manual", 1: "auto"}, "write": "once"},
        "serial": {"address": "holding:3", "type": "uint64", "write": "once"},
        MARKUP: {"address": "holding:7", "type": "string", "length": 14, "description": MARKUP},
    }
    return idle_gateway.start(bridges={"press": press.bridge(tags)}).green()


def write(console, text):
    console.page.get_by_label("New value").fill(text)
    console.page.keyboard.press("Enter")


def test_a_tag_is_found_with_its_trend_and_its_history_downloads(console):
    page = console.go("topics")
    page.get_by_role("searchbox").fill("STROK")
    expect(page.get_by_role("row")).to_have_text([re.compile(r"strokespress\d+ sGood")])
    page.get_by_role("row").click()
    chart = console.region("Trend").get_by_role("img")
    expect(chart).to_have_attribute("aria-label", re.compile(r"^([2-9]|\d\d+) values"))
    page.get_by_role("group", name="Chart").press("ArrowLeft")
    expect(page.locator(".readout strong")).to_have_text(re.compile(r"^\d+$"))

    with page.expect_download() as download:
        console.button("CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    values = [int(row["value"]) for row in rows if row["value"]]
    assert len(values) > 1
    assert values == sorted(set(values))
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("STROK")


def test_markup_in_a_tags_name_and_in_a_devices_string_shows_as_text(console):
    page = console.go("topics?search=onerror")
    expect(page.get_by_role("gridcell", name=MARKUP, exact=True)).to_have_count(2)
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_role("grid").press("Enter")
    # The heading, the value and the description.
    expect(page.get_by_text(MARKUP, exact=True)).to_have_count(3)
    expect(console.region("Trend")).to_contain_text(MARKUP[:15])
    expect(page.locator("main img")).to_have_count(0)


def test_a_write_is_sent_only_once_it_is_confirmed_and_its_hold_can_be_cleared(console, press):
    page, before = console.sign_in().go("topics/press/setpoint"), len(press.writes)
    for text, complaint in {"1,5": "a point for decimals", "251": "from 0 to 250 °C"}.items():
        write(console, text)
        expect(page.get_by_role("alert")).to_contain_text(complaint)
    write(console, "170")
    expect(console.dialog).to_contain_text(re.compile("20 °C.*170 °C"))
    page.keyboard.press("Enter")
    expect(console.dialog).to_have_count(0)
    write(console, "180")
    console.answer("Write")
    expect(console.region("Write")).to_contain_text("Confirmed")
    assert [values for _, _, values in press.writes[before:]] == [[180]]

    page.get_by_role("link", name="Writes").click()
    expect(console.region("Audit log")).to_contain_text(re.compile("20180Confirmed.*main token"))
    expect(console.region("Held values")).to_contain_text("press/setpoint180")
    console.button("Clear…").click()
    console.answer("Clear")
    expect(page.get_by_text("No value is being held")).to_be_visible()


def test_choices_and_64_bit_integers_are_shown_and_written_exactly(console, press):
    page = console.sign_in().go("topics/press/serial")
    expect(page.locator(".reading-value")).to_have_text(str(HUGE))
    write(console, str(HUGE - 2))
    console.answer("Write")
    expect(page.locator(".reading-value")).to_have_text(str(HUGE - 2))
    assert [press.holding[n] for n in range(3, 7)] == [0xFFFF, 0xFFFF, 0xFFFF, 0xFFFB]

    console.go("topics/press/mode")
    page.get_by_role("combobox").select_option(label="auto")
    console.button("Write…").click()
    console.answer("Write")
    expect(page.locator(".reading-value")).to_have_text("auto")


def test_a_write_whose_answer_is_lost_is_unknown_and_not_sent_again(console, press):
    console.may_fail = {0}
    page, before = console.sign_in().go("topics/press/serial"), len(press.writes)
    page.route("**/write", lambda route: (route.fetch(), route.abort()))
    write(console, "7")
    console.answer("Write")
    expect(console.region("Write")).to_contain_text(re.compile("Unknown.*look at the machine"))
    assert len(press.writes) == before + 1


def test_without_the_token_nothing_can_be_changed(console, plant, press):
    console.may_fail = {401}
    before = (list(press.writes), plant.path.read_text())
    page = console.go("topics/press/setpoint")
    console.button("Sign in to write").click()
    page.get_by_label("Token").fill("a guess")
    console.answer("Sign in")
    expect(page.get_by_role("alert")).to_contain_text("does not know this token")
    console.go("workers/bridges/press")
    console.button("Stop bridge").click()
    expect(page.get_by_role("dialog", name="Sign in")).to_be_visible()
    console.go("config")
    expect(page.get_by_text("only with the main token")).to_be_visible()

    changes = [
        ["POST", "bridges/press/tags/setpoint/write", {"value": 1}],
        ["DELETE", "bridges/press/tags/setpoint/write", {}],
        ["PUT", "bridges/press/state", {"state": "stopped"}],
        ["PUT", "config", {"file": "umhpy.yaml", "text": "name: other", "version": "1"}],
    ]
    send = """([method, path, body]) =>
      fetch(`api/v1/${path}`, {method, body: JSON.stringify(body)}).then(({status}) => status)"""
    assert {page.evaluate(send, change) for change in changes} == {401}

    console.sign_in(WALL_TOKEN).go("topics/press/setpoint")
    expect(page.get_by_text("This token may not write to press")).to_be_visible()
    assert (press.writes, plant.path.read_text()) == before


def test_a_token_leaves_the_address_and_outlasts_the_tab_only_on_request(console, open_console):
    assert TOKEN not in console.sign_in().page.url
    second = open_console()
    second.go("config").get_by_label("Token").fill(TOKEN)
    second.page.get_by_label("Remember on this device").check()
    second.page.get_by_label("Token").press("Enter")
    expect(second.page.get_by_label("Config text")).to_be_visible()

    third = open_console()
    third.go()
    third.button("Sign out").click()
    assert third.page.evaluate("localStorage.length + sessionStorage.length") == 0
