"""The worker that keeps the gateway on the saved config."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from umhpy._config import last_good
from umhpy._config.attempts import Attempts
from umhpy._config.editing.versions import Versions
from umhpy._config.files import Files, stamp
from umhpy._config.load import load
from umhpy._config.problems import BadConfig, Problem
from umhpy._config.specs import Config
from umhpy._gateway.first_config import SavedFiles
from umhpy._gateway.services import Services
from umhpy._isolation.hosted_bridge import paused
from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.verdict import Action, Degraded, Running, Starting, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._util.clock import wall_ms
from umhpy._util.errors import format_error
from umhpy._util.signal import Signal
from umhpy._util.text import count, register_secrets

log = logging.getLogger("umhpy")

_READ_RETRY_INTERVAL = 5.0
_SLOW_DISK = 5.0
_MAX_LOGGED = 10
# How often to look whether the workers have taken up a new config, and how many times at most.
_CHECK_INTERVAL, _MAX_CHECKS = 0.05, 200


@dataclass(frozen=True)
class ConfigSource:
    services: Services
    saved: SavedFiles
    attempts: Attempts


class ConfigSeen(NamedTuple):
    #: The files have changed or could not be read, and nobody is writing them now.
    needs_loading: bool
    needs_applying: bool
    #: The loaded config runs, and is not the last good copy yet.
    needs_copy: bool
    #: What is wrong with the saved files.
    problem: str | None
    copy_error: str | None
    data_dir_moved: bool
    disk_is_slow: bool
    warnings: list[Problem]


class ConfigWorker(BuiltinWorker[ConfigSource, ConfigSeen]):
    action_timeout = 300.0

    def __init__(self, config: ConfigSource) -> None:
        super().__init__(config)
        self._services, saved = config.services, config.saved
        self._loop = asyncio.get_running_loop()
        self._watch = self._services.configs.watch
        self._watch.follow("config", saved.files.stamps)
        self._problem = saved.problem
        self._retry_at = self._loop.time() + (
            math.inf if saved.retry_after is None else saved.retry_after
        )
        # The files of the loaded config, until they are saved as the last good copy.
        self._uncopied = None if saved.problem else saved.files
        self._copy_error: str | None = None
        self._checks_left = _MAX_CHECKS

    def signals(self) -> Iterable[Signal]:
        return [self._watch.edited]

    async def observe(self) -> ConfigSeen:
        configs, watch = self._services.configs, self._watch
        watch.refresh()
        is_retry_due = self._loop.time() >= self._retry_at and not watch.is_changing("config")
        needs_applying = configs.applied is not configs.loaded
        return ConfigSeen(
            needs_loading=is_retry_due or watch.is_edited("config"),
            needs_applying=needs_applying,
            needs_copy=bool(self._uncopied) and not needs_applying and self._is_taken_up(),
            problem=self._problem,
            copy_error=self._copy_error,
            data_dir_moved=configs.loaded.data_dir != self._services.data_dir,
            disk_is_slow=watch.waited > _SLOW_DISK,
            warnings=configs.loaded.warnings,
        )

    def _is_taken_up(self) -> bool:
        """Whether all workers run on the new config. Until then it may still kill the gateway."""
        if not self._checks_left or self._services.runs_its_config():
            return True
        self._checks_left -= 1
        self._loop.call_later(_CHECK_INTERVAL, self.wake)
        return False

    @staticmethod
    def decide(s: Snapshot[ConfigSource, ConfigSeen]) -> Verdict:
        seen = s.seen
        do: Action | None = None
        # Loading comes first, since a newer config may remove what keeps this one from applying.
        if seen.needs_loading:
            do = ConfigWorker.load
        elif seen.needs_applying:
            do = ConfigWorker.apply
        elif seen.needs_copy:
            do = ConfigWorker.save_copy
        if seen.needs_applying:
            return Starting("applying the config", do)
        if seen.problem:
            return Degraded(f"{seen.problem} (the last good config keeps running)", do)
        if seen.copy_error:
            return Degraded(f"cannot keep a last good copy in data_dir: {seen.copy_error}", do)
        if seen.data_dir_moved:
            return Degraded("data_dir has changed; restart the gateway to use the new one", do)
        if seen.disk_is_slow:
            return Degraded("the disk with the config does not answer, so edits are not seen", do)
        if seen.warnings:
            return Running(
                f"running with {count(len(seen.warnings), 'warning')}: {seen.warnings[0]}", do
            )
        return Running(f"running {s.config.saved.files.main}", do)

    def compare(self, seen: ConfigSeen) -> list[Comparison]:
        services = self._services
        running = "partly applied" if seen.needs_applying else "the last good one"
        return [
            Comparison("file", services.configs.main_file, None),
            expect(
                "running config", "as saved", not (seen.problem or seen.needs_applying), running
            ),
            expect("last good copy", "kept", not seen.copy_error, "not kept"),
            Comparison("data_dir", services.configs.loaded.data_dir, services.data_dir),
        ]

    async def load(self) -> None:
        """Reads and checks the saved files. A config that passes becomes the desired state."""
        files = Files(self._services.configs.main_file)
        try:
            # In a thread, because 100,000 tags take seconds.
            config = await asyncio.to_thread(self._load_blocking, files)
        except BadConfig as error:
            self._watch.follow("config", files.stamps)
            pause = _READ_RETRY_INTERVAL if files.may_be_readable_later else math.inf
            self._problem, self._retry_at = error.summary, self._loop.time() + pause
            return
        # Files that have changed during the load differ from these stamps, and are loaded again.
        self._watch.follow("config", files.stamps)
        self._retry_at = math.inf
        if config:
            self._problem, self._uncopied, self._checks_left = None, files, _MAX_CHECKS
            self._services.configs.loaded = config
            await self.apply()

    def _load_blocking(self, files: Files) -> Config | None:
        """Returns None if a file has changed while it was loaded."""
        services, attempts = self._services, self.config.attempts
        with contextlib.ExitStack() as unless_it_passes:
            unless_it_passes.callback(attempts.close)
            attempts.begin(files, services.data_dir)
            config = load(files, services.plugins, services.configs.loaded)
            if any(stamp(path) != before for path, before in files.stamps.items()):
                return None
            for prepare in services.configs.preparations:
                prepare(config)
            unless_it_passes.pop_all()
        return config

    async def apply(self) -> None:
        """Applies what concerns the whole gateway. Every step can be repeated after a failure."""
        services, config = self._services, self._services.configs.loaded
        register_secrets(config.secrets)
        # After `apply_config` a changed bridge cannot write until it has its new table.
        for name in config.bridges.keys() & services.tags.bridges.keys():
            await services.tags.prepare(config.bridges[name])
        processes = {name: services.process(name) for name in config.processes}
        for process in processes.values():
            process.register_secrets(config.secrets)
        # An entry whose plugin cannot be used keeps its backlog and its held values.
        services.cursors.use([*config.outputs, *config.unusable_in("outputs")])
        removed = [
            bridge
            for process in services.processes.values()
            for bridge in process.bridges.values()
            if bridge.name not in config.bridges
        ]
        if config.program:
            await services.compute.prepare(config)
        async with paused(removed):
            services.tags.retain(config.bridges)
            services.writes.apply_config(config.bridges, unusable=config.unusable_in("bridges"))
            has_state = any(key.startswith("compute/") for key in services.store.state)
            if config.program or services.tags.observer or has_state:
                services.compute.apply(config)
        if any(key.startswith("records/") for key in services.store.state):
            from umhpy._records.log import forget_others

            # The workers of the last config still run, so its entries stay until the next edit.
            forget_others(services.store, [config, services.config])
        services.store.commit()
        self._log_changes(config)
        services.processes.clear()
        services.processes.update(processes)
        services.configs.applied = config
        services.configs.changed.fire()

    async def save_copy(self) -> None:
        try:
            if files := self._uncopied:
                await asyncio.to_thread(self.config.attempts.close)
                await asyncio.to_thread(last_good.save, files, self._services.data_dir)
                await asyncio.to_thread(self._note_edits, files, wall_ms())
                files.contents.clear()
        except OSError as error:
            self._copy_error = format_error(error)
        else:
            self._uncopied = self._copy_error = None

    def _note_edits(self, files: Files, now_ms: int) -> None:
        versions, config = Versions(self._services.data_dir), self._services.configs.loaded
        try:
            versions.note_edits(files, config.secrets, now_ms)
            # The lists of a bridge whose plugin is broken have not been read.
            if not config.unusable:
                versions.remove_unused_uploads(files)
        except OSError as error:
            log.warning("cannot keep the history of the config: %s", format_error(error))

    def _log_changes(self, config: Config) -> None:
        tree = self._services.engine.tree
        version = tree.version
        tree.replace("desired", list(config.desired().items()))
        changed = dict(tree.since("desired", version)[1])
        specs = [spec for name, spec in config.bridges.items() if f"bridges/{name}" in changed]
        for warning in list(dict.fromkeys(w for s in specs for w in s.warnings))[:_MAX_LOGGED]:
            log.warning("%s", warning)
        for note in list(dict.fromkeys(n for spec in specs for n in spec.notes))[:_MAX_LOGGED]:
            log.info("%s", note)
        if changed and self._services.configs.applied:
            more = f" and {len(changed) - _MAX_LOGGED} more" if len(changed) > _MAX_LOGGED else ""
            log.info("the config has changed: %s%s", ", ".join([*changed][:_MAX_LOGGED]), more)
