"""The partitions' streams: reading them, recording history's progress, and trimming."""

from collections.abc import Callable, Mapping
from operator import add
from typing import NamedTuple

from ..schema.draft import REPEAT_WINDOW
from .blocking import After
from .bus import Bus
from .keys import PartitionKeys, partition_keys

READ_BYTES = 2 * 1024 * 1024


class Place(NamedTuple):
    """The last entry read from a partition. Ids mean nothing in another epoch."""

    epoch: int = 0
    entry: str = "0-0"


class Entry(NamedTuple):
    id: str
    epoch: bytes
    """Empty if turnlog did not write the entry."""
    numbers: bytes
    """A line of JSON for each record, with the numbers that Redis gave it."""
    records: bytes
    """A line of JSON for each record, as its writer sent it."""

    def lines(self) -> list[bytes]:
        """Each record whole. None if turnlog did not write the entry."""
        openings = self.numbers.replace(b"}\n", b",\n").split(b"\n")[:-1]
        return list(map(add, openings, self.records[1:-1].split(b"\n{")))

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
    parts = {each: (partition_keys(each)[:2], place) for each, place in places.items()}
    budget = READ_BYTES // max(1, len(bus.split(places)))
    read = Read({}, {})
    for partition, reply in (await bus.run_each("read_log", parts, budget)).items():
        if len(reply) == 2:
            read.lost[partition] = Place(reply[0], reply[1].decode())
        elif reply:
            ids = map(bytes.decode, reply[::4])
            read.entries[partition] = list(map(Entry, ids, reply[1::4], reply[2::4], reply[3::4]))
    return read


async def wait_for_entries(bus: Bus, places: Mapping[int, Place]) -> dict[int, Entry | None]:
    """Block until entries follow some of the places, or for a second, and say where.

    Where there is just one, and it is sure to be the next, it comes along and spares a read.
    """
    partitions = {partition_keys(each).log: each for each in places}
    entries = {partition: place.entry for partition, place in places.items()}
    news = await bus.blocked_reads.wait(streams_after(bus, lambda keys: keys.log, entries))
    woken = {partitions[stream.decode()]: found for stream, found in news}
    return {each: _lone_entry(places[each], found) for each, found in woken.items()}


def _lone_entry(place: Place, found: list) -> Entry | None:
    match found:
        case [[id, [b"epoch", epoch, b"follows", follows, b"numbers", numbers, b"records", text]]]:
            # `XREAD` passes over what was trimmed, and on into another epoch, without a word.
            if (epoch, follows) == (b"%d" % place.epoch, place.entry.encode()):
                return Entry(id.decode(), epoch, numbers, text)
    return None


async def wait_for_progress(bus: Bus, known: Mapping[int, Progress] | None) -> dict[int, Progress]:
    """Block until history has moved on from what is known, or for a second.

    With nothing known, this says at once where every partition stands.
    """
    partitions = {partition_keys(each).progress: each for each in range(bus.partitions)}
    entries = {each: known[each].entry if known else "0" for each in partitions.values()}
    read = bus.blocked_reads.wait if known else bus.blocked_reads.read
    news = await read(streams_after(bus, lambda keys: keys.progress, entries))
    return {
        partitions[stream.decode()]: Progress(*map(int, fields[1::2]), entry=entry.decode())
        for stream, [(entry, fields)] in news
    }


def streams_after(
    bus: Bus, stream: Callable[[PartitionKeys], str], entries: Mapping[int, str]
) -> list[After]:
    """One stream of each partition with its last entry seen, in groups that `XREAD` may name."""
    return [
        tuple((stream(partition_keys(each)), entries[each]) for each in group)
        for group in bus.split(entries)
    ]


async def checkpoint(bus: Bus, ends: Mapping[int, tuple[int, str]]) -> dict[int, Place]:
    """Tell Redis the position and mark at which history ends, and learn where to read on.

    Raises `LeaseLost` if a stream does not go on from there.
    """
    names = {each: partition_keys(each) for each in ends}
    parts = {each: ((k.meta, k.log, k.progress), ends[each]) for each, k in names.items()}
    replies = await bus.run_each("checkpoint", parts)
    return {each: Place(epoch, entry.decode()) for each, (epoch, entry) in replies.items()}


async def free_applied(bus: Bus, through: Mapping[int, Place], *, idle_ms: int) -> None:
    """Trim each stream through a place, and drop the heads and state that are idle and applied.

    A key goes when two sweeps, `idle_ms` apart, find it unchanged.
    """
    parts = {each: (partition_keys(each)[:3], place) for each, place in through.items()}
    for partition, idle in (await bus.run_each("trim", parts, idle_ms)).items():
        each = partition_keys(partition)
        due: list[bytes] = []
        while idle:
            fixed = [each.meta, each.due, each.active]
            idle = due = await bus.run("sweep", [*fixed, *due], idle_ms, REPEAT_WINDOW)


async def read_end(bus: Bus, partition: int) -> int:
    """The position of the last record that Redis has taken."""
    return int(await bus.server.command("HGET", partition_keys(partition).meta, "position") or 0)
