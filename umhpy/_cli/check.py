"""`umhpy check`: validates a config, and shows its tags, planned requests and traffic."""

import argparse
import asyncio
import gc
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from umhpy._cli import DEFAULT_CONFIG, traffic
from umhpy._cli.errors import BadInput
from umhpy._cli.terminal import as_columns, headed, paint, records
from umhpy._config.files import Files
from umhpy._config.load import load
from umhpy._config.problems import BadConfig, Place, Problem
from umhpy._config.specs import BridgeSpec, Config, topic_of
from umhpy._devices.link import AnyTags
from umhpy._devices.poll_plan import plan_requests
from umhpy._outputs.estimate import estimate
from umhpy._plugin.driver import Driver
from umhpy._plugin.errors import ConfigError
from umhpy._plugin.registry import PluginRegistry
from umhpy._plugin.tag import Tag, common_key, scaling
from umhpy._store.reader import any_of
from umhpy._util.capabilities import overrides
from umhpy._util.errors import describe_exception
from umhpy._util.text import count, register_secrets, sanitize

# Devices take time to answer, so a line that is this full on paper is too full in practice.
_TIGHT = 0.7


class _TagRows(NamedTuple):
    """The tags of a device. Equal tags share their details."""

    names: list[str]
    details: list[dict[str, Any]]
    topics: list[str]

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {"name": name, **rest, "topic": topic} for name, rest, topic in zip(*self, strict=True)
        ]

    def as_text(self, indent: str) -> list[str]:
        return headed(
            {"name": self.names, **as_columns(self.details), "topic": self.topics}, indent
        )


def loaded(path: Path, *, as_json: bool, whole: bool = False) -> Config:
    """Loads a config or raises BadInput. With `whole`, a broken plugin is an error too."""
    try:
        config = load(Files(path), PluginRegistry())
        register_secrets(config.secrets)
        if whole and (
            found := [*config.unusable.values(), *asyncio.run(_try_drivers(config, path))]
        ):
            raise BadConfig(*found)
    except BadConfig as error:
        if as_json:
            problems = [{**p.place._asdict(), "cause": sanitize(p.cause)} for p in error.problems]
            print(json.dumps({"ok": False, "problems": problems}))
        raise BadInput(str(error)) from None
    return config


async def _try_drivers(config: Config, path: Path) -> list[Problem]:
    """Creates each bridge's driver on an event loop, as the gateway would, but does not connect."""
    causes = {}
    for name, spec in config.bridges.items():
        try:
            spec.driver(spec.connection)
        except ConfigError as error:
            causes[name] = str(error)
        except Exception as error:
            causes[name] = (
                f"the plugin for {spec.protocol} has a bug: creating its driver raises "
                f"{describe_exception(error)}"
            )
    return [Problem(Place(str(path)), f"bridges.{name}: {cause}") for name, cause in causes.items()]


def main(arguments: argparse.Namespace) -> int:
    # Nearly all that is made is needed until the end, so looking for garbage would be in vain.
    gc.disable()
    try:
        return _check(arguments)
    finally:
        gc.enable()


def _check(arguments: argparse.Namespace) -> int:
    path = arguments.config or DEFAULT_CONFIG
    config = loaded(path, as_json=arguments.json, whole=True)
    bridges = [_bridge(spec) for spec in config.bridges.values()]
    loads: dict[str, float] = {}
    advice: dict[str, str] = {}
    for spec, bridge in zip(config.bridges.values(), bridges, strict=True):
        if spec.active and (load := bridge["load"]):
            loads[bridge["endpoint"]] = loads.get(bridge["endpoint"], 0) + load
            advice[bridge["endpoint"]] = spec.driver.overload_advice
    links = [{"endpoint": name, "load": round(n, 4), "fits": n <= 1} for name, n in loads.items()]
    notes = list(dict.fromkeys(str(n) for spec in config.bridges.values() for n in spec.notes))
    topics = [topic for spec in config.bridges.values() for topic in spec.topics]
    estimates = {name: estimate(output, config) for name, output in config.outputs.items()}
    of_records = [record["topic"] for bridge in bridges for record in bridge["records"]]
    notes += [
        *_unmatched_patterns(config, topics + of_records),
        *traffic.notes(config, estimates, topics),
    ]
    if arguments.json:
        found = {
            "ok": True,
            "outputs": list(config.outputs),
            "bridges": [bridge | {"tags": bridge["tags"].as_json()} for bridge in bridges],
            "links": links,
            "notes": notes,
            "warnings": [*map(str, config.warnings)],
            "traffic": [traffic.as_json(*each) for each in estimates.items()],
        }
        print(json.dumps(found))
        return 0
    for bridge in bridges:
        where = f" at {bridge['endpoint']}" if bridge["endpoint"] else ""
        protocol = bridge["protocol"] or "no device"
        print(paint(bridge["name"], "bold") + f": {protocol}{where}, {bridge['state']}")
        requests = [
            {**request, "interval": f"{request['interval']:g} s"} for request in bridge["requests"]
        ]
        others = (records(part, "  ") for part in (requests, bridge["computed"], bridge["records"]))
        for lines in filter(None, (bridge["tags"].as_text("  "), *others)):
            print("\n".join([*lines, ""]))
    for note in notes:
        print(f"{paint('note', 'yellow')}: {note}")
    print_warnings(config.warnings)
    for endpoint, load in loads.items():
        print(_describe_load(endpoint, load, advice[endpoint]))
    for each in estimates.items():
        print(traffic.as_text(*each))
    tags = count(sum(len(spec.tags) for spec in config.bridges.values()), "tag")
    parts = f"{count(len(bridges), 'bridge')}, {tags}, {count(len(config.outputs), 'output')}"
    print(paint("ok", "green") + f": {parts}")
    return 0


