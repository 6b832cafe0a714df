"""Forks: a copy of a session up to a point, which readers see whole or not at all.

A long one takes several appends. Until the last of them its head has no time, and such a session
is there only for its writer.
"""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

import anyio
from msgspec.structs import replace

from ..bus.appends import Guard
from ..history.forks import read_unfinished_forks
from ..schema import Conflict, Record, SessionKey, SessionNotFound, Timestamp, TurnlogError
from ..schema.draft import Draft, draft_creation, draft_event, fingerprint
from ..schema.event import new_id
from ..schema.head import Head
from ..schema.record import ForkPoint, RecordHeader, decode_record
from ..schema.state import own_keys
from .client import Client
from .lifecycle import begin_session, end_session
from .reader import Reader, Snapshot
from .reporting import Progress

_NO_TIME = Timestamp("")
_CLEAN_UP_SECONDS = 2
_ABANDONED_SECONDS = 3600
_LOOK_SECONDS = 3600


async def fork(client: Client, source: Snapshot, key: SessionKey, progress: Progress) -> None:
    """Copy the source, up to its head, to a new session."""
    batches = _batches(client.reader, source)
    last = (await begin_session(client, key, await anext(batches)))[-1]
    try:
        async for drafts in batches:
            progress(last.seq, source.head.seq)
            try:
                last = (await client.appender.append(key, drafts, _guard(last)))[-1]
            except (Conflict, SessionNotFound) as error:
                reason = f"{key} was deleted or created by another writer during the fork"
                raise Conflict(last.seq, 0, reason) from error
    except BaseException:
        # This only frees the space early. If it fails, the copy is cleared as abandoned.
        with anyio.move_on_after(_CLEAN_UP_SECONDS, shield=True), suppress(TurnlogError):
            await _clear_unfinished(client, key, last.incarnation)
        raise


async def _clear_unfinished(client: Client, key: SessionKey, incarnation: int) -> None:
    # The append that was cut short may have been written, so Redis is asked where the copy ends.
    while True:
        head = (await client.reader.snapshot(key, with_state=False)).unfinished
        if head.incarnation != incarnation or await end_session(client, key, _guard(head)):
            return


async def clear_abandoned_forks(client: Client) -> None:
    """Until cancelled, delete the unfinished forks that have not grown for an hour.

    Nobody can see such a copy, so it would outlive the deletion of its source.
    """
    while True:
        with suppress(TurnlogError):
            before_us = (time.time() - _ABANDONED_SECONDS) * 1_000_000
            for last in await client.link.history.read(read_unfinished_forks):
                if last.appended_us < before_us:
                    await end_session(client, last.key, _guard(last))
        await anyio.sleep(_LOOK_SECONDS)


def _guard(last: Record | RecordHeader | Head) -> Guard:
    return Guard(incarnation=last.incarnation, seq=last.seq)


async def _batches(reader: Reader, source: Snapshot) -> AsyncIterator[list[Draft]]:
    origin, drafts = ForkPoint(source.key.session, source.head.seq), []
    async for page in reader.pages(source.key, source.span(0)):
        drafts += [_copy(record, origin) for record in map(decode_record, page) if not record.run]
        # A creation alone would be given a time, and so be seen.
        if drafts and (drafts[-1].event or origin.seq == 0):
            yield drafts
            drafts = []


def _copy(record: Record, origin: ForkPoint) -> Draft:
    """The record without its writes of shared keys, which would undo any made since."""
    if not (event := record.event):
        return replace(draft_creation(own_keys(record.state or {})), forked_from=origin)
    actions = replace(event.actions, state_delta=own_keys(event.actions.state_delta))
    draft = draft_event(replace(event, actions=actions))
    return replace(
        draft,
        timestamp=draft.timestamp if record.seq == origin.seq else _NO_TIME,
        # Equal events of the source must not be taken for repeats.
        fingerprints=f"{fingerprint(new_id())} {draft.fingerprints}",
        earlier=record.earlier,
        forked_from=origin,
    )
