"""Requests to write that come from one output's broker."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence

from umhpy._config.specs import ROOT, OutputSpec
from umhpy._gateway.services import Services
from umhpy._plugin.output import Received, Refusal
from umhpy._util.text import sanitize
from umhpy._writes.request import Origin

_TOPIC = re.compile(r"(.*?)/_write(_batch)?/([\w-]+(?:/[\w-]+)*)", re.ASCII)
_MAX_TOPIC = 2000
_MAX_CORRELATION = 1024


class WriteSubscriber:
    """On one connection."""

    def __init__(self, spec: OutputSpec, services: Services) -> None:
        #: A filter that the broker refuses although a bridge needs it, and why.
        self.refusal: tuple[str, str] | None = None
        self.is_subscribed = False
        self._spec = spec
        self._services = services
        self._writes = services.writes
        self._bridges: dict[str, list[str]] = {}

    async def run(
        self,
        subscribe: Callable[[Sequence[str]], Awaitable[Sequence[Refusal]]],
        wake: Callable[[], None],
    ) -> None:
        news, granted, asked = asyncio.Event(), set[str](), set[str]()

        def on_change() -> None:
            self.is_subscribed &= self._filters().keys() <= asked
            news.set()

        with self._writes.changed.calling(on_change):
            while True:
                news.clear()
                wanted = self._filters()
                filters = [each for each in wanted if each not in granted]
                refusals = await subscribe(filters) if filters else []
                refused = {filters[refusal.index]: sanitize(refusal.reason) for refusal in refusals}
                asked = set(wanted)
                granted = (granted | wanted.keys()) - refused.keys()
                self.refusal = next((item for item in refused.items() if wanted[item[0]]), None)
                self.is_subscribed = self._filters().keys() <= asked
                wake()
                try:
                    async with asyncio.timeout(10 if self.refusal else None):
                        await news.wait()
                except TimeoutError:
                    continue

    def receive(self, message: Received) -> None:
        found = _TOPIC.fullmatch(message.topic) if len(message.topic) <= _MAX_TOPIC else None
        # An empty message only makes the broker forget a retained one.
        if not found or message.payload == b"":
            return
        queues, name = self._writes.queues, found[3].replace("/", ".")
        bridges = [bridge for bridge in self._bridges.get(found[1], []) if bridge in queues]
        if found[2]:
            bridge = name if name in bridges else None
        else:
            owners = (bridge for bridge in bridges if name in queues[bridge].table.index_of)
            bridge = next(owners, bridges[0] if bridges else None)
        if bridge:
            origin = Origin(
                source=f"output {self._spec.name}",
                output=self._spec.name,
                retained=message.retained,
                response_topic=_usable(message.response_topic),
                correlation=c if len(c := message.correlation or b"") <= _MAX_CORRELATION else b"",
            )
            self._writes.submit(bridge, None if found[2] else name, message.payload, origin)

    def _filters(self) -> dict[str, bool]:
        """Each filter, and whether it is needed. The others only serve to say no."""
        own, filters, self._bridges = self._spec, dict[str, bool](), {}
        outputs = self._services.config.outputs
        for name, queue in self._writes.queues.items():
            spec = queue.table.configured
            is_listed = own.name in spec.write.sources
            # Two outputs to one broker get the same requests, and only one must answer.
            twins = [
                o
                for o in spec.write.sources
                if o in outputs and outputs[o].settings.endpoint == own.settings.endpoint
            ]
            if twins[0] == own.name if twins else bool(spec.writable):
                self._bridges.setdefault(spec.base, []).append(name)
                for each in (f"{spec.base}/_write/#", f"{spec.base}/_write_batch/{name}"):
                    filters[each] = is_listed or filters.get(each, False)
        return filters


def _usable(topic: str | None) -> str | None:
    """A sender must not have the gateway publish on a tag's topic, or on the broker's own."""
    if not topic or len(topic) > _MAX_TOPIC or topic.startswith("$"):
        return None
    contract = re.search(r"/(_[^/]*)", topic) if topic.startswith(f"{ROOT}/") else None
    return (
        None if contract and contract[1] not in ("_write_result", "_write_batch_result") else topic
    )
