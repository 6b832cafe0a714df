"""Which Redis process gets a command: the only one, the sentinels' master, or a slot's owner."""

import asyncio
import contextvars
import random
import time
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from redis import exceptions
from redis.crc import key_slot

from .address import CONNECT_TIMEOUT, Address, HostPort, Options
from .errors import FAILURES, WrongServer, is_passing
from .node import Command, Node, parse_info

_LOOK_SECONDS = 0.5
_STRAGGLER_SECONDS = 0.2
_RETRY_PAUSE = 0.05
_NODES_ASKED = 3


class Single:
    """One address. Behind it a managed service may still fail over."""

    def __init__(self, address: Address) -> None:
        self._node = Node(address.options)

    async def masters(self) -> list[Node]:
        return [self._node]

    async def send(self, command: Command, timeout: float, near: str | bytes | None) -> Any:
        try:
            return await self._node.call(command, timeout)
        except exceptions.ReadOnlyError:
            # It has been demoted, and its host name may lead to the new master by now.
            await self._node.hang_up()
            raise

    async def close(self) -> None:
        await self._node.close()


class _View(NamedTuple):
    """Who the masters are, in the opinion of one sentinel or cluster node."""

    epoch: int
    owners: list[tuple[int, HostPort]]
    """In order, the first slot of each range, and its master."""


class _Discovered(ABC):
    """Masters that others name, and that are looked up again twice a second.

    Errors alone would not do: a master that has been replaced may hang, or go on answering.
    """

    def __init__(self, address: Address) -> None:
        self._address = address
        self._nodes: dict[HostPort, Node] = {}
        self._owners: list[tuple[int, HostPort]] = []
        self._moved: dict[int, HostPort] = {}
        self._watcher: asyncio.Task[None] | None = None

    @abstractmethod
    def _witnesses(self) -> Iterable[HostPort]: ...

    @abstractmethod
    async def _ask(self, witness: HostPort) -> _View: ...

    async def masters(self) -> list[Node]:
        await self._start()
        return list(map(self._node, sorted(self._masters())))

    async def send(self, command: Command, timeout: float, near: str | bytes | None) -> Any:
        """Repeats the command through a failover or the move of a slot, until time is up."""
        deadline = time.monotonic() + timeout
        await self._start()
        slot, redirected = slot_of(near or _first_key(command)), False
        while True:
            try:
                return await self._node(self._owner(slot)).call(command, timeout)
            except FAILURES as error:
                timeout = deadline - time.monotonic() - _RETRY_PAUSE
                if timeout < _RETRY_PAUSE or not is_passing(error):
                    raise
                if isinstance(error, exceptions.MovedError):
                    self._moved[slot] = (error.host or self._owner(slot)[0], error.port)
                    if not redirected:
                        redirected = True
                        continue
            await asyncio.sleep(_RETRY_PAUSE)

    async def close(self) -> None:
        if self._watcher:
            self._watcher.cancel()
            await asyncio.wait([self._watcher])
        for node in list(self._nodes.values()):
            await node.close()

    def _node(self, at: HostPort, options: Options | None = None) -> Node:
        if at not in self._nodes:
            host, port = at
            self._nodes[at] = Node(dict(options or self._address.options, host=host, port=port))
        return self._nodes[at]

    def _masters(self) -> set[HostPort]:
        return {owner for _, owner in self._owners} | set(self._moved.values())

    def _owner(self, slot: int) -> HostPort:
        after = bisect_right(self._owners, slot, key=lambda owner: owner[0])
        return self._moved.get(slot) or self._owners[after - 1][1]

    async def _start(self) -> None:
        if not self._owners:
            await self._look()
        if not self._watcher:
            self._watcher = asyncio.create_task(self._watch(), context=contextvars.Context())

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            # With nobody to ask, the masters that were named last are the best guess.
            with suppress(*FAILURES):
                await self._look()

    async def _look(self) -> None:
        view = await self._newest_view()
        before = self._masters()
        self._owners, self._moved = view.owners, {}
        for replaced in before - self._masters():
            await self._node(replaced).hang_up()

    async def _newest_view(self) -> _View:
        """Several are asked, since one that is cut off from the rest still names the old master."""
        asking = [asyncio.create_task(self._ask(each)) for each in self._witnesses()]
        try:
            waiting, answered = set(asking), False
            while waiting and not answered:
                done, waiting = await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
                answered = any(not task.exception() for task in done)
            await asyncio.wait(asking, timeout=_STRAGGLER_SECONDS)
        finally:
            for task in asking:
                task.cancel()
            replies = await asyncio.gather(*asking, return_exceptions=True)
        if views := [reply for reply in replies if isinstance(reply, _View)]:
            return max(views)
        raise min((each for each in replies if isinstance(each, Exception)), key=is_passing)


class Sentinel(_Discovered):
    def _witnesses(self) -> Iterable[HostPort]:
        return self._address.seeds

    async def _ask(self, witness: HostPort) -> _View:
        sentinel = self._node(witness, self._address.sentinel_options)
        service = self._address.service
        try:
            reply = await sentinel.call(("SENTINEL", "MASTER", service), CONNECT_TIMEOUT)
        except exceptions.AuthenticationError as error:
            raise WrongServer(
                f"the sentinel {sentinel.name} refused the user name or password. Give them as "
                "?sentinel_username=…&sentinel_password=…"
            ) from error
        except exceptions.ResponseError as error:
            raise WrongServer(
                f"{sentinel.name} is not a sentinel that names a master {service!r} "
                f"({str(error).partition(', with args')[0]:.200})."
            ) from error
        master = dict(zip(reply[::2], reply[1::2], strict=True))
        at = (master[b"ip"].decode(), int(master[b"port"]))
        return _View(int(master[b"config-epoch"]), [(0, at)])


class Cluster(_Discovered):
    def _witnesses(self) -> Iterable[HostPort]:
        known = list({*self._address.seeds, *self._masters()})
        return random.sample(known, min(len(known), _NODES_ASKED)) if self._owners else known

    async def _ask(self, witness: HostPort) -> _View:
        node = self._node(witness)
        try:
            info = parse_info(await node.call(("CLUSTER", "INFO"), CONNECT_TIMEOUT))
            ranges = await node.call(("CLUSTER", "SLOTS"), CONNECT_TIMEOUT)
        except exceptions.ResponseError as error:
            if "cluster support disabled" not in str(error):
                raise
            raise WrongServer(f"{node.name} is not in a cluster. Drop `+cluster`.") from error
        if not ranges:
            raise exceptions.ClusterDownError("The cluster serves no slots yet.")
        # A node that does not know its own address means the one by which it was reached.
        owners = [
            (first, (host.decode() if host else witness[0], port))
            for first, _, (host, port, *_), *_ in ranges
        ]
        return _View(int(info.get("cluster_current_epoch", 0)), sorted(owners))


def open_topology(address: Address) -> Single | Sentinel | Cluster:
    return {"": Single, "sentinel": Sentinel, "cluster": Cluster}[address.kind](address)


def slot_of(key: str | bytes | int) -> int:
    return key_slot(key if isinstance(key, bytes) else str(key).encode())


def _first_key(command: Command) -> str | bytes | int:
    match command:
        case ("EVAL" | "EVALSHA", _, _, key, *_):
            return key
        case ("XREAD", *rest):
            return rest[rest.index("STREAMS") + 1]
        case (_, key, *_):
            return key
        case _:
            return ""
