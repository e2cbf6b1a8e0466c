"""The live tags of every bridge, and their way into the store."""

from collections.abc import Mapping

from umhpy import _core
from umhpy._config.specs import BridgeSpec
from umhpy._store.layout import Column, Layout
from umhpy._store.store import Store
from umhpy._tags.table import LiveTags, compile_table
from umhpy._util.clock import wall_ms


class StoredTags(LiveTags):
    def __init__(self, source: BridgeSpec, catalog: "Catalog") -> None:
        self._catalog = catalog
        self._store: Store | None = catalog.store
        super().__init__(source)

    def _compile(self, spec: BridgeSpec) -> _core.Table:
        return compile_table(spec, self._catalog.lay_out(spec.name, spec) if self._store else 0)

    def _put(self, piece: bytes, values: int) -> None:
        if self._store:
            self.meter.total += values
            self._store.stage(self.spec.name, piece, values)

    def finish(self) -> None:
        if self._store:
            self._store.finish(self.spec.name)

    def retire(self) -> None:
        """From now on, results of this config are dropped."""
        self.finish()
        self._store, self.is_retired = None, True

    async def neighbours(self) -> set[str]:
        others = self._catalog.at(self.spec.base, but=self.spec.name)
        return {name for spec in others for name in spec.tags}


class Catalog:
    def __init__(self, store: Store) -> None:
        self.bridges: dict[str, StoredTags] = {}
        self.store = store
        self._located: dict[str, list[BridgeSpec]] = {}

    def use(self, specs: Mapping[str, BridgeSpec]) -> None:
        before, self.bridges, self._located = self.bridges, {}, {}
        for spec in specs.values():
            self._located.setdefault(spec.base, []).append(spec)
        for name, live in before.items():
            if live.source is specs.get(name):
                self.bridges[name] = live
            else:
                live.retire()
        # The store knows the bridges of the last run too, which may have been edited since.
        for name in self.store.layouts.keys() - specs.keys():
            self.lay_out(name, None)
        for name, spec in specs.items():
            if name not in self.bridges:
                self.bridges[name] = live = StoredTags(spec, self)
                live.meter = before[name].meter if name in before else live.meter
                if not spec.active:
                    live.fail("the bridge is stopped")
                elif (earlier := before.get(name)) and earlier.spec.active:
                    live.adopt(earlier.spec, earlier.table)
        self.bridges = {name: self.bridges[name] for name in specs}

    def announce(self, *, values: bool) -> None:
        for live in self.bridges.values():
            live.table.announce(wall_ms(), values)
            live.stage()
            live.finish()

    def at(self, base: str, *, but: str) -> list[BridgeSpec]:
        specs = (spec for spec in self._located.get(base, []) if spec.name != but)
        return [self.bridges[s.name].spec if s.name in self.bridges else s for s in specs]

    def lay_out(self, bridge: str, spec: BridgeSpec | None) -> int:
        """Stores the bridge's layout, if that has changed, and returns its id."""
        text = _layout_of(spec).dumps() if spec else None
        if bridge in self.store.layouts:
            layout_id, old_text = self.store.layouts[bridge]
            if text == old_text:
                return layout_id
            # The broker would else keep a removed tag's "good" for ever.
            old = Layout.loads(old_text)
            heirs = self.at(old.base, but=bridge) + (
                [spec] if spec and spec.base == old.base else []
            )
            removed = [
                index
                for index, column in enumerate(old.columns)
                if not any(column.name in heir.tags for heir in heirs)
            ]
            if removed:
                self.store.stage(bridge, _core.gone(layout_id, removed, wall_ms()), 0)
        self.store.use_layout(bridge, text)
        return self.store.layouts[bridge][0] if text else 0


def _layout_of(spec: BridgeSpec) -> Layout:
    columns = [
        Column(name, tag.contract or spec.contract, tag.unit, str(getattr(tag, "type", "") or ""))
        for name, tag in spec.tags.items()
    ]
    return Layout(spec.name, spec.base, columns)
