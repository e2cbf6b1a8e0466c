"""Workers with `type: program`."""

import os
import signal
import sys

from harness import free_port, until
from harness.waiting import is_alive


def test_a_program_is_green_only_by_its_check_and_nothing_of_it_is_left(gateway):
    # It leaves its process group, starts a helper, and notes both ids.
    script = "echo hello $WHO $DB_PASS; trap '' TERM; sleep 600 & echo $$ $! > pids; wait"
    program = {
        "type": "program",
        "command": ["setsid", "sh", "-c", script],
        "env": {"WHO": "$(line 1)", "DB_PASS": "s3cret"},
        "check": {"command": "test -e 'all right'", "interval": "100ms"},
        "restart_after": "1h",
    }
    proof, noted = gateway.folder / "all right", gateway.folder / "pids"

    def pids(but=()):
        def fresh():
            found = [int(word) for word in noted.read_text().split()] if noted.exists() else []
            return found != but and found

        return until(fresh)

    gateway.start(workers={"w": program}).wait_for("workers/w", "starting", "it exited with 1")
    first = pids()
    proof.touch()
    gateway.green()
    assert (
        gateway.request("/api/v1/workers/workers/w")[1]["logs"][0]["message"]
        == "setsid: hello $(line 1) ***"
    )
    proof.unlink()
    gateway.wait_for("workers/w", "degraded", "setsid fails its check")
    os.kill(first[0], signal.SIGKILL)
    gateway.wait_for("workers/w", "degraded", "signal 9 (killed), after saying: hello")
    second = pids(but=first)
    program["restart_after"] = "1s"
    gateway.write().wait_for("workers/w", "degraded", "passed no check for 1 s")
    proof.touch()
    gateway.green()
    last = pids(but=second)
    assert not any(map(is_alive, first + second))
    gateway.kill()
    until(lambda: not any(map(is_alive, last)))


def test_a_server_is_checked_over_http_and_a_missing_program_is_named(gateway):
    port = free_port()
    command = [sys.executable, "-m", "http.server", "--bind", "127.0.0.1", str(port)]
    url = f"http://127.0.0.1:{port}"
    workers = {
        "server": {"type": "program", "command": command, "check": {"url": f"{url}/umhpy.yaml"}},
        "lost": {"type": "program", "command": "sleep 600", "check": {"url": f"{url}/nothing"}},
        "gone": {
            "type": "program",
            "command": "./gone",
            "check": {"url": f"tcp://127.0.0.1:{free_port()}"},
        },
    }
    gateway.start(workers=workers).wait_for("workers/server", "healthy")
    gateway.wait_for("workers/lost", "starting", "it answers 404")
    gateway.wait_for("workers/gone", "degraded", "its program: no such file or directory")
    workers["gone"] |= {"command": "true", "folder": "nowhere"}
    gateway.write().wait_for("workers/gone", "degraded", "its folder: no such file or directory")
    workers["twin"] = workers["server"]
    gateway.write().wait_for("workers/twin", "degraded", "something else answers")
    gateway.stop()
