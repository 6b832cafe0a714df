"""The open streams of one gateway: one timer gives all their heartbeats, one call ends them."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import cycle

from anyio import CancelScope

from ...sessions.meters import meters

HEARTBEAT_SECONDS = 15.0

# A tick nudges one group, so that thousands of heartbeats do not hold up live frames.
_GROUPS = 60


class Viewers:
    def __init__(self) -> None:
        self._groups: list[dict[CancelScope, Callable[[], None]]] = [{} for _ in range(_GROUPS)]
        self._to_join = cycle(self._groups)
        self._to_nudge = cycle(self._groups)
        self._timer: asyncio.TimerHandle | None = None
        self._closed = False

    @contextmanager
    def joined(self, scope: CancelScope, nudge: Callable[[], None]) -> Iterator[None]:
        """Inside, `nudge` is called whenever a heartbeat is due, and `close` cancels `scope`."""
        if self._closed:
            scope.cancel()
        if self._timer is None:
            self._set_timer()
        group = next(self._to_join)
        group[scope] = nudge
        meters.viewers += 1
        try:
            yield
        finally:
            meters.viewers -= 1
            del group[scope]
            if self._timer and not any(self._groups):
                self._timer.cancel()
                self._timer = None

    def close(self) -> None:
        """End every stream, and any that opens later."""
        self._closed = True
        for group in self._groups:
            for scope in group:
                scope.cancel()

    def _tick(self) -> None:
        self._set_timer()
        for nudge in next(self._to_nudge).values():
            nudge()

    def _set_timer(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(HEARTBEAT_SECONDS / _GROUPS, self._tick)
