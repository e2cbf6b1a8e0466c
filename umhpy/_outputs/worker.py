"""The worker for one output. It is proven by the broker's acknowledgements."""

from functools import cached_property

from umhpy._outputs.config import OutputConfig
from umhpy._outputs.connection import DEGRADED_AFTER, OutputConnection, OutputSeen
from umhpy._runtime.builtin import BuiltinWorker, PerConfig
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.meter import Meter
from umhpy._runtime.verdict import Degraded, Idle, Running, Starting, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._util.text import count


class OutputWorker(BuiltinWorker[OutputConfig, OutputSeen]):
    initial = Starting("connecting")
    _connection = PerConfig[OutputConnection]()

    @cached_property
    def meter(self) -> Meter:
        return Meter("messages")

    async def run(self) -> None:
        # Tags are published when they change, so an output that starts later than the gateway
        # would hear nothing of the steady ones. A restart after a failure needs no repeat.
        if not self._connection:
            self.config.tags.announce_for(self.config.cursor.done)
        self._connection = connection = OutputConnection(self.config, self.meter, self.wake)
        await connection.run()

    async def observe(self) -> OutputSeen:
        return self._connection.look() if self._connection else OutputSeen()

    @staticmethod
    def decide(s: Snapshot[OutputConfig, OutputSeen]) -> Verdict:
        seen, spec = s.seen, s.config.spec
        broker = spec.settings.endpoint
        if seen.error:
            return Degraded(seen.error)
        if not seen.connected:
            return Starting(f"connecting to {broker}")
        if seen.stalled:
            return Degraded(f"{broker} has acknowledged nothing for {DEGRADED_AFTER:g} s")
        if seen.held:
            topics, first, why = seen.held
            return Degraded(
                f"{broker} refuses {count(topics, 'topic')} ({why}), first {first}; "
                "the store keeps their values until it takes them, or `exclude` gives them up"
            )
        if seen.status_refusal:
            return Degraded(f"{broker} refuses {spec.status_base}/# ({seen.status_refusal})")
        if seen.subscription_refusal:
            topic, why = seen.subscription_refusal
            return Degraded(
                f"{broker} refuses a subscription to {topic} ({why}), so no writes come"
            )
        if seen.set_aside:
            messages, topic, why = seen.set_aside
            what = f"{count(messages, 'message')} set aside"
            return Degraded(f"{what}: {broker} refused the last, on {topic} ({why})")
        if seen.falling_behind:
            return Degraded(f"values come faster than {broker} takes them; the backlog grows")
        if seen.subscribing:
            return Starting(f"subscribing to writes at {broker}")
        if seen.acknowledged:
            return Running(f"delivering to {broker}")
        if seen.idle:
            return Idle(f"connected to {broker}, with nothing to send yet")
        return Starting(f"waiting for the first acknowledgement from {broker}")

    def compare(self, seen: OutputSeen) -> list[Comparison]:
        settings, is_acknowledged = (
            self.config.spec.settings,
            seen.acknowledged and not seen.stalled,
        )
        return [
            Comparison("broker", settings.endpoint, None),
            expect("connection", "open", seen.connected, seen.error or "closed"),
            expect("acknowledgements", "in time", is_acknowledged, "none"),
            expect("backlog", "not growing", seen.connected and not seen.falling_behind, "growing"),
            Comparison("refused topics", 0, len(self.config.cursor.blocked_topics)),
            Comparison("format", settings.format, None),
        ]
