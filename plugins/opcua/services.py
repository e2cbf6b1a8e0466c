"""The services that take many nodes at once, in calls of a size that the server accepts."""

import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from asyncua.ua.object_ids import ObjectIds

from umhpy.plugin import DeviceError, LinkError
from umhpy.plugins.opcua import status, wire
from umhpy.plugins.opcua.session import OpcUaSession
from umhpy.plugins.opcua.status import BadStatus
from umhpy.plugins.opcua.wire import DataValue, Node, Reader

_T = TypeVar("_T")

# Node classes.
OBJECT, VARIABLE = 1, 2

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
_TOO_LARGE = {"BadRequestTooLarge", "BadResponseTooLarge", "BadEncodingLimitsExceeded"}
_REFERENCES_A_PAGE = 1000
# This limit protects against a server that returns continuation points for ever.
_MOST_PAGES = 10_000
_MOST_REFERENCES = 1_000_000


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

    async def read(self, attributes: Sequence[bytes], *, stamped: bool = False) -> list[DataValue]:
        options = wire.read_options(stamped=stamped)
        return await self.each(
            "Read", options, attributes, Reader.data_value, lambda code: (None, code, None)
        )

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
        return _results(service, await self.session.ask(service, wire.array([item])), result, 1)[0]

    async def each(
        self,
        service: str,
        options: bytes,
        items: Sequence[bytes],
        result: Callable[[Reader], _T],
        failed: Callable[[int], _T],
    ) -> list[_T]:
        """A result for each item. `failed` makes one of a status that was given to a call."""
        limit = _SHARES_LIMIT.get(service, service)
        results: list[_T] = []
        size = self._sizes[limit]
        while batch := items[len(results) : len(results) + size]:
            try:
                reply = await self.session.ask(service, options + wire.array(batch))
            except BadStatus as error:
                too_many = error.name == "BadTooManyOperations"
                divisible = error.name in _TOO_LARGE or error.name == "BadTooManyMonitoredItems"
                if len(batch) > 1 and (too_many or divisible):
                    size = len(batch) // 2
                    if too_many:
                        self._sizes[limit] = size
                elif divisible:
                    full = error.name == "BadTooManyMonitoredItems"
                    results += [failed(error.code)] * (len(items) - len(results) if full else 1)
                else:
                    raise DeviceError(f"the server refused {service}: {error}") from None
            else:
                results += _results(service, reply, result, len(batch))
                size = min(2 * size, self._sizes[limit])
        return results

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


def _results(service: str, reply: Reader, result: Callable[[Reader], _T], count: int) -> list[_T]:
    try:
        results = reply.array(lambda: result(reply))
    except wire.MALFORMED:
        raise LinkError(f"the server's reply to {service} is malformed") from None
    if len(results) != count:
        raise LinkError(f"the server gave {len(results)} results for {count} nodes in {service}")
    return results
