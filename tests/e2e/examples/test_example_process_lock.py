import subprocess
import sys
import time
from pathlib import Path

import yaml

from harness import holds_for, until

EXAMPLE = Path(__file__).parents[3] / "examples" / "process_lock"
LEASE = 3


def test_the_station_may_run_only_while_permits_come(gateway, plc, stack):
    plc.coil[0], plc.holding[0] = 1, 0
    config = yaml.safe_load((EXAMPLE / "umhpy.yaml").read_text())
    config["bridges"]["station"]["connection"]["url"] = plc.url
    gateway.start(**config | {"api": gateway.config["api"]})

    def send_permits():
        token = gateway.folder / "data" / "token"
        command = [sys.executable, "-S", EXAMPLE / "permit.py", token, "--url", gateway.url]
        process = stack.enter_context(subprocess.Popen(command, stdout=subprocess.DEVNULL))
        stack.callback(process.kill)
        until(lambda: plc.coil[0] == 1, explain=gateway.log)
        return process

    def beats():
        return {values[0] for function, _, values in plc.writes if function == 6}

    until(lambda: plc.coil[0] == 0, explain=gateway.log)
    outside_system = send_permits()
    holds_for(LEASE + 1, lambda: plc.coil[0] == 1)

    outside_system.kill()
    killed_at, before = time.monotonic(), beats()
    until(lambda: plc.coil[0] == 0, LEASE + 2)
    assert time.monotonic() - killed_at > 1
    until(lambda: len(beats() - before) >= 3)

    send_permits()
    gateway.stop()
    assert [values for function, _, values in plc.writes if function == 5] == [[0], [1]] * 2 + [[0]]
