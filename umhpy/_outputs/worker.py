"""The worker for one output. It is healthy only once the target has acknowledged data."""

from functools import cached_property

from umhpy._config.specs import OutputSpec
from umhpy._outputs.broker_connection import BrokerConnection
from umhpy._outputs.config import OutputConfig
from umhpy._outputs.connection import OutputSeen
from umhpy._outputs.typed_connection import TypedConnection
from umhpy._plugin.output import Output, OutputSettings
from umhpy._plugin.traffic import traffic_settings
from umhpy._runtime.builtin import BuiltinWorker, PerConfig
from umhpy._runtime.comparison import Comparison, expect
from umhpy._runtime.meter import Meter
from umhpy._runtime.verdict import Degraded, Idle, Running, Starting, Verdict
from umhpy._runtime.worker import Snapshot
from umhpy._util.text import count


class OutputWorker(BuiltinWorker[OutputConfig, OutputSeen]):
    initial = Starting("connecting")
    _connection = PerConfig[BrokerConnection | TypedConnection]()

    @cached_property
    def meter(self) -> Meter:
        return Meter("messages")

    async def run(self) -> None:
        config = self.config
        # Tags are published when they change, so an output that starts later than the gateway
        # would hear nothing of the steady ones. A restart after a failure needs no repeat.
        is_new = not self._connection or self._connection.has_snapshot_waiting
        self._connection = connection = _connection_type(config.spec)(config, self.meter, self.wake)
        if is_new and not config.tags.are_all_stored_after(config.cursor.done):
            await connection.add_snapshot()
        await connection.run()

    async def observe(self) -> OutputSeen:
        return self._connection.observe() if self._connection else OutputSeen()

    @staticmethod
    def decide(s: Snapshot[OutputConfig, OutputSeen]) -> Verdict:
        seen, spec = s.seen, s.config.spec
        target, wording = spec.settings.endpoint, _connection_type(spec).wording
        if problem := seen.stall or seen.error:
            return Degraded(problem)
        if not seen.connected:
            return Starting(wording.connecting.format(target))
        if problem := _refusal(seen, spec):
            return Degraded(problem)
        if seen.falling_behind:
            return Degraded(
                f"values come faster than {target} takes them; the backlog grows; "
                + _advice(seen, spec)
            )
        if seen.values_held_back:
            return Degraded(
                f"the quota of {target} has held back all values for seconds; they wait in the "
                "store; publish less, set `status: online`, or raise the quota"
            )
        if seen.subscribing:
            return Starting(f"subscribing to writes at {target}")
        if seen.proven and seen.throttled:
            return Running(f"delivering to {target}, at the rate that its quota allows")
        if seen.proven:
            return Running(f"delivering to {target}")
        if seen.idle:
            return Idle(wording.idle.format(target))
        return Starting(wording.unproven.format(target))

    def compare(self, seen: OutputSeen) -> list[Comparison]:
        spec = self.config.spec
        rows = [
            Comparison(_connection_type(spec).wording.noun, spec.settings.endpoint, None),
            expect("connection", "open", seen.connected, seen.error or "closed"),
            expect("acknowledgements", "in time", seen.proven and not seen.stall, "none"),
            expect("backlog", "not growing", seen.connected and not seen.falling_behind, "growing"),
        ]
        if isinstance(spec.settings, OutputSettings):
            rows.append(Comparison("refused topics", 0, len(self.config.cursor.blocked_topics)))
            rows.append(Comparison("format", spec.settings.format, None))
        return rows


def _connection_type(spec: OutputSpec) -> type[BrokerConnection | TypedConnection]:
    return BrokerConnection if issubclass(spec.kind, Output) else TypedConnection


def _advice(seen: OutputSeen, spec: OutputSpec) -> str:
    """What to do about a backlog that grows."""
    if not isinstance(spec.settings, OutputSettings):
        return "give it fewer tags or longer intervals, or make the target faster"
    batch = "use `format: batch`, " if spec.settings.format == "tag" else ""
    if traffic_settings(spec.settings).max_rate and not seen.throttled:
        return f"{batch}publish less, or raise `max_rate`"
    limit = "quota" if seen.throttled else "limit on messages in flight"
    return f"{batch}publish less, or raise the broker's {limit}"


def _refusal(seen: OutputSeen, spec: OutputSpec) -> str | None:
    """The most serious thing that the target refuses, as a reason."""
    target = spec.settings.endpoint
    if blocked := seen.blocked_topics:
        return (
            f"{target} refuses {count(blocked.total, 'topic')} ({blocked.reason}), "
            f"first {blocked.first}; their values wait in the store until it accepts them, "
            "or until you `exclude` them"
        )
    if seen.quota_exhausted:
        return f"{target} takes no message, because a quota is used up; values wait in the store"
    if seen.status_refusal:
        return f"{target} refuses {spec.status_base}/# ({seen.status_refusal})"
    if seen.metadata_refusal:
        return f"{target} refuses {seen.metadata_refusal}; allow it, or turn `metadata` off"
    if refused := seen.refused_filter:
        return (
            f"{target} refuses a subscription to {refused.topic_filter} ({refused.reason}), "
            "so write requests cannot arrive"
        )
    if seen.dropped_requests:
        return (
            f"{target} sends write requests faster than they can be read, and "
            f"{seen.dropped_requests:,} got no answer; find the client that floods `_write`"
        )
    if dead := seen.dead_letters:
        return (
            f"{count(dead.total, 'dead letter')}, which {target} refused for good; "
            f"the last was for {dead.topic} ({dead.reason})"
        )
    return None
