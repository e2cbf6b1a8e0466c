"""The step that runs a program."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, BeforeValidator, Field

from umhpy._plans.agent.step_execution import StepExecution
from umhpy._plans.agent.workers import BACKGROUND_GRACE
from umhpy._plans.messages import GRACE
from umhpy._plans.output_buffer import MAX_LINE
from umhpy._plans.steps.base import BuiltinStep
from umhpy._plugin.step import StepFailed
from umhpy._util.errors import format_error
from umhpy._util.process_group import ProcessGroup
from umhpy._util.text import count

# What a program may print in a second. Of the rest, only the last lines are kept.
_LINES_A_SECOND, _BYTES_A_SECOND, _TAIL = 5000, 1 << 20, 20
# This is far more than is shown of a line, so that no secret is cut in two before it is masked.
_LONGEST = 8 * MAX_LINE
_CHUNK = 1 << 16
# A background program that fails at once fails its own step.
_STARTUP_CHECK = 0.2


def _arguments(command: object) -> object:
    if isinstance(command, str) and command.strip():
        return ("/bin/sh", "-ec", command)
    if not (isinstance(command, list) and command and all(isinstance(w, str) for w in command)):
        raise ValueError("must be a shell line, or a list of a program and its arguments")
    return command


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("cannot hold a NUL character")
    return text


_Text = Annotated[str, AfterValidator(_without_nul)]


class Exec(BuiltinStep):
    needs_exec: ClassVar[bool] = True
    shorthand: ClassVar[str] = "command"

    command: Annotated[tuple[_Text, ...], BeforeValidator(_arguments)]
    env: dict[Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")], _Text] = Field({})
    background: bool = False

    @property
    def default_timeout(self) -> float:
        return 600.0

    async def execute(self, execution: StepExecution) -> None:
        if not self.background:
            async with self._running(execution, GRACE) as program:
                await _succeeds(program)
            return

        async def stay() -> None:
            async with self._running(execution, BACKGROUND_GRACE) as program:
                await _succeeds(program)
                # It may have left children behind, as a daemon does.
                await asyncio.Event().wait()

        await asyncio.wait([await execution.start_background(stay)], timeout=_STARTUP_CHECK)

    @contextlib.asynccontextmanager
    async def _running(self, execution: StepExecution, grace: float) -> AsyncIterator[ProcessGroup]:
        # So that `umhpy` is found, also where its virtual environment is not activated.
        path = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
        environment = {**os.environ, "PATH": path, **self.env}
        source, sink = os.pipe()
        with contextlib.closing(_Reader(source, execution.log)):
            try:
                program = ProcessGroup(
                    self.command, cwd=execution.folder, env=environment, stdout=sink, stderr=sink
                )
            except OSError as error:
                raise StepFailed(f"cannot start the program: {format_error(error)}") from None
            finally:
                os.close(sink)
            try:
                yield program
            finally:
                await program.end(grace)


async def _succeeds(program: ProcessGroup) -> None:
    if await program.wait():
        raise StepFailed(f"the program {program.ending}")


class _Reader:
    """Turns a pipe into lines, at a bounded cost however fast they come."""

    def __init__(self, pipe: int, log: Callable[[str], None]) -> None:
        self._pipe, self._log, self._loop = pipe, log, asyncio.get_running_loop()
        self._partial = b""
        self._tail: list[bytes] = []
        self._lines = self._bytes = self._left_out = 0
        self._timer: asyncio.TimerHandle | None = None
        os.set_blocking(pipe, False)
        self._loop.add_reader(pipe, self._read)

    def close(self) -> None:
        # Bounded, as a program that has left its group may go on writing.
        for _ in range(32):
            if not self._read():
                break
        self._loop.remove_reader(self._pipe)
        os.close(self._pipe)
        self._next_second()
        if self._partial:
            self._show([self._partial])

    def _read(self) -> bool:
        try:
            data = os.read(self._pipe, _CHUNK)
        except BlockingIOError:
            return False
        if not data:
            self._loop.remove_reader(self._pipe)
            return False
        *lines, rest = (self._partial + data).split(b"\n")
        # A progress bar redraws one line without end.
        self._partial = rest[rest.rfind(b"\r", 0, -1) + 1 :][:_LONGEST]
        self._timer = self._timer or self._loop.call_later(1, self._next_second)
        room = max(_LINES_A_SECOND - self._lines, 0) if self._bytes < _BYTES_A_SECOND else 0
        self._lines += len(lines)
        self._bytes += len(data)
        self._show(lines[:room])
        held = self._tail + lines[room:]
        self._tail = held[-_TAIL:]
        self._left_out += len(held) - len(self._tail)
        return True

    def _next_second(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._left_out:
            self._log(f"[{count(self._left_out, 'line')} left out]")
        self._show(self._tail)
        self._timer, self._tail = None, []
        self._lines = self._bytes = self._left_out = 0

    def _show(self, lines: list[bytes]) -> None:
        for line in lines:
            self._log(line.decode(errors="replace"))
