"""Brings in a store's `user:` and `app:` state without undoing what turnlog has written since.

Old deltas never decide a shared value. Only a **copy** does: a correction that gives keys the
store's values. The log's copies also say what was imported last, so a later run can tell a value
that only the store has changed, which it takes, from one that turnlog has changed, which it keeps.
"""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ...bus.appends import Guard
from ...schema import Conflict, Record, SessionKey, SessionNotFound, Timestamp
from ...schema.draft import Draft, draft_creation
from ...schema.state import scope_of
from ...sessions import Log
from ...sessions.export import CORRECTION_PREFIX
from ...sessions.reader import KEYS_A_PAGE
from .loading import differences, draft_correction, state_written

State = dict[str, Any]

_COPY_PREFIX = CORRECTION_PREFIX + "copy."
_STAND_IN = CORRECTION_PREFIX + "stand-in"


async def append_keeping_shared(
    log: Log,
    read_source: Callable[[], Awaitable[State]],
    key: SessionKey,
    drafts: list[Draft],
    guard: Guard | None,
) -> list[Record]:
    """Append old events, with corrections so that no shared value that the log has is changed.

    A shared key that the log lacks gets the source's value, or null if it has none any more.
    """
    written = {k: value for k, value in state_written(drafts).items() if scope_of(k) != "session"}
    if not written:
        return await (await log.connections.client()).appender.append(key, drafts, guard)

    async def corrected(shared: State) -> list[Draft]:
        restored = differences({k: shared[k] for k in written if k in shared}, written)
        source = await read_source() if written.keys() - shared.keys() else {}
        copied = {k: source.get(k) for k in written if k not in shared}
        timestamp = drafts[-1].timestamp
        corrections = [draft_correction(restored, timestamp)] if restored else []
        return drafts + corrections + _copy(copied, timestamp)

    return await _append_given_shared(log, key, corrected, guard)


async def copy_shared(log: Log, owner: tuple[str, ...], source: State) -> list[str]:
    """Give an app or a user the source's values. Returns the keys that keep turnlog's own."""
    app, user = (*owner, _STAND_IN)[:2]
    seen = await log.shared_state(app, user)
    wanted = differences(source, seen)
    contested = {k: seen[k] for k in wanted if k in seen}
    kept = differences(contested, await _last_copied(log, owner)) if contested else {}
    if wanted.keys() == kept.keys():
        return sorted(kept)

    # State is only ever written by a record, and a record needs a session.
    stand_in = SessionKey(app, user, _STAND_IN)
    await log.delete(stand_in)  # A run that was killed may have left it.
    carrier = next(iter(await log.list(*owner, limit=1, with_state=False)), None)

    async def copy(shared: State) -> list[Draft]:
        kept.update({k: shared[k] for k in differences(shared, seen) if k in wanted})
        taken = {k: value for k, value in wanted.items() if k not in kept}
        return _copy(taken, carrier.updated) if carrier else [draft_creation(taken)]

    await _append_given_shared(log, carrier.key if carrier else stand_in, copy, None)
    if not carrier:
        await log.delete(stand_in)
    return sorted(kept)


def _copy(values: State, timestamp: Timestamp) -> list[Draft]:
    return [draft_correction(values, timestamp, prefix=_COPY_PREFIX)] if values else []


async def _append_given_shared(
    log: Log,
    key: SessionKey,
    draft: Callable[[State], Awaitable[list[Draft]]],
    guard: Guard | None,
) -> list[Record]:
    """Append what `draft` makes of the shared state, again if `user:` state changed meanwhile."""
    client = await log.connections.client()
    overlay = client.link.bus.keys(key).user_overlay
    async with client.lock(overlay):
        deadline = time.monotonic() + log.settings.timeout
        while True:
            [read] = await client.reader.snapshots([replace(key, session="")], with_state=True)
            drafts = await draft(read.state)
            unchanged = replace(
                guard or Guard(), overlays=(overlay,), since=read.position, since_epoch=read.epoch
            )
            try:
                return await client.appender.append(key, drafts, unchanged) if drafts else []
            except Conflict as conflict:
                if conflict.actual != conflict.expected or time.monotonic() > deadline:
                    raise


async def _last_copied(log: Log, owner: tuple[str, ...]) -> State:
    """The latest value that a copy gave each key. This reads all the owner's sessions."""
    latest: dict[str, tuple[int, Any]] = {}
    async for record in _records(log, owner):
        if record.event and record.event.id.startswith(_COPY_PREFIX):
            version = record.app_version if len(owner) == 1 else record.position
            for key, value in record.event.actions.state_delta.items():
                if key not in latest or version > latest[key][0]:
                    latest[key] = version, value
    return {key: value for key, (_, value) in latest.items()}


async def _records(log: Log, owner: tuple[str, ...]) -> AsyncIterator[Record]:
    after = None
    while page := await log.list(*owner, after=after, limit=KEYS_A_PAGE, with_state=False):
        for session in page:
            with suppress(SessionNotFound):
                async for record in log.records(session.key):
                    yield record
        after = page[-1].key
