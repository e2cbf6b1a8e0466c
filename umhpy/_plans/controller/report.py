"""What has come of a run, as JSON and as JUnit XML."""

import re
from datetime import UTC, datetime
from typing import Any
from xml.etree import ElementTree

from umhpy._plans.controller.workers import Run
from umhpy._plans.file.reader import Plan
from umhpy._plans.messages import BAD, OPEN
from umhpy._util.clock import wall_ms
from umhpy._util.text import sanitize

Report = dict[str, Any]

_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def report_of(run: Run, plan: Plan) -> Report:
    course, agents = run.course, [_agent(run, plan, name) for name in run.contacts]
    states = {
        cell["state"]
        for agent in agents
        for component in agent["components"]
        for cell in component["stages"].values()
    }
    has_passed = course.over and not course.reason and states == {"passed"}
    return {
        "name": course.name,
        "outcome": "passed" if has_passed else "failed",
        "reason": "" if has_passed else sanitize(course.reason or "it was left before its end"),
        "started_ms": course.started_ms,
        "seconds": max(wall_ms() - course.started_ms, 0) / 1000,
        "stages": list(course.stages),
        "warnings": [str(warning) for warning in plan.warnings],
        "agents": agents,
    }


def _agent(run: Run, plan: Plan, name: str) -> Report:
    course, contact = run.course, run.contacts[name]
    agent, steps = contact.sighting(course.lease), dict[tuple[int, int], list[Report]]()
    # The file may have changed since an earlier controller read it.
    if contact.assignment and contact.answer:
        each = zip(
            contact.assignment.steps, plan.agents[name].titles, contact.answer.steps, strict=False
        )
        for task, title, result in each:
            step = {
                "step": sanitize(title),
                **result.model_dump(),
                "reason": sanitize(result.reason),
            }
            steps.setdefault((task.component, task.stage), []).append(_closed(step))

    def cell(number: int, component: str, at: int) -> Report:
        result = course.cell(agent, component, at)
        return _closed(result.model_dump()) | {
            "reason": sanitize(result.reason),
            "steps": steps.get((number, at), []),
            "output": list(contact.output.get((course.stages[at], component), ())),
        }

    own = agent.status.reason if agent.status else ""
    return {
        "name": name,
        "reason": sanitize(own or (agent.error or "") * (agent.is_lost and course.stage >= 0)),
        "components": [
            {
                "name": component,
                "stages": {s: cell(number, component, at) for at, s in enumerate(course.stages)},
            }
            for number, component in enumerate(course.agents[name])
        ],
    }


def _closed(entry: Report) -> Report:
    """Of what had not ended when the controller did, nobody can tell."""
    return entry | {"state": "unknown"} if entry["state"] in OPEN else entry


def junit(report: Report) -> bytes:
    """A suite for each agent, and in it a case for each stage of each component."""
    root = _element(None, "testsuites", name=report["name"], time=f"{report['seconds']:.3f}")
    began = datetime.fromtimestamp(report["started_ms"] / 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S")
    states = set()
    for agent in report["agents"]:
        suite, seconds = _element(root, "testsuite", name=agent["name"], timestamp=began), 0.0
        for stage in report["stages"]:
            for component in agent["components"]:
                cell = component["stages"][stage]
                _case(suite, f"{agent['name']}.{component['name']}", stage, cell)
                seconds += cell["seconds"]
                states.add(cell["state"])
        suite.set("time", f"{seconds:.3f}")
        if report["warnings"]:
            _element(suite, "system-err").text = _safe("\n".join(report["warnings"]))
    # As after Ctrl-C. With only passed and skipped cases, it would be shown as green.
    if report["outcome"] != "passed" and not states.intersection(BAD):
        suite = _element(root, "testsuite", name=report["name"], timestamp=began, time="0.000")
        whole = {"state": "unknown", "reason": report["reason"], "seconds": 0}
        _case(suite, report["name"], "plan", whole | {"steps": [], "output": []})
    for each in (root, *root):
        tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
        for key, tag in tags.items():
            if each is not root or key != "skipped":
                each.set(key, str(len(each.findall(f".//{tag}"))))
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, "utf-8", xml_declaration=True)
    return document + b"\n"


def _case(suite: ElementTree.Element, owner: str, name: str, cell: Report) -> None:
    case = _element(suite, "testcase", classname=owner, name=name, time=f"{cell['seconds']:.3f}")
    if cell["state"] == "skipped":
        _element(case, "skipped")
    elif cell["state"] != "passed":
        tag = "failure" if cell["state"] == "failed" else "error"
        steps = "\n".join(f"{step['state']}: {step['step']}" for step in cell["steps"])
        _element(case, tag, message=cell["reason"], type=cell["state"]).text = _safe(steps)
    if cell["output"]:
        _element(case, "system-out").text = _safe("\n".join(cell["output"]))


def _element(parent: ElementTree.Element | None, tag: str, **keys: str) -> ElementTree.Element:
    element = ElementTree.Element(tag, {key: _safe(value) for key, value in keys.items()})
    if parent is not None:
        parent.append(element)
    return element


def _safe(text: str) -> str:
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], text)
