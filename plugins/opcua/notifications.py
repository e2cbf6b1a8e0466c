"""From a subscription's messages to the sink: decoded in slices, and confirmed when current."""

import asyncio
from collections import Counter, deque
from collections.abc import Callable
from typing import NoReturn

from umhpy.plugin import LinkError, Reading, Sink
from umhpy.plugins.opcua import status, wire
from umhpy.plugins.opcua.item import Item
from umhpy.plugins.opcua.items import STATE_HANDLE, Items
from umhpy.plugins.opcua.layouts import Layouts
from umhpy.plugins.opcua.slices import read_slice
from umhpy.plugins.opcua.standard import ObjectIds
from umhpy.plugins.opcua.stream import Message
from umhpy.plugins.opcua.variables import Results
from umhpy.plugins.opcua.wire import Change, DataValue, Oversized, Packed, Reader, TooLarge

_DATA_CHANGE = wire.node(ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
_STATUS_CHANGE = wire.node(ObjectIds.StatusChangeNotification_Encoding_DefaultBinary)
_EVENTS = wire.node(ObjectIds.EventNotificationList_Encoding_DefaultBinary)
_SCALARS = {int, float, bool, str}
_RETYPED = "the server says that its type has changed, so that is being read again"
# How many values of an item wait for its type: scalars, and arrays or structures.
_MOST_HELD, _MOST_HELD_LARGE = 1000, 10


class Notifications:
    """Cancelling a call loses no value, so the next call of `subscribe` can go on."""

    def __init__(self, items: Items) -> None:
        #: The items that the server reports though nobody knows their ids to delete them.
        self.orphans: set[int] = set()
        #: Whether a queue of one value has reported a change across an outage, which may hide more.
        self.may_have_skipped = False
        self._items = items
        # What is left of the current message: its parts, and the changes of the part being read.
        self._parts = deque[Packed]()
        self._reader, self._count, self._unread = Reader(b""), 0, 0
        self._dropped = 0
        self._needs_refresh = False
        # What the next `send` gives to the sink, ahead of the items that are ready.
        self._results: Results = []
        # For a new call of `subscribe`: the last values, which its sink has not had.
        self._unsent: list[tuple[Item, DataValue]] = []
        # After an outage: how many values the server had queued, by handle.
        self._queued: Counter[int] | None = None
        self._has_held = asyncio.Event()

    def start(self, errors: Results, retyped: list[Item], *, after_outage: bool) -> None:
        """Begins a call of `subscribe`, whose sink must get a result for every tag."""
        items = self._items
        self._results = errors
        self._unsent = [(i, i.reported) for i in items.by_handle.values() if i.reported]
        self._queued = Counter() if after_outage else self._queued
        for item in retyped:
            # What the values from before the last change meant can no longer be read.
            held = item.held or deque()
            item.held = deque(each for each in held if each[0] == item.version)
            self._dropped += len(held) - len(item.held)
        for item in items.by_handle.values():
            if item.held is not None:
                items.fail(item, _RETYPED)
                self._has_held.set()

    def add(self, message: Message) -> None:
        self._parts.extend(message.notifications)

    def lose(self, messages: int) -> None:
        self._dropped += messages
        self._needs_refresh = True
        self._items.forget_values()

    async def decode(
        self, sink: Sink, check_state: Callable[[DataValue], None], *, stamped: bool, is_queue: bool
    ) -> bool:
        """Takes the next slice of the message. Returns whether there is more of it.

        `send` must follow without a pause.
        `is_queue` says that the message comes straight from the queues of the server's items.
        """
        try:
            while self._parts and not self._unread:
                self._open(self._parts.popleft())
            if self._unread:
                reader = self._reader
                changes = reader.changes(self._unread) or await read_slice(reader, 1, Reader.change)
                self._unread -= len(changes)
                if not self._unread:
                    reader.end_results(self._count)
                if is_queue and self._queued is not None:
                    self._queued.update(handle for handle, _ in changes)
                self._accept(changes, check_state, stamped=stamped, is_open=not sink.is_closed)
        except TooLarge:
            # Its end cannot be found, so the changes after it are lost.
            if item := self._items.by_handle.get(self._reader.u32()):
                self._items.refuse(item, str(Oversized()))
            if self._unread > 1:
                self.lose(self._unread - 1)
            self._unread = 0
        except wire.MALFORMED:
            raise LinkError("the server sent a malformed notification") from None
        if not self._unread:
            self._reader = Reader(b"")
        return bool(self._unread or self._parts)

    def catch_up(self) -> None:
        """The server has nothing more waiting, so an item that has not reported is unchanged."""
        items = self._items
        if self._unsent:
            items.ready.extend(
                (item, data)
                for item, data in self._unsent
                if item.reported is data and item.held is None
            )
            self._unsent = []
        if self._needs_refresh:
            self._needs_refresh = False
            items.refresh()
        if self._queued is not None:
            self._count_full_queues(self._queued)
            self._queued = None
            items.outdated.clear()

    async def send(self, sink: Sink, layouts: Layouts, *, stamped: bool, is_current: bool) -> None:
        """Gives the sink all that is ready. It counts as a keep-alive, so it needs a message."""
        ready = self._items.ready
        while True:
            if sink.is_closed:
                # The values wait for the call that takes this one's place.
                await asyncio.Event().wait()
            results, self._results, steps, is_large = self._results, [], 0, False
            try:
                while ready and steps < wire.SLICE and len(results) < 2 * wire.SLICE:
                    item, data = ready[0]
                    steps += item.variable.give(data, layouts, stamped, results)
                    ready.popleft()
            except TooLarge:
                is_large = True
            sink.lost(self._dropped)
            self._dropped = 0
            if is_current and not ready and self._items.are_all_reported():
                sink.put(results)
            else:
                sink.put_unconfirmed(results)
            if not ready:
                return
            if is_large:
                item, (value, code, time_ms) = ready[0]
                ready[0] = item, (await item.variable.split_large(value, layouts), code, time_ms)
            else:
                await asyncio.sleep(0)

    async def release_held(self, sink: Sink, forget_types: Callable[[], None]) -> NoReturn:
        """Has the types read again whenever values are held, and then passes those on."""
        items = self._items
        while True:
            await self._has_held.wait()
            self._has_held.clear()
            versions = {i: i.version for i in items.by_handle.values() if i.held is not None}
            forget_types()
            await sink.rescan()
            for item, version in versions.items():
                held = item.held or deque()
                while held and held[0][0] <= version:
                    items.ready.append((item, held.popleft()[1]))
                if held:
                    items.fail(item, _RETYPED)
                else:
                    item.held = None

    def _open(self, part: Packed) -> None:
        reader = Reader(part.body)
        if part.encoding == _DATA_CHANGE:
            self._reader, self._count = reader, reader.count()
            self._unread = self._count
            if not self._count:
                reader.end_results(0)
        elif part.encoding == _STATUS_CHANGE:
            why = status.name(reader.u32())
            raise LinkError(f"the server has ended the subscription ({why})")
        elif part.encoding != _EVENTS:
            # It cannot be decoded, and may have held changes.
            self.lose(1)

    def _accept(
        self,
        changes: list[Change],
        check_state: Callable[[DataValue], None],
        *,
        stamped: bool,
        is_open: bool,
    ) -> None:
        items = self._items
        by_handle, ready, results, new = items.by_handle, items.ready, self._results, object.__new__
        for handle, data in changes:
            if (item := by_handle.get(handle)) is None:
                self._accept_other(handle, data, check_state)
                continue
            item.reported = data
            value, code, time_ms = data
            if code:
                self._note_status(item, code)
            if item.held is None:
                # Nearly every change is a good scalar for one tag. If the sink is about to take it,
                # and it overtakes no other, it need not wait in `ready`.
                name = item.variable.only_tag
                if name and is_open and not ready and not code and type(value) in _SCALARS:
                    # This takes less than half as long as a call of the class.
                    reading = new(Reading)
                    reading.value, reading.uncertain = value, None
                    reading.timestamp_ms = time_ms if stamped else None
                    results.append((name, reading))
                else:
                    ready.append((item, data))
            else:
                item.held.append((item.version, data))
                most = _MOST_HELD_LARGE if isinstance(value, list | Packed) else _MOST_HELD
                if len(item.held) > most:
                    item.held.popleft()
                    self._dropped += 1

    def _accept_other(
        self, handle: int, data: DataValue, check_state: Callable[[DataValue], None]
    ) -> None:
        """The handle is of no tag's item. Those of deleted items are ignored."""
        if handle == STATE_HANDLE:
            check_state(data)
        elif handle in self._items.outdated:
            self._dropped += 1
        elif handle in self._items.unanswered:
            self.orphans.add(handle)

    def _note_status(self, item: Item, code: int) -> None:
        if status.overflowed(code):
            self._dropped += 1
            if self._queued:
                self._queued.pop(item.handle, None)
        if status.name(code) == "BadNodeIdUnknown":
            self._items.vanished(item)
        if code & status.TYPE_CHANGED:
            item.version += 1
            self._has_held.set()
            if item.held is None:
                item.held = deque()
                self._items.fail(item, _RETYPED)

    def _count_full_queues(self, queued: Counter[int]) -> None:
        """Not every server marks an overflow, and none does so for a queue of one."""
        for handle, count in queued.items():
            item = self._items.by_handle.get(handle)
            if item and item.granted and count >= item.granted.queue:
                if item.granted.queue > 1:
                    self._dropped += 1
                else:
                    self.may_have_skipped = True
