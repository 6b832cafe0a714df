"""Leases: which of a consumer's workers has which partitions."""

from collections.abc import Collection
from typing import NamedTuple

from .bus import Bus
from .clock import read_time_us
from .keys import leases_key


class Member(NamedTuple):
    consumer: str
    worker: str
    """Sorts by age, so that a newcomer does not displace the worker that takes all."""
    takes_all: bool


async def renew_leases(
    bus: Bus, member: Member, lease_ms: int, *, busy: Collection[int] = (), note: str = ""
) -> frozenset[int]:
    """Stay a member for `lease_ms` more (0 leaves), and learn which partitions to work on."""
    granted = await bus.run(
        "renew_leases",
        [leases_key(member.consumer), _changes_key(member.consumer)],
        *(member.worker, lease_ms, note, bus.partitions, int(member.takes_all), *busy),
    )
    return frozenset(granted)


async def wait_for_change(bus: Bus, consumer: str, seen: str) -> str:
    """Block until a worker has come, gone or let go since `seen`, or for about a second."""
    after = ((_changes_key(consumer), seen),)
    for _, [(entry, _)] in await bus.blocked_reads.wait([after]):
        return entry.decode()
    return seen


async def read_workers(bus: Bus, consumer: str) -> list[str]:
    """The note of each live worker. A consumer's says what it is stuck on, if anything."""
    now_ms = await read_time_us(bus, near=leases_key(consumer)) // 1000
    fields = await bus.server.command("HGETALL", leases_key(consumer))
    beats = [
        value.decode().partition(" ")
        for field, value in zip(fields[::2], fields[1::2], strict=True)
        if field.startswith(b"w:")
    ]
    return [note for expiry, _, note in beats if int(expiry) > now_ms]


def _changes_key(consumer: str) -> str:
    return f"{leases_key(consumer)}/changes"
