"""Waiting for history, on one blocked read however many are waiting."""

import asyncio
import time

from ..bus.log import Progress, wait_for_progress
from ..history.reads import has_record
from ..schema import OutcomeUnknown, TurnlogError
from .link import CLOSED, Link, unknown_outcome

_RETRY_PAUSE = 0.2
_AFRESH_SECONDS = 0.9


class ProgressWatcher:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._known = dict.fromkeys(range(link.bus.partitions), Progress())
        self._news = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def news(self) -> asyncio.Event:
        """Is set when history may have moved on from now, and at most about a second later."""
        if not self._task:
            self._task = self._link.spawn(self._watch())
            self._task.add_done_callback(lambda _: self._wake())
        return self._news

    async def wait(self) -> None:
        await self.news().wait()

    async def confirm(self, partition: int, position: int, epoch: int, deadline: float) -> bool:
        """Wait until history has a record, or (False) until it is certain that it never will."""
        while True:
            known = self._known[partition]
            if known.epoch == epoch and known.applied >= position:
                return True
            if known.epoch > epoch and known.applied >= min(position, known.start):
                # All that outlived the restart is in history now, so history can say.
                history = self._link.history
                return await history.read(lambda tx: has_record(tx, partition, position, epoch))
            if self._link.closed:
                raise unknown_outcome(CLOSED)
            if time.monotonic() > deadline:
                raise OutcomeUnknown(
                    "Timed out waiting for the session consumer to store the append, since Redis "
                    "has not shown that it is safe. Its outcome is unknown, and a retry is safe. "
                    "See `turnlog status`, and start a consumer with `turnlog consume session`."
                )
            await self.wait()

    async def _watch(self) -> None:
        refreshed = float("-inf")
        while True:
            # Another Redis may have taken over, whose entry ids are lower than the ones known.
            if afresh := time.monotonic() - refreshed > _AFRESH_SECONDS:
                refreshed = time.monotonic()
            try:
                news = await wait_for_progress(self._link.bus, None if afresh else self._known)
            except TurnlogError:
                news, refreshed = {}, float("-inf")
                await asyncio.sleep(_RETRY_PAUSE)
            self._known |= news
            self._wake()

    def _wake(self) -> None:
        woken, self._news = self._news, asyncio.Event()
        woken.set()
