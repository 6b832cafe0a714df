"""The partitions' streams: reading them, recording history's progress, and trimming."""

from collections.abc import Mapping
from typing import NamedTuple

from ..schema.draft import REPEAT_WINDOW
from .bus import Bus
from .keys import partition_keys

BLOCK_MS = 1000
READ_BYTES = 2 * 1024 * 1024


class Place(NamedTuple):
    """The last entry read from a partition. Ids mean nothing in another epoch."""

    epoch: int = 0
    entry: str = "0-0"


class Entry(NamedTuple):
    id: str
    epoch: bytes
    """Empty if turnlog did not write the entry."""
    records: bytes
    """One record a line."""

    @property
    def mark(self) -> str:
        """Identifies the entry among those of every life of Redis."""
        return f"{self.id} {self.epoch.decode(errors='replace')}"


class Progress(NamedTuple):
    """How far history has come in a partition."""

    epoch: int = 0
    start: int = 0
    """The position at which the epoch began."""
    applied: int = 0
    entry: str = "0-0"


class Read(NamedTuple):
    entries: dict[int, list[Entry]]
    lost: dict[int, Place]
    """The partitions that cannot be read on from the place given, each with its newest place."""

    @property
    def full(self) -> bool:
        """Whether the read used up its budget, so that more is waiting."""
        return sum(len(e.records) for each in self.entries.values() for e in each) >= READ_BYTES


async def read_entries(bus: Bus, places: Mapping[int, Place]) -> Read:
    """What follows each place, up to about `READ_BYTES`, spent on the first partitions first."""
    keys = [key for partition in places for key in partition_keys(partition)[:2]]
    args = [field for place in places.values() for field in place]
    read = Read({}, {})
    for partition, reply in zip(
        places, await bus.run("read_log", keys, READ_BYTES, *args), strict=True
    ):
        if len(reply) == 2:
            read.lost[partition] = Place(reply[0], reply[1].decode())
        elif reply:
            ids = map(bytes.decode, reply[::3])
            read.entries[partition] = list(map(Entry, ids, reply[1::3], reply[2::3]))
    return read


async def wait_for_entries(bus: Bus, places: Mapping[int, Place]) -> bool:
    """Block until an entry follows one of the places, or for `BLOCK_MS`. Says which."""
    after = {partition_keys(partition).log: place.entry for partition, place in places.items()}
    return bool(await block_on(bus, after))


async def wait_for_progress(bus: Bus, known: Mapping[int, Progress] | None) -> dict[int, Progress]:
    """Block until history has moved on from what is known, or for `BLOCK_MS`."""
    partitions = {partition_keys(each).progress: each for each in range(bus.partitions)}
    after = {stream: known[each].entry if known else "0" for stream, each in partitions.items()}
    return {
        partitions[stream.decode()]: Progress(*map(int, fields[1::2]), entry=entry.decode())
        for stream, [(entry, fields)] in await block_on(bus, after)
    }


async def block_on(bus: Bus, after: Mapping[str, str]) -> list:
    command = ("XREAD", "COUNT", 1, "BLOCK", BLOCK_MS, "STREAMS", *after, *after.values())
    return await bus.server.command(*command) or []


async def checkpoint(bus: Bus, ends: Mapping[int, tuple[int, str]]) -> dict[int, Place]:
    """Tell Redis the position and mark at which history ends, and learn where to read on.

    Raises `LeaseLost` if a stream does not go on from there.
    """
    names = map(partition_keys, ends)
    keys = [key for each in names for key in (each.meta, each.log, each.progress)]
    replies = await bus.run("checkpoint", keys, *(field for end in ends.values() for field in end))
    return {
        partition: Place(epoch, entry.decode())
        for partition, (epoch, entry) in zip(ends, replies, strict=True)
    }


async def free_applied(bus: Bus, through: Mapping[int, Place], *, idle_ms: int) -> None:
    """Trim each stream through a place, and drop the heads and state that are idle and applied.

    A key goes when two sweeps, `idle_ms` apart, find it unchanged.
    """
    partitions = list(map(partition_keys, through))
    keys = [key for each in partitions for key in (each.meta, each.log, each.due)]
    places = [field for place in through.values() for field in place]
    for each, idle in zip(partitions, await bus.run("trim", keys, idle_ms, *places), strict=True):
        due: list[bytes] = []
        while idle:
            fixed = [each.meta, each.due, each.active]
            idle = due = await bus.run("sweep", [*fixed, *due], idle_ms, REPEAT_WINDOW)


async def read_end(bus: Bus, partition: int) -> int:
    """The position of the last record that Redis has taken."""
    return int(await bus.server.command("HGET", partition_keys(partition).meta, "position") or 0)
