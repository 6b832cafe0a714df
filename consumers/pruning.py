"""Pruning idle sessions, and the past that only they could see."""

from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

import anyio
import msgspec

from ..bus.appends import Guard
from ..bus.clock import read_time_us
from ..bus.keys import partition_keys
from ..bus.reads import read_chunks
from ..bus.server import together
from ..history.database import Database
from ..history.shared import Owner, next_owner
from ..history.trimming import drop_before, find_cuts
from ..schema import InvalidInput, SessionKey, SessionNotFound, Timestamp
from ..schema.record import RawRecord
from ..sessions import Log
from ..sessions.client import Client
from ..sessions.lifecycle import end_session
from .standing_in import catch_up

_SESSIONS_A_PAGE = 100


class Pruned(msgspec.Struct, frozen=True):
    key: SessionKey
    last_active: Timestamp


async def prune(
    log: Log,
    older_than: timedelta,
    *,
    app: str | None = None,
    user: str | None = None,
    dry_run: bool = False,
) -> AsyncIterator[Pruned]:
    """Delete each session that has had no append for `older_than` and has no open run.

    Yields them as they go, or with `dry_run` as they would. One that is written to meanwhile stays.
    At the end go the past values of shared keys that are as old, and that no session has seen.
    """
    if not isinstance(older_than, timedelta) or older_than <= timedelta(0):
        raise InvalidInput(f"`older_than` must be a timedelta above zero, not {older_than!r:.40}.")
    client = await log.connections.client()
    # Appends are timed by Redis's clock, so this machine's has no say.
    now_us = await read_time_us(client.link.bus, near=partition_keys(0).meta)
    cutoff_us = now_us - older_than // timedelta(microseconds=1)
    after = None
    while page := await log.list(app, user, after=after, limit=_SESSIONS_A_PAGE, with_state=False):
        for pruned in await together(_prune(client, s.key, cutoff_us, dry_run) for s in page):
            if pruned:
                yield pruned
        after = page[-1].key
    if not dry_run:
        await catch_up(client.link)
        async for owner in _owners(client.link.history, app, user):
            await _trim_past(client.link.history, owner, max(cutoff_us, 0))


async def _owners(history: Database, app: str | None, user: str | None) -> AsyncIterator[Owner]:
    """The apps and users whose shared keys a prune covers."""
    if app:
        yield app, user or ""
    owner: Owner | None = (app or "", "")
    while not user and (owner := await history.read(partial(next_owner, after=owner))):
        if app and owner[0] != app:
            return
        yield owner


async def _trim_past(history: Database, owner: Owner, cutoff_us: int) -> None:
    await anyio.lowlevel.checkpoint()
    for cut in await history.read(lambda tx: find_cuts(tx, owner, cutoff_us)):
        while await history.write(partial(drop_before, cut=cut)):
            pass


async def _prune(client: Client, key: SessionKey, cutoff_us: int, dry_run: bool) -> Pruned | None:
    with suppress(SessionNotFound):
        read = await client.reader.runs(key, None)
        head = read.head
        span = read.snapshot.span(head.seq, head.position - 1)
        [last] = await anext(client.reader.pages(key, span, size=1))
        appended_us = RawRecord(last).header.appended_us
        if read.open or appended_us >= cutoff_us or await _has_chunk_from(client, key, cutoff_us):
            return None
        # Any record since the read, a run's too, moves the head.
        unmoved = Guard(incarnation=head.incarnation, position=head.position, epoch=head.epoch)
        if dry_run or await end_session(client, key, unmoved):
            return Pruned(key, Timestamp.from_ns(appended_us * 1000))
    return None


async def _has_chunk_from(client: Client, key: SessionKey, time_us: int) -> bool:
    chunks = read_chunks(client.link.bus, key, str(time_us // 1000))
    return await anext(chunks, None) is not None
