"""Taking a user out of Redis's keys and streams, once history has all that they hold."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
import msgspec

from ..schema import SessionKey, TurnlogError
from .backlog import read_extent, wait_until_applied
from .bus import Bus
from .keys import SEPARATOR, partition_keys, partition_of
from .runs import RunKey

TURN_MS = 4000

_TURN = f"{partition_keys(0).prefix}erasing"
_TURN_POLL_SECONDS = 0.1
_KEYS_A_CALL = 200
_MOST_ENTRIES_KEPT = 2000


async def drop_user(bus: Bus, app: str, user: str) -> None:
    """Drop all that Redis holds of the user's deleted sessions and of their shared writes.

    Only copies of what history has go, so this loses nothing of a user who has come back.
    """
    partition = partition_of(bus.partitions, app, user)
    while not await _try_to_drop(bus, partition, app, user):
        pass


async def _try_to_drop(bus: Bus, partition: int, app: str, user: str) -> bool:
    keys = partition_keys(partition)
    epoch = (await read_extent(bus, partition)).after.epoch
    # The app's overlay may hold a value of the user's that another partition has replaced.
    shared = [keys.overlay(app), keys.overlay(app, user)]
    found: list[tuple[str | bytes, list]] = [(key, await _versions(bus, key)) for key in shared]
    prefixes = (keys.head(app, user, ""), keys.overlay(app, user, ""))
    found += [(key, []) for key in await _members(bus, keys.due, *prefixes)]
    await wait_until_applied(bus, [partition])
    for start in range(0, len(found), _KEYS_A_CALL):
        names, values = zip(*found[start : start + _KEYS_A_CALL], strict=True)
        named = [keys.meta, keys.due, keys.active, *names]
        if not await bus.run("erase_keys", named, epoch, msgspec.msgpack.encode(values)):
            return False
    return bool(await bus.run("erase_entries", [keys.meta, keys.log], epoch, _MOST_ENTRIES_KEPT))


async def read_held_runs(bus: Bus, app: str, user: str) -> list[RunKey]:
    """The user's running runs, which stay in the index after their session is deleted."""
    keys = partition_keys(partition_of(bus.partitions, app, user))
    names = await _members(bus, keys.runs.running, SEPARATOR.join((app, user, "")))
    ids = (name.decode().split(SEPARATOR) for name in names)
    return [RunKey(SessionKey(*session), run_id) for *session, run_id in ids]


async def _versions(bus: Bus, overlay: str) -> list[tuple[str, str]]:
    fields = await bus.server.command("HGETALL", overlay)
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [
        (name.decode(), value.partition(b" ")[0].decode()) for name, value in pairs if b":" in name
    ]


async def _members(bus: Bus, key: str, *prefixes: str) -> set[bytes]:
    wanted = tuple(prefix.encode() for prefix in prefixes)
    found: set[bytes] = set()
    cursor: Any = 0
    while cursor != b"0":
        cursor, page = await bus.server.command("ZSCAN", key, cursor, "COUNT", 1000)
        found.update(member for member in page[::2] if member.startswith(wanted))
    return found


@asynccontextmanager
async def erasing_turn(bus: Bus) -> AsyncIterator[None]:
    """Wait until no other process is erasing. This only saves work: each step can be done twice."""
    while not await bus.server.command("SET", _TURN, 1, "NX", "PX", TURN_MS):
        await asyncio.sleep(_TURN_POLL_SECONDS)
    keeping = asyncio.create_task(_keep_turn(bus))
    try:
        yield
    finally:
        keeping.cancel()
        with anyio.move_on_after(1, shield=True), suppress(TurnlogError):
            await bus.server.command("UNLINK", _TURN)


async def _keep_turn(bus: Bus) -> None:
    while True:
        await asyncio.sleep(TURN_MS / 4000)
        with suppress(TurnlogError):
            await bus.server.command("PEXPIRE", _TURN, TURN_MS)
