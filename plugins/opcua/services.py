"""The services that take many nodes at once, in calls of a size that the server accepts."""

import asyncio
import contextlib
import struct
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from typing import NamedTuple, TypeVar

from umhpy.plugin import DeviceError, LinkError
from umhpy.plugins.opcua import status, wire
from umhpy.plugins.opcua.session import OpcUaSession
from umhpy.plugins.opcua.slices import read_slice
from umhpy.plugins.opcua.standard import ObjectIds, ServerState, StatusCodes
from umhpy.plugins.opcua.status import BadStatus
from umhpy.plugins.opcua.wire import DataValue, Node, Reader, TooLarge

_T = TypeVar("_T")

# Node classes.
OBJECT, VARIABLE = 1, 2

SERVER_STATE = wire.node(ObjectIds.Server_ServerStatus_State)

# Small PLCs slow down on larger calls, whatever limit they state.
MOST_IN_A_CALL = 200
_LIMITS = {
    "Read": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    "Browse": ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
    "CreateMonitoredItems": (
        ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall
    ),
}
_SHARES_LIMIT = {"BrowseNext": "Browse", "DeleteMonitoredItems": "CreateMonitoredItems"}
_STATES = {state.value: state.name for state in ServerState}
# Where reading the server's state takes a call of its own, that is done at most this often.
_STATE_LASTS = 0.5
_REFERENCES_A_PAGE = 1000
# This limit protects against a server that returns continuation points for ever.
_MOST_PAGES = 10_000
_MOST_REFERENCES = 1_000_000


class NotRunning(DeviceError):
    """The server answers, but says that its values cannot be relied on."""


class Reference(NamedTuple):
    name: str
    name_namespace: int
    target: Node
    node_class: int
    kind: Node


class _Page(NamedTuple):
    code: int
    continuation: bytes
    references: list[Reference]


