"""Records without `ack`. The PLC does not wait, so reading the fields never waits for the disk."""

import asyncio
import contextlib
import hashlib
from collections.abc import Callable, Mapping

from umhpy._config import tag_references
from umhpy._config.program import Program
from umhpy._config.specs import BridgeSpec
from umhpy._config.tag_references import TagReference
from umhpy._plugin.driver import Value
from umhpy._records.recorder import Recorder, Stalled
from umhpy._store.store import NotOnDisk
from umhpy._tags.registry import TagRegistry
from umhpy._tags.table import TagTable
from umhpy._writes.access import DeviceAccess

# On a disk that is slower than this, or fails, records go to the outputs all the same.
_MAX_DISK_WAIT = 1.0
# How often the fields are read while the trigger keeps moving on, before that is a problem.
_MAX_READS = 3


class UnacknowledgedRecorder(Recorder):
    # A bool's last good value, and how often it has risen since the last record.
    _level: bool | None = None
    _rises = 0
    # Whether the fields of the last rise could not be read.
    _has_failed = False

    def __init__(
        self,
        name: str,
        table: TagTable,
        registry: TagRegistry,
        access: DeviceAccess | None,
        program: Callable[[], Program | None],
    ) -> None:
        super().__init__(name, table, registry, access)
        self._program = program
        self._added = asyncio.Event()
        # The config for which the trigger's source was last compared with the stored one.
        self._compared_for: object = None

    async def run(self, wake: Callable[[], None]) -> None:
        async with asyncio.TaskGroup() as tasks:
            appending = tasks.create_task(self._append_when_on_disk())
            try:
                await super().run(wake)
            finally:
                appending.cancel()
                # At a stop, the store syncs what it has.
                if self.log.has_unlogged:
                    self.log.append_unlogged()

    async def _append_when_on_disk(self) -> None:
        while True:
            while self.log.has_unlogged:
                made = self.log.progress.made
                with contextlib.suppress(NotOnDisk, TimeoutError):
                    async with asyncio.timeout(_MAX_DISK_WAIT):
                        await self.log.sync_state()
                self.log.append_unlogged(made)
            await self._added.wait()
            self._added.clear()

    def _trigger_source(self) -> str:
        meanings = _meanings(self._trigger, self._registry.configured, self._program())
        return hashlib.blake2b(
            repr(sorted(map(repr, meanings))).encode(), digest_size=8
        ).hexdigest()

    def _follow_config(self) -> bool:
        """Forgets a trigger that has been edited, which may be in another bridge than this one.

        Returns whether the trigger's table gives the values that the present config means.
        """
        configured, bridge = self._registry.configured, self._trigger.bridge
        table = self._registry.bridges.get(bridge)
        if not table:
            return False
        if table.configured is not configured.get(bridge):
            # A changed bridge polls on with its old table while it waits for its turn.
            compared = self._trigger, configured, self._program()
            if _meanings(*compared, instead=table.configured) != _meanings(*compared):
                return False
        if configured is not self._compared_for:
            self._compared_for = configured
            if self._forget_other_trigger():
                self._level, self._rises, self._has_failed = None, 0, False
        return True

    def _on_trigger(self, value: Value | None) -> None:
        if isinstance(value, bool) and self._follow_config():
            self._note_level(value)
        self._changed.set()

    def _note_level(self, level: bool) -> None:
        before = self.log.progress.trigger if self._level is None else self._level
        self._rises += level and before is False
        self._level = level

    async def _step(self, trigger: bool | float) -> None:
        if not self._follow_config():
            return
        if isinstance(trigger, bool):
            await self._follow_bool(trigger)
        else:
            await self._follow_number(trigger)

    async def _follow_bool(self, trigger: bool) -> None:
        self._note_level(trigger)
        # The fields belong to the last rise at best. A pulse gets one attempt, as it is over.
        has_passed = self._has_failed and not trigger
        missed = self._rises if has_passed else self._rises - 1
        self._count_skipped(missed)
        self._rises -= max(missed, 0)
        self._has_failed = bool(self._rises)
        if self._rises:
            fields = await self.reader.complete(await self.reader.read_own())
            if self._rises > 1:
                # The next part came meanwhile, so the fields may be of either.
                self._has_failed = False
                return
            self._add(fields, True)
            self._rises, self._has_failed = 0, False
            self._added.set()
        self._set_trigger(bool(self._level))

    async def _follow_number(self, trigger: float) -> None:
        if trigger == self.log.progress.trigger:
            return
        is_own = self.reader.is_own(self._trigger)
        # A subscription may be behind the device, and so behind the last record.
        number = await self._read_trigger() if is_own else trigger
        for _ in range(_MAX_READS):
            last = self.log.progress.trigger
            if last is None or number == last or (number == 0 and not self._distance(last, 0)):
                self._set_trigger(number)
                return
            fields = await self.reader.complete(await self.reader.read_own())
            after = (
                await self._read_trigger()
                if is_own
                else self._checked(self.reader.present(self._trigger, self.settings.trigger))
            )
            if after == number:
                self._add(fields, number)
                self._added.set()
                return
            number = after
        raise Stalled("the trigger changes faster than the fields can be read")


def _meanings(
    trigger: TagReference,
    bridges: Mapping[str, BridgeSpec],
    program: Program | None,
    instead: BridgeSpec | None = None,
) -> list[object]:
    """What the trigger's values depend on. A counter goes on, whatever its input becomes.

    `instead` takes the place of the bridge of its name.
    """
    found: list[object] = [trigger]
    seen = set(waiting := [trigger])
    while waiting:
        bridge, name = waiting.pop()
        if not (spec := instead if instead and instead.name == bridge else bridges.get(bridge)):
            continue
        if not (formula := spec.computed.get(name)):
            found.append(tag_references.meaning(spec, name))
        elif formula.kind == "expr" and program:
            found.append("".join(formula.text.split()))
            used = {TagReference(*tag) for tag in program.inputs_of(bridge, name)}
            waiting += used - seen
            seen |= used
        else:
            found.append((name, formula.kind))
    return found
