"""Running a program so that neither it, nor its process group, outlives this process."""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

# A shell leads the process group, and kills it when the shell's input closes. That happens even if
# this process gets SIGKILL. The shell is also told the program's id, because some programs, such
# as `timeout`, make a group of their own.
_SCRIPT = "trap '' HUP INT TERM; echo; read p; read _; kill -s KILL -- ${p:+-$p $p} 0 2>&-"
_LEADER = ("/bin/sh", "-c", _SCRIPT)
_POLL_INTERVAL = 0.02


class ProcessGroup:
    """A program in a process group of its own. `options` are Popen's. Raises OSError."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        pipe = subprocess.PIPE
        self._leader = leader = subprocess.Popen(
            _LEADER, stdin=pipe, stdout=pipe, bufsize=0, process_group=0
        )
        assert leader.stdin
        assert leader.stdout
        self._groups = [leader.pid]
        # The program and its descendants inherit this pipe, so it closes when all have ended.
        self._exit_pipe, inherited = os.pipe()
        try:
            with leader.stdout:
                # Once the leader has printed its line, it ignores SIGTERM.
                leader.stdout.readline()
            options.setdefault("stdin", subprocess.DEVNULL)
            options["pass_fds"] = (inherited, *options.get("pass_fds", ()))
            self.process = subprocess.Popen(command, process_group=leader.pid, **options)
            self._groups.append(self.process.pid)
            leader.stdin.write(b"%d\n" % self.process.pid)
        except BaseException:
            self._kill_group()
            raise
        finally:
            os.close(inherited)

    @property
    def pid(self) -> int:
        return self.process.pid

    @property
    def ending(self) -> str | None:
        """How it has ended, in words, or None while it runs."""
        if (code := self.process.poll()) is None:
            return None
        if code >= 0:
            return f"exited with {code}"
        return f"was ended by signal {-code} ({(signal.strsignal(-code) or 'unknown').lower()})"

    async def wait(self) -> int:
        """Returns the exit code, or the negated number of the signal that ended it."""
        while (code := self.process.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_POLL_INTERVAL)
        return code

    async def end(self, grace: float = 0.0) -> None:
        """Ends the group: by SIGTERM, and after `grace` or when cancelled by SIGKILL."""
        try:
            if grace and self._leader.returncode is None:
                self._signal(signal.SIGTERM)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wait_for_all(), grace)
        finally:
            self.process.kill()
            self._kill_group()
        await self.wait()

    async def _wait_for_all(self) -> None:
        """A shell dies at once, and the program that it runs may need longer."""
        await self.wait()
        poll = select.poll()
        poll.register(self._exit_pipe)
        while not poll.poll(0):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_INTERVAL)

    def _signal(self, number: int) -> None:
        # Until the leader has been waited for, no other group can get its id.
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def _kill_group(self) -> None:
        assert self._leader.stdin
        if self._leader.returncode is None:
            self._signal(signal.SIGKILL)
            self._leader.stdin.close()
            self._leader.wait()
            os.close(self._exit_pipe)
