"""The worker that keeps an external program running."""

import asyncio
import contextlib
import logging
import subprocess
from pathlib import Path
from typing import NamedTuple

from umhpy._plugin.program.check import run_check, start_program
from umhpy._plugin.program.settings import ProgramSettings
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.verdict import Degraded, Running, Starting, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._util.backoff import new_backoff
from umhpy._util.errors import format_error
from umhpy._util.process_group import ProcessGroup
from umhpy._util.text import sanitize

log = logging.getLogger("umhpy")

_GRACE = 1.5
# A program that has lasted this long has its back-off reset.
_STABLE_AFTER = 60.0
_LINES_A_SECOND = 20
_LONGEST_LINE = 2000


class ProgramSeen(NamedTuple):
    is_running: bool
    #: Why it last ended or could not start, until a check has passed again.
    error: str | None
    may_start: bool
    is_outdated: bool = False
    #: Why its check fails.
    failure: str | None = None
    has_passed: bool = False
    must_restart: bool = False


class Program(BuiltinWorker[ProgramSettings, ProgramSeen]):
    settings_model = ProgramSettings
    initial = Starting("not started yet")
    # Past `restart_after` it is degraded by its own rule.
    start_timeout = float("inf")
    action_timeout = 90.0

    def __init__(self, config: ProgramSettings) -> None:
        super().__init__(config)
        self._running: tuple[ProcessGroup, ProgramSettings] | None = None
        self._reader: asyncio.Task[None] | None = None
        self._error: str | None = None
        self._last_line = ""
        self._checked: tuple[float, str | None] | None = None
        self._started_at = self._passed_at = 0.0
        self._restarts = -1
        self._backoff = new_backoff()
        self._clock = asyncio.get_running_loop().time

    @property
    def observe_timeout(self) -> float:  # type: ignore[override]
        return self.config.check.timeout + 2

    async def observe(self) -> ProgramSeen:
        if not self._running:
            return ProgramSeen(False, self._error, self._backoff.ready(self._clock()))
        program, settings = self._running
        if program.ending or settings != self.config:
            ending = program.ending and self._with_last_line(f"it {program.ending}")
            return ProgramSeen(True, ending or self._error, False, is_outdated=True)
        checked = self._checked
        if not checked or checked[1] or self._clock() - checked[0] >= settings.check.interval:
            checked = self._checked = (self._clock(), await run_check(settings))
        if not checked[1]:
            self._passed_at, self._error = checked[0], None
        return ProgramSeen(
            is_running=True,
            error=self._error,
            may_start=False,
            failure=checked[1],
            has_passed=self._passed_at >= self._started_at,
            must_restart=self._clock() - max(self._passed_at, self._started_at)
            > settings.restart_after,
        )

    @staticmethod
    def decide(s: Snapshot[ProgramSettings, ProgramSeen]) -> Verdict:
        seen, name = s.seen, Path(s.config.command[0]).name
        if not seen.is_running or seen.is_outdated:
            do = Program.end if seen.is_running else Program.start if seen.may_start else None
            return (
                Degraded(f"{name}: {seen.error}", do)
                if seen.error
                else Starting(f"starting {name}", do)
            )
        if not seen.failure:
            return Running(f"{name} passes its check")
        if seen.has_passed or seen.must_restart:
            do = Program.end if seen.must_restart else None
            return Degraded(f"{name} fails its check: {seen.failure}", do)
        if seen.error:
            return Degraded(f"{name}: {seen.error}")
        return Starting(f"waiting for {name} to pass its check: {seen.failure}")

    def compare(self, seen: ProgramSeen) -> list[Comparison]:
        runs = seen.is_running and not seen.is_outdated
        return [
            expect("program", "running", runs, "not running"),
            expect("check", "passes", runs and not seen.failure, seen.failure or "not made"),
            Comparison("restarts", None, max(self._restarts, 0)),
        ]

    async def start(self) -> None:
        if self._running:
            return
        if self.config.check.url and not await run_check(self.config):
            self._error = "it is not started, because something else answers its check"
            self._backoff.fail(self._clock())
            return
        self._started_at, self._checked, self._last_line = self._clock(), None, ""
        try:
            program = start_program(self.config.command, self.config, subprocess.PIPE)
        except OSError as error:
            what = "its folder" if error.filename == self.config.folder else "its program"
            self._error = f"it cannot be started, because of {what}: {format_error(error)}"
            self._backoff.fail(self._clock())
            return
        self._running, self._restarts = (program, self.config), self._restarts + 1
        self._reader = asyncio.create_task(self._log_output(program))

    async def end(self) -> None:
        if not self._running:
            return
        program, settings = self._running
        if settings != self.config or self._clock() - self._started_at > _STABLE_AFTER:
            self._backoff.reset()
        why = program.ending or f"passed no check for {settings.restart_after:g} s"
        try:
            await program.end(_GRACE)
            if self._reader:
                await asyncio.wait([self._reader], timeout=0.2)
        finally:
            self._running = None
            if self._reader:
                self._reader.cancel()
        if settings == self.config:
            self._error = self._with_last_line(f"it {why}")
            self._backoff.fail(self._clock())

    async def close(self) -> None:
        await self.end()

    def _with_last_line(self, text: str) -> str:
        return f"{text}, after saying: {self._last_line}" if self._last_line else text

    async def _log_output(self, program: ProcessGroup) -> None:
        reader, name = asyncio.StreamReader(), Path(self.config.command[0]).name
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(reader), program.process.stdout
        )
        rest, second, logged = b"", 0, 0
        with contextlib.closing(pipe):
            while (data := await reader.read(1 << 16)) or rest:
                *ended, rest = (rest + (data or b"\n")).split(b"\n")
                rest, lines = rest[:_LONGEST_LINE], [line for line in ended if line.strip()]
                if second != int(self._clock()):
                    second, logged = int(self._clock()), 0
                for line in lines[: max(_LINES_A_SECOND - logged, 0)]:
                    log.info("%s: %s", name, _text(line))
                if logged <= _LINES_A_SECOND < logged + len(lines):
                    log.info("%s: the rest of this second's lines are left out", name)
                logged += len(lines)
                self._last_line = _text(lines[-1]) if lines else self._last_line
                # This slows down a program that prints more than a few MB a second.
                await asyncio.sleep(0.01)
        self.wake()


def _text(line: bytes) -> str:
    return sanitize(line[:_LONGEST_LINE].decode("utf-8", "replace").strip())
