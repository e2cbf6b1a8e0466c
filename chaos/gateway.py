"""`umhpy run`, restarted as a service manager would, and watched through its API."""

import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Sequence
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import h11

from chaos.config import CHILD, TOKEN
from chaos.ledger import Ledger, StatusSample, Termination
from chaos.processes import is_stopped
from chaos.sandbox import Disk, Network, with_parent_death_signal
from chaos.shim import Shim
from chaos.timing import Span, Spans, now, until

ROOT = Path(__file__).parents[1]
#: docs/reference/store.md: a value is safe from kill -9 this long after it was read.
KILL_WINDOW = 0.1
_SAMPLE_INTERVAL = 0.25
# An answer of the API that takes longer leaves the workers' health unknown meanwhile.
_SLOW_ANSWER = 0.25
# The promise is 5 s.
_STOP_TIME = 5.0
# A disk's trouble lasts on until the store has had this long to write what it kept in memory.
_CATCH_UP = 0.5
_SKIPS_SHOWN_FOR = 3.0
_SEPARATE_PLUGINS = ("ethernetip", "s7")


class Gateway:
    process: subprocess.Popen[bytes]

    def __init__(
        self, ledger: Ledger, folder: Path, network: Network, disk: Disk, bugs: Sequence[str]
    ) -> None:
        self.address = (network.gateway, network.new_port())
        self.log = folder / "gateway.log"
        self.shim = Shim(folder / "shim", disk.path)
        #: The workers' latest reports, by path. It is empty while the API does not answer.
        self.workers: dict[str, dict[str, Any]] = {}
        self._ledger, self._disk = ledger, disk
        self._is_kept_down, self._started_at = False, 0.0
        self._dropped, self._damaged_file, self._store_seen_at = 0, "", 0.0
        environment = self.shim.environment | self._install_plugins(folder)
        environment["CHAOS_BUGS"] = " ".join(bugs)
        self._command = [
            *network.gateway_prefix,
            *("env", *(f"{name}={value}" for name, value in environment.items())),
            *(sys.executable, "-m", "umhpy", "run", f"{folder}/umhpy.yaml"),
        ]
        self.shift_clock(0)

    @staticmethod
    def _install_plugins(folder: Path) -> dict[str, str]:
        plugins = {name: f"umhpy_{name}" for name in _SEPARATE_PLUGINS}
        plugins["chaos"] = "chaos.gateway_plugin"
        installed = entry_points(group="umhpy").names
        lines = [
            f"{name} = {module}\n" for name, module in plugins.items() if name not in installed
        ]
        (about := folder / "chaos-1.dist-info").mkdir()
        (about / "METADATA").write_text("Metadata-Version: 2.1\nName: chaos\nVersion: 1\n")
        (about / "entry_points.txt").write_text("".join(["[umhpy]\n", *lines]))
        paths = [folder, ROOT, *(ROOT / "plugins" / name for name in _SEPARATE_PLUGINS)]
        return {"PYTHONPATH": os.pathsep.join(map(str, paths))}

    def shift_clock(self, seconds: int) -> None:
        at = now()
        self.shim.control.shift += seconds
        self._ledger.clocks.append((at, self.wall() - now()))

    def wall(self) -> float:
        return time.time() + int(self.shim.control.shift)

    def reason(self, path: str) -> str:
        return str(self.workers.get(path, {}).get("reason", ""))

    def is_green(self, path: str) -> bool:
        return self.workers.get(path, {}).get("health") == "healthy"

    def is_running(self, path: str) -> bool:
        """Whether the worker is green, or only skips polls because the gateway lacks CPU time."""
        waited = self._ledger.cpu_waits.between("gateway", now() - _SKIPS_SHOWN_FOR, now())
        is_starved = waited > _SKIPS_SHOWN_FOR / 2
        return self.is_green(path) or (is_starved and "polls are skipped" in self.reason(path))

    @property
    def child(self) -> int | None:
        found = re.match(r"process (\d+) runs", self.reason(f"processes/{CHILD}"))
        return int(found[1]) if found else None

    def sample_cpu_waits(self) -> None:
        pid, waits = self.process.pid, self._ledger.cpu_waits
        waits.sample("gateway", pid)
        # The API names the child too late, and not at all while it is degraded.
        with contextlib.suppress(OSError):
            for child in reversed(Path(f"/proc/{pid}/task/{pid}/children").read_text().split()):
                # Trials and external programs are children too.
                if Path(f"/proc/{child}/cmdline").read_text().endswith(f"\0{CHILD}\0"):
                    waits.sample("child", int(child))
                    break

    def start(self) -> None:
        self._started_at = now()
        with self.log.open("ab") as log:
            log.write(f"--- started at {now() - self._ledger.began:.1f} s\n".encode())
            log.flush()
            # Linux shares the cores out by session, so other programs now starve it less.
            command = with_parent_death_signal(*self._command)
            self.process = subprocess.Popen(command, stderr=log, start_new_session=True)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        if tracebacks := self.log.read_text(errors="replace").count("Traceback"):
            self._ledger.errors.append(f"its log has {tracebacks} tracebacks")

    @contextlib.asynccontextmanager
    async def down(
        self, how: signal.Signals, *, window: float = KILL_WINDOW, why: str = "kill -9"
    ) -> AsyncIterator[bool]:
        """Ends the gateway, and starts it again after the block, which is told if it ended so.

        After SIGKILL, what was read in the last `window` seconds may be lost.
        """
        ledger, self._is_kept_down = self._ledger, True
        try:
            with ledger.during("gateway down") as span:
                is_killed = how == signal.SIGKILL
                await (self._kill() if is_killed else self._stop())
                self.workers = {}
                if is_killed:
                    ledger.terminations.append(Termination(span.start, now(), window, why))
                self._note_disk_trouble(span.start, window if is_killed else KILL_WINDOW)
                yield self.process.returncode == (-how if is_killed else 0)
        finally:
            self.start()
            self._is_kept_down = False

    async def _kill(self) -> None:
        # A thread's wait for a core is only counted once it runs, which it must do to stop.
        self.process.send_signal(signal.SIGSTOP)
        await until(lambda: is_stopped(self.process.pid), 2)
        self.sample_cpu_waits()
        self.process.kill()
        await until(lambda: self.process.poll() is not None, 30)

    async def _stop(self) -> None:
        ledger, process, at = self._ledger, self.process, now()
        process.terminate()
        # It is not reaped yet, because its time spent waiting for a core must still be read.
        flags = os.WEXITED | os.WNOWAIT | os.WNOHANG
        await until(
            lambda: process.returncode is not None or os.waitid(os.P_PID, process.pid, flags), 30
        )
        self.sample_cpu_waits()
        process.kill()
        code, took = process.wait(), now() - at
        stalled = Spans(ledger.periods["checker stalled"]).seconds(at, now())
        waited = max(ledger.cpu_waits.between("gateway", at, now()), stalled)
        if (code and not self._began_on_a_failing_disk()) or took - waited > _STOP_TIME:
            when = f"{at - ledger.began:.1f} s"
            ledger.errors.append(f"SIGTERM at {when} gave exit {code} after {took:.1f} s")

    def _note_disk_trouble(self, at: float, window: float) -> None:
        """What a full, slow or failing disk had not taken yet is lost at any end."""
        periods = self._ledger.periods["disk trouble"]
        troubles = Spans(Span(each.start, each.end + _CATCH_UP) for each in periods)
        for trouble in troubles.within(0, now()):
            if trouble.end > at - window:
                longer, why = at - trouble.start + window, "an end on a troubled disk"
                self._ledger.terminations.append(Termination(at, now(), longer, why))

    def _began_on_a_failing_disk(self) -> bool:
        """It exits with 1 if it cannot open its store, and so before its API ever answers."""
        has_failed = Spans(self._ledger.periods["disk failing"]).overlaps(self._started_at, now())
        samples = reversed(self._ledger.status_samples)
        answered_at = next((sample.asked_at for sample in samples if sample.green), 0)
        return has_failed and answered_at < self._started_at and self.process.returncode == 1

    async def request(self, route: str, body: bytes | None = None, method: str = "POST") -> Any:
        """Returns the parsed response, or None if there is none."""
        headers = [("Host", self.address[0]), ("Authorization", f"Bearer {TOKEN}")]
        headers += [("Content-Length", str(len(body or b""))), ("Connection", "close")]
        http = h11.Connection(h11.CLIENT)
        head = h11.Request(method=method if body else "GET", target=route, headers=headers)
        with contextlib.suppress(OSError, h11.RemoteProtocolError):
            reader, writer = await asyncio.open_connection(*self.address)
            with contextlib.closing(writer):
                writer.write(http.send(head) + (body or b""))
                async with asyncio.timeout(30):
                    http.receive_data(await reader.read())
            http.receive_data(b"")
            answer = b""
            while not isinstance(event := http.next_event(), h11.EndOfMessage):
                answer += event.data if isinstance(event, h11.Data) else b""
            return json.loads(answer)
        return None

    async def watch(self) -> None:
        ledger, known = self._ledger, dict[frozenset[str], frozenset[str]]()
        while True:
            asked_at, process = now(), self.process
            answer = await self.request("/api/v1/workers")
            is_alive = answer and "workers" in answer and process.returncode is None
            self.workers = {each["path"]: each for each in answer["workers"]} if is_alive else {}
            green = frozenset(map(sys.intern, filter(self.is_green, self.workers)))
            ledger.status_samples.append(
                StatusSample(asked_at, now(), known.setdefault(green, green))
            )
            if answer and now() - asked_at > _SLOW_ANSWER:
                ledger.periods["API slow"].append(Span(asked_at, now()))
            self._note_losses(asked_at)
            if not self._is_kept_down and self.process.poll() is not None:
                await self._restart_after_exit()
            await asyncio.sleep(_SAMPLE_INTERVAL)

    async def _restart_after_exit(self) -> None:
        ledger, process = self._ledger, self.process
        if not self._began_on_a_failing_disk():
            last = self.log.read_text(errors="replace").splitlines()[-1]
            when = f"{now() - ledger.began:.1f} s"
            ledger.errors.append(f"it exited with {process.returncode} at {when}: {last}")
        with ledger.during("gateway down"):
            await asyncio.sleep(1)
        if not self._is_kept_down and self.process is process:
            self.start()

    def _note_losses(self, asked_at: float) -> None:
        reason = self.reason("store")
        damaged = re.search(r"remove (\S+) to clear this", reason)
        dropped = re.search(r"has dropped ([\d,]+) undelivered", reason)
        total = int(dropped[1].replace(",", "")) if dropped else 0
        if (damaged and damaged[1] != self._damaged_file) or (total and total != self._dropped):
            self._ledger.periods["loss shown"].append(Span(self._store_seen_at, now()))
        if damaged:
            self._damaged_file = damaged[1]
            # An operator would remove the damaged file, as the reason says.
            for path in filter(Path.is_file, self._disk.path.glob(f"{Path(damaged[1]).name}*")):
                path.unlink(missing_ok=True)
        elif dropped or self.is_green("store"):
            self._dropped, self._store_seen_at = total, asked_at
