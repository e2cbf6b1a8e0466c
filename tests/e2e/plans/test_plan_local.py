"""Plans with local agents: programs, interrupts, output and reports."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

from plan_rig import EXAMPLES, grid, wait_for

from harness import free_port, umhpy, until
from harness.promises import promised_json
from harness.waiting import is_alive

DOCS = Path(__file__).parents[3] / "docs/reference/plans.md"


def note(what, **keys):
    return {"exec": f"echo {what} >> trace", **keys}


def test_a_failure_skips_to_the_last_stage_which_runs_whole_and_the_reports_say_so(plans):
    hostile = r"printf '\033]0;title\007<&]]>\000\377 \357\277\277\n\033[31mred\033[0m\n'"
    flood = "yes | head -n 2000000; head -c 9000000 /dev/zero | tr '\\0' x; echo; printf done"
    stubborn = "(trap '' TERM; sleep 100) & echo $! > child.pid; wait"
    components = {
        "z<&": {"deploy": [{"exec": hostile}, {"exec": flood}], "Test": [note("never")]},
        "b": {
            "run": [note("b"), {"exec": stubborn, "timeout": "1s"}, note("never")],
            "test": [note("never")],
            "terminate": [{"exec": ["no-such-program"]}, note("b-end")],
        },
        "a": {
            "run": [note("never")],
            "terminate": [note("a-end", when="failed"), note("never", when="passed")],
        },
    }
    report = plans.local(components).run("--junit", plans.folder / "reports" / "junit.xml")

    promised_json("plan run", json.dumps(report), ["stages"])
    assert plans.lines() == ["b", "b-end", "a-end"]
    assert not is_alive((plans.folder / "child.pid").read_text())
    assert report["reason"] == "here: b, run: exec: timed out after 1 s"
    assert grid(report) == {
        "here/z<&": ["passed", "passed", "passed", "skipped", "passed"],
        "here/b": ["passed", "passed", "failed", "skipped", "failed"],
        "here/a": ["passed", "passed", "skipped", "skipped", "passed"],
    }
    said = plans.said()
    assert re.search(
        r"warning: .*plan.yaml:\d+: Test is not a stage.* from test only in case", said
    )
    assert "── deploy\nhere/z<& | \\x1b]0;title\\x07<&]]>\\x00" in said
    assert "here/z<& | red\n" in said
    assert re.search(r"lines left out]\n(.*\n)+here/z<& \| x{1999}…\nhere/z<& \| done\n", said)
    assert not re.search(r"[\x00-\x09\x0b-\x1f]", said)
    assert len(said) < 2_000_000

    root = ElementTree.parse(plans.folder / "reports" / "junit.xml").getroot()
    assert [root[0].get(key) for key in ("tests", "failures", "errors", "skipped")] == [
        *("15", "2", "0", "4")
    ]
    assert [each.get("message") for each in root.iter("failure")] == [
        "step 2 (exec): timed out after 1 s",
        "step 1 (exec): cannot start the program: no such file or directory",
    ]
    assert root.find(".//*[@classname='here.z<&']/system-out").text.endswith("done")


def test_values_reach_a_program_as_they_are_and_a_background_program_that_dies_fails(plans):
    value = 'it\'s "$(touch owned)" `touch owned`; * ${HOME} {{ x }} \\'
    steps = [
        {"exec": "printf '%s\\n' {{ v }} \"<{{ v }}>\" '<{{ v }}>' ${FROM_OUTSIDE} >> trace"},
        {"exec": ["sh", "-c", 'printf "%s\\n" "$@" >> trace', "sh", "{{ v }}", "${FROM_OUTSIDE}"]},
        {"exec": f"{wait_for('go')}; exit 3", "background": True},
    ]
    plans.env["FROM_OUTSIDE"] = ";touch${IFS}owned"
    stages = {"deploy": steps, "run": [{"exec": "touch go; sleep 1"}], "test": [note("never")]}
    report = plans.local({"c": stages}).run("--var", f"v={value}")
    outside = plans.env["FROM_OUTSIDE"]
    assert plans.lines() == [value, f"<{value}>", f"<{value}>", outside, value, outside]
    assert not (plans.folder / "owned").exists()
    assert report["reason"] == "here: c, deploy: exec: the program exited with 3"
    assert grid(report)["here/c"][1::2] == ["failed", "skipped"]


def test_ctrl_c_lets_an_execution_finish_and_a_second_one_cuts_it_short(plans):
    steps = [
        {"exec": f"echo one >> trace; {wait_for('go')}"},
        {"exec": "echo two >> trace; sleep 99"},
    ]
    components = {
        "a": {"deploy": steps, "terminate": [note("a-end", when="failed")]},
        "b": {"deploy": [note("never")], "test": [note("never")], "terminate": [note("b-end")]},
    }
    plans.local(components).start("--json").wait_for("one")
    second = umhpy("plan", "run", plans.path, env=plans.env)
    assert (second.returncode, second.stderr) == (1, f"{plans.path} is already being run\n")
    plans.process.send_signal(signal.SIGINT)
    until(lambda: "Ctrl-C again" in plans.said())
    (plans.folder / "go").touch()
    plans.wait_for("two")
    plans.process.send_signal(signal.SIGINT)
    report = plans.report()
    assert report["reason"] == "it was interrupted"
    assert grid(report)["here/a"] == ["passed", "failed", "skipped", "skipped", "passed"]
    assert plans.lines() == ["one", "two", "a-end", "b-end"]
    assert list(plans.folder.glob("state/umhpy/plans/*")) == []


def test_the_grid_is_live_in_a_terminal_and_the_last_stage_runs_when_that_is_gone(plans, stack):
    ours, template_nodes = pty.openpty()
    stages = {"run": [{"exec": f"echo hello; {wait_for('go')}"}], "terminate": [note("end")]}
    plans.env |= {"TERM": "xterm", "NO_COLOR": "1", "COLUMNS": "80", "LINES": "24"}
    plans.local({"c": stages}).start("--junit", plans.folder / "j.xml", stdout=template_nodes)
    os.close(template_nodes)
    os.set_blocking(ours, False)
    screen = bytearray()

    def shows(pattern):
        with contextlib.suppress(BlockingIOError):
            screen.extend(os.read(ours, 65536))
        return re.search(pattern, screen.decode(errors="replace"), re.DOTALL)

    heading, row = "clean +deploy +run +test +terminate", "✓ passed +✓ passed +▸ running +· waiting"
    until(lambda: shows(rf"here/c \| hello.*{heading}\r\nhere +{row}"), explain=screen.decode)
    os.close(ours)
    plans.process.send_signal(signal.SIGTERM)
    (plans.folder / "go").touch()
    assert plans.wait() == 1
    assert plans.lines() == ["end"]
    # No step has failed, and still the report must not be green.
    error = ElementTree.parse(plans.folder / "j.xml").find(".//error")
    assert error.get("message") == "it was interrupted"


def test_a_dry_run_runs_nothing_and_shows_no_secret(plans):
    plans.env |= {"TOKEN": "token-from-outside", "PASSWORD": "password-from-outside"}
    steps = [note("ran"), {"exec": ["login", "{{ token }}", "${PASSWORD}", "typed-token"]}]
    plans.write(
        vars={"token": "${TOKEN}"},
        agents={
            "here": {"url": "local", "components": {"c": {"deploy": steps}}},
            "a": {"url": "http://127.0.0.1:1", "token": "{{ token }}", "components": {"c": None}},
            "b": {"url": "http://127.0.0.1:2", "token": "typed-token", "components": {"c": None}},
        },
    )
    assert plans.start("--dry-run").wait() == 0
    assert "deploy\n  here/c: exec echo ran >> trace (within 600 s)\n" in plans.said()
    assert "exec login ${TOKEN} ${PASSWORD} ***" in plans.said()
    assert plans.start("--dry-run", "--json").wait() == 0
    promised_json("plan run, --dry-run", (plans.folder / "out").read_text())
    assert plans.lines() == []

    plans.local({"c": {"clean": [note("ran")], "test": [note("{{ missing }}")]}})
    assert plans.start().wait() == 2
    assert re.fullmatch(
        r".*plan.yaml:\d+: there is no variable missing for here; .*\n", plans.said()
    )
    assert plans.lines() == []


def test_a_local_agent_does_every_step_on_its_gateway_and_the_step_in_the_docs_works(
    plans, gateway
):
    (code,) = re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL)
    (plans.folder / "umhpy_counts.py").write_text(code)
    (info := plans.folder / "counts-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: counts\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[umhpy]\ncounts = umhpy_counts\n")
    plans.env["PYTHONPATH"] = str(plans.folder)

    port, once = free_port(), {"write": {"mode": "once"}}
    tags = {
        "count": {"address": "holding:0", "type": "uint32", **once},
        "code": {"address": "holding:2", "type": "string", "length": 2, **once},
        "bit": {"address": "holding:4.3", **once},
        "lamp": {"address": "coil:9", "write": {"mode": "hold", "safe": False}},
        "door": "discrete:3",
        "level": "input:7",
    }
    bridge = {"protocol": "modbus", "connection": {"url": "tcp://127.0.0.1:{{ port }}"}}
    bridge |= {"read": {"interval": "100ms"}, "tags": tags}
    (plans.folder / "new.yaml").write_text(json.dumps(gateway.config | {"bridges": {"m": bridge}}))
    before = gateway.write().path.read_bytes()

    def tag(step, name, **keys):
        return {step: {"bridge": "m", "tag": name, **keys}}

    written = {"count": 70_000, "code": "007", "bit": True, "lamp": True}
    stages = {
        "run": [
            {"simulate": {"port": port, "discrete": {3: True}, "input": {7: "0x10"}}},
            {"exec": "umhpy run", "background": True},
            {"apply": "new.yaml"},
            {"healthy": "bridges/m"},
        ],
        "test": [
            *(tag("write", name, value=value) for name, value in written.items()),
            *(tag("expect", name, value=value) for name, value in written.items()),
            tag("expect", "door", value=True),
            tag("expect", "level", value=16),
            tag("count_up", "count", by=2),
            tag("expect", "count", value=70_002),
            tag("write", "lamp", clear=True),
            tag("expect", "lamp", value=False),
        ],
        "terminate": [
            tag("write", "level", value=1),
            tag("expect", "level", max=15, within="1s"),
            tag("expect", "door", value=1, within="1s"),
            tag("count_up", "code"),
            "restore",
        ],
    }
    report = plans.local({"c": stages}, vars={"port": port}).run()
    assert grid(report) == {"here/c": ["passed"] * 4 + ["failed"]}, plans.said()
    assert [
        s["reason"] for s in report["agents"][0]["components"][0]["stages"]["terminate"]["steps"]
    ] == [
        "rejected: the tag has no `write` in the config",
        "timed out after 1 s: level is 16, above 15",
        "timed out after 1 s: door is true, not 1",
        "code is not a whole number",
        "",
    ]
    assert gateway.path.read_bytes() == before
    assert gateway.request("/healthz")[0] == 0


def test_the_acceptance_example_passes_on_the_demo_line(plans):
    shutil.copy(EXAMPLES / "line_acceptance" / "plan.yaml", plans.path)
    assert plans.start(stderr=subprocess.STDOUT).wait() == 0, plans.said()
    assert 'cell/press | state is "running"' in plans.said()
    assert re.search(r"cell( +✓ passed){5}\n\ndemo line acceptance passed in", plans.said())


def test_a_shell_line_fails_at_its_first_failure_and_its_program_gets_time_to_end(plans):
    clean_line = "trap 'sleep 0.3; echo tidied >> trace; exit' TERM; touch up; sleep 60 & wait"
    steps = [{"exec": f'sh -c "{clean_line}"; true', "background": True}, {"exec": wait_for("up")}]
    report = plans.local({"c": {"run": steps, "test": [{"exec": "false\ntrue"}]}}).run()
    assert grid(report)["here/c"][2:4] == ["passed", "failed"]
    assert plans.lines() == ["tidied"]


def test_expect_never_passes_on_a_poll_from_before_the_step(plans, gateway, plc):
    plc.holding[0] = 7
    gateway.start(bridges={"m": plc.bridge({"w": "holding:0"}, read={"interval": "3650d"})}).green()
    plc.holding[0] = 999
    expect = {"bridge": "m", "tag": "w", "max": 10, "within": "2s"}
    report = plans.local({"c": {"test": [{"expect": expect}]}}).run()
    assert "w is 7, but has not been read since the step began" in report["reason"]
