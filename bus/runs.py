"""How workers find runs and hold them. The log is the truth: this is an index of its open runs."""

import random
import re
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import chain
from typing import NamedTuple

from ..schema import SessionKey
from .bus import Bus
from .keys import RUN_LEASE_MS, SEPARATOR, partition_keys, run_name
from .log import streams_after
from .server import together


class RunKey(NamedTuple):
    session: SessionKey
    id: str


def _session(name: bytes) -> SessionKey:
    return SessionKey(*name.decode().split(SEPARATOR)[:3])


def _runs(names: Iterable[bytes]) -> list[RunKey]:
    return [RunKey(_session(name), name.decode().rpartition(SEPARATOR)[2]) for name in names]


async def claim_runs(
    bus: Bus, count: int, apps: Collection[str]
) -> tuple[list[SessionKey], list[RunKey]]:
    """Reserve up to `count` sessions whose next run can start; and learn which runs must stop."""
    groups = bus.split(range(bus.partitions))
    reserved, stopping = [], []
    # One by one, so as to reserve no more than is wanted; in any order, so that none starves.
    for group in random.sample(groups, len(groups)):
        names = map(partition_keys, group)
        keys = [key for each in names for key in (each.meta, each.runs.queued, each.runs.stopping)]
        found = await bus.run("claim_runs", keys, count - len(reserved), RUN_LEASE_MS, *apps)
        reserved += found[0]
        stopping += found[1]
    return list(map(_session, reserved)), _runs(stopping)


async def renew_runs(bus: Bus, held: Iterable[RunKey]) -> tuple[list[RunKey], list[RunKey]]:
    """Extend leases. Returns those of `held` that have ended, and runs whose lease has run out."""
    names: dict[int, list[str]] = {each: [] for each in range(bus.partitions)}
    for run in held:
        names[bus.keys(run.session).partition].append(run_name(*run))

    async def renew(group: list[int]) -> list[list[bytes]]:
        keys = [
            key for each in map(partition_keys, group) for key in (each.meta, each.runs.running)
        ]
        args = [arg for n, each in enumerate(group) for name in names[each] for arg in (n, name)]
        return await bus.run("renew_runs", keys, RUN_LEASE_MS, *args)

    ended, expired = zip(*await together(map(renew, bus.split(names))), strict=True)
    return _runs(chain(*ended)), _runs(chain(*expired))


async def forget_run(bus: Bus, run: RunKey) -> None:
    """Drop from the index a run whose session has been deleted."""
    keys = partition_keys(bus.keys(run.session).partition).runs
    await bus.server.command("SREM", keys.stopping, run_name(*run))
    await bus.server.command("ZREM", keys.running, run_name(*run))


async def wait_for_runs(bus: Bus, seen: dict[str, str]) -> dict[str, str]:
    """Block until a run can start or must stop, or for a second. Pass back what is returned."""
    entries = {p: seen.get(partition_keys(p).runs.signal, "0") for p in range(bus.partitions)}
    after = streams_after(bus, lambda keys: keys.runs.signal, entries)
    found = (not seen and await bus.blocked_reads.read(after)) or await bus.blocked_reads.wait(
        after
    )
    news = {stream.decode(): entry.decode() for stream, [(entry, _)] in found}
    # Silence may mean that another Redis, whose entry ids are lower, has taken over.
    return seen | news if news else {}


async def count_runs(bus: Bus) -> tuple[Counter[str], int]:
    """By app, how many sessions wait for a worker; and how many runs are running."""
    waiting, running = Counter[str](), 0
    for each in range(bus.partitions):
        keys = partition_keys(each).runs
        names = await bus.server.command("ZRANGE", keys.queued, 0, -1)
        waiting.update(_session(name).app for name in names)
        running += await bus.server.command("ZCARD", keys.running)
    return waiting, running


async def sessions_with_runs(bus: Bus, key: SessionKey) -> set[SessionKey]:
    """The sessions of this one's user that have a run open."""
    index = partition_keys(bus.keys(key).partition).runs
    pattern = re.sub(r"[][*?\\]", r"\\\g<0>", SEPARATOR.join((key.app, key.user, ""))) + "*"
    found: set[SessionKey] = set()
    # In this order, a run that starts meanwhile is still seen.
    for names in (index.queued, index.running):
        cursor = None
        while cursor != b"0":
            scan = ("ZSCAN", names, cursor or 0, "MATCH", pattern, "COUNT", 1000)
            cursor, page = await bus.server.command(*scan)
            found.update(map(_session, page[::2]))
    return found
