"""Addresses as people write them: node ids and browse paths."""

import base64
import re
import uuid
from typing import NamedTuple
from urllib.parse import unquote

_NODE_ID = re.compile(r"(?:ns=(\d{1,5});|nsu=([^;]+);)?([isgb])=(.+)", re.DOTALL)
_STEP = re.compile(r"/(?:(\d{1,5}):)?((?:[^/&]|&.)+)", re.DOTALL)
_FORMS = (
    "must be a node id such as ns=2;s=Oven.Zone1 or nsu=urn:maker:plc;i=1001, "
    "or a browse path such as /Objects/Oven/Zone1"
)

Identifier = int | str | uuid.UUID | bytes


class NodeName(NamedTuple):
    """A node id whose namespace is an index, or a URI that each session looks up."""

    namespace: int | str
    identifier: Identifier

    def __str__(self) -> str:
        namespace, identifier = self
        if isinstance(namespace, str):
            prefix = f"nsu={namespace.replace('%', '%25').replace(';', '%3B')};"
        else:
            prefix = f"ns={namespace};" if namespace else ""
        if isinstance(identifier, bytes):
            return f"{prefix}b={base64.b64encode(identifier).decode()}"
        kind = "i" if isinstance(identifier, int) else "s" if isinstance(identifier, str) else "g"
        # Old servers send ids that are not UTF-8. They work, but cannot be printed as they are.
        return f"{prefix}{kind}={identifier}".encode(errors="replace").decode()


class PathElement(NamedTuple):
    name: str
    #: None matches the name in any namespace.
    namespace: int | None


BrowsePath = list[PathElement]


def parse(address: str) -> NodeName | BrowsePath:
    """Raises ValueError with what an address must look like."""
    if re.fullmatch(f"(?:{_STEP.pattern})+", address, re.DOTALL):
        return [
            PathElement(re.sub("&(.)", r"\1", name, flags=re.DOTALL), int(index) if index else None)
            for index, name in _STEP.findall(address)
        ]
    if not (found := _NODE_ID.fullmatch(address)):
        raise ValueError(_FORMS)
    index, uri, kind, text = found.groups()
    if int(index or 0) > 0xFFFF:
        raise ValueError("has a namespace index above 65535")
    return NodeName(unquote(uri) if uri else int(index or 0), _identifier(kind, text))


def _identifier(kind: str, text: str) -> Identifier:
    if kind == "s":
        return text
    if kind == "i":
        if not re.fullmatch("[0-9]{1,10}", text) or int(text) > 0xFFFFFFFF:
            raise ValueError("must have a number up to 4294967295 after i=; a name takes s=")
        return int(text)
    try:
        return uuid.UUID(text) if kind == "g" else base64.b64decode(text, validate=True)
    except ValueError:
        raise ValueError(
            f"must have {'a GUID' if kind == 'g' else 'base64'} after {kind}="
        ) from None
