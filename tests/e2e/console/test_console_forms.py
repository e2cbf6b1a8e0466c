"""Editing the config with forms, and its history."""

import re

import pytest
from browsing import TOKEN
from playwright.sync_api import expect

from harness import until

pytestmark = pytest.mark.xdist_group("console forms")

MAINTAINER_TOKEN = "the-maintainer-token-for-tests"
MARKUP = "<img src=x onerror=alert(1)>"
CONFIG = """\
# Hall 2
name: edge1
api:
  listen: "127.0.0.1:{port}"
  token: {token}
  tokens:
    service: {{token: {maintainer}, role: maintainer}}
bridges:
  press:
    protocol: modbus
    connection: {{url: "{url}"}}
    tags:
      force: {{address: "holding:0", unit: kN}}  # calibrated in May
      speed: holding:1
      target: {{address: "holding:2", write: hold}}
"""


@pytest.fixture(scope="module")
def plant(idle_gateway, press):
    press.holding |= {0: 7, 1: 8, 2: 9, 3: 250}
    idle_gateway.original = CONFIG.format(
        port=idle_gateway.port, token=TOKEN, maintainer=MAINTAINER_TOKEN, url=press.url
    )
    idle_gateway.path.write_text(idle_gateway.original)
    return idle_gateway.start().green()


@pytest.fixture
def page(console, plant):
    plant.path.write_text(plant.original)
    console.may_fail = {422}
    return console.sign_in().page


def field(owner, label):
    return owner.get_by_label(label, exact=True)


def apply(console):
    console.button("Review and apply…").click()
    confirm(console)


def confirm(console):
    console.answer("Apply")
    expect(console.page.get_by_text("Saved. The gateway follows")).to_be_visible()


def test_a_bridge_is_edited_without_yaml_and_the_file_reads_as_typed(console, page, plant):
    page.get_by_role("link", name="Config").click()
    page.get_by_role("link", name="press", exact=True).click()
    # The check comes back while the field has the focus, and typing goes on.
    field(page, "Unit ID").press_sequentially("300")
    expect(field(page, "Unit ID")).to_have_accessible_description(re.compile("less than.*255"))
    page.keyboard.press("Backspace")
    expect(field(page, "Unit ID")).to_have_value("30")
    field(page, "Unit ID").fill("")
    field(page, "Interval").fill("200ms")

    page.get_by_role("link", name="Tags 3").click()
    field(page, "Scale of force").fill("0,5")
    expect(page.locator(".problem-row")).to_contain_text("Scale")
    console.button("Review and apply…").click()
    expect(field(page, "Scale of force")).to_be_focused()
    field(page, "Scale of force").fill("0.5")
    console.button("Remove target").click()
    for old, new in (("force", "lead"), ("lead", "load")):
        console.button(f"Edit {old}").click()
        field(console.dialog, "Name").fill(new)
        console.answer("OK")
    expect(page.get_by_role("rowheader").first).to_have_text("loadwas force")

    console.button("Add a tag").press("Enter")
    page.keyboard.type("speed")
    expect(console.dialog).to_contain_text("This name is taken")
    field(console.dialog, "Name").fill("heat")
    page.keyboard.press("Tab")
    page.keyboard.type("holding:3")
    expect(console.region("Preview")).to_contain_text("250")
    page.keyboard.press("Enter")
    expect(field(page, "Address of heat")).to_have_value("holding:3")

    page.get_by_role("link", name="Computed tags").click()
    console.button("Add a computed tag").click()
    field(console.dialog, "Name").fill("power")
    expression = console.dialog.get_by_role("textbox", name="Expression")
    expression.fill("load * sped")
    console.answer("Add")
    expect(expression).to_have_accessible_description(re.compile("sped.*did you mean speed"))
    expression.fill("load * ")
    field(console.dialog, "Insert a tag").fill("speed")
    expect(console.dialog.get_by_role("option", name="press/speed")).to_be_visible()
    page.keyboard.press("Enter")
    expect(expression).to_be_focused()
    expect(console.region("Preview")).to_contain_text(re.compile("28.*Good"))
    console.answer("Add")

    page.get_by_role("link", name="Alarms 0").click()
    console.button("Add an alarm").click()
    field(console.dialog, "Name").fill("hot")
    field(console.dialog, "When").fill("heat > 200")
    field(console.dialog, "Message").fill(MARKUP)
    expect(console.region("Preview")).to_contain_text(re.compile("Condition now.*true"))
    console.answer("Add")
    expect(console.region("Alarms")).to_contain_text(MARKUP)

    assert plant.path.read_text() == plant.original
    page.keyboard.press("Control+s")
    expect(console.dialog).to_contain_text(MARKUP)
    confirm(console)
    assert plant.path.read_text().partition("    tags:\n") == (
        plant.original.partition("    tags:\n")[0] + "    read: {interval: 200ms}\n",
        "    tags:\n",
        f"""\
      load: {{address: "holding:0", unit: kN, scale: 0.5}}  # calibrated in May
      speed: holding:1
      heat: holding:3
    computed:
      power: load * speed
    alarms:
      hot: {{when: heat > 200, message: {MARKUP}}}
""",
    )
    plant.wait_for_values({"load": 3.5, "speed": 8, "heat": 250, "power": 28, "hot": "active"})


