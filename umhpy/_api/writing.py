"""The routes that write, and those that show what has been written."""

import asyncio
import json
import re
import sqlite3

from umhpy._api.http import HttpError, Response, as_json
from umhpy._api.routing import Call, Route
from umhpy._plugin.names import MAX_LENGTH
from umhpy._writes.origin import Origin
from umhpy._writes.request import Payload

_NAME = re.compile(r"[\w-]+(?:\.[\w-]+)*", re.ASCII)
_STATUS = {
    "confirmed": 200,
    "acknowledged": 200,
    "rejected": 400,
    "expired": 409,
    "superseded": 409,
    "failed": 502,
    "unknown": 504,
}


async def _write(call: Call) -> Response:
    assert call.holder
    writes, request, origin = call.services.writes, call.request, Origin.http(call.holder.name)
    bridge, tag = call.parts["bridge"], call.parts.get("tag")
    # The tag's name goes into the topic of the result.
    if bridge not in writes.bridges or (
        tag and not (_NAME.fullmatch(tag) and len(tag) <= MAX_LENGTH)
    ):
        raise HttpError(404, "there is no such bridge or tag")
    body = request.body if request.method == "POST" else _clearing(request.body)
    is_known = not tag or writes.has_tag(bridge, tag)
    # A client that hangs up does not take its request back.
    result: Payload = await asyncio.shield(writes.submit(bridge, tag, body, origin))
    return as_json(result, _STATUS[result["result"]] if is_known else 404)


def _clearing(body: bytes) -> bytes:
    """A DELETE may carry an id and a timestamp."""
    try:
        return json.dumps(json.loads(body or b"{}") | {"clear": True}).encode()
    except (ValueError, TypeError, RecursionError):
        return body


async def _holds(call: Call) -> Response:
    return as_json({"holds": [hold._asdict() for hold in call.services.writes.held_values()]})


async def _audit(call: Call) -> Response:
    before, limit = call.number("before", 10**18), min(call.number("limit", 100), 1000)
    try:
        entries = call.services.writes.audit_log(call.request.query.get("bridge"), before, limit)
    except sqlite3.Error as error:
        raise HttpError(503, f"the journal cannot be read: {error}") from None
    return as_json({"writes": entries})


ROUTES = [
    Route("POST", "/api/v1/bridges/{bridge}/tags/{tag}/write", _write, "write"),
    Route("DELETE", "/api/v1/bridges/{bridge}/tags/{tag}/write", _write, "write"),
    Route("POST", "/api/v1/bridges/{bridge}/write", _write, "write"),
    Route("GET", "/api/v1/holds", _holds),
    Route("GET", "/api/v1/writes", _audit, options=("bridge", "before", "limit")),
]
