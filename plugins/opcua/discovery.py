"""From configured tags to the scalar tags that the server has for them."""

import asyncio
import time
from collections.abc import Container, Mapping

from umhpy.plugin import TagError
from umhpy.plugins.opcua import nodes, status, wire, writable
from umhpy.plugins.opcua.address import NodeName
from umhpy.plugins.opcua.datatypes import Layouts
from umhpy.plugins.opcua.patterns import Patterns
from umhpy.plugins.opcua.scan import Scan, Search, Shape, Spot
from umhpy.plugins.opcua.services import Services
from umhpy.plugins.opcua.tag import Leaf, OpcUaTag, OpcUaTags
from umhpy.plugins.opcua.wire import Node

Leaves = dict[tuple[str, ...], Leaf]
Answer = Mapping[str, Leaves | TagError]

_TWINS = "two nodes of the server have this name; exclude it, and add each by its node id"
# While a tag fails the question comes every few seconds. The others are then looked at again only
# after this many times as long as they took.
_REST = 50
_LONGEST_REST = 30.0
_BETWEEN_PAUSES = 1000


class NodeDiscovery:
    def __init__(self, services: Services) -> None:
        #: The structures of all bridges on this session.
        self.layouts: Layouts = {}
        self._services = services
        self._shapes: dict[Node, Shape] = {}
        self._incomplete: list[tuple[Mapping[str, OpcUaTag], Answer, float]] = []
        # The node and built-in type that this session has found at each writable address.
        self._targets: dict[str, tuple[NodeName, int | None]] = {}

    async def discover(self, tags: OpcUaTags) -> Answer:
        began = time.monotonic()
        self._incomplete = [entry for entry in self._incomplete if entry[2] > began]
        await self._services.read_namespaces()
        typed = _in_writes(tags)
        for asked, earlier, _ in self._incomplete:
            if asked is tags.bridge:
                failed = [name for name in earlier if isinstance(earlier[name], TagError)]
                return {**earlier, **await self._look_up({n: tags[n] for n in failed}, typed)}
        answer = await self._look_up(tags, typed)
        if any(isinstance(each, TagError) for each in answer.values()):
            rest = min(_REST * (time.monotonic() - began), _LONGEST_REST)
            self._incomplete.append((tags.bridge, answer, began + rest))
        return answer

    async def confirm(self, leaf: Leaf) -> None:
        """Raises a TagError if the leaf is of an earlier session, and no longer true.

        After a new PLC program, the node id that a path once led to may be another variable's.
        """
        if leaf.address not in self._targets:
            answer = await self._look_up({"": leaf}, {""})
            if isinstance(answer[""], TagError):
                raise answer[""]
        if self._targets.get(leaf.address) != (leaf.node, leaf.builtin):
            raise TagError("it was not sent, as its node or type has just changed on the server")

    async def _look_up(self, tags: Mapping[str, OpcUaTag], typed: Container[str]) -> Answer:
        resolved = await nodes.resolve(self._services, {tag.address for tag in tags.values()})
        answer: dict[str, Leaves | TagError] = {}
        roots: dict[str, Spot] = {}
        for name, tag in tags.items():
            if isinstance(node := resolved[tag.address], TagError):
                answer[name] = node
            else:
                depth = tag.max_depth if tag.browse else 0
                patterns = Patterns(tag.include, tag.exclude)
                roots[name] = Spot(Search(depth, tag.max_tags, patterns), node)
        scan = Scan(self._services, self._shapes)
        await scan.run(list(roots.values()))
        self.layouts |= scan.types.layouts
        builtins = await self._builtins({n: root for n, root in roots.items() if n in typed})
        for done, (name, root) in enumerate(roots.items(), 1):
            tag = tags[name]
            answer[name] = _fault(tag, root) or await self._leaves(tag, root, builtins.get(name))
            if done % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        for name, found in answer.items():
            if not tags[name].write:
                continue
            if isinstance(found, TagError) or () not in found:
                self._targets.pop(tags[name].address, None)
            else:
                self._targets[tags[name].address] = found[()].node, found[()].builtin
        return answer

    async def _builtins(self, roots: Mapping[str, Spot]) -> dict[str, int | None]:
        """As declared; or that of the value, where the declaration allows several."""
        found = {n: root.data_type.builtin if root.data_type else None for n, root in roots.items()}
        unsure = [name for name in found if found[name] in (None, wire.VARIANT)]
        of_values = await self._services.read_builtins([roots[name].node for name in unsure])
        return found | dict(zip(unsure, of_values, strict=True))

    async def _leaves(self, tag: OpcUaTag, root: Spot, builtin: int | None) -> Leaves | TagError:
        namespaces = self._services.namespaces
        template = Leaf.model_construct(set(), **vars(tag))
        converted = tag.scale, tag.offset, tag.raw_range, tag.enum
        takes_enum = all(each is None for each in converted)
        leaves: Leaves = {}
        for done, spot in enumerate(root.all(), 1):
            node = nodes.name_of(spot.node, namespaces)
            type_node = spot.data_type_node
            # A folder that cannot be listed becomes a bad tag, so that it is not missed in silence.
            problem = None if spot.is_variable else spot.problem
            if tag.write and () not in spot.shape:
                problem = writable.NOT_SCALAR
            for member, enum in ({(): None} if problem else spot.shape).items():
                keys = {
                    "address": str(node) if spot.path else tag.address,
                    "unit": tag.unit if "unit" in tag.model_fields_set else spot.unit,
                    "enum": enum if takes_enum else tag.enum or None,
                    "node": node,
                    "data_type": type_node and nodes.name_of(type_node, namespaces),
                    "builtin": None if spot.path or member else builtin,
                    "member": member,
                    "problem": _TWINS if spot.is_twin else problem,
                }
                leaves[*spot.path, *member] = template.model_copy(update=keys)
            if done % _BETWEEN_PAUSES == 0:
                await asyncio.sleep(0)
        if leaves:
            return leaves
        if tag.include or tag.exclude:
            return TagError(
                "include and exclude leave nothing of it; `umhpy browse` lists the names"
            )
        return TagError("it is empty" if root.is_variable else "there is no variable below it")


def _in_writes(tags: OpcUaTags) -> set[str]:
    """The tags that are written, or read back in the place of one."""
    rules = {name: tag.write for name, tag in tags.items() if tag.write}
    witnesses = {id(tags.named(rule.verify_tag)) for rule in rules.values() if rule.verify_tag}
    return {name for name, tag in tags.items() if name in rules or id(tag) in witnesses}


def _fault(tag: OpcUaTag, root: Spot) -> TagError | None:
    if root.problem:
        return TagError(root.problem)
    if root.search.cut_short:
        return TagError(
            f"it holds more than max_tags ({tag.max_tags:,}) allows; raise that, or narrow it "
            "with exclude or max_depth"
        )
    if status.is_bad(root.code) and () in root.shape and not root.is_scalar:
        # Only its value can tell its members, and an error has it asked for again soon.
        return TagError(status.explained(root.code))
    return None