def test_an_output_is_added_and_removed_and_its_secret_never_shows(console, page, plant, broker):
    subscriber = broker.subscribe()
    console.go("config/outputs")
    console.button("Add an output").click()
    field(console.dialog, "Name").fill(MARKUP)
    console.answer("Continue")
    field(page, "URL").fill(broker.url)
    field(page, "Username").fill("edge")
    field(page, "Password").fill("correct, horse}")
    page.get_by_text("More settings").click()
    field(page, "Exclude").fill("umh/v1/+/+/_raw/speed")
    console.button("Add to Exclude").click()
    page.keyboard.type("umh/v1/+/+/_raw/target")
    console.button("Review and apply…").click()
    expect(console.dialog).to_contain_text("password: ••••")
    assert "horse" not in console.dialog.inner_text()
    confirm(console)
    until(lambda: subscriber.values("force"))
    assert not subscriber.values("speed")

    expect(field(page, "Password")).to_have_attribute("placeholder", re.compile("Stored"))
    assert "horse" not in page.content()
    field(page, "Format").select_option("batch")
    apply(console)
    assert re.search("correct, horse}.*format: batch", plant.path.read_text(), re.DOTALL)

    console.button("Remove output…").click()
    confirm(console)
    assert "horse" not in plant.path.read_text()


def test_the_pages_explain_a_list_a_rename_and_a_removal(console, page, plant):
    (plant.folder / "more.csv").write_text("name,address\nheat,holding:3\n")
    more = "    tags_file: more.csv\n    computed:\n      half: force / 2\n"
    plant.path.write_text(plant.original + more)
    console.go("config/bridges/press")
    page.get_by_role("link", name="Tags 3 + 1 list").click()
    console.button("Edit force").click()
    field(console.dialog, "Name").fill("load")
    console.answer("OK")
    expect(console.region("Unsaved changes")).to_contain_text(
        re.compile(r"computed\.half.*: this still uses force, which you have renamed to load")
    )
    console.button("Remove bridge…").click()
    confirm(console)
    expect(page.get_by_text("The bridge press has been removed")).to_be_visible()


def test_two_editors_never_overwrite_each_other(console, page, plant):
    console.may_fail = {409}
    console.go("config/bridges/press?tab=tags")
    field(page, "Unit of force").fill("MN")
    field(page, "Unit of speed").fill("rpm")
    field(page, "Unit of target").fill("bar")
    console.button("Review and apply…").click()
    expect(console.dialog).to_be_visible()
    theirs = plant.original.replace("Hall 2", "Hall 3").replace("kN", "N, scale: 2")
    theirs = re.sub(" *target:.*\n", "", theirs)
    plant.path.write_text(theirs)
    console.answer("Apply")

    clashes = console.dialog.get_by_role("group")
    expect(clashes).to_have_text([re.compile("force.unit.*N.*MN"), re.compile("target.*removed")])
    clashes.first.get_by_label("Yours").check()
    console.answer("Continue")
    expect(console.dialog).to_contain_text("Somebody has changed the file meanwhile")
    assert plant.path.read_text() == theirs
    confirm(console)
    assert plant.path.read_text() == theirs.replace("unit: N", "unit: MN").replace(
        "speed: holding:1", 'speed: {address: "holding:1", unit: rpm}'
    )
    expect(field(page, "Scale of force")).to_have_value("2")


