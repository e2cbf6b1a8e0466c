"""The routes that show the workers."""

import asyncio
import json
from collections.abc import AsyncGenerator
from typing import Annotated

from pydantic import Field
from typing_extensions import TypedDict

from umhpy._api.http import HttpError, Json, JsonLines, StreamedList, encode_in_slices, in_slices
from umhpy._api.route import RouteGroup
from umhpy._gateway.services import Services
from umhpy._runtime.details import worker_details, worker_meter
from umhpy._runtime.engine import Engine
from umhpy._runtime.events import ActionEvent, StateEvent
from umhpy._runtime.meter import Meter
from umhpy._runtime.report import Report
from umhpy._runtime.verdict import Health
from umhpy._util.clock import wall_ms

# Most reports are valid for another 4 s or more, so a line has to list only a few exceptions.
_VALID_SECONDS = 3.5
# Changes that follow each other within this many seconds share a line.
_LINE_INTERVAL = 0.1

routes = RouteGroup()


class WorkerList(TypedDict):
    workers: StreamedList[Report]
    now_ms: int


@routes.add("GET", "/api/v1/workers")
async def list_workers(services: Services) -> Json[WorkerList]:
    """Every worker's report, parents before their children."""
    nodes = services.engine.nodes
    # A worker may be removed while the response is being sent.
    reports = (nodes[path].report() for path in list(nodes) if path in nodes)
    return Json({"workers": StreamedList(in_slices(reports)), "now_ms": wall_ms()})


class ComparisonRow(TypedDict):
    """Desired beside observed state. The words are for people, and may change."""

    what: str
    desired: str | None
    observed: str | None
    differs: bool


class LogLine(TypedDict):
    time_ms: int
    level: str
    message: str


class WorkerDetails(TypedDict):
    now_ms: int
    worker: Report
    failures: Annotated[int, Field(description="How often it has become degraded.")]
    meter: Meter | None
    comparison: list[ComparisonRow]
    events: list[StateEvent | ActionEvent]
    logs: list[LogLine]


@routes.add("GET", "/api/v1/workers/{path}")
async def show_worker(
    services: Services,
    path: Annotated[str, Field(description="Its slashes may be escaped.", examples=["store"])],
) -> Json[WorkerDetails]:
    """One worker in detail.

    Events and log lines come newest first. The meter has running totals: the mean latency is the
    growth of `seconds` divided by that of `timings`.
    """
    if not (node := services.engine.nodes.get(path)):
        raise HttpError(404, "there is no such worker")
    details = await worker_details(node)
    return Json(
        {
            "now_ms": wall_ms(),
            "worker": node.report(),
            "failures": node.reporter.failures,
            "meter": worker_meter(node),
            "comparison": details["comparison"],
            "events": details["events"],
            "logs": [
                LogLine(time_ms=line["time_ms"], level=line["level"], message=line["message"])
                for line in services.logs.lines(path if node.parent else None)
            ],
        }
    )


class WorkerStatus(TypedDict):
    """The fields of a `Report` that change only when the worker's state or reason does."""

    path: str
    parent: str | None
    state: str
    health: Health
    reason: str
    since_ms: int
    inherited: Annotated[bool, Field(description="It is degraded only because another one is.")]


class Changes(TypedDict):
    workers: StreamedList[WorkerStatus]
    now_ms: int
    whole: Annotated[bool, Field(description="These are all the workers; forget any other.")]
    removed: list[str]
    valid_for_ms: Annotated[int, Field(description="How long every report stays valid from now.")]
    expiring: Annotated[
        dict[str, int], Field(description="The exceptions by path, with the milliseconds left.")
    ]


@routes.add("GET", "/api/v1/changes")
async def stream_changes(services: Services) -> JsonLines[Changes]:
    """An endless stream of the reports that change.

    A line comes after each change, and at least every second.
    """
    return JsonLines(_change_lines(services.engine))


async def _change_lines(engine: Engine) -> AsyncGenerator[bytes, None]:
    """Nothing queues for a slow reader: its next line has all that has changed meanwhile."""
    wake, version = asyncio.Event(), 0
    with engine.changed.calling(wake.set), engine.ticked.calling(wake.set):
        while True:
            wake.clear()
            whole, changes = engine.tree.since("reported", version)
            version = engine.tree.version
            statuses = (json.loads(status) for _, status in changes if status)
            line = Changes(
                workers=StreamedList(in_slices(statuses)),
                now_ms=wall_ms(),
                whole=whole,
                removed=[path for path, status in changes if not status],
                valid_for_ms=round(_VALID_SECONDS * 1000),
                expiring={
                    path: round((until - engine.now()) * 1000)
                    for path, until in engine.expiring(_VALID_SECONDS).items()
                },
            )
            async for chunk in encode_in_slices(line):
                yield chunk
            await asyncio.sleep(_LINE_INTERVAL)
            await wake.wait()
