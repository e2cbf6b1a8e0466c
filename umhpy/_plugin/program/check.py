"""Starts a program, and runs its health check."""

import asyncio
import contextlib
import os
import subprocess
from urllib.parse import quote, urlsplit

from umhpy._plugin.program.settings import ProgramSettings
from umhpy._util.errors import format_error
from umhpy._util.process_group import ProcessGroup


def start_program(command: tuple[str, ...], settings: ProgramSettings, output: int) -> ProcessGroup:
    env = os.environ | settings.variables
    return ProcessGroup(
        command, cwd=settings.folder, env=env, stdout=output, stderr=subprocess.STDOUT
    )


async def run_check(settings: ProgramSettings) -> str | None:
    """Returns why the check has failed, or None if it has passed."""
    check = settings.check
    try:
        async with asyncio.timeout(check.timeout):
            if not check.command:
                return await _check_url(check.url or "")
            program = start_program(check.command, settings, subprocess.DEVNULL)
            try:
                return f"it {program.ending}" if await program.wait() else None
            finally:
                await program.end()
    except TimeoutError:
        return f"it takes longer than {check.timeout:g} s"
    except (OSError, ValueError) as error:
        return format_error(error)


async def _check_url(url: str) -> str | None:
    parts = urlsplit(url)
    reader, writer = await asyncio.open_connection(parts.hostname, parts.port or 80)
    with contextlib.closing(writer):
        if parts.scheme == "tcp":
            return None
        target = quote(parts.path or "/", "/%") + (
            f"?{quote(parts.query, '=&%+')}" if parts.query else ""
        )
        writer.write(f"GET {target} HTTP/1.0\r\nHost: {parts.netloc}\r\n\r\n".encode())
        status = (await reader.readline()).decode("latin-1").strip().partition(" ")[2]
        return None if status.startswith("2") else f"it answers {status[:50] or 'nothing'}"
