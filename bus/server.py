"""Redis as the bus sees it, be it one server, a Sentinel's master or a Cluster."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from redis import exceptions
from redis.asyncio.connection import SSLConnection

from ..schema.urls import without_secrets
from .address import parse_address
from .errors import FAILURES, translate
from .guarantees import Guarantees, ask_guarantees
from .node import Node
from .permissions import check_permissions
from .scripts import absent_key, load_script
from .topology import open_topology, slot_of

CALL_TIMEOUT = 10.0

T = TypeVar("T")


class Server:
    def __init__(self, url: str) -> None:
        self.name = without_secrets(url)
        address = parse_address(url)
        self.is_cluster = address.kind == "cluster"
        self.uses_tls = address.options.get("connection_class") is SSLConnection
        self._kind = address.kind
        self._topology = open_topology(address)

    async def close(self) -> None:
        await self._topology.close()

    async def command(
        self, *args: str | bytes | int, timeout: float = CALL_TIMEOUT, near: str | None = None
    ) -> Any:
        """Run a command that is safe to repeat. Its reply is as Redis sent it.

        On a Cluster it goes to the node that has its keys, or else the key `near`.
        """
        try:
            return await self._topology.send(args, timeout, near)
        except exceptions.NoScriptError:
            raise
        except FAILURES as error:
            raise translate(error, self.name) from error

    async def script(self, name: str, keys: Sequence[str | bytes], args: Sequence[Any]) -> Any:
        source, digest = load_script(name, self.is_cluster)
        if self.is_cluster:
            keys = [*keys, absent_key(keys[0])]
        try:
            return await self.command("EVALSHA", digest, len(keys), *keys, *args)
        except exceptions.NoScriptError:
            return await self.command("EVAL", source, len(keys), *keys, *args)

    async def on_masters(self, call: Callable[[Node], Awaitable[T]]) -> list[T]:
        """Make a call on every master, for what concerns a process and not a key."""
        try:
            return await together(map(call, await self._topology.masters()))
        except FAILURES as error:
            raise translate(error, self.name) from error

    async def guarantees(self) -> Guarantees:
        """Ask how safe writes are. A master that may evict keys is refused."""
        each = await self.on_masters(lambda node: ask_guarantees(node, self._kind))
        return each[0]._replace(used_memory=sum(one.used_memory for one in each))

    async def check_permissions(self) -> None:
        await self.on_masters(lambda node: check_permissions(node, in_cluster=self.is_cluster))

    async def keys_beside(self, key: str) -> list[bytes]:
        """Every key in the Cluster's slot of this one."""
        return await self.command("CLUSTER", "GETKEYSINSLOT", slot_of(key), 2**31 - 1, near=key)


async def together(calls: Iterable[Awaitable[T]]) -> list[T]:
    """Make calls side by side. All have ended by the time that the first one's error is raised."""
    first, *others = calls
    if not others:
        return [await first]
    results = []
    for result in await asyncio.gather(first, *others, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results