class SessionServices:
    def __init__(self, session: OpcUaSession) -> None:
        self.session = session
        #: The server's namespace URIs, by index.
        self.namespaces: list[str] = []
        self._sizes = dict.fromkeys(_LIMITS, MOST_IN_A_CALL)
        self._running_at = -_STATE_LASTS

    async def read_limits(self) -> None:
        limits = await self.read([wire.attribute(wire.node(node)) for node in _LIMITS.values()])
        for service, (limit, _, _) in zip(_LIMITS, limits, strict=True):
            if isinstance(limit, int) and limit > 0:
                self._sizes[service] = min(self._sizes[service], limit)

    async def read_namespaces(self) -> None:
        [(uris, code, _)] = await self.read(
            [wire.attribute(wire.node(ObjectIds.Server_NamespaceArray))]
        )
        if not isinstance(uris, list):
            raise DeviceError(f"the server does not list its namespaces ({status.name(code)})")
        if uris[: len(self.namespaces)] != self.namespaces:
            raise LinkError("the server has renumbered its namespaces")
        self.namespaces = uris

    async def identify_server(self) -> None:
        """Drops the subscriptions of a reactivated session if their ids may mean something else."""
        start_time = wire.attribute(wire.node(ObjectIds.Server_ServerStatus_StartTime))
        [(started, _, _)] = await self.read([start_time])
        state = self.session.state
        if started != state.started or self.namespaces[: len(state.namespaces)] != state.namespaces:
            state.streams.clear()
        state.started, state.namespaces = started, self.namespaces

    def check_state(self, data: DataValue) -> None:
        """Raises NotRunning if this value of ServerStatus.State is another than Running."""
        state = data[0]
        if isinstance(state, int) and state != ServerState.Running and not status.is_bad(data[1]):
            self._running_at = -_STATE_LASTS
            error = NotRunning(f"the server is in state {_STATES.get(state, state)}, not Running")
            for stream in self.session.state.streams.values():
                stream.is_resumable = False
                stream.inbox.clear()
                stream.end(error)
            raise error
        self._running_at = time.monotonic()

    async def check_running(self) -> None:
        await self.read_while_running([])

    async def read_while_running(
        self, attributes: Sequence[bytes], *, stamped: bool = False
    ) -> list[DataValue]:
        """Like `read`, but it also checks the server's state."""
        needs_own_call = len(attributes) % self._sizes["Read"] == 0
        if needs_own_call and time.monotonic() < self._running_at + _STATE_LASTS:
            return await self.read(attributes, stamped=stamped)
        values = await self.read([*attributes, wire.attribute(SERVER_STATE)], stamped=stamped)
        self.check_state(values.pop())
        return values

    async def read(self, attributes: Sequence[bytes], *, stamped: bool = False) -> list[DataValue]:
        options = wire.read_options(stamped=stamped)
        return await self.each("Read", options, attributes, Reader.data_value, _no_value)

    def read_slices(self, nodes: Sequence[Node]) -> AsyncGenerator[list[DataValue], None]:
        """The nodes' values, a few at a time, so that large ones need not be in memory together."""
        options, asked = wire.read_options(stamped=False), [wire.attribute(n) for n in nodes]
        return self._slices("Read", options, asked, Reader.data_value, _no_value)

    async def read_builtins(self, nodes: Sequence[Node]) -> list[int | None]:
        """The built-in type of each node's present value."""
        options, asked = wire.read_options(stamped=False), [wire.attribute(n) for n in nodes]
        return await self.each("Read", options, asked, Reader.value_builtin, lambda _: None)

    async def browse(
        self, nodes: Sequence[Node], kind: int, *, inverse: bool = False
    ) -> list[list[Reference] | int]:
        """Each node's references of this kind or a subtype, or the status that it gave."""
        # Any node class; of the fields, the reference's type and the target's class and name.
        how = wire.u32(inverse) + wire.node(kind) + struct.pack("<?II", True, 0, 0x0D)
        found: list[list[Reference] | int] = []
        # A call at a time, since the next may take the continuation points of the last.
        while batch := nodes[len(found) : len(found) + self._sizes["Browse"]]:
            found += await self._browse([node + how for node in batch])
        return found

    async def once(self, service: str, item: bytes, result: Callable[[Reader], _T]) -> _T:
        """One call with one item, which is never made again. Raises BadStatus."""
        reply = await self.session.ask(service, wire.array([item]))
        try:
            _check_count(service, reply, 1)
            return result(reply)
        except wire.MALFORMED:
            raise _malformed(service) from None

    async def each(
        self,
        service: str,
        options: bytes,
        items: Sequence[bytes],
        result: Callable[[Reader], _T],
        failed: Callable[[int], _T],
    ) -> list[_T]:
        """A result for each item. `failed` makes one of a status that was given to a call."""
        async with contextlib.aclosing(
            self._slices(service, options, items, result, failed)
        ) as slices:
            return [each async for results in slices for each in results]

    async def _slices(
        self,
        service: str,
        options: bytes,
        items: Sequence[bytes],
        result: Callable[[Reader], _T],
        failed: Callable[[int], _T],
    ) -> AsyncGenerator[list[_T], None]:
        limit = _SHARES_LIMIT.get(service, service)
        size, done = self._sizes[limit], 0
        while batch := items[done : done + size]:
            try:
                reply = await self.session.ask(service, options + wire.array(batch))
            except BadStatus as error:
                too_many = error.name == "BadTooManyOperations"
                full = error.name == "BadTooManyMonitoredItems"
                divisible = full or error.name in status.TOO_LARGE
                if len(batch) > 1 and (too_many or divisible):
                    size = len(batch) // 2
                    if too_many:
                        self._sizes[limit] = size
                elif divisible:
                    results = [failed(error.code)] * (len(items) - done if full else 1)
                    done += len(results)
                    yield results
                else:
                    raise DeviceError(f"the server refused {service}: {error}") from None
                continue
            end = done + len(batch)
            try:
                _check_count(service, reply, len(batch))
                while done < end:
                    results = await read_slice(reply, end - done, result)
                    done += len(results)
                    if done == end:
                        reply.end_results(len(batch))
                    yield results
                    if done < end:
                        await asyncio.sleep(0)
            except TooLarge:
                # The results after this one cannot be found in the reply, so they are asked again.
                done += 1
                yield [failed(StatusCodes.BadEncodingLimitsExceeded)]
            except wire.MALFORMED:
                raise _malformed(service) from None
            size = min(2 * size, self._sizes[limit])

    async def _browse(self, descriptions: list[bytes]) -> list[list[Reference] | int]:
        no_view = bytes(14)
        pages = await self._pages("Browse", no_view + wire.u32(_REFERENCES_A_PAGE), descriptions)
        for _ in range(_MOST_PAGES):
            if not (unfinished := [at for at, page in enumerate(pages) if page.continuation]):
                break
            points = [wire.blob(pages[at].continuation) for at in unfinished]
            following = await self._pages("BrowseNext", b"\0", points)
            for at, page in zip(unfinished, following, strict=True):
                pages[at].references.extend(page.references)
                pages[at] = page._replace(references=pages[at].references)
            if sum(len(page.references) for page in pages) > _MOST_REFERENCES:
                break
        if any(page.continuation for page in pages):
            raise LinkError("the server's list of a folder does not end; browse a smaller one")
        found: list[list[Reference] | int] = []
        for description, page in zip(descriptions, pages, strict=True):
            if not status.is_bad(page.code):
                found.append(page.references)
            elif len(pages) > 1 and "ContinuationPoint" in status.name(page.code):
                found += await self._browse([description])
            else:
                found.append(page.code)
        return found

    async def _pages(self, service: str, options: bytes, items: list[bytes]) -> list[_Page]:
        return await self.each(
            service, options, items, self._page, lambda code: _Page(code, b"", [])
        )

    def _page(self, reader: Reader) -> _Page:
        code, continuation = reader.u32(), reader.blob()
        references = reader.array(lambda: self._reference(reader))
        return _Page(code, continuation, [each for each in references if each])

    def _reference(self, reader: Reader) -> Reference | None:
        """None for a node on another server."""
        kind, _ = reader.node(), reader.u8()
        target, uri, server = reader.expanded_node()
        name_namespace, name = reader.qualified_name()
        reader.localized_text()
        node_class = reader.u32()
        reader.expanded_node()
        if server or (uri and uri not in self.namespaces):
            return None
        if uri:
            target = wire.node(wire.split(target)[1], self.namespaces.index(uri))
        return Reference(name, name_namespace, target, node_class, kind)


def _no_value(code: int) -> DataValue:
    return None, code, None


def _check_count(service: str, reply: Reader, count: int) -> None:
    if (given := reply.count()) != count:
        raise LinkError(f"the server gave {given} results for {count} nodes in {service}")


def _malformed(service: str) -> LinkError:
    return LinkError(f"the server's reply to {service} is malformed")
