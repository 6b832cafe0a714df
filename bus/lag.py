"""How long entries have waited for history."""

from .bus import Bus
from .keys import partition_keys


async def read_wait(bus: Bus, partition: int) -> float:
    """The seconds since Redis took the partition's first entry that history lacks."""
    keys = partition_keys(partition)
    return await bus.run("read_lag", [keys.meta, keys.log]) / 1000
