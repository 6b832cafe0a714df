"""The part of each stream that history lacks, counted in entries: chunks and junk too."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from .bus import Bus
from .keys import partition_keys

_POLL_SECONDS = 0.02


class Extent(NamedTuple):
    """The entries after `applied`, through `last`. Ids mean nothing in another epoch."""

    epoch: int
    applied: tuple[int, ...]
    last: tuple[int, ...]


async def read_extents(bus: Bus, partitions: Iterable[int]) -> dict[int, Extent]:
    parts = {each: (partition_keys(each)[:2], ()) for each in partitions}
    return {
        partition: Extent(epoch, *(tuple(map(int, each.split(b"-"))) for each in ids))
        for partition, (epoch, *ids) in (await bus.run_each("read_extents", parts)).items()
    }


async def wait_until_applied(bus: Bus, partitions: Iterable[int]) -> None:
    """Wait until history has every entry that the partitions' streams hold now."""
    goals: dict[int, Extent] = {}
    while True:
        extents = await read_extents(bus, partitions)
        for partition, now in extents.items():
            if partition not in goals or goals[partition].epoch != now.epoch:
                goals[partition] = now
        partitions = [each for each, now in extents.items() if now.applied < goals[each].last]
        if not partitions:
            return
        await asyncio.sleep(_POLL_SECONDS)
