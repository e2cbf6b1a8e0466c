"""`python -m chaos`"""

import argparse
import asyncio
import pickle
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.errors import BenchmarkError
from chaos import sandbox
from chaos.checker import Checker
from chaos.faults import KINDS
from chaos.ledger import now
from chaos.plant import Plant
from chaos.planted import PLANTED
from chaos.schedule import Schedule
from chaos.soak import SOAK_KINDS, Gauges

_MAX_SHOWN = 8


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m chaos", description="Runs a gateway under faults. Exits with 1 on a violation."
    )
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--faults", type=int, default=100, help="how many must take effect (default: 100)")
    add("--each-once", action="store_true", help="one fault of each kind, in place of --faults")
    add("--at-once", type=int, default=7, help="how many may overlap (default: 7)")
    add("--soak", type=float, metavar="MINUTES", help="run this long, and restart nothing of umhpy")
    add("--only", nargs="+", choices=KINDS, metavar="KIND", help=f"of: {', '.join(KINDS)}")
    add("--plant", nargs="+", choices=PLANTED, default=[], help="break these invariants on purpose")
    add("--no-namespaces", action="store_true", help="leave out dropped packets and the full disk")
    return parser.parse_args()


async def _run(arguments: argparse.Namespace, kinds: list[str], plant: Plant) -> bool:
    ledger, gauges = plant.ledger, Gauges(plant.gateway)
    with plant.config.path.with_name("faults.log").open("w") as log:
        schedule = Schedule(plant, kinds, arguments.seed, log)
        async with plant.running():
            until = await plant.settle()
            if not ledger.errors:
                for name in arguments.plant:
                    await PLANTED[name](plant)
                    await plant.settle()
                if arguments.soak:
                    plant.spawn(gauges.run())
                    end = now() + 60 * arguments.soak
                    await schedule.run(arguments.at_once, lambda _: now() > end)
                    ledger.errors += gauges.growth()
                else:
                    faults = len(kinds) if arguments.each_once else arguments.faults
                    await schedule.run(arguments.at_once, lambda count: count >= faults)
                until = await plant.settle()
    checker = Checker(ledger, until)
    violations = checker.violations()
    _report(plant, schedule, checker, gauges)
    for name, found in violations.items():
        print(f"{name}: {len(found):,}", *found[:_MAX_SHOWN], sep="\n  ")
    if any(violations.values()):
        plant.config.path.with_name("ledger.pickle").write_bytes(pickle.dumps((ledger, until)))
    return not any(violations.values())


def _report(plant: Plant, schedule: Schedule, checker: Checker, gauges: Gauges) -> None:
    ledger = plant.ledger
    print(f"{schedule.injected.total():,} faults took effect in {now() - ledger.began:.0f} s")
    for name in filter((schedule.injected + schedule.ineffective).__contains__, KINDS):
        ineffective = (
            f" (and {schedule.ineffective[name]} did not)" if schedule.ineffective[name] else ""
        )
        print(f"  {schedule.injected[name]:4} {name}{ineffective}")
    print(f"{len(ledger.sent):,} values checked, {checker.expected:,} followed from PLC to broker")
    for why, count in checker.allowed_losses.items():
        print(f"  {count:,} lost to {why}")
    unknown = sum("unknown" in results for results in ledger.results.values())
    print(f"{len(ledger.commands):,} commands, {len(ledger.ran):,} ran, {unknown:,} unknown")
    longest = (f"{kind} {seconds:.1f} s" for kind, seconds in checker.longest_green.items())
    print("longest green with no data:", ", ".join(longest))
    print(f"stalled for {ledger.stalled(ledger.began, now()):.1f} s")
    for (who, what), medians in gauges.fifths().items():
        print(f"the {who}'s {what}, by fifths:", *(f"{round(each, 1):g}" for each in medians))


def main() -> int:
    arguments = _arguments()
    namespace_error = "--no-namespaces" if arguments.no_namespaces else sandbox.enter()
    kinds = arguments.only or (SOAK_KINDS if arguments.soak else list(KINDS))
    if namespace_error is not None:
        left_out = [name for name in kinds if KINDS[name].needs_namespaces]
        kinds = [name for name in kinds if name not in left_out]
        names = ", ".join(left_out) or "nothing"
        print(f"LEFT OUT, because there are no namespaces ({namespace_error}): {names}")
    if not kinds:
        return 2
    folder = Path(tempfile.mkdtemp(prefix="umhpy-chaos-"))
    print(f"seed {arguments.seed}; the logs are in {folder}, and stay if it fails", flush=True)
    try:
        is_clean = asyncio.run(
            _run(arguments, kinds, Plant(folder, arguments.seed, namespace_error is None))
        )
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 2
    if is_clean:
        shutil.rmtree(folder)
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
