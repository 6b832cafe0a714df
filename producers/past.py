"""A session's earlier events, loaded from the end and only as far back as a turn needs."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from functools import partial

from ..schema import CallTracker, Event, Record
from ..sessions import Log, Session
from .failures import Attempt

_FIRST_PAGE = 32


class Past:
    """Fills in the events of a handle that was loaded without them."""

    def __init__(self, log: Log, session: Session, attempt: Attempt) -> None:
        self.session = session
        self._log = log
        self._attempt = attempt
        self._unloaded = session.seq - len(session.events)
        self._loading = asyncio.Lock()

    async def tails(self) -> AsyncIterator[list[Event]]:
        """Ever longer ends of the session. The last is all of it."""
        yield self.session.events
        while self._unloaded:
            await self._load(max(_FIRST_PAGE, 3 * len(self.session.events)))
            yield self.session.events

    async def conversation(self, branch: str, last: int | None, for_summary: bool) -> list[Event]:
        if last is None:
            await self._load(self._unloaded)
        window: list[Event] = []
        async for tail in self.tails():
            window = self.session.conversation(branch=branch, last=last, for_summary=for_summary)
            if last is not None and len(window) >= last and _has_every_call(tail, window):
                break
        return window

    async def _load(self, count: int) -> None:
        async with self._loading:
            if count := min(count, self._unloaded):
                records = await self._attempt(partial(self._read_earlier, count))
                self.session.records[:0] = records
                self.session.events[:0] = [record.event for record in records if record.event]
                self._unloaded -= count

    async def _read_earlier(self, count: int) -> list[Record]:
        first_seq = self._unloaded - count + 1
        earlier = self._log.records(self.session.key, first_seq=first_seq, limit=count)
        return [record async for record in earlier]


def _has_every_call(tail: Sequence[Event], window: Sequence[Event]) -> bool:
    """Whether each result from the window's start on has its call in the tail."""
    calls, ids, begun = CallTracker(), {event.id for event in window}, False
    for event in tail:
        begun = begun or event.id in ids
        if None in calls.add(event) and begun:
            return False
    return True
