import asyncio
import sys
from argparse import ArgumentParser
from importlib import import_module

from . import results
from .report import describe_machine, table

BENCHMARKS = (
    "throughput",
    "bulk",
    "latency",
    "scaling",
    "sizes",
    "screens",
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


def main(names, publish):
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"No benchmark {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.")
    if publish:
        results.publish(BENCHMARKS, describe_machine())
        return 0
    print(describe_machine(), flush=True)
    for name in names:
        print(f"Measuring {name}…", file=sys.stderr, flush=True)
        results.keep(name, asyncio.run(import_module(f".{name}", __package__).measure()))
    rows = results.kept(names)
    print(f"\n{table(rows)}\n\nThe chart is {results.draw(results.kept(BENCHMARKS))}.")
    return 0 if all(row.met for row in rows) else 1


parser = ArgumentParser("make bench")
parser.add_argument("names", nargs="*", default=BENCHMARKS, help=", ".join(BENCHMARKS))
parser.add_argument("--publish", action="store_true", help="put the latest figures in the docs")
sys.exit(main(**vars(parser.parse_args())))
