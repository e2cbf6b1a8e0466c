"""`umhpy run`, restarted as a service manager would, and watched through its API."""

import asyncio
import contextlib
import json
import mmap
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path
from typing import Any

import h11

from benchmarks.processes import find_program, free_port
from chaos.checker import KILL_WINDOW
from chaos.config import BRIDGES, TOKEN
from chaos.ledger import STALL, Ledger, Span, StatusSample, Termination, now, until
from chaos.sandbox import Disk, Network, with_parent_death_signal

_HERE = Path(__file__).parent
_SAMPLE_INTERVAL = 0.2
# The promise is 5 s.
_STOP_TIME = 5.0


def waited_for_cpu(pid: int) -> float:
    with contextlib.suppress(OSError):
        return int(Path(f"/proc/{pid}/schedstat").read_text().split()[1]) / 1e9
    return 0.0


class Gateway:
    process: subprocess.Popen[bytes]

    def __init__(self, ledger: Ledger, folder: Path, network: Network, disk: Disk) -> None:
        self.address = (network.gateway, free_port())
        self.log = folder / "gateway.log"
        #: The workers' latest reports, by path. It is empty while the API does not answer.
        self.workers: dict[str, dict[str, Any]] = {}
        self._ledger, self._disk = ledger, disk
        self._command = [
            *network.gateway_prefix,
            sys.executable,
            "-m",
            "umhpy",
            "run",
            f"{folder}/umhpy.yaml",
        ]
        self._is_kept_down = False
        self._dropped, self._damaged_file, self._store_seen_at = 0, "", 0.0
        self._env = os.environ | self._install_clock(folder) | self._install_task_counter(folder)
        self.shift_clock(0)

    def _install_clock(self, folder: Path) -> dict[str, str]:
        library, shift = folder / "clock.so", folder / "clock"
        gcc = find_program("gcc", "gcc")
        subprocess.run([gcc, "-shared", "-fPIC", "-o", library, _HERE / "clock.c"], check=True)
        shift.write_bytes(bytes(8))
        with shift.open("r+b") as file:
            self._shift = memoryview(mmap.mmap(file.fileno(), 8)).cast("q")
        return {"LD_PRELOAD": str(library), "CHAOS_CLOCK": str(shift)}

    @staticmethod
    def _install_task_counter(folder: Path) -> dict[str, str]:
        (about := folder / "task_counter-1.dist-info").mkdir()
        (about / "METADATA").write_text("Metadata-Version: 2.1\nName: task_counter\nVersion: 1\n")
        (about / "entry_points.txt").write_text("[umhpy]\ntask_counter = chaos.task_counter\n")
        return {"PYTHONPATH": f"{folder}:{_HERE.parent}"}

    def shift_clock(self, seconds: int) -> None:
        self._shift[0] += seconds
        self._ledger.clocks.append((now(), self.wall() - now()))

    def wall(self) -> float:
        return time.time() + self._shift[0]

    def reason(self, path: str) -> str:
        return str(self.workers.get(path, {}).get("reason", ""))

    def is_green(self, path: str) -> bool:
        return self.workers.get(path, {}).get("health") == "healthy"

    @property
    def child(self) -> int | None:
        found = re.match(r"process (\d+) runs", self.reason("processes/child"))
        return int(found[1]) if found else None

    def start(self) -> None:
        with self.log.open("ab") as log:
            log.write(f"--- started at {now() - self._ledger.began:.1f} s\n".encode())
            log.flush()
            self.process = subprocess.Popen(
                with_parent_death_signal(*self._command), stderr=log, env=self._env
            )

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        if tracebacks := self.log.read_text().count("Traceback"):
            self._ledger.errors.append(f"its log has {tracebacks} tracebacks")

    @contextlib.asynccontextmanager
    async def down(
        self, how: signal.Signals, last: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncIterator[None]:
        """Sends the signal right after `last()`, and restarts the gateway after the block."""
        process, self._is_kept_down = self.process, True
        waited = waited_for_cpu(process.pid)
        await asyncio.sleep(KILL_WINDOW)
        if last:
            await last()
        at = now()
        process.send_signal(how)
        # It is not reaped yet, because its time spent waiting for a core must still be read.
        flags = os.WEXITED | os.WNOWAIT | os.WNOHANG
        await until(
            lambda: process.returncode is not None or os.waitid(os.P_PID, process.pid, flags), 30
        )
        waited = waited_for_cpu(process.pid) - waited
        process.kill()
        code, took, self.workers = process.wait(), now() - at, {}
        if how == signal.SIGKILL:
            # Its child lives a moment longer.
            self._record_termination(now(), took + KILL_WINDOW + waited, "kill -9")
        elif code or took - waited - self._ledger.stalled(at, now()) > _STOP_TIME:
            self._ledger.errors.append(f"SIGTERM gave exit {code} after {took:.1f} s")
        if self._disk.full_until > at - KILL_WINDOW:
            self._record_termination(
                now(), now() - self._disk.full_since + KILL_WINDOW, "an end on a full disk"
            )
        try:
            yield
        finally:
            self.start()
            self._is_kept_down = False

    def _record_termination(self, at: float, window: float, why: str) -> None:
        self._ledger.terminations.append(Termination(at, BRIDGES, window, why))

    async def request(self, route: str, body: bytes | None = None) -> Any:
        """Returns the parsed response, or None if there is none."""
        headers = [("Host", self.address[0]), ("Authorization", f"Bearer {TOKEN}")]
        headers += [("Content-Length", str(len(body or b""))), ("Connection", "close")]
        http = h11.Connection(h11.CLIENT)
        head = h11.Request(method="POST" if body else "GET", target=route, headers=headers)
        with contextlib.suppress(OSError, h11.RemoteProtocolError):
            reader, writer = await asyncio.open_connection(*self.address)
            with contextlib.closing(writer):
                writer.write(http.send(head) + (body or b""))
                http.receive_data(await asyncio.wait_for(reader.read(), 30))
            http.receive_data(b"")
            answer = b""
            while not isinstance(event := http.next_event(), h11.EndOfMessage):
                answer += event.data if isinstance(event, h11.Data) else b""
            return json.loads(answer)
        return None

    async def watch(self) -> None:
        ledger = self._ledger
        while True:
            asked_at, process = now(), self.process
            answer = await self.request("/api/v1/workers")
            is_alive = answer and process.returncode is None
            self.workers = {each["path"]: each for each in answer["workers"]} if is_alive else {}
            green = frozenset(map(sys.intern, filter(self.is_green, self.workers)))
            ledger.status_samples.append(StatusSample(asked_at, now(), green))
            if answer and now() - asked_at > STALL:
                ledger.stalls.append(Span(asked_at, now()))
            self._note_losses(asked_at)
            if not self._is_kept_down and (code := self.process.poll()) is not None:
                last = self.log.read_text().splitlines()[-1]
                ledger.errors.append(
                    f"it exited with {code} at {now() - ledger.began:.1f} s: {last}"
                )
                await asyncio.sleep(1)
                if not self._is_kept_down:
                    self.start()
            await asyncio.sleep(_SAMPLE_INTERVAL)

    def _note_losses(self, asked_at: float) -> None:
        reason = self.reason("store")
        damaged = re.search(r"remove (\S+) to clear this", reason)
        dropped = re.search(r"has dropped ([\d,]+) undelivered", reason)
        total = int(dropped[1].replace(",", "")) if dropped else 0
        if (damaged and damaged[1] != self._damaged_file) or (total and total != self._dropped):
            self._ledger.losses_shown.append(Span(self._store_seen_at, now()))
        if damaged:
            self._damaged_file = damaged[1]
            # An operator would remove the damaged file, as the reason says.
            for path in filter(Path.is_file, self._disk.path.glob(f"{Path(damaged[1]).name}*")):
                path.unlink(missing_ok=True)
        elif dropped or self.is_green("store"):
            self._dropped, self._store_seen_at = total, asked_at
