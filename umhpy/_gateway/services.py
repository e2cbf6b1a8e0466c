"""What the gateway's workers share, and the config that they run on."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from umhpy._config.editing.editor import Editor
from umhpy._config.specs import Config, OutputSpec
from umhpy._devices.link import Links
from umhpy._isolation.child_process import ChildProcess
from umhpy._plugin.registry import PluginRegistry
from umhpy._runtime.engine import Engine
from umhpy._runtime.poll_clock import PollClock
from umhpy._runtime.recent_logs import RecentLogs
from umhpy._store.cursors import Cursors
from umhpy._store.store import Store
from umhpy._tags.registry import TagRegistry
from umhpy._util import text
from umhpy._writes.service import WriteService

log = logging.getLogger("umhpy")

_T = TypeVar("_T")
_NAMED_IN_LOG = 10
_EDITOR_KEPT = 30.0


class Services:
    def __init__(self, main: Path, config: Config, plugins: PluginRegistry, engine: Engine) -> None:
        #: The config's main file.
        self.main = main
        self.config = config
        self.plugins = plugins
        self.engine = engine
        #: It stays as it is until the next start.
        self.data_dir = config.data_dir
        self.store = Store(config.data_dir)
        self.cursors = Cursors(self.store)
        self.tags = TagRegistry(self.store)
        self.writes = WriteService(config.data_dir, self.store)
        self.logs = RecentLogs()
        self.links = Links()
        self.processes: dict[str, ChildProcess] = {}
        self.poll_clock = PollClock()
        self._editing = ThreadPoolExecutor(1, "umhpy-editor")
        self._editor: Editor | None = None
        self._forgetting: asyncio.TimerHandle | None = None
        self._desire(config)

    def configured_outputs(self) -> dict[str, OutputSpec]:
        return self.config.outputs

    async def edit(self, work: Callable[[Editor], _T]) -> _T:
        """Runs `work` in a thread, one at a time. The config worker picks up what it saves."""

        def in_turn() -> _T:
            if not ((editor := self._editor) and editor.is_current(self.config)):
                editor = self._editor = Editor(self.main, self.plugins, self.config, self.data_dir)
            return work(editor)

        try:
            return await asyncio.wrap_future(self._editing.submit(in_turn))
        finally:
            # An open console asks every few seconds. Once it has gone, so can the files' contents.
            if self._forgetting:
                self._forgetting.cancel()
            loop = asyncio.get_running_loop()
            self._forgetting = loop.call_later(_EDITOR_KEPT, setattr, self, "_editor", None)

    def apply(self, config: Config) -> None:
        """Makes `config` the desired state. The workers converge on it."""
        # First, because a large config keeps the event loop busy for longer than a value may wait.
        self.store.commit()
        changed = self._desire(config)
        if changed:
            more = f" and {len(changed) - _NAMED_IN_LOG} more" * (len(changed) > _NAMED_IN_LOG)
            log.info("the config has changed: %s%s", ", ".join(changed[:_NAMED_IN_LOG]), more)
        self.engine.root.wake()

    def _desire(self, config: Config) -> list[str]:
        """Returns the paths whose desired state has changed."""
        tree, self.config = self.engine.tree, config
        text.register_secrets(config.secrets)
        self.processes = {
            name: self.processes.get(name) or ChildProcess(name, self.engine, self.data_dir)
            for name in config.processes
        }
        for host in self.processes.values():
            host.hide(config.secrets)
        version = tree.version
        tree.replace("desired", list(config.desired().items()))
        changed = [path for path, _ in tree.since("desired", version)[1]]
        fresh = set(changed)
        notes = (
            n
            for name, spec in config.bridges.items()
            if f"bridges/{name}" in fresh
            for n in spec.notes
        )
        for note in list(dict.fromkeys(notes))[:_NAMED_IN_LOG]:
            log.info("%s", note)
        if changed:
            # What waits for an entry whose plugin is broken is kept until that is mended.
            self.cursors.use([*config.outputs, *config.unusable_in("outputs")])
            self.tags.use(config.bridges)
            self.writes.retain(config.bridges, unusable=config.unusable_in("bridges"))
            for table in self.tags.bridges.values():
                self.writes.set_bridge(table)
            self.store.commit()
        return changed
