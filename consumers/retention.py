"""Erasing a user, and pruning idle sessions."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

import anyio
import msgspec

from ..bus.appends import Guard
from ..bus.keys import partition_of
from ..bus.reads import read_chunks
from ..bus.server import together
from ..history import erasures as records
from ..history.database import Database
from ..history.shared import Owner, next_owner
from ..history.trimming import drop_before, find_cuts
from ..schema import InvalidInput, SessionKey, SessionNotFound, Timestamp, Unavailable
from ..schema.erasure import Erasure
from ..schema.key import check_id
from ..schema.record import RawRecord
from ..sessions import Log
from ..sessions.client import Client
from ..sessions.lifecycle import end_session
from ..sessions.reporting import Progress, no_progress
from .audit.sink import AUDIT_CONSUMER
from .erasing import STEPS, finish_erasures
from .standing_in import catch_up, standing_in

AUDIT_WAIT_SECONDS = 120.0

_AUDIT_POLL_SECONDS = 0.1
_SESSIONS_A_PAGE = 100


class ErasureResult(msgspec.Struct, frozen=True):
    erasure: Erasure
    pending: list[str]
    """The audit sinks that have yet to do their part. Each does it when it next runs."""


class Pruned(msgspec.Struct, frozen=True):
    key: SessionKey
    last_active: Timestamp


async def erase(
    log: Log, app: str, user: str, *, on_progress: Progress = no_progress
) -> ErasureResult:
    """Remove a user's sessions and state from Redis, history and the audit, for good.

    It needs no consumer, and gives an audit sink that is at work `AUDIT_WAIT_SECONDS`. Once begun
    it cannot be called off: if this call fails, a session consumer finishes the erasure.
    """
    check_id("app", app)
    check_id("user", user)
    client = await log.connections.client()
    history, partition = client.link.history, partition_of(client.link.bus.partitions, app, user)
    erasure = await history.write(lambda tx: records.request_erasure(tx, app, user, partition))
    try:
        partitions = {each.partition for each in await history.read(records.read_unfinished)}
        await standing_in(client.link, partitions, finish_erasures(client, on_progress))
    except Unavailable as error:
        raise Unavailable(
            f"The erasure is on record but not finished. {error} A session consumer goes on with "
            "it; so does erasing the user again."
        ) from error
    on_progress(4, STEPS)
    deadline = time.monotonic() + AUDIT_WAIT_SECONDS
    while True:
        status = await log.status()
        erasure = await history.read(partial(records.read_erasure, id=erasure.id))
        at_work = status.workers.get(AUDIT_CONSUMER) and AUDIT_CONSUMER not in status.stalls
        if erasure.audited or not at_work or time.monotonic() > deadline:
            has_audit = AUDIT_CONSUMER in status.lag or log.settings.audit.exists()
            return ErasureResult(
                erasure, [AUDIT_CONSUMER] if has_audit and not erasure.audited else []
            )
        await anyio.sleep(_AUDIT_POLL_SECONDS)


async def erasures(log: Log, app: str | None = None, user: str | None = None) -> list[Erasure]:
    """The erasures on record, oldest first: all of them, an app's, or one user's."""
    if user is not None:
        check_id("app", app)
        check_id("user", user)
    found = await (await log.connections.client()).link.history.read(records.read_erasures)
    return [e for e in found if app in (None, e.app) and (user is None or e.is_of(e.app, user))]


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
    cutoff_us = await _cutoff_us(client, older_than)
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


async def _cutoff_us(client: Client, age: timedelta) -> int:
    """Appends are timed by Redis's clock, so this machine's has no say."""
    seconds, microseconds = map(int, await client.link.bus.server.command("TIME"))
    return seconds * 1_000_000 + microseconds - age // timedelta(microseconds=1)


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
