import re
import subprocess
from pathlib import Path

from harness import until
from harness.gateway import UMHPY


def test_the_demos_press_locks_without_permits_and_causes_can_be_read_on_80_by_30(tmp_path, stack):
    log = tmp_path / "output"
    output = stack.enter_context(log.open("w"))
    process = stack.enter_context(subprocess.Popen([UMHPY, "demo"], stdout=output))
    stack.callback(process.terminate)

    def screen():
        return ["", "", *log.read_text().split("Break a machine")][-2].rstrip()

    def wait_for(pattern):
        until(lambda: re.search(pattern, screen(), re.DOTALL), 60, screen)

    wait_for('_raw/state +"running"')
    marker = Path(re.findall(r"`touch (\S+)`", screen())[1])
    marker.touch()
    wait_for(r'_raw/force +0\.0 kN.*_raw/state +"locked"')
    marker.unlink()
    wait_for('_raw/state +"running"')

    for machine in ("press", "oven", "belt"):
        marker.with_name(f"{machine}.broken").touch()
    wait_for(r"(connection +✗ degraded +\S+ no reply from unit 1 within 1 s.*){3}")
    lines = screen().splitlines()
    assert len(lines) <= 30
    # The lines above the tree hold the temporary folder's path.
    assert max(map(len, lines[3:])) <= 80
