"""Running a program so that neither it, nor its process group, outlives this process."""

import asyncio
import contextlib
import os
import select
import signal
import subprocess
from collections.abc import Sequence
from typing import Any

# It leads the process group, and ends it when its input closes, as even `kill -9` of us does.
# It is told the program's id, since some, such as `timeout`, make a group of their own.
_SCRIPT = "trap '' HUP INT TERM; echo; read p; read _; kill -s KILL -- ${p:+-$p $p} 0 2>&-"
_GUARD = ("/bin/sh", "-c", _SCRIPT)
_LOOK_EVERY = 0.02


class ProcessGroup:
    """A program in a process group of its own. `options` are Popen's. Raises OSError."""

    def __init__(self, command: Sequence[str], **options: Any) -> None:
        pipe = subprocess.PIPE
        self._guard = guard = subprocess.Popen(
            _GUARD, stdin=pipe, stdout=pipe, bufsize=0, process_group=0
        )
        assert guard.stdin
        assert guard.stdout
        self._groups = [guard.pid]
        # What the program starts inherits `held`, so its end tells when they have all gone.
        self._witness, held = os.pipe()
        try:
            with guard.stdout:
                # From here on, a signal to the group leaves the guard standing.
                guard.stdout.readline()
            options.setdefault("stdin", subprocess.DEVNULL)
            options["pass_fds"] = (held, *options.get("pass_fds", ()))
            self.process = subprocess.Popen(command, process_group=guard.pid, **options)
            self._groups.append(self.process.pid)
            guard.stdin.write(b"%d\n" % self.process.pid)
        except BaseException:
            self._dismiss_guard()
            raise
        finally:
            os.close(held)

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
        """The exit code; or the signal's number, negated."""
        while (code := self.process.poll()) is None:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY)
        return code

    async def end(self, grace: float = 0.0) -> None:
        """Ends the group: by SIGTERM, and after `grace` or when cancelled by SIGKILL."""
        try:
            if grace and self._guard.returncode is None:
                self._signal(signal.SIGTERM)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._wait_for_all(), grace)
        finally:
            self.process.kill()
            self._dismiss_guard()
        await self.wait()

    async def _wait_for_all(self) -> None:
        """A shell dies at once, and the program that it runs may need longer."""
        await self.wait()
        poll = select.poll()
        poll.register(self._witness)
        while not poll.poll(0):  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_EVERY)

    def _signal(self, number: int) -> None:
        # Until the guard has been waited for, no other group can get its id.
        for group in self._groups:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(group, number)

    def _dismiss_guard(self) -> None:
        assert self._guard.stdin
        if self._guard.returncode is None:
            self._signal(signal.SIGKILL)
            self._guard.stdin.close()
            self._guard.wait()
            os.close(self._witness)
