"""The gateway that an agent runs in."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from umhpy._config.editing.editor import CannotEdit, Editor, Saved
from umhpy._config.files import Files
from umhpy._config.load import load
from umhpy._config.problems import BadConfig, suggest
from umhpy._gateway.hub import Hub
from umhpy._plans import steps
from umhpy._plans.agent_service import Site
from umhpy._plans.gateway import Change, TagState
from umhpy._plans.messages import Unreachable
from umhpy._plans.record import Record
from umhpy._plans.state_file import Shelf
from umhpy._plugin.step import StepFailed
from umhpy._tags.table import unchecked_ms
from umhpy._writes.request import Origin, Refused
from umhpy._writes.writable_tag import Target

_T = TypeVar("_T")
_PAUSE = 0.3


def site_in(hub: Hub, record_file: str) -> Site:
    return Site(
        Shelf(hub.data_dir / record_file, Record),
        steps.kinds(hub.registry),
        hub.main.absolute().parent,
        Inside(hub),
        may_exec=lambda: hub.config.plans.exec,
        is_stopping=lambda: hub.desk.is_shut,
    )


class Inside:
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def health(self, path: str) -> tuple[str, str]:
        engine = self._hub.engine
        if not (node := engine.nodes.get(path)):
            raise Unreachable(f"there is no worker {path}")
        if node.valid_until < engine.now():
            return "unknown", "its last report has run out"
        return node.verdict.health, node.verdict.reason

    async def tag(self, bridge: str, tag: str) -> TagState:
        bridges = self._hub.catalog.bridges
        if not (live := bridges.get(bridge)):
            raise Unreachable(f"there is no bridge {bridge}; {suggest(bridge, bridges)}")
        if tag not in live.index_of:
            raise Unreachable(f"{bridge} has no tag {tag}")
        try:
            kind = Target(live.spec, tag).kind()
        except Refused:
            kind = None
        choices = list((live.spec.tags[tag].enum or {}).values())
        takes_text = bool(choices or (kind and kind.kind == "text"))
        table, index = live.table, live.index_of[tag]
        return TagState(*table.get(index), unchecked_ms(table, index), takes_text, choices)

    async def write(self, bridge: str, tag: str, request: dict[str, Any]) -> dict[str, Any]:
        body = json.dumps(request).encode()
        return await asyncio.shield(self._hub.desk.submit(bridge, tag, body, Origin(source="plan")))

    async def apply(
        self, file: str | None, text: str, note: Callable[[Change], Awaitable[None]]
    ) -> None:
        name = file or self._hub.main.name

        def look(editor: Editor) -> Change:
            newest = max((version.id for version in editor.versions.all()), default=0)
            return {"file": name, "before": editor.version(name), "newest": newest}

        await note(change := await self._edit(look))
        try:
            saved = await self._edit(lambda editor: editor.save(name, text, change["before"]))
        except StepFailed:
            await note(change | {"after": change["before"], "replaced": None})
            raise
        await note(change | {"after": saved.version, "replaced": saved.replaced})

    async def restore(self, change: Change) -> None:
        def undo(editor: Editor) -> None:
            file = change["file"]
            if "after" in change:
                editor.undo(Saved(file, change["after"], [], change["replaced"]))
            elif (now := editor.version(file)) != change["before"]:
                # The step was ended between its save and its note of that.
                later = [
                    v.id
                    for v in editor.versions.all()
                    if v.id > change["newest"] and v.file == file
                ]
                editor.undo(Saved(file, now, [], min(later, default=None)))

        await self._edit(undo)

    async def check_current(self) -> None:
        hub = self._hub
        try:
            saved = await asyncio.to_thread(load, Files(hub.main), hub.registry, hub.config)
        except BadConfig as error:
            raise StepFailed(error.summary) from None
        if saved.desired() != hub.config.desired():
            # A large config is too costly to read ten times a second.
            await asyncio.sleep(_PAUSE)
            raise Unreachable("the gateway has not taken up the saved config")
        # A worker that has been observed has also handed its children their new configs.
        nodes = (node for node in hub.engine.nodes.values() if node.verdict.health != "degraded")
        if hub.engine.root.seen is not hub.config or not all(node.has_observed for node in nodes):
            raise Unreachable("not all workers have been observed under the new config")

    async def _edit(self, work: Callable[[Editor], _T]) -> _T:
        try:
            return await self._hub.edit(work)
        except CannotEdit as error:
            raise StepFailed(str(error)) from None
        except BadConfig as error:
            raise StepFailed(error.summary) from None