def test_the_history_says_who_changed_what_and_one_click_goes_back(console, page, plant):
    console.sign_in(MAINTAINER_TOKEN).go("config/bridges/press?tab=tags")
    field(page, "Unit of force").fill("MN")
    apply(console)
    until(lambda: plant.tags()["force"]["unit"] == "MN")
    console.go("config/history")
    change = console.region("The chosen change")
    expect(change).to_contain_text(re.compile("service.*kN.*MN.*changedbridges/press", re.DOTALL))
    console.button("Go back to before this change").dblclick()
    expect(change).to_contain_text("now as it was before")
    assert plant.path.read_text() == plant.original


def test_an_included_bridge_with_a_template_is_edited_in_its_own_file(console, page, plant, press):
    hall = plant.path.with_name("hall.yaml")
    before = "bridges:\r\n  Press 2:\r\n    template: press  # the new one\r\n"
    hall.write_bytes(before.encode())
    template = f'{{protocol: modbus, connection: {{url: "{press.url}"}}, tags: {{n: holding:0}}}}'
    plant.path.write_text(
        f"{plant.original}include: [hall.yaml]\ntemplates:\n  press: {template}\n"
    )
    plant.wait_for("bridges/Press_2", "healthy")
    console.go("workers/bridges/Press_2").get_by_role("link", name="Edit").click()
    expect(field(page, "URL")).to_have_attribute("placeholder", press.url)
    field(page, "Unit ID").fill("2")
    page.get_by_role("link", name="Computed tags").click()
    console.button("Add a computed tag").click()
    page.keyboard.type("parts")
    console.dialog.get_by_role("combobox", name="Kind").select_option("Counter")
    field(console.dialog, "Input").fill("m")
    expect(field(console.dialog, "Input")).to_have_accessible_description(re.compile("no tag m"))
    field(console.dialog, "Input").fill("n")
    expect(console.region("Preview")).to_contain_text(re.compile("Input now.*7"))
    console.answer("Add")
    apply(console)
    added = "    connection: {unit_id: 2}\r\n    computed:\r\n      parts: {counter: n}\r\n"
    assert hall.read_bytes().decode() == before + added

    hall.write_text("bridges: [")
    console.go("config/bridges")
    expect(page.get_by_text("The forms cannot show hall.yaml")).to_be_visible()


def test_a_maintainer_is_told_what_that_role_cannot_change(console, page, plant):
    console.sign_in(MAINTAINER_TOKEN).go("config/bridges/press")
    expect(field(page, "URL")).to_be_disabled()
    expect(console.region("Connection")).to_contain_text("because this bridge has writable tags")
    expect(console.button("Remove bridge…")).to_have_count(0)
    console.go("config/bridges/press?tab=tags")
    expect(field(page, "Address of target")).to_be_disabled()
    expect(console.button("Remove target")).to_have_count(0)
    console.button("Edit speed").click()
    expect(field(console.dialog, "Mode")).to_be_disabled()
    console.answer("Cancel")

    # The forms do not know that a writable tag follows this one, but the gateway does.
    following = "write: {mode: follow, source: speed, min: 0, max: 9}"
    plant.path.write_text(plant.original.replace("write: hold", following))
    field(page, "Scale of speed").fill("10")
    console.button("Review and apply…").click()
    problem = page.locator(".problem-row[data-key=speed]")
    expect(problem).to_contain_text("A maintainer cannot change this")
    assert "scale" not in plant.path.read_text()


