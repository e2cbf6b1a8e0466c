"""A program that runs in the core, connected to the tables that hold its inputs and results."""

from collections import Counter
from collections.abc import Mapping

from umhpy import _core
from umhpy._config.program import Program
from umhpy._config.specs import BridgeSpec

# A value is out of date when the device has been silent on it for two of its intervals, its timeout
# and this many seconds. A subscription may send nothing for 8 s.
_MAX_SILENCE = 10.0
_ANY_SILENCE = 1e10
NOT_LISTED = "the device has not listed it"
_MAX_INTERVAL_MS = 2**32 - 1


def interval_ms(seconds: float) -> int:
    return min(round(seconds * 1000), _MAX_INTERVAL_MS)


class Calculation:
    def __init__(
        self,
        program: Program,
        time_ms: int,
        now: float,
        earlier: "Calculation | None" = None,
        saved: dict[str, bytes] | None = None,
    ) -> None:
        """A state comes from `earlier`, or else from `saved`, which has them by `bridge.tag`."""
        self.program = program
        #: The bridges that take part. The core knows each by its place here.
        self.bridges = [
            name
            for name in {**program.inputs, **program.results}
            if program.inputs.get(name) or program.results.get(name)
        ]
        self.number_of = {name: number for number, name in enumerate(self.bridges)}
        #: By connected bridge: how many inputs are polled at each interval.
        self.inputs_by_interval: dict[str, Counter[float]] = {}
        self.core: _core.Calculator = _core.Calculator(
            program.core,
            len(self.bridges),
            earlier.core if earlier else None,
            saved or {},
            time_ms,
            now,
        )
        for why, nodes in program.always_bad.items():
            self.core.fail(nodes, why)

    def connect(
        self, spec: BridgeSpec, values: _core.Table, index_of: Mapping[str, int], now: float
    ) -> list[int]:
        """Uses this table for the bridge. Returns the nodes of the inputs that it lacks."""
        self.connect_results(spec, values, index_of)
        return self.connect_inputs(spec, values, index_of, now)

    def connect_inputs(
        self,
        spec: BridgeSpec,
        values: _core.Table,
        index_of: Mapping[str, int],
        now: float,
        extra_silence: float = 0.0,
    ) -> list[int]:
        """The table's values count from `copy_inputs` or `end_poll` on."""
        inputs, missing = [], []
        counts = self.inputs_by_interval[spec.name] = Counter()
        for name, node in self.program.inputs.get(spec.name, {}).items():
            if name in index_of:
                tag = spec.tags.get(name)
                interval = (tag and tag.interval) or spec.read.interval
                counts[interval] += 1
                inputs.append((node, index_of[name], interval_ms(interval)))
            else:
                missing.append(node)
        max_silence = _MAX_SILENCE + spec.connection.timeout + extra_silence
        if spec.driver.is_send_only:
            max_silence = _ANY_SILENCE
        self.core.connect_inputs(self.number_of[spec.name], values, inputs, max_silence, now)
        return missing

    def connect_results(
        self, spec: BridgeSpec, values: _core.Table, index_of: Mapping[str, int]
    ) -> None:
        nodes = self.program.results.get(spec.name, {}) if spec.active else {}
        # The old table of a changed bridge lacks the computed tags that were added.
        results = [(node, index_of[name]) for name, node in nodes.items() if name in index_of]
        self.core.connect_results(self.number_of[spec.name], values, results)

    def fail_inputs(self, bridge: str, why: str) -> None:
        self.core.fail(list(self.program.inputs.get(bridge, {}).values()), why)
