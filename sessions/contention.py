"""Trying a guarded append again when other writers get there first."""

import asyncio
import random
import time

from ..schema import Conflict

_PAUSE_STEP, _LONGEST_PAUSE = 0.001, 0.02


class Contention:
    """The tries of one append. Each reads, decides, and appends if what it read still holds."""

    __slots__ = ("_deadline", "_losses", "_timeout")

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._deadline = 0.0
        self._losses = 0

    @property
    def insists(self) -> bool:
        """For the next try's guard. A writer that reads first would never beat one that doesn't."""
        return self._losses > 0

    async def lost(self, conflict: Conflict) -> None:
        """Wait for the next try. Raises `Conflict` once the tries have outlasted the timeout."""
        if not self._losses:
            self._deadline = time.monotonic() + self._timeout
        elif time.monotonic() > self._deadline:
            reason = "other writers kept getting there first"
            raise Conflict(conflict.expected, conflict.actual, reason) from conflict
        else:
            await asyncio.sleep(random.uniform(0, min(self._losses * _PAUSE_STEP, _LONGEST_PAUSE)))
        self._losses += 1
