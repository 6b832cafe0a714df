"""A partition's backlog: what its stream has and history lacks."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import NamedTuple

import msgspec

from ..schema import Unavailable
from ..schema.record import RawRecord
from .bus import Bus
from .keys import partition_keys
from .log import Entry, Place, read_entries

_POLL_SECONDS = 0.02


class Extent(NamedTuple):
    """Where a backlog begins and ends: in entries, which count chunks and junk, and in records."""

    after: Place
    last_entry: str
    after_position: int
    last_position: int

    def lacks(self, entry: str) -> bool:
        """Whether history has yet to come to an entry of this epoch."""
        return _order(self.after.entry) < _order(entry)


async def read_extents(bus: Bus, partitions: Iterable[int]) -> dict[int, Extent]:
    parts = {each: (partition_keys(each)[:2], ()) for each in partitions}
    replies = await bus.run_each("read_extents", parts)
    return {
        partition: Extent(Place(epoch, after.decode()), last.decode(), *positions)
        for partition, (epoch, after, last, *positions) in replies.items()
    }


async def read_extent(bus: Bus, partition: int) -> Extent:
    return (await read_extents(bus, [partition]))[partition]


async def wait_until_applied(bus: Bus, partitions: Iterable[int]) -> None:
    """Wait until history has every entry that the partitions' streams hold now."""
    goals: dict[int, Extent] = {}
    while True:
        extents = await read_extents(bus, partitions)
        for partition, now in extents.items():
            if partition not in goals or goals[partition].after.epoch != now.after.epoch:
                goals[partition] = now
        partitions = [each for each, now in extents.items() if now.lacks(goals[each].last_entry)]
        if not partitions:
            return
        await asyncio.sleep(_POLL_SECONDS)


async def read_backlog(bus: Bus, partition: int) -> AsyncIterator[list[RawRecord]]:
    """Pages of the backlog as it is now, in order. What is left out is in history by then."""
    place, _, position, end = await read_extent(bus, partition)
    while position < end:
        read = await read_entries(bus, {partition: place})
        if read.lost:
            place, _, position, newest = await read_extent(bus, partition)
            end = min(end, newest)
            continue
        if not (entries := read.entries.get(partition)):
            raise Unavailable(
                f"Redis lacks the records of partition {partition} after position {position}. "
                "See `turnlog status`."
            )
        page: list[RawRecord] = []
        for entry in entries:
            page += _records(entry, position + len(page))
        place, position = Place(place.epoch, entries[-1].id), position + len(page)
        yield page


def _records(entry: Entry, after: int) -> list[RawRecord]:
    """An entry's records. One that the session consumer will refuse has none."""
    try:
        records = [RawRecord(line) for line in entry.lines() if not line.startswith(b'{"chunk":')]
    except (ValueError, RecursionError, msgspec.DecodeError):
        return []
    return records if records and records[0].header.position == after + 1 else []


def _order(entry: str) -> tuple[int, ...]:
    return tuple(map(int, entry.split("-")))
