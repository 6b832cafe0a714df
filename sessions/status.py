"""The health of a deployment."""

import time
from typing import Literal, NamedTuple

import msgspec

from ..bus.lag import read_wait
from ..bus.leases import read_workers
from ..bus.log import read_end
from ..bus.run_workers import read_run_workers
from ..bus.runs import count_runs
from ..history.backlogs import count_parked, read_totals
from ..history.database import Transaction
from ..history.positions import SESSION_CONSUMER, header_after, read_positions
from ..history.reads import count_dead_letters
from .link import Link


class Status(msgspec.Struct, frozen=True, kw_only=True):
    bus: str
    bus_version: str
    bus_memory: int
    history: str
    partitions: int
    acknowledged_by: Literal["bus", "history"]
    """Who must have an append before it returns."""
    bus_weakness: str | None
    """Why Redis alone cannot keep an append safe, if it cannot."""
    records: int
    """How many records were ever appended. Its growth is the throughput."""
    lag: dict[str, int]
    """By consumer, how many records it is behind."""
    lag_seconds: dict[str, float]
    """By consumer, how long the oldest of those records has waited."""
    workers: dict[str, int]
    """By consumer, how many of its processes are up."""
    stalls: dict[str, str]
    """The error that a consumer is stuck on and keeps retrying."""
    parked: dict[str, int]
    """By consumer, how many sessions wait behind a record that keeps failing. They are no lag."""
    dead_letters: int
    """Those records, and the stream entries that could not be read."""
    running_runs: int
    waiting_runs: dict[str, int]
    """By app, how many sessions have a run that waits for a worker."""
    run_workers: list[list[str]]
    """For each worker that is up, the apps that it serves. None listed means all."""

    @property
    def unserved_apps(self) -> list[str]:
        """The apps that have runs waiting, and no worker up to take them."""
        return [
            app
            for app in self.waiting_runs
            if not any(app in apps or not apps for apps in self.run_workers)
        ]

    @property
    def healthy(self) -> bool:
        """Whether a session consumer is up and able to work."""
        return self.workers[SESSION_CONSUMER] > 0 and SESSION_CONSUMER not in self.stalls


async def read_status(link: Link) -> Status:
    bus = link.bus
    guarantees = await link.guarantees(fresh=True)
    ends = [await read_end(bus, partition) for partition in range(bus.partitions)]
    progress, parked, unreadable = await link.history.read(
        lambda tx: (_read_progress(tx), count_parked(tx), count_dead_letters(tx))
    )
    stored = progress[SESSION_CONSUMER].positions
    # A Redis that came back empty knows less than history.
    total = sum(max(ends[each], position) for each, position in stored.items())
    in_redis = [await read_wait(bus, each) for each in stored if ends[each] > stored[each]]
    workers = {consumer: await read_workers(bus, consumer) for consumer in progress}
    waiting, running = await count_runs(bus)
    return Status(
        bus=bus.server.name,
        bus_version=guarantees.version,
        bus_memory=guarantees.used_memory,
        history=link.history.name,
        partitions=bus.partitions,
        acknowledged_by="history" if guarantees.weakness else "bus",
        bus_weakness=guarantees.weakness,
        records=total,
        lag={name: total - sum(p.positions.values()) + p.waiting for name, p in progress.items()},
        lag_seconds={name: round(max([p.seconds, *in_redis]), 3) for name, p in progress.items()},
        workers={consumer: len(problems) for consumer, problems in workers.items()},
        stalls={consumer: max(problems) for consumer, problems in workers.items() if any(problems)},
        parked=parked,
        dead_letters=unreadable + sum(parked.values()),
        running_runs=running,
        waiting_runs=dict(waiting),
        run_workers=[list(worker.apps) for worker in await read_run_workers(bus)],
    )


class _Progress(NamedTuple):
    positions: dict[int, int]
    waiting: int
    """The records that the positions have passed, and that a handler has yet to take."""
    seconds: float
    """The age of the oldest record in history that is left to do."""


def _read_progress(transaction: Transaction) -> dict[str, _Progress]:
    positions, backlogs = read_positions(transaction), read_totals(transaction)
    progress, now = {}, time.time()
    for consumer, own in sorted(positions.items()):
        waiting, seconds = 0, 0.0
        for partition, position in own.items():
            count, first = backlogs.get((consumer, partition), (0, position + 1))
            waiting += count
            behind = first <= positions[SESSION_CONSUMER][partition]
            if behind and (oldest := header_after(transaction, partition, first - 1)):
                seconds = max(seconds, now - oldest.appended_us / 1_000_000)
        progress[consumer] = _Progress(own, waiting, seconds)
    return progress
