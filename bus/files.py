"""Having Redis write its files anew, so that they lose what its memory has lost."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from ..schema import Misconfigured, Unavailable
from .bus import Bus
from .keys import partition_keys
from .node import parse_info

_POLL_SECONDS = 0.02
_BUSY = ("aof_rewrite_in_progress", "aof_rewrite_scheduled", "rdb_bgsave_in_progress")

_Command = Callable[..., Awaitable[Any]]


async def rewrite_files(bus: Bus, partition: int) -> list[str]:
    """Rewrite the files of the partition's server. Returns what is left for its operator."""
    command = partial(bus.server.command, near=partition_keys(partition).meta)
    where, info, remains = f"Redis at {bus.server.name}", await _info(command), []
    if info.get("aof_enabled") == "1" and not await _write(command, "BGREWRITEAOF", "bgrewrite"):
        remains.append(
            f"{where} refused BGREWRITEAOF. Its append-only file has the data until it is "
            "next rewritten."
        )
    if await _may_have_snapshot(command, info) and not await _write(command, "BGSAVE", "bgsave"):
        remains.append(
            f"{where} refused BGSAVE. If it keeps a snapshot, that has the data until the next."
        )
    if info.get("connected_slaves", "0") != "0" or info.get("repl_backlog_active") == "1":
        remains.append(
            f"{where} has replicas. Their files have the data until they are next rewritten."
        )
    return remains


async def _may_have_snapshot(command: _Command, info: dict[str, str]) -> bool:
    try:
        reply = await command("CONFIG", "GET", "save")
    except Misconfigured:
        return True
    loaded_one = info.get("aof_enabled") != "1" and info.get("rdb_last_load_keys_loaded") != "0"
    return reply != [b"save", b""] or info.get("rdb_saves") != "0" or loaded_one


async def _write(command: _Command, name: str, job: str) -> bool:
    """Have a file written by a job that begins after this call. False if Redis forbids that."""
    while True:
        await _when_idle(command)
        try:
            await command(name)
        except Misconfigured:
            return False
        except Unavailable as error:
            # Redis began a job of its own just now.
            if "in progress" not in str(error) and "is active" not in str(error):
                raise
        else:
            break
    info = await _when_idle(command)
    if any(key.endswith(f"_last_{job}_status") and info[key] != "ok" for key in info):
        raise Unavailable(f"Redis failed at {name}. See its log, and check that its disk has room.")
    return True


async def _when_idle(command: _Command) -> dict[str, str]:
    while True:
        info = await _info(command)
        if all(info.get(flag, "0") == "0" for flag in _BUSY):
            return info
        await asyncio.sleep(_POLL_SECONDS)


async def _info(command: _Command) -> dict[str, str]:
    return parse_info(await command("INFO"))