FORM = """async ([schema, values]) => {
  const {schemaForm} = await import("./console/form.js");
  window.form = schemaForm(schema, values, {first: Object.keys(schema.properties)});
  document.querySelector("main").replaceChildren(form);
}"""
TEXT, NUMBER = {"type": "string"}, {"type": "number"}
NODE = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}, "name": TEXT}}
PLUGIN_SCHEMA = {
    "type": "object",
    "$defs": {"Node": NODE},
    "properties": {
        "host": TEXT | {"description": f"{MARKUP} or `{MARKUP}`"},
        "retries": {"type": "integer", "default": 3},
        "serial": {"type": "integer"},
        "fast": {"type": "boolean", "default": True},
        "range": {"type": "array", "prefixItems": [NUMBER, NUMBER]},
        "codes": {"type": "object", "additionalProperties": TEXT},
        "peers": {"anyOf": [TEXT, {"type": "array", "items": TEXT}]},
        "tls": {"anyOf": [{"type": "object", "properties": {"ca": TEXT}}, {"type": "boolean"}]},
        "node": {"$ref": "#/$defs/Node"},
    },
}


def test_a_form_gives_back_only_what_was_set_and_keeps_what_it_does_not_know(console):
    page = console.go("nowhere")
    expect(page.get_by_text("There is no such page")).to_be_visible()
    given = {"host": " a ", "fast": "${FAST}", "peers": "one", "codes": {}, "other": [None]}
    page.evaluate(FORM, [PLUGIN_SCHEMA, given])
    assert page.evaluate("form.values()") == given
    expect(field(page, "Host")).to_have_accessible_description(f"{MARKUP} or {MARKUP}")

    field(page, "Serial").fill(" 18446744073709551615 ")
    field(page, "Fast").select_option("No")
    field(page, "Range").fill("0")
    field(page, "Range 2").fill("27648")
    field(page, "Codes").fill("__proto__")
    field(page, "Codes 1, value").fill("007")
    console.button("Add to Peers").click()
    page.keyboard.type("two")
    field(page, "Form of TLS").select_option("With settings")
    field(page, "CA").fill("ca.pem")
    assert page.evaluate("JSON.stringify(form.values())") == (
        '{"host":" a ","fast":false,"peers":["one","two"],"codes":{"__proto__":"007"},'
        '"other":[null],"serial":"18446744073709551615","range":[0,27648],"tls":{"ca":"ca.pem"}}'
    )
    console.button("Remove Peers 1").click()
    expect(field(page, "Peers")).to_be_focused()
    assert page.evaluate("form.values().peers") == "two"


MERGES = """async () => {
  const {changesTo, isMapping, isSame, mergeSettings, valueAt, withValue} =
    await import("./console/settings.js");
  let seed = 1;
  const below = (limit) => (seed = (seed * 48271) % 2147483647) % limit;
  const key = () => ["a", "b", "tags", "constructor"][below(4)];
  const value = (depth) => depth && below(3)
    ? Object.fromEntries([key(), key()].map((name) => [name, value(depth - 1)]))
    : [`${below(3)}`, [`${below(2)}`]][below(2)];
  const edited = (base) => [1, 2].reduce((values) => {
    const path = Array.from({length: 1 + below(4)}, key);
    return withValue(values, path, below(3) ? value(2) : undefined);
  }, base);
  let clashCount = 0;
  for (let round = 0; round < 3000; round++) {
    const base = {a: value(4), b: value(4)};
    const [mine, theirs, clashes] = [edited(base), edited(base), []];
    const merged = mergeSettings(base, mine, theirs, clashes);
    const has = ({path, value}) => isMapping(value) || isSame(valueAt(merged, path), value);
    const clashed = ({path}) => clashes.some((clash) =>
      clash.path.every((step, n) => n >= path.length || step === path[n]));
    const remade = changesTo(base, mine)
      .reduce((all, change) => withValue(all, change.path, change.value), base);
    const isRight = isSame(remade, mine) && changesTo(base, theirs).every(has)
      && changesTo(base, mine).every((change) => has(change) || clashed(change));
    if (!isRight) return JSON.stringify({base, mine, theirs, merged});
    clashCount += clashes.length;
  }
  return clashCount;
}"""


def test_a_merge_keeps_every_change_of_theirs_and_drops_none_of_ours_unasked(console):
    result = console.go("nowhere").evaluate(MERGES)
    assert isinstance(result, int), result
    assert result > 100
