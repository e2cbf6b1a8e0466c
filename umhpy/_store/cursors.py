"""How far each output has come."""

from collections.abc import Collection, ItemsView

from umhpy._store.store import Store

_DONE, _HELD = "cursor/", "held/"


class Cursor:
    def __init__(self, store: Store, name: str) -> None:
        self._store = store
        self._name = name
        #: All messages up to this row are acknowledged, except those of `blocked_topics`.
        self.done: int = store.notes[_DONE + name]
        #: Topics that the broker refuses, each with the first row that it still needs.
        self.blocked_topics: dict[str, int] = store.notes.get(_HELD + name, {})

    def advance(self, row: int) -> None:
        self.done = row
        self._store.note(_DONE + self._name, row)

    def save_blocked_topics(self) -> None:
        self._store.note(_HELD + self._name, self.blocked_topics or None)

    @property
    def delivered(self) -> int:
        """The last row of which this output needs nothing more."""
        return min(self.done, min(self.blocked_topics.values(), default=self.done + 1) - 1)


class Cursors:
    """The cursors of the outputs in the config.

    The cursor of a removed output holds no data back, but stays for as long as its data does,
    in case the output returns.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._active: dict[str, Cursor] = {}

    def __getitem__(self, name: str) -> Cursor:
        return self._active[name]

    def items(self) -> ItemsView[str, Cursor]:
        return self._active.items()

    def use(self, names: Collection[str]) -> None:
        store = self._store
        # A new output starts now, unless another goes in the same change: then it is a rename.
        gone = [Cursor(store, name) for name in store.notes.get("outputs", []) if name not in names]
        start = min([store.last_row, *(cursor.delivered for cursor in gone)])
        for name in names:
            if _DONE + name not in store.notes:
                store.note(_DONE + name, start)
        self._active = {name: self._active.get(name) or Cursor(store, name) for name in names}
        store.note("outputs", list(names))

    @property
    def delivered(self) -> int:
        """The last row that no output needs."""
        return min((c.delivered for c in self._active.values()), default=self._store.last_row)

    def forget_before(self, row: int) -> None:
        for key, done in list(self._store.notes.items()):
            name = key.removeprefix(_DONE)
            if name != key and name not in self._active and done < row:
                for stale in (key, _HELD + name, f"status/{name}"):
                    self._store.note(stale, None)