def print_warnings(warnings: Iterable[Problem]) -> None:
    for warning in warnings:
        print(f"{paint('warning', 'yellow')}: {warning}")


def _unmatched_patterns(config: Config, topics: list[str]) -> list[str]:
    # Such a device may list more tags than the config has.
    if any(overrides(spec.driver, Driver.discover) for spec in config.bridges.values()):
        return []
    return [
        f"outputs.{name}.include: {pattern} matches no tag of the config"
        for name, output in config.outputs.items()
        for pattern in output.settings.include
        if not any(map(any_of([pattern]).fullmatch, topics))
    ]


def _bridge(spec: BridgeSpec) -> dict[str, Any]:
    call_of: dict[str, AnyTags] = {}
    requests, load = [], 0.0
    for interval, names in sorted(spec.by_interval(spec.device_tags).items()):
        for call in plan_requests(spec, names):
            request = "read" if call.request is None else str(call.request)
            requests.append({"request": request, "tags": len(call), "interval": interval})
            load += call.duration / interval
            call_of |= dict.fromkeys(call, call)

    def details(name: str) -> dict[str, Any]:
        tag = spec.tags[name]
        return {
            **spec.driver.describe(call_of[name], name),
            "conversion": _conversion(tag),
            "unit": tag.unit,
            "write": tag.write.mode if tag.write else "",
        }

    names = list(spec.device_tags)
    tags = _TagRows(names, spec.for_device_tags(details), spec.topics[: len(names)])
    return {
        "name": spec.name,
        "protocol": spec.protocol,
        "state": "active" if spec.active else "stopped",
        "endpoint": spec.connection.endpoint,
        "tags": tags,
        "computed": [_computed(spec, name) for name in spec.computed],
        "records": [_record(spec, name) for name in spec.records],
        "requests": requests,
        "load": load,
    }


def _computed(spec: BridgeSpec, name: str) -> dict[str, Any]:
    formula = spec.computed[name]
    options = formula.settings.options() if formula.settings else {}
    return {
        "name": name,
        "kind": formula.kind,
        "formula": " ".join(formula.text.split()),
        "options": ", ".join(f"{key}: {text}" for key, text in options.items()),
        "type": formula.type,
        "unit": spec.tags[name].unit,
        "topic": spec.topic(name),
    }


def _record(spec: BridgeSpec, name: str) -> dict[str, Any]:
    settings = spec.records[name]
    return {
        "record": name,
        "trigger": settings.trigger,
        "ack": settings.ack or "",
        "fields": len(settings.fields),
        "topic": topic_of(spec.base, settings.contract, name),
    }


def _conversion(tag: Tag) -> str:
    if tag.enum:
        return count(len(tag.enum), "name")
    if not (terms := scaling(tag)):
        return "inverted" if common_key(tag, "invert") else ""
    scale, offset = terms[0] / terms[2], terms[1] / terms[2]
    return f"× {scale:.10g}" + (
        f" {'+' if offset > 0 else '-'} {abs(offset):.10g}" if offset else ""
    )


def _describe_load(endpoint: str, load: float, advice: str) -> str:
    used = f"{endpoint}: the requests and replies take {load:.0%} of the line's time"
    if load > 1:
        return paint(f"{used}, so it cannot carry them; {advice}", "red")
    if load > _TIGHT:
        return paint(f"{used}, which leaves devices little time to answer; {advice}", "yellow")
    return f"{used}, so it can carry them"
