"""The health of a deployment."""

from typing import Literal

import msgspec

from ..bus.leases import RUN_WORKERS, read_workers
from ..bus.log import read_end
from ..bus.runs import count_runs
from ..history.positions import SESSION_CONSUMER, read_positions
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
    workers: dict[str, int]
    """By consumer, how many of its processes are up."""
    stalls: dict[str, str]
    """The error that a consumer is stuck on and keeps retrying."""
    dead_letters: int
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
    positions, dead_letters = await link.history.read(
        lambda tx: (read_positions(tx), count_dead_letters(tx))
    )
    # A Redis that came back empty knows less than history.
    total = sum(max(ends[each], stored) for each, stored in positions[SESSION_CONSUMER].items())
    workers = {consumer: await read_workers(bus, consumer) for consumer in positions}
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
        lag={consumer: total - sum(own.values()) for consumer, own in positions.items()},
        workers={consumer: len(problems) for consumer, problems in workers.items()},
        stalls={consumer: max(problems) for consumer, problems in workers.items() if any(problems)},
        dead_letters=dead_letters,
        running_runs=running,
        waiting_runs=dict(waiting),
        run_workers=list(map(msgspec.json.decode, await read_workers(bus, RUN_WORKERS))),
    )
