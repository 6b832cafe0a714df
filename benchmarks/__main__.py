import asyncio
import sys
from importlib import import_module

from .report import describe_machine, print_rows

BENCHMARKS = (
    "throughput",
    "bulk",
    "latency",
    "scaling",
    "startup",
    "backlog",
    "runs",
    "adk",
    "fanout",
    "protocols",
    "replay",
    "consumers",
    "audit",
    "postgres",
    "capacity",
)


def main(names):
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"No benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    print(describe_machine(), flush=True)
    rows = []
    for name in names or BENCHMARKS:
        print(f"Measuring {name}…", file=sys.stderr, flush=True)
        rows += asyncio.run(import_module(f".{name}", __package__).measure())
    print_rows(rows)
    return 0 if all(row.met for row in rows) else 1


sys.exit(main(sys.argv[1:]))
