"""What this process has done, in plain numbers. `metrics` shows them to Prometheus."""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field

BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Durations:
    def __init__(self) -> None:
        self.counts = [0] * (len(BUCKETS) + 1)
        self.total = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BUCKETS, seconds)] += 1
        self.total += seconds


@dataclass(slots=True)
class Meters:
    """No key of a counter may be an id of an app, a user or a session."""

    appends: int = 0
    flushes: int = 0
    append_seconds: Durations | None = None
    """Set once someone collects it: it is the one figure that costs something for each append."""
    append_failures: Counter[str] = field(default_factory=Counter)
    consumed: Counter[str] = field(default_factory=Counter)
    handler_failures: Counter[str] = field(default_factory=Counter)
    requests: Counter[str] = field(default_factory=Counter)
    request_errors: Counter[str] = field(default_factory=Counter)
    viewers: int = 0
    active_runs: int = 0
    ended_runs: Counter[str] = field(default_factory=Counter)


meters = Meters()
