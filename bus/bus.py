"""The bus: one deployment's partitions on Redis."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

import msgspec

from ..schema import LeaseLost, Misconfigured, SessionKey, Unavailable
from ..schema.head import HistoryEnd
from .blocking import BlockedReads
from .errors import Refusal
from .keys import RUN_LEASE_MS, SessionKeys, partition_keys, run_name, session_keys
from .server import Server, together

_MAX_RECOVERIES = 5
_PARTITIONS_ASKED = 16

BeginEpoch = Callable[[int], Awaitable[HistoryEnd]]
"""Fences a partition's session consumer, and says where its history ends."""


async def deployment_on(server: Server) -> str | None:
    """The deployment that has used this Redis, if any.

    Recovery starts at partition 0, but a Cluster may have lost that one and kept others.
    """
    metas = [partition_keys(p).meta for p in range(_PARTITIONS_ASKED if server.is_cluster else 1)]
    found = await together(server.command("HGET", meta, "deployment") for meta in metas)
    return next((deployment.decode() for deployment in found if deployment), None)


def foreign_bus(server: Server) -> Misconfigured:
    return Misconfigured(
        f"Redis at {server.name} belongs to a deployment with another history. "
        "Name that history, or give this one a Redis database of its own."
    )


class Bus:
    """Runs scripts on partitions that agree with history.

    Redis may restart, fail over or be emptied at any moment. Scripts notice and refuse to run;
    the bus then recovers the partitions from history and calls again.
    """

    def __init__(
        self, server: Server, deployment: str, format: int, partitions: int, begin_epoch: BeginEpoch
    ) -> None:
        self.server = server
        self.partitions = partitions
        self.blocked_reads = BlockedReads(server)
        self._deployment = deployment
        self._format = format
        self._stamp = f"{deployment}/{format}"
        self._begin_epoch = begin_epoch
        self._recovering = asyncio.Lock()
        self._recoveries = 0

    def keys(self, key: SessionKey) -> SessionKeys:
        return session_keys(self.partitions, key)

    async def close(self) -> None:
        await self.blocked_reads.close()
        await self.server.close()

    def split(self, partitions: Iterable[int]) -> list[list[int]]:
        """The partitions, in groups that one command may name.

        On one server they all may. On a Cluster each has a slot of its own.
        """
        given = list(partitions)
        if self.server.is_cluster:
            return [[each] for each in given]
        return [given] if given else []

    async def run_each(
        self, script: str, parts: Mapping[int, tuple[Sequence[str], Sequence[Any]]], *common: Any
    ) -> dict[int, Any]:
        """Run a script that takes keys and arguments for each partition, and replies for each.

        On a Cluster it may fail for some partitions, having run for others.
        """

        async def run(group: list[int]) -> Iterable[tuple[int, Any]]:
            keys = [key for partition in group for key in parts[partition][0]]
            args = [arg for partition in group for arg in parts[partition][1]]
            return zip(group, await self.run(script, keys, *common, *args), strict=True)

        replies = await together(map(run, self.split(parts))) if parts else ()
        return {partition: reply for each in replies for partition, reply in each}

    async def run(self, script: str, keys: Sequence[str | bytes], *args: Any) -> Any:
        for _ in range(_MAX_RECOVERIES):
            recoveries = self._recoveries
            try:
                return await self._run_once(script, keys, *args)
            except Refusal:
                async with self._recovering:
                    if recoveries == self._recoveries:
                        await self.recover()
        raise Unavailable(f"Redis at {self.server.name} keeps restarting or failing over.")

    async def recover(self) -> None:
        """Check every partition against history, unless that was done in this life of Redis."""
        await self.server.guarantees()
        for partition in range(self.partitions):
            keys = partition_keys(partition)
            asking = (os.urandom(8).hex(), self._deployment, self._format)
            if ticket := await self._run_once("begin_recovery", [keys.meta], *asking):
                end = await self._begin_epoch(partition)
                fixed = [keys.meta, keys.log, keys.progress, keys.due, keys.active, *keys.runs[:3]]
                args = (ticket, end.epoch, end.position, end.mark, RUN_LEASE_MS, _index_of(end))
                args += (int(self.server.is_cluster),)
                stale = await self._heads_and_overlays(partition)
                stale = await self._run_once("finish_recovery", fixed + stale, *args)
                while stale:
                    stale = await self._run_once("finish_recovery", fixed + stale, *args)
        self._recoveries += 1

    async def _heads_and_overlays(self, partition: int) -> list[Any]:
        """Those in a Cluster's slot, where they may have outlived the list of them."""
        if not self.server.is_cluster:
            return []
        keys = partition_keys(partition)
        prefixes = (keys.head().encode(), keys.overlay().encode())
        return [key for key in await self.server.keys_beside(keys.meta) if key.startswith(prefixes)]

    async def _run_once(self, script: str, keys: Sequence[str | bytes], *args: Any) -> Any:
        try:
            return await self.server.script(script, keys, (self._stamp, *args))
        except Refusal as refusal:
            if refusal.code == "FOREIGN":
                raise foreign_bus(self.server) from refusal
            if refusal.code == "NEWER":
                raise Misconfigured(
                    f"Redis at {self.server.name} has a newer format than {self._format}, which "
                    "this turnlog writes. Upgrade turnlog."
                ) from refusal
            if refusal.code == "AHEAD":
                raise Misconfigured(
                    f"The history lacks records that Redis at {self.server.name} saw it store. "
                    "Name the newer history; or, if this one was restored on purpose, empty "
                    "that Redis database to go on from it."
                ) from refusal
            if refusal.code == "DIVERGED":
                raise LeaseLost("Redis and history have moved on without this worker.") from refusal
            raise


def _index_of(end: HistoryEnd) -> bytes:
    """The index of a partition's open runs, for a Redis that has forgotten it."""
    running = [(key, run) for key, run in end.open_runs if run.status == "running"]
    can_start = {key for key, _ in end.open_runs} - {key for key, _ in running}
    return msgspec.msgpack.encode(
        [
            list(map(run_name, can_start)),
            [run_name(key, run.id) for key, run in running],
            [run_name(key, run.id) for key, run in running if run.stop],
        ]
    )
