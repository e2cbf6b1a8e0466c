import re
import subprocess
from pathlib import Path

from harness import until
from harness.gateway import UMHPY


def test_the_demos_opc_ua_machine_breaks_and_mends_on_a_screen_of_30_lines(tmp_path, stack):
    log = tmp_path / "output"
    output = stack.enter_context(log.open("w"))
    process = stack.enter_context(subprocess.Popen([UMHPY, "demo"], stdout=output))
    stack.callback(process.terminate)

    def screen():
        return ["", "", *log.read_text().split("Break a machine")][-2].rstrip()

    until(lambda: re.search(r"_raw/joint/angle +-?\d+\.\d ° +good", screen()), 60, screen)
    assert len(screen().splitlines()) <= 30
    marker = Path(re.search(r"`touch (\S+)`", screen())[1]).with_name("arm.broken")
    marker.touch()
    until(lambda: re.search(r"instance +✗ degraded +bridges/arm", screen()), explain=screen)
    marker.unlink()
    until(lambda: re.search(r"instance +✓ running", screen()), 40, screen)
    marker.touch()
    process.terminate()
    assert process.wait(10) == 0
