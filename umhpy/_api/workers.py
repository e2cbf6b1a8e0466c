"""The routes that show the workers."""

import asyncio
import json
from collections.abc import AsyncGenerator
from dataclasses import asdict

from umhpy._api.http import STREAMS, HttpError, Response, as_json, in_pieces
from umhpy._api.routing import Call, Route
from umhpy._runtime.details import worker_details, worker_meter
from umhpy._runtime.engine import Engine
from umhpy._util.clock import wall_ms

# A line vouches this long for all reports but the few that it lists. Most have 4 s or more left.
_VALID_FOR = 3.5
# Changes that come within this time share a line.
_GATHER = 0.1


async def _workers(call: Call) -> Response:
    nodes = call.services.engine.nodes
    reports = (asdict(nodes[path].report()) for path in list(nodes) if path in nodes)
    return Response(in_pieces("workers", reports, {"now_ms": wall_ms()}))


async def _worker(call: Call) -> Response:
    path = call.parts["path"]
    if not (node := call.services.engine.nodes.get(path)):
        raise HttpError(404, "there is no such worker")
    report, meter = node.report(), worker_meter(node)
    about = {
        "now_ms": wall_ms(),
        "worker": asdict(report),
        "failures": node.reporter.failures,
        "meter": meter and asdict(meter),
        "logs": call.services.logs.lines(path if node.parent else None),
    }
    return as_json(about | await worker_details(node))


async def _changes(call: Call) -> Response:
    lines = _lines(call.services.engine)
    return Response(lines, content_type="application/x-ndjson", quota=STREAMS)


async def _lines(engine: Engine) -> AsyncGenerator[bytes, None]:
    """Nothing queues for a slow reader: its next line has all that has changed meanwhile."""
    news, version = asyncio.Event(), 0
    with engine.changed.calling(news.set), engine.ticked.calling(news.set):
        while True:
            news.clear()
            (whole, changes), version = engine.tree.since("reported", version), engine.tree.version
            rest = {
                "now_ms": wall_ms(),
                "whole": whole,
                "removed": [path for path, report in changes if not report],
                "valid_for_ms": round(_VALID_FOR * 1000),
                "expiring": {
                    path: round((until - engine.now()) * 1000)
                    for path, until in engine.expiring(_VALID_FOR).items()
                },
            }
            reports = ", ".join(report for _, report in changes if report)
            yield f'{{"workers": [{reports}], {json.dumps(rest)[1:]}\n'.encode()
            await asyncio.sleep(_GATHER)
            await news.wait()


ROUTES = [
    Route("GET", "/api/v1/workers", _workers),
    Route("GET", "/api/v1/workers/{path}", _worker),
    Route("GET", "/api/v1/changes", _changes),
]
