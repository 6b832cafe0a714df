"""The workers of runs that are up, and what each of them serves."""

import msgspec

from .bus import Bus
from .leases import Member, read_workers, renew_leases

_RUN_WORKERS = ":workers"


class RunWorker(msgspec.Struct, frozen=True):
    id: str
    agent: str
    apps: tuple[str, ...]
    """None listed means all."""


async def show_worker(bus: Bus, worker: RunWorker, lease_ms: int) -> None:
    """Count the worker as up for `lease_ms` more. 0 takes it off the list."""
    note = msgspec.json.encode(worker).decode()
    await renew_leases(bus, Member(_RUN_WORKERS, worker.id, False), lease_ms, note=note)


async def read_run_workers(bus: Bus) -> list[RunWorker]:
    notes = await read_workers(bus, _RUN_WORKERS)
    return [msgspec.json.decode(note, type=RunWorker) for note in notes]
