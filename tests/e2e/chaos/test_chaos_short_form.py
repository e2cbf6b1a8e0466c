"""`make chaos` in short: each kind of fault once, and each planted one."""

import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from chaos.faults import KINDS
from chaos.planted import PLANTED

pytestmark = pytest.mark.timeout(400)


@pytest.fixture
def chaos(tmp_path):
    def run(*options):
        command = ["env", f"TMPDIR={tmp_path}", sys.executable, "-m", "chaos", *options]
        done = subprocess.run(
            command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True, timeout=390
        )
        print(done.stdout)
        counts = re.findall(r"(?m)^(\w+): ([\d,]+)$", done.stdout)
        return done, {name for name, count in counts if count != "0"}

    return run


@pytest.mark.filterwarnings("default:LEFT OUT")
def test_the_invariants_hold_under_every_kind_of_fault(chaos):
    done, violated = chaos("--each-once")
    assert (done.returncode, violated) == (0, set())
    left_out = re.search("LEFT OUT.*", done.stdout)
    if left_out:
        warnings.warn(left_out[0], stacklevel=1)
    expected = [name for name, kind in KINDS.items() if not (left_out and kind.needs_namespaces)]
    assert (
        re.findall(r"(?m)^ +1 ([A-Za-z ]+?)(?: \(.*)?$", done.stdout)[: len(expected)] == expected
    )


def test_each_planted_fault_fails_the_run_and_missing_namespaces_are_reported(chaos):
    done, violated = chaos("--no-namespaces", "--faults", "0", "--plant", *PLANTED)
    assert (done.returncode, violated) == (1, set(PLANTED))
    assert re.search("LEFT OUT.*drop broker packets, drop PLC packets, full disk", done.stdout)
