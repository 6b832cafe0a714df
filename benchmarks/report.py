"""A measurement beside its target, and the table of them."""

import math
import os
import platform
import subprocess
from dataclasses import dataclass
from importlib.metadata import version

from turnlog.cli.embedded import find_redis_server


@dataclass
class Row:
    work: str
    ours: str
    against: str = ""
    value: float | None = None
    """The ratio or amount that the target is about."""
    unit: str = "×"
    at_least: float = -math.inf
    at_most: float = math.inf

    @property
    def met(self):
        return self.value is None or self.at_least <= self.value <= self.at_most

    def cells(self):
        target = ""
        if self.at_least > -math.inf:
            target = f"≥ {self.at_least:g}{self.unit}"
        elif self.at_most < math.inf:
            target = f"≤ {self.at_most:g}{self.unit}"
        result = "" if self.value is None else f"{self.value:.3g}{self.unit}"
        return [
            self.work,
            self.ours,
            self.against,
            result,
            target + ("" if self.met else " MISSED"),
        ]


def per_second(rate):
    return f"{rate:,.0f}/s"


def milliseconds(seconds):
    return f"{seconds * 1000:.3g} ms"


def describe_machine():
    redis = subprocess.check_output([find_redis_server(), "--version"], text=True).split()[2]
    packages = ", ".join(
        f"{name} {version(name)}" for name in ("google-adk", "faststream", "redis")
    )
    return (
        f"{os.cpu_count()} cores, {platform.system()} {platform.machine()}, Python "
        f"{platform.python_version()}, Redis {redis[2:]} with appendfsync always; {packages}"
    )


def print_rows(rows):
    print("\n| Work | turnlog | Against | Result | Target |\n|---|---|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row.cells())} |")
