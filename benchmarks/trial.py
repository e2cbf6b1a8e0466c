"""One window of one gateway under a steady load."""

import os
import time
from dataclasses import dataclass

from . import load, meter, rig
from .contender import Contender
from .processes import Child
from .row import CPU, CPU_PER_VALUE, DISK, RATE, RSS, Figure, Sample, Settings

FIRST_VALUE = Figure("first_value_seconds", "start to first value", "s", 2)
SHARE = Figure("delivered_percent", "delivered", "% of the load", 1)
POLLS_MISSED = Figure("polls_missed", "polls missed", summed=True)

#: With less than this percentage of the load delivered, a gateway has not kept up.
KEEPS_UP = 90
# The share of a core, or of all of them, from which it counts as used up.
_BUSY = 0.85
_NOISY_CORES = 0.2


@dataclass(frozen=True)
class Trial:
    sample: Sample
    cores: dict[str, float]
    """How much of a core each part of the set-up used in the window."""

    @property
    def kept_up(self) -> bool:
        return self.sample.figures[SHARE] >= KEEPS_UP

    @property
    def limit(self) -> str:
        """Name the bottleneck, as far as CPU time shows it."""
        busiest = max(rig.HELPERS, key=self.cores.__getitem__)
        if self.cores["the gateway"] >= _BUSY:
            cause = "the gateway was the limit"
        elif self.cores[busiest] >= _BUSY:
            cause = f"the limit was {busiest}, NOT THE GATEWAY"
        elif self.cores["other programs"] > _NOISY_CORES:
            cause = "OTHER PROGRAMS were in the way"
        elif sum(self.cores.values()) >= _BUSY * len(os.sched_getaffinity(0)):
            cause = "the limit was the machine's cores, NOT THE GATEWAY ALONE"
        else:
            cause = "no process was short of CPU, so the gateway's own pacing was the limit"
        shares = ", ".join(f"{name} {share:.2f}" for name, share in self.cores.items())
        return f"{cause} (cores used: {shares})"


@dataclass(frozen=True)
class _Boundary:
    """One end of the window. The time is the wall clock's, as are the subscriber's stamps."""

    time: float
    usage: meter.Usage
    cpu_seconds: dict[str, float]
    polls: int


def run(
    contender: Contender,
    settings: Settings,
    *,
    devices: int,
    seconds: int,
    interval_ms: int = load.POLL_MS,
    timeout: float = rig.PROGRESS_TIMEOUT,
    catch_up: bool = False,
) -> Trial:
    """With `catch_up`, the warm-up begins only once the values of the start have all come."""
    interval = interval_ms / 1000
    with (
        rig.set_up(contender, [0] * devices, nagle=settings.nagle) as bench,
        bench.gateway(interval_ms) as gateway,
    ):
        bench.wait_for_a_value(gateway)
        early = bench.check().arrivals if catch_up else []
        opening = _boundary_after(settings.warmup, interval, bench, gateway)
        closing = _boundary_after(settings.seconds or seconds, interval, bench, gateway)
        poll_timing = bench.devices.poll_timing(opening.time, closing.time, interval)
        delivery = bench.check(timeout)
        if not (values := delivery.between(opening.time, closing.time)):
            wrong = bench.checker.wrong
            raise gateway.error(f"delivered no right value in the window ({wrong} wrong)")

    window = closing.time - opening.time
    cores = {
        name: (n - opening.cpu_seconds[name]) / window for name, n in closing.cpu_seconds.items()
    }
    # What is left over from before the window must not pass for a higher rate.
    rate = min(values, (closing.polls - opening.polls) * load.REGISTERS) / window
    figures = {
        **cost(opening.usage, closing.usage, window, values),
        RATE: rate,
        SHARE: 100 * rate * interval / (devices * load.REGISTERS),
        FIRST_VALUE: (early or delivery.arrivals)[0][0] - gateway.started,
        **({POLLS_MISSED: poll_timing.missed} if poll_timing else {}),
        **delivery.faults,
    }
    trial = Trial(Sample(figures), cores)
    if not trial.kept_up:
        trial.sample.notes.append(f"it delivered {figures[SHARE]:.0f}% of the load; {trial.limit}")
    elif (others := cores["other programs"]) > _NOISY_CORES:
        trial.sample.notes.append(f"other programs used {others:.1f} cores")
    return trial


def cost(
    before: meter.Usage, after: meter.Usage, seconds: float, values: int
) -> dict[Figure, float]:
    cpu = after.cpu_seconds - before.cpu_seconds
    return {
        CPU_PER_VALUE: cpu * 1e6 / values,
        CPU: cpu * 100 / seconds,
        RATE: values / seconds,
        RSS: after.rss_bytes / 1e6,
        DISK: (after.disk_bytes - before.disk_bytes) / values,
    }


def _boundary_after(seconds: float, interval: float, bench: rig.Rig, gateway: Child) -> _Boundary:
    # Each poll gives a burst of values. A boundary inside a burst would separate values from the
    # CPU time spent on them, so both ends of the window wait for a burst to end.
    time.sleep(max(0, seconds - interval / 2))
    bench.subscriber.wait_for_end_of_burst(timeout=2 * interval)
    now, usage = time.time(), meter.usage(gateway.process.pid)
    polls = sum(bench.devices.polls_served())
    cpu = {"the gateway": usage.cpu_seconds}
    for name, children in zip(rig.HELPERS, bench.helpers, strict=True):
        cpu[name] = sum(meter.cpu_clock(child.process.pid) for child in children)
    cpu["other programs"] = meter.machine_cpu_seconds() - sum(cpu.values())
    return _Boundary(now, usage, cpu, polls)
