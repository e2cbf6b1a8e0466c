"""The worker that keeps the gateway on the saved config."""

import asyncio
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from umhpy._config import last_good
from umhpy._config.files import Files, Stamp, stamp
from umhpy._config.load import load
from umhpy._config.problems import BadConfig
from umhpy._gateway.services import Services
from umhpy._isolation.handover import handing_over
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.verdict import Degraded, Running, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._util.errors import format_error

# Files that have changed are looked at again this much later, and read if they are the same.
_SETTLING = 0.3


@dataclass(frozen=True)
class ConfigSource:
    services: Services
    #: The files as they were read at start, and what was wrong with them.
    files: Files
    problem: str | None


class ConfigSeen(NamedTuple):
    #: The files differ from what was last read, and nobody is writing them now.
    needs_reading: bool
    problem: str | None
    needs_copy: bool
    copy_error: str | None
    data_dir_moved: bool


class ConfigWorker(BuiltinWorker[ConfigSource, ConfigSeen]):
    action_timeout = 300.0

    def __init__(self, config: ConfigSource) -> None:
        super().__init__(config)
        self._read = config.files.stamps
        self._seen: dict[Path, Stamp] = {}
        self._since = 0.0
        self._problem = config.problem
        self._uncopied = None if config.problem else config.files
        self._copy_error: str | None = None

    async def observe(self) -> ConfigSeen:
        services, now = self.config.services, asyncio.get_running_loop().time()
        before, self._seen = self._seen, {path: stamp(path) for path in self._read}
        if self._seen != before and self._seen != self._read:
            asyncio.get_running_loop().call_later(_SETTLING, self.wake)
        self._since = self._since if self._seen == before else now
        return ConfigSeen(
            needs_reading=self._seen != self._read and now - self._since >= _SETTLING / 2,
            problem=self._problem,
            needs_copy=self._uncopied is not None,
            copy_error=self._copy_error,
            data_dir_moved=services.config.data_dir != services.data_dir,
        )

    @staticmethod
    def decide(s: Snapshot[ConfigSource, ConfigSeen]) -> Verdict:
        seen = s.seen
        do = None
        if seen.needs_reading or seen.needs_copy:
            do = ConfigWorker.read if seen.needs_reading else ConfigWorker.keep_copy
        if seen.problem:
            return Degraded(f"{seen.problem} (the last good config keeps running)", do)
        if seen.copy_error:
            return Degraded(f"cannot keep a last good copy in data_dir: {seen.copy_error}", do)
        if seen.data_dir_moved:
            return Degraded("data_dir has changed, which takes a restart", do)
        return Running(f"running {s.config.files.main}", do)

    def compare(self, seen: ConfigSeen) -> list[Comparison]:
        return [
            Comparison("file", self.config.files.main, None),
            expect("running config", "as saved", not seen.problem, "the last good one"),
            expect("last good copy", "kept", not seen.copy_error, "not kept"),
            Comparison(
                "data_dir", self.config.services.config.data_dir, self.config.services.data_dir
            ),
        ]

    async def read(self) -> None:
        services, files = self.config.services, Files(self.config.files.main)
        try:
            # In a thread, because 100,000 tags take seconds.
            config = await asyncio.to_thread(load, files, services.plugins, services.config)
        except BadConfig as error:
            self._problem = error.summary
        else:
            if any(stamp(path) != then for path, then in files.stamps.items()):
                return
            async with handing_over(services.processes.values(), config.bridges):
                services.apply(config)
            self._problem, self._uncopied = None, files
        self._read = files.stamps

    async def keep_copy(self) -> None:
        try:
            if files := self._uncopied:
                await asyncio.to_thread(last_good.save, files, self.config.services.data_dir)
                files.contents.clear()
        except OSError as error:
            self._copy_error = format_error(error)
        else:
            self._uncopied = self._copy_error = None
