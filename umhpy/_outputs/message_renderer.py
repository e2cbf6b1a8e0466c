"""Reading rows as messages."""

import re
import zlib
from collections.abc import Sequence
from functools import lru_cache

from umhpy._config.specs import topic_of
from umhpy._core import Messages, Renderer
from umhpy._store.layout import Layout
from umhpy._store.store import LogRow, Store

# A part is the unit of progress: small enough for a slow line, large enough to be cheap.
_PART_MESSAGES = 256
_PART_BYTES = 64 << 10
_WILDCARDS = {"+": "[^/]+", "*": "[^/]*", "/#": "(?:/.*)?", "#": ".*"}
# No topic holds it.
_MARK = "\0"

#: A bridge and a unit.
Label = tuple[str, str]


class DamagedRow(Exception):
    pass


def any_of(patterns: Sequence[str]) -> re.Pattern[str]:
    as_regex = (re.sub(r"/?#|\+|\*+", lambda m: _WILDCARDS.get(m[0], "[^/]*"), p) for p in patterns)
    return re.compile("|".join(as_regex))


@lru_cache(maxsize=4096)
def _label(bridge: str, unit: str) -> Label:
    """From the first levels of a label's topic. The second may be `_quality` or `_batch`."""
    if not bridge.startswith(_MARK):
        return "", ""
    return bridge[1:], "" if unit.startswith("_") else bytes.fromhex(unit).decode()


class MessageRenderer:
    def __init__(
        self,
        store: Store,
        *,
        output: str | None = None,
        labelled: bool = False,
        batched: bool = False,
        retain: bool = False,
        include: Sequence[str] = (),
        exclude: Sequence[str] = (),
    ) -> None:
        self._store = store
        self._renderer = Renderer(batched, retain, output)
        # It makes the same messages on other topics, which spell out the bridge and the unit. So
        # labels are right also in a row that holds a tag under two layouts.
        self._labeller = Renderer(batched, retain, output) if labelled else None
        self._include = any_of(include or ["#"])
        self._exclude = any_of(exclude)

    def parts(self, row: LogRow) -> list[Messages]:
        """The row's messages in order. Raises DamagedRow rather than give a wrong value."""
        if not isinstance(row.data, bytes) or zlib.crc32(row.data) != row.crc:
            raise DamagedRow
        # Months of config changes would else pile up layouts that no row has any more.
        if len(self._renderer) > 2 * len(self._store.layouts) + 8:
            self._renderer.clear()
            if self._labeller is not None:
                self._labeller.clear()
        try:
            while True:
                parts, unknown = self._renderer.render(row.data, _PART_MESSAGES, _PART_BYTES)
                if not unknown:
                    return parts
                for layout in set(unknown):
                    self._learn(layout, Layout.loads(self._store.layout_text(layout) or ""))
        except (ValueError, KeyError, TypeError):
            raise DamagedRow from None

    def labels(self, row: LogRow) -> list[Label]:
        """A label for each message that `parts` has just given; none unless it is `labelled`."""
        if self._labeller is None:
            return []
        parts, _ = self._labeller.render(row.data, _PART_MESSAGES, _PART_BYTES)
        levels = (f"{topic}/".split("/", 2) for part in parts for topic, _, _ in part)
        return [_label(first, second) for first, second, *_ in levels]

    def _learn(self, layout_id: int, layout: Layout) -> None:
        tags = [
            (name, contract) if self._wanted(topic_of(layout.base, contract, name)) else None
            for name, contract, *_ in layout.columns
        ]
        self._renderer.add(layout_id, layout.base, layout.bridge, tags)
        if self._labeller is not None:
            units = [
                tag and (column.name, column.unit.encode(errors="replace").hex())
                for tag, column in zip(tags, layout.columns, strict=True)
            ]
            self._labeller.add(layout_id, _MARK + layout.bridge, layout.bridge, units)

    def _wanted(self, topic: str) -> bool:
        return bool(self._include.fullmatch(topic)) and not self._exclude.fullmatch(topic)
