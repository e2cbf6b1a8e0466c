"""Compare umhpy with other gateways, and check it against its targets."""

import argparse
import resource
import signal
import sys
import time
from collections.abc import Callable

from . import machine
from .errors import BenchmarkError
from .report import Report
from .results import Results
from .row import Settings, Side
from .rows import ROWS
from .tools import BUILD


def _up_to(most: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to {most}")
        return int(text)

    return number


def _arguments() -> argparse.Namespace:
    rows = (f"  {r.name:10} {r.work}{'' if r.by_default else ' (*)'}\n" for r in ROWS.values())
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog=f"rows:\n{''.join(rows)}\nExits 1 if umhpy misses a target or has a wrong or "
        "missing value,\nand 2 if something could not be measured.",
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="default: all but those marked (*)")
    add("--runs", type=_up_to(100), default=3, help="runs of each side (%(default)s)")
    add("--seconds", type=_up_to(300), help="length of every window (each row has its own)")
    add("--warmup", type=_up_to(300), default=4, help="seconds before a window (%(default)s)")
    add("--devices", type=_up_to(1000), default=100, help="of the standard load (%(default)s)")
    add("--backlog", type=_up_to(36_000), help="seconds of the standard load to drain")
    add("--nagle", action="store_true", help="leave Nagle on at the broker, as is its default")
    add("--ours", action="store_true", help="leave out the peers, and so most ratios")
    add("--json", action="store_true", help="print JSON, with every run's figures")
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    return args


def _measure(sides: list[Side], runs: int, settings: Settings) -> Results:
    results = Results()
    # The sides take turns, so that a busy minute on the machine does not affect only one.
    for run in range(1, runs + 1):
        for side in (side for side in sides if side not in results.errors):
            began = time.monotonic()
            try:
                sample = side.measure(settings)
            except BenchmarkError as error:
                # The other rows are still worth having.
                results.errors[side] = str(error)
                print(f"error: {error}", file=sys.stderr)
                continue
            results.samples[side].append(sample)
            figure, number = next(iter(sample.figures.items()))
            shown = f"{figure.label} {number:,.{figure.places}f} {figure.unit}".rstrip()
            took = time.monotonic() - began
            print(f"{run}/{runs} {side.name}: {shown} (took {took:.0f} s)", file=sys.stderr)
    return results


def main() -> int:
    args = _arguments()
    # As exceptions these unwind the stack, which ends the children and removes their files.
    for signum in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda number, _: sys.exit(128 + number))
    # A gateway needs a descriptor for each device, and the usual soft limit is 1,024.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

    rows = [r for r in ROWS.values() if (r.name in args.rows if args.rows else r.by_default)]
    sides = list(dict.fromkeys(s for row in rows for s in row.sides if s.ours or not args.ours))
    settings = Settings(args.devices, args.seconds, args.warmup, args.backlog, args.nagle)
    BUILD.mkdir(parents=True, exist_ok=True)
    try:
        described = machine.describe()
        for side in sides:
            side.install()
    except BenchmarkError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    report = Report(described, settings, args.runs, rows, _measure(sides, args.runs, settings))
    (BUILD / "last.md").write_text(report.as_markdown() + "\n")
    (BUILD / "last.json").write_text(report.as_json() + "\n")
    print(report.as_json() if args.json else report.as_markdown())
    if report.results.errors:
        return 2
    return int(any(outcome.met is False for row in rows for outcome in report.outcomes(row)))


if __name__ == "__main__":
    sys.exit(main())
