"""Redis's clock, by which appends and leases are timed."""

from .bus import Bus


async def read_time_us(bus: Bus, *, near: str) -> int:
    """Microseconds since 1970, on the server that holds a key."""
    seconds, microseconds = map(int, await bus.server.command("TIME", near=near))
    return seconds * 1_000_000 + microseconds
