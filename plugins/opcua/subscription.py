"""One subscription: it feeds the sink from each message, and raises when they stop coming."""

import asyncio
import time
from typing import NoReturn

from asyncua.ua.object_ids import ObjectIds

from umhpy.plugin import LinkError, Sink
from umhpy.plugins.opcua import publisher, status, wire
from umhpy.plugins.opcua.channel import GRACE
from umhpy.plugins.opcua.datatypes import Layouts
from umhpy.plugins.opcua.items import Items
from umhpy.plugins.opcua.publisher import Message, Publisher, Stream
from umhpy.plugins.opcua.services import SessionServices
from umhpy.plugins.opcua.status import BadStatus
from umhpy.plugins.opcua.tag import OpcUaTags
from umhpy.plugins.opcua.variables import Results, variables_of

_DATA_CHANGE = wire.node(ObjectIds.DataChangeNotification_Encoding_DefaultBinary)
_STATUS_CHANGE = wire.node(ObjectIds.StatusChangeNotification_Encoding_DefaultBinary)
_FASTEST_PUBLISHING, _SLOWEST_PUBLISHING = 0.05, 1.0
# With rarer keep-alives a dead subscription would look healthy for too long.
_SLOWEST_KEEP_ALIVE = 5.0
_LAST_SEQUENCE = 0xFFFFFFFF


class OpcUaSubscription:
    def __init__(
        self, services: SessionServices, layouts: Layouts, tags: OpcUaTags, sink: Sink
    ) -> None:
        self._services = services
        self._layouts = layouts
        self._tags = tags
        self._sink = sink

    async def run(self, source: Publisher) -> NoReturn:
        tags, sink = self._tags, self._sink
        modes = {name: tag.mode or tags.settings.mode for name, tag in tags.items()}
        polled = [name for name, mode in modes.items() if mode == "poll"]
        pushed = [name for name, mode in modes.items() if mode != "poll"]
        variables, failed = variables_of(tags, pushed, self._services.namespaces)
        why = ""
        if variables:
            fastest = min(variable.interval for variable in variables)
            interval = min(max(fastest, _FASTEST_PUBLISHING), _SLOWEST_PUBLISHING)
            try:
                async with source.subscribed(interval) as stream:
                    if stream.keep_alive <= _SLOWEST_KEEP_ALIVE:
                        items = Items(self._services, stream, tags, sink, variables, polled)
                        items.errors += failed
                        await self._follow(source, stream, items)
                    why = f" as the server's keep-alives are {stream.keep_alive:g} s apart"
            except BadStatus as error:
                why = f" as the server refuses a subscription with {error.name}"
        sink.poll(tags)
        sink.note(f"{len(tags):,} polled{why}")
        while True:
            await asyncio.Event().wait()

    async def _follow(self, source: Publisher, stream: Stream, items: Items) -> NoReturn:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(items.keep())
                await self._listen(source, stream, items)
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        raise AssertionError("listening ends only with an error")

    async def _listen(self, source: Publisher, stream: Stream, items: Items) -> None:
        expected: int | None = None
        recovered: set[int] = set()
        while True:
            message = await self._next(stream)
            if message.notifications and message.sequence in recovered:
                recovered.discard(message.sequence)
                continue
            expected = expected or message.sequence or 1
            while 0 < (message.sequence - expected) % _LAST_SEQUENCE < _LAST_SEQUENCE // 2:
                self._deliver(await self._recover(stream, expected), items)
                source.acknowledge(stream, expected)
                # The original may still be on its way.
                recovered = {expected, *sorted(recovered)[-100:]}
                expected = expected % _LAST_SEQUENCE + 1
            self._deliver(message, items)
            if message.notifications:
                source.acknowledge(stream, message.sequence)
                if message.sequence == expected:
                    expected = expected % _LAST_SEQUENCE + 1

    async def _next(self, stream: Stream) -> Message:
        limit = stream.keep_alive + self._tags.settings.timeout
        for wait in (limit, GRACE):
            try:
                async with asyncio.timeout(wait):
                    message = await stream.inbox.get()
            except TimeoutError:
                continue
            if isinstance(message, LinkError):
                raise message.with_traceback(None)
            return message
        raise LinkError(f"the subscription has sent neither data nor a keep-alive for {limit:g} s")

    async def _recover(self, stream: Stream, sequence: int) -> Message:
        request = wire.u32(stream.id) + wire.u32(sequence)
        try:
            reply = await self._services.session.ask("Republish", request)
            message = publisher.message(reply, more=True)
            if message.sequence == sequence and message.notifications:
                return message
        except (BadStatus, *wire.MALFORMED):
            pass
        self._sink.lost(1)
        # Any tag may have changed in it, and only a new subscription sends all values.
        raise LinkError("a message of the subscription was lost, and the server has no copy")

    def _deliver(self, message: Message, items: Items) -> None:
        results, items.errors, dropped = items.errors, [], 0
        try:
            for encoding, body in message.notifications:
                reader = wire.Reader(body)
                if encoding == _DATA_CHANGE:
                    dropped += self._changes(reader, items, results)
                elif encoding == _STATUS_CHANGE:
                    why = status.name(reader.u32())
                    raise LinkError(f"the server has ended the subscription ({why})")
        except wire.MALFORMED:
            raise LinkError("the server sent a malformed notification") from None
        if not message.more:
            items.audit.caught_up_at = time.monotonic()
        self._sink.lost(dropped)
        self._sink.put(results)

    def _changes(self, reader: wire.Reader, items: Items, results: Results) -> int:
        """Returns how often the server says that its queue has overflowed."""
        variables, reported, layouts = items.variables, items.audit.reported, self._layouts
        stamped, dropped = self._tags.settings.timestamps == "source", 0
        for _ in range(reader.i32()):
            handle, data = reader.u32(), reader.data_value()
            variables[handle].give(data, layouts, stamped, results)
            reported[handle] = data
            if code := data[1]:
                dropped += status.overflowed(code)
                if status.name(code) == "BadNodeIdUnknown":
                    items.vanished(handle)
        return dropped
