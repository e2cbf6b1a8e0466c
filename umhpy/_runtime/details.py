"""What a worker's page in the console shows beside its report."""

from dataclasses import asdict
from typing import Any

from umhpy._runtime.builtin import BuiltinWorker
from umhpy._runtime.comparison import Comparison, compare_fields
from umhpy._runtime.meter import Meter
from umhpy._runtime.node import Node
from umhpy._util.errors import describe_exception


def worker_meter(node: Node) -> Meter | None:
    return node.worker.meter if isinstance(node.worker, BuiltinWorker) else None


async def worker_details(node: Node) -> dict[str, Any]:
    """The worker's desired state beside the observed one, and its recent events."""
    if isinstance(node.worker, BuiltinWorker) and (details := await node.worker.details()):
        return details
    try:
        comparison = [row.as_json() for row in _compare(node)]
    except Exception as error:
        comparison = [Comparison("cannot be shown", None, describe_exception(error)).as_json()]
    events = [asdict(event) for event in reversed(node.reporter.events)]
    return {"comparison": comparison, "events": events}


def _compare(node: Node) -> list[Comparison]:
    if not node.has_observed:
        return [Comparison("last observed", None, node.engine.tree.get("observed", node.path))]
    if isinstance(node.worker, BuiltinWorker):
        return node.worker.compare(node.seen)
    return compare_fields(node.config, node.seen)
