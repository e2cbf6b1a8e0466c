"""`python -m chaos`"""

import argparse
import asyncio
import math
import pickle
import resource
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.errors import BenchmarkError
from chaos import planted, sandbox, soak
from chaos.check import Check
from chaos.ledger import Ledger
from chaos.plant import Plant
from chaos.registry import BUGS, KINDS, discover
from chaos.schedule import Schedule, read_schedule
from chaos.soak_load import SoakLoad
from chaos.timing import now

_MAX_SHOWN = 8


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m chaos", description="Runs a gateway under faults. Exits with 1 on a violation."
    )
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--faults", type=int, default=1000, help="how many must take effect (default: 1000)")
    add("--minutes", type=float, default=math.inf, help="begin no fault after this long")
    add("--at-once", type=int, default=100, help="how many may overlap (default: any number)")
    add("--only", nargs="+", choices=KINDS, metavar="KIND", help=f"of: {', '.join(KINDS)}")
    add("--without", nargs="+", choices=KINDS, metavar="KIND", default=[], help="leave these out")
    add("--no-namespaces", action="store_true", help="leave out dropped packets and the full disk")
    add("--few-plcs", action="store_true", help="only the PLCs with parts and counters")
    add("--keep", action="store_true", help="keep the run's folder even if it passes")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--each-once", action="store_true", help="one fault of each kind, in place of --faults")
    add("--soak", type=float, metavar="MINUTES", help="run this long, and restart nothing of umhpy")
    add("--plant", nargs="*", help=f"break the gateway, with all or some of: {', '.join(BUGS)}")
    add("--replay", type=Path, metavar="FOLDER", help="inject the faults of that run again")
    add("--check", type=Path, metavar="FOLDER", help="only check the ledger of that run again")
    arguments = parser.parse_args()
    arguments.plant = list(BUGS) if arguments.plant == [] else arguments.plant or []
    if unknown := set(arguments.plant) - BUGS.keys():
        parser.error(f"there is no such bug: {', '.join(unknown)}")
    return arguments


async def _run(arguments: argparse.Namespace, kinds: list[str], plant: Plant) -> None:
    ledger, gauges = plant.ledger, soak.Gauges(plant.gateway)
    schedule = Schedule(plant, arguments.at_once)
    soak_load = SoakLoad(plant) if arguments.soak else None
    async with plant.running():
        await plant.settle()
        if ledger.errors:
            return
        if arguments.plant:
            await planted.provoke(plant, schedule, arguments.plant)
        elif arguments.replay:
            await schedule.replay(read_schedule(arguments.replay / schedule.path.name)[1])
        elif arguments.each_once:
            await schedule.run_each_once(kinds)
        elif soak_load:
            plant.spawn(gauges.run())
            await schedule.run(kinds, math.inf, 60 * arguments.soak)
            ledger.errors += gauges.growth()
            done = soak_load.done.items()
            print("also:", ", ".join(f"{count} {what}" for what, count in done))
            ledger.errors += soak_load.errors()
        else:
            await schedule.run(kinds, arguments.faults, 60 * arguments.minutes)
        await plant.finish()
    # Python 3.11 logs an error for each connection of a server that has not closed by the end.
    await asyncio.sleep(0.1)
    _print_faults(schedule, now() - ledger.began)
    for (who, what), medians in gauges.fifths().items():
        print(f"the {who}'s {what}, by fifths:", *(f"{round(each, 1):g}" for each in medians))


def _print_faults(schedule: Schedule, seconds: float) -> None:
    print(f"{schedule.injected.total():,} faults took effect in {seconds:.0f} s")
    for name in filter((schedule.injected + schedule.ineffective).__contains__, KINDS):
        ineffective = schedule.ineffective[name]
        rest = f" (and {ineffective} did not)" if ineffective else ""
        print(f"  {schedule.injected[name]:4} {name}{rest}")
    own, others = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(
        f"the checker used {own.ru_utime + own.ru_stime:.0f} s of CPU time and "
        f"{own.ru_maxrss // 1000} MB, and the programs that it started "
        f"{others.ru_utime + others.ru_stime:.0f} s"
    )


def _judge(ledger: Ledger, bugs: list[str]) -> bool:
    """Prints what each invariant has found, and returns whether all hold."""
    check = Check(ledger)
    violations = check.violations()
    for name in ("checker stalled", "API slow"):
        print(f"{name} for {check.periods(name).seconds(0, math.inf):.1f} s")
    for name, found in violations.items():
        notes = [f"{count:,} {what}" for what, count in check.counts[name].items()]
        notes += [f"{what} at most {took:.2f} s" for what, took in check.longest[name].items()]
        summary = f"{name}: {len(found):,}" + (f" ({'; '.join(notes)})" if notes else "")
        print(summary, *found[:_MAX_SHOWN], sep="\n  ")
    missed = planted.uncaught(bugs, violations)
    for name in bugs:
        print("NOT CAUGHT" if name in missed else "caught", name)
    return not any(violations.values())


def _kinds(arguments: argparse.Namespace, namespace_error: str | None) -> list[str]:
    kinds = [
        name
        for name in arguments.only or KINDS
        if name not in arguments.without and not (arguments.soak and soak.restarts(KINDS[name]))
    ]
    if namespace_error is None:
        return kinds
    left_out = [name for name in kinds if KINDS[name].needs_namespaces]
    names = ", ".join(left_out) or "nothing"
    print(f"LEFT OUT, because there are no namespaces ({namespace_error}): {names}")
    return [name for name in kinds if name not in left_out]


def main() -> int:
    discover()
    arguments = _arguments()
    if arguments.check:
        ledger = pickle.loads((arguments.check / "ledger.pickle").read_bytes())
        return 0 if _judge(ledger, []) else 1
    namespace_error = "--no-namespaces" if arguments.no_namespaces else sandbox.enter()
    kinds, seed = _kinds(arguments, namespace_error), arguments.seed
    if arguments.replay:
        options, faults = read_schedule(arguments.replay / "schedule.jsonl")
        seed, arguments.few_plcs = options["seed"], options["few_plcs"]
        if missing := {fault.kind for _, fault in faults} - set(kinds):
            print(f"that run had faults that this one leaves out: {missing}", file=sys.stderr)
            return 2
    if not kinds:
        return 2
    folder = Path(tempfile.mkdtemp(prefix="umhpy-chaos-")).resolve()
    print(f"seed {seed}; the logs are in {folder}, and stay if it fails", flush=True)
    try:
        plant = Plant(folder, seed, namespace_error is None, arguments.plant, arguments.few_plcs)
        kinds = [name for name in kinds if plant.has_target(KINDS[name].on)]
        asyncio.run(_run(arguments, kinds, plant))
    except BenchmarkError as error:
        print(error, file=sys.stderr)
        return 2
    is_clean = _judge(plant.ledger, arguments.plant)
    if is_clean and not arguments.keep:
        shutil.rmtree(folder)
    else:
        with (folder / "ledger.pickle").open("wb") as file:
            pickle.dump(plant.ledger, file)
    return 0 if is_clean else 1


if __name__ == "__main__":
    sys.exit(main())
