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
    stretch: float | None = None
    """A harder target, in the same direction."""
    label: str = ""
    """Names a comparison with a peer in the chart."""

    @property
    def advantage(self):
        """How many times better than the peer turnlog is."""
        return 1 / self.value if self.at_most < math.inf else self.value

    @property
    def met(self):
        return self.value is None or self.at_least <= self.value <= self.at_most

    def cells(self):
        result = "" if self.value is None else f"{self.value:.3g}{self.unit}"
        bounds = [each for each in (self.at_least, self.at_most) if math.isfinite(each)]
        targets = [self._target(bound) for bound in (*bounds, self.stretch) if bound is not None]
        return [self.work, self.ours, self.against, result, "; stretch ".join(targets)]

    def _target(self, bound):
        sign, met = (
            ("≤", self.value <= bound) if self.at_most < math.inf else ("≥", self.value >= bound)
        )
        return f"{sign} {bound:g}{self.unit}{'' if met else ' **missed**'}"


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


def table(rows):
    lines = ["| Work | turnlog | Against | Result | Target |", "|---|---|---|---|---|"]
    return "\n".join(lines + [f"| {' | '.join(row.cells())} |" for row in rows])
