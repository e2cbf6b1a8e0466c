"""`umhpy browse`: explores a device. The flags come from the driver's models."""

import argparse
import json
import re
import sys
import time
import typing
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, SecretStr

from umhpy._cli import one_shot
from umhpy._cli.check import loaded
from umhpy._cli.errors import BadInput
from umhpy._config.models import ReadSettings
from umhpy._config.problems import Place
from umhpy._config.specs import BridgeSpec
from umhpy._config.tag_list import export
from umhpy._config.validation import Validator
from umhpy._config.yaml.environment import Environment
from umhpy._plugin.driver import Driver, Findings
from umhpy._plugin.errors import TagError
from umhpy._plugin.registry import PluginRegistry
from umhpy._util.capabilities import overrides
from umhpy._util.errors import format_error
from umhpy._util.text import count, mask, printable, register_secrets, sanitize

_ModelT = TypeVar("_ModelT", bound=BaseModel)
_USAGE = "umhpy browse URL [options]\n       umhpy browse CONFIG BRIDGE [options]"
_BAR = 30
_CONNECTION_KEY = re.compile(r"(?<= )connection\.([a-z_]+)")


def main(arguments: argparse.Namespace) -> int:
    words: list[str] = arguments.words
    drivers = {
        name: d for name, d in PluginRegistry().drivers.items() if overrides(d, Driver.browse)
    }
    by_scheme = {scheme: name for name, driver in drivers.items() for scheme in driver.schemes}
    known = ", ".join(f"{scheme}://" for scheme in by_scheme)
    parser = argparse.ArgumentParser(
        prog="umhpy browse",
        usage=_USAGE,
        description=f"Explores a device, and only reads. A URL begins with {known}. "
        "With a URL before it, --help lists that protocol's options.",
        allow_abbrev=False,
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--write", metavar="FILE", type=Path, help="write the tags found as CSV")
    if url := next((word for word in words if "://" in word), None):
        if not (protocol := by_scheme.get(url.partition("://")[0].lower())):
            raise BadInput(f"no driver can browse that URL; it must begin with {known}")
        driver = drivers[protocol]
        where = "where the driver keeps its files (default: data)"
        parser.add_argument(
            "--data-dir", metavar="DIR", type=Path, default=Path("data"), help=where
        )
        _add_flags(parser, driver.browse_model, "what to look for")
        _add_flags(parser, driver.settings_model, "the connection")
        flags = parser.parse_args([word for word in words if word is not url])
        spec, data_dir = _spec_of(url, protocol, driver, flags), flags.data_dir
    elif len(words) >= 2 and not any(word.startswith("-") for word in words[:2]):
        config = loaded(Path(words[0]), as_json="--json" in words)
        spec, data_dir = one_shot.bridge_named(config, words[1]), config.data_dir
        if not spec.protocol:
            raise BadInput(f"{spec.name} has no device to browse")
        if spec.protocol not in drivers:
            raise BadInput(f"the {spec.protocol} driver cannot browse")
        _add_flags(parser, spec.driver.browse_model, "what to look for")
        flags = parser.parse_args(words[2:])
    else:
        parser.parse_known_args(words)
        parser.error("give a URL, or a config file and a bridge")
    if flags.write and flags.write.exists():
        raise BadInput(f"{flags.write} exists already; choose another name, or remove it")
    findings = one_shot.run(
        _browse(spec, data_dir, _from_flags(spec.driver.browse_model, flags, {}), bool(url))
    )
    if flags.json:
        print(json.dumps(findings.data))
    else:
        print("\n".join(printable(mask(line)) for line in findings.lines))
    if flags.write and findings.tags:
        try:
            flags.write.write_bytes(export.as_csv(findings.tags))
        except OSError as error:
            raise BadInput(f"cannot write {flags.write}: {format_error(error)}") from None
        print(f"Wrote {count(len(findings.tags), 'tag')} to {flags.write}.", file=sys.stderr)
    return int(not findings.found)


def _flag(key: str) -> str:
    return "--" + key.replace("_", "-")


def _add_flags(parser: argparse.ArgumentParser, model: type[BaseModel], title: str) -> None:
    group = parser.add_argument_group(title)
    for key, field in model.model_fields.items():
        text = (field.description or "").replace("%", "%%").replace("`", "")
        if field.annotation is bool:
            group.add_argument(_flag(key), action=argparse.BooleanOptionalAction, help=text)
        elif key != "url":
            several = typing.get_origin(field.annotation) in (tuple, list)
            group.add_argument(_flag(key), action="append" if several else "store", help=text)


def _from_flags(model: type[_ModelT], flags: argparse.Namespace, keys: dict[str, Any]) -> _ModelT:
    for key in model.model_fields:
        if (value := getattr(flags, key, None)) is not None:
            try:
                # With `${NAME}`, a password does not show in the process list.
                keys[key] = Environment().expand(value) if isinstance(value, str) else value
            except ValueError as error:
                raise BadInput(f"{_flag(key)}: {error}") from None
    validator = Validator()
    if made := validator.validate(model, keys, Place("options"), ""):
        return made
    raise BadInput("\n".join(sanitize(problem.cause) for problem in validator.problems))


def _spec_of(
    url: str, protocol: str, driver: type[Driver[Any, Any]], flags: argparse.Namespace
) -> BridgeSpec:
    settings = _from_flags(driver.settings_model, flags, {"url": url})
    register_secrets(
        value.get_secret_value() for _, value in settings if isinstance(value, SecretStr)
    )
    return BridgeSpec(
        name="browse",
        fingerprint="",
        protocol=protocol,
        driver=driver,
        active=True,
        base="",
        contract="",
        connection=settings,
        read=ReadSettings(),
        offline=None,
        tags={},
        originals={},
    )


async def _browse(
    spec: BridgeSpec, data_dir: Path, options: BaseModel, has_flags: bool
) -> Findings:
    """`has_flags` says that the connection's keys are given as flags, and not in a config."""
    drawn_at = 0.0

    def progress(doing: str, done: int, total: int) -> None:
        nonlocal drawn_at
        if sys.stderr.isatty() and time.monotonic() - drawn_at > 0.1:
            drawn_at = time.monotonic()
            filled = min(_BAR * done // total, _BAR) if total else 0
            bar = f"[{'#' * filled:.<{_BAR}}] {done:,}/{total:,}" if total else f"{done:,}"
            print(f"\r{bar} {printable(doing)[:36]}\x1b[K", end="", file=sys.stderr, flush=True)

    try:
        async with one_shot.connected(spec, data_dir) as device:
            return await device.call(lambda driver: driver.browse(options, progress))
    except TagError as error:
        cause = str(error)
        if has_flags:
            cause = _CONNECTION_KEY.sub(lambda found: _flag(found[1]), cause)
        raise BadInput(sanitize(cause)) from None
    finally:
        if drawn_at:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
