"""Put turnlog under load and faults on loopback, and check what came of it. See docs/chaos.md."""

import argparse
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from chaos.checker import Checker, grouped
from chaos.sabotage import SAFEGUARDS
from chaos.stage import BUSES, Plan, run_stage

STAGES = [
    "fsync-sqlite",
    "fsync-postgres",
    "forgetful-sqlite",
    "sentinel-postgres",
    "cluster-postgres",
]


def parse_options():
    stages = [f"{bus}-{history}" for bus in BUSES for history in ("sqlite", "postgres")]
    parser = argparse.ArgumentParser(prog="make chaos ARGS=", description=__doc__)
    add = parser.add_argument
    add("--seed", type=int, default=1)
    add("--faults", type=int, default=200, help="at least so many, over all stages")
    add("--events", type=int, default=1_000_000, help="at least so many, over all stages")
    add("--rate", type=int, default=9000, help="the events a second that writers offer")
    add("--stages", nargs="+", choices=stages, default=STAGES)
    add("--without", nargs="+", choices=SAFEGUARDS, default=(), help="safeguards to take out")
    options = parser.parse_args()
    if min(options.faults, options.rate) < 1:
        parser.error("--faults and --rate must be at least 1")
    return options


def check_stage(name, options):
    faults, events = (-(-n // len(options.stages)) for n in (options.faults, options.events))
    plan = Plan(*name.split("-"), options.seed, faults, events, options.rate)
    plan.without = options.without
    folder, began = Path(tempfile.mkdtemp(prefix=f"turnlog-chaos-{name}-")), time.monotonic()
    with Progress(console=Console(stderr=True), transient=True) as progress:
        bar = progress.add_task(name, total=1)

        def on_round(dealt, acknowledged):
            progress.update(bar, completed=min(dealt / faults, acknowledged / max(events, 1)))

        checker = Checker(run_stage(plan, folder, on_round))
    violations, counts = checker.violations(), checker.counts()
    slowest, after = max(checker.recoveries, default=(0, "nothing"))
    print(
        f"{name}: {counts['faults']} faults and {counts['acknowledged events']:,} events in "
        f"{time.monotonic() - began:.0f} s. Slowest recovery: {slowest:.1f} s ({after})."
    )
    for rule, broken in grouped(violations, lambda each: each.rule).items():
        print(f"  {rule}: {len(broken):,}", *(each.detail for each in broken[:3]), sep="\n    ")
    if violations:
        print(f"  The notes and logs are in {folder}")
    else:
        shutil.rmtree(folder)
    return counts, Counter(fault["fault"] for fault in checker.faults), len(violations)


def main():
    options = parse_options()
    # Leave by way of the clean-up, so that no server or mount stays behind.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    sys.stdout.reconfigure(line_buffering=True)
    counts, faults, violations = Counter(), Counter(), 0
    for name in options.stages:
        stage_counts, stage_faults, broken = check_stage(name, options)
        counts.update(stage_counts)
        faults.update(stage_faults)
        violations += broken
    for table in (sorted(faults.items()), [*counts.items(), ("violations", violations)]):
        print("", *(f"{count:>11,}  {name}" for name, count in table), sep="\n")
    print(f"\nSeed {options.seed}: {'FAILED' if violations else 'passed'}.")
    return bool(violations)


if __name__ == "__main__":
    sys.exit(main())
