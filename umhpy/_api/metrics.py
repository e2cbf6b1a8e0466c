"""`/metrics`, in Prometheus's text format. Labels name workers, and never tags or reasons."""

import os
import time
from collections.abc import AsyncGenerator, Iterable, Iterator
from itertools import islice

from umhpy._api.http import Response
from umhpy._api.routing import Call, Route
from umhpy._gateway.services import Services
from umhpy._runtime.details import worker_meter
from umhpy._store.usage import usage
from umhpy._util.clock import wall_ms
from umhpy._util.memory import resident

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})
_RUN = 500
_COUNTED = {
    "values": "Values that were stored.",
    "messages": "Messages that the broker has acknowledged.",
    "requests": "Requests that the device has answered.",
    "writes": "Writes that were queued and have ended.",
}

Samples = Iterable[tuple[str, float]]


def _labels(**labels: str) -> str:
    return "{" + ",".join(f'{k}="{text.translate(_ESCAPES)}"' for k, text in labels.items()) + "}"


def _family(name: str, means: str, samples: Samples) -> Iterator[str]:
    kind = "counter" if name.endswith("_total") else "gauge"
    yield f"# HELP {name} {means}\n# TYPE {name} {kind}\n"
    yield from (f"{name}{labels} {value}\n" for labels, value in samples)


def _of_workers(services: Services) -> Iterator[str]:
    engine = services.engine
    nodes = {_labels(worker=path): node for path, node in engine.nodes.items()}
    unknown = engine.expiring(0)
    for health in ("healthy", "degraded"):
        yield from _family(
            f"umhpy_worker_{health}",
            f"1 while the worker has a valid report that says {health}.",
            (
                (labels, int(node.verdict.health == health and node.path not in unknown))
                for labels, node in nodes.items()
            ),
        )
    failures = ((labels, node.reporter.failures) for labels, node in nodes.items())
    yield from _family("umhpy_worker_failures_total", "Times that it became degraded.", failures)
    meters = {labels: meter for labels, node in nodes.items() if (meter := worker_meter(node))}
    for what, means in _COUNTED.items():
        totals = ((labels, m.total) for labels, m in meters.items() if m.counts == what)
        yield from _family(f"umhpy_{what}_total", means, totals)
    errors = ((labels, meter.errors) for labels, meter in meters.items())
    yield from _family("umhpy_errors_total", "Pieces of the worker's work that failed.", errors)
    name = "umhpy_latency_seconds"
    yield f"# HELP {name} How long a request, poll, write, commit or acknowledgement took.\n"
    yield f"# TYPE {name} summary\n"
    for labels, meter in meters.items():
        yield f"{name}_sum{labels} {meter.seconds:.6f}\n{name}_count{labels} {meter.timings}\n"


def _of_tags(services: Services) -> Samples:
    for bridge, table in list(services.tags.bridges.items()):
        unread, good, uncertain, bad = table.values.counts()
        for quality, tags in {"good": good, "uncertain": unread + uncertain, "bad": bad}.items():
            yield _labels(bridge=bridge, quality=quality), tags


def _of_store(services: Services) -> Iterator[str]:
    store, now_ms = usage(services.store, services.cursors, services.config.store), wall_ms()
    outage = None if store.outage_ms is None else store.outage_ms / 1000
    for name, means, value in (
        ("size_bytes", "The size of its files.", store.size_bytes),
        ("max_bytes", "Its max_size.", store.max_bytes),
        ("lost_values_total", "Values that were dropped undelivered.", store.lost_values),
        ("outage_seconds", "How long it would last with no broker.", outage),
    ):
        yield from _family(f"umhpy_store_{name}", means, [] if value is None else [("", value)])
    outputs = {_labels(output=output.name): output for output in store.outputs}
    values = [(labels, output.backlog_values) for labels, output in outputs.items()]
    yield from _family("umhpy_backlog_values", "Values that wait for the broker.", values)
    ages = [
        (labels, max(now_ms - (output.oldest_undelivered_ms or now_ms), 0) / 1000)
        for labels, output in outputs.items()
    ]
    yield from _family("umhpy_backlog_age_seconds", "The age of the oldest of them.", ages)


def _lines(services: Services) -> Iterator[str]:
    yield from _family("umhpy_info", "The gateway.", [(_labels(name=services.config.name), 1)])
    yield from _of_workers(services)
    yield from _family("umhpy_tags", "Tags by their quality.", _of_tags(services))
    yield from _of_store(services)
    cpu = [("", round(time.process_time(), 3))]
    yield from _family("process_cpu_seconds_total", "The main process's CPU time.", cpu)
    size = [("", resident(os.getpid()))]
    yield from _family("process_resident_memory_bytes", "Its resident memory.", size)


async def _pieces(lines: Iterator[str]) -> AsyncGenerator[bytes, None]:
    while piece := "".join(islice(lines, _RUN)):
        yield piece.encode()


async def _metrics(call: Call) -> Response:
    kind = "text/plain; version=0.0.4; charset=utf-8"
    return Response(_pieces(_lines(call.services)), content_type=kind)


ROUTES = [Route("GET", "/metrics", _metrics)]
