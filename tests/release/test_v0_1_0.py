"""Programs that were written against release 0.1.0 keep working.

The folder `v0.1.0` has that release's public surface and its example plugin. It is never edited.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import surface
import yaml

from harness import free_port, until
from harness.scripted import install

RELEASE = Path(__file__).with_name("v0.1.0")
EXAMPLE = RELEASE / "example"

# This is the test in that release's plugin guide.
CONFORMANCE_TEST = """
import threading

from umhpy.testing import assert_driver_conforms
from umhpy_example import ExampleDriver
from umhpy_example.device import Device

with Device() as device:
    threading.Thread(target=device.serve_forever, daemon=True).start()
    assert_driver_conforms(
        ExampleDriver,
        device=("127.0.0.1", device.port),
        connection=lambda host, port: {"host": host, "port": port},
        tags=[("speed", 1.5), ("recipe", "bread")],
        bad_tag="nothing",
        writable=("setpoint", 30, 40),
    )
    device.shutdown()
"""


@pytest.fixture
def environment(gateway):
    """Installs the released plugin for other processes. This one may have imported today's."""
    project = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]
    site = install(gateway, "umhpy_example", **project["entry-points"]["umhpy"])
    shutil.copytree(EXAMPLE / "umhpy_example", site / "umhpy_example")
    return os.environ | gateway.env


def test_the_released_files_are_unchanged():
    files = sorted(path for path in RELEASE.rglob("*.*") if path.suffix != ".pyc")
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in files)).hexdigest()
    assert digest == "cc6146d6e0d8c61e4d79e0ea26b6b1073c06a15d3a0c9965d6a1c45852b5f064"


def test_every_line_of_the_released_surface_still_holds():
    released = set((RELEASE / "surface.txt").read_text().splitlines())
    assert sorted(released - set(surface.lines())) == []


def test_the_released_example_plugin_passes_the_conformance_suite(environment):
    subprocess.run([sys.executable, "-c", CONFORMANCE_TEST], env=environment, check=True)


@pytest.mark.parametrize("placement", [{}, {"process": "plugins"}], ids=["main", "child"])
def test_the_released_example_plugin_reads_and_writes_in_a_gateway(
    gateway, broker, stack, environment, placement
):
    command = [sys.executable, "-m", "umhpy_example.device", str(port := free_port())]
    device = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=environment))
    stack.callback(device.kill)
    assert b"listening" in device.stdout.readline()
    config = yaml.safe_load((EXAMPLE / "umhpy.yaml").read_text())
    config["bridges"]["mixer"] |= placement
    config["bridges"]["mixer"]["connection"] |= {"port": port, "timeout": "5s"}
    received = broker.subscribe()
    gateway.start(**config, outputs={"plant": {"type": "mqtt", "url": broker.url}}).green()

    until(lambda: received.last("mixer/_raw/speed") == 90)
    assert gateway.put("setpoint", 42, bridge="mixer")["result"] == "confirmed"
    until(lambda: received.last("mixer/_raw/setpoint") == 42)
    gateway.stop()
