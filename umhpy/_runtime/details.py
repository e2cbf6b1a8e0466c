"""What a worker's page shows beside its report."""

from dataclasses import asdict
from functools import partial
from typing import Any

from umhpy._runtime.comparison import Comparison, by_name
from umhpy._runtime.meter import Meter
from umhpy._runtime.node import Node
from umhpy._util.errors import describe_exception


def meter_of(node: Node) -> Meter | None:
    meter = getattr(node.worker, "meter", None)
    return meter if isinstance(meter, Meter) else None


async def of(node: Node) -> dict[str, Any]:
    """Its `comparison` and its `events`. The gateway's own workers have words for theirs."""
    if (far := getattr(node.worker, "_portray", None)) and (found := await far()):
        return dict(found)
    try:
        compare = getattr(node.worker, "_compare", None) or partial(by_name, node.config)
        last = node.engine.tree.get("observed", node.path)
        rows = (
            compare(node.seen) if node.has_observed else [Comparison("last observed", None, last)]
        )
        comparison = [row.shown() for row in rows]
    except Exception as error:
        comparison = [Comparison("cannot be shown", None, describe_exception(error)).shown()]
    events = [asdict(event) for event in reversed(node.reporter.events)]
    return {"comparison": comparison, "events": events}
