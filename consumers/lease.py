"""One worker's share of a consumer's partitions, kept up by heartbeats."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import anyio

from ..bus.bus import Bus
from ..bus.leases import Member, renew_leases, wait_for_change
from ..schema import TurnlogError

HEARTBEAT_SECONDS = 1.0
LEASE_MS = 4000


class Lease:
    def __init__(self, bus: Bus, consumer: str, *, takes_all: bool) -> None:
        self.busy: frozenset[int] = frozenset()
        """The partitions that may have work under way. Nobody else is granted them."""
        self.note = ""
        """What the worker is stuck on, for `status`."""
        self.failure = ""
        """Why the last heartbeat was missed, if it was."""
        self._bus = bus
        self._member = Member(consumer, f"{time.time_ns():020}{os.urandom(4).hex()}", takes_all)
        self._granted: frozenset[int] = frozenset()
        self._granted_until = 0.0
        self._renewing = anyio.Lock()
        self._waiting = anyio.CancelScope()

    @property
    def granted(self) -> frozenset[int]:
        """The partitions to work on. A worker that was paused has none until Redis has answered."""
        return self._granted if time.monotonic() < self._granted_until else frozenset()

    @contextmanager
    def until_changed(self) -> Iterator[None]:
        """Cut the block short when other partitions are granted."""
        with anyio.CancelScope() as self._waiting:
            yield

    async def renew(self) -> None:
        async with self._renewing:
            sent = time.monotonic()
            granted = await renew_leases(
                self._bus, self._member, LEASE_MS, busy=self.busy, note=self.note
            )
            if granted != self.granted:
                self._waiting.cancel()
            self._granted, self._granted_until = granted, sent + LEASE_MS / 1000

    async def keep(self) -> None:
        """Renew about once a second, and at once when a worker comes, goes or lets go."""
        seen = "0"
        while True:
            try:
                seen = await wait_for_change(self._bus, self._member.consumer, seen)
                await self.renew()
                self.failure = ""
            except TurnlogError as error:
                self.failure = str(error)
                await anyio.sleep(HEARTBEAT_SECONDS)

    async def leave(self) -> None:
        with anyio.move_on_after(HEARTBEAT_SECONDS, shield=True), suppress(TurnlogError):
            await renew_leases(self._bus, self._member, 0)
