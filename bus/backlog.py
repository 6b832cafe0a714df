"""A partition's backlog: the records that its stream has and history may lack."""

from collections.abc import AsyncIterator

import msgspec

from ..schema import Unavailable
from ..schema.record import RawRecord
from .bus import Bus
from .keys import partition_keys
from .log import Entry, Place, read_entries


async def read_backlog(bus: Bus, partition: int) -> AsyncIterator[list[RawRecord]]:
    """Pages of the backlog as it is now, in order. What is left out is in history by then."""
    place, position, end = await _read_bounds(bus, partition)
    while position < end:
        read = await read_entries(bus, {partition: place})
        if read.lost:
            place, position, newest = await _read_bounds(bus, partition)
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


async def _read_bounds(bus: Bus, partition: int) -> tuple[Place, int, int]:
    """The entry and the position that history ends with, and the last position given out."""
    epoch, entry, applied, end = await bus.server.command(
        "HMGET", partition_keys(partition).meta, "epoch", "cursor", "applied", "position"
    )
    return Place(int(epoch or 0), (entry or b"0-0").decode()), int(applied or 0), int(end or 0)


def _records(entry: Entry, after: int) -> list[RawRecord]:
    """An entry's records. One that the session consumer will refuse has none."""
    try:
        records = [RawRecord(line) for line in entry.lines() if not line.startswith(b'{"chunk":')]
    except (ValueError, RecursionError, msgspec.DecodeError):
        return []
    return records if records and records[0].header.position == after + 1 else []
