"""Brings in `user:` and `app:` state without undoing what turnlog has written since.

From a store, old deltas never decide a shared value. Only a **copy** does: a correction that gives
keys the store's values. The log's copies also say what was imported last, so a later run can tell a
value that only the store has changed, which it takes, from one that turnlog has changed.

A file has only its deltas. Where they overwrite a live value, a **restoration** follows them.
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
from .corrections import differences, draft_correction, state_written

State = dict[str, Any]
Written = dict[tuple[str, ...], Any]
"""The shared values that one command has written, by owner and key."""

_RESTORATION_PREFIX = CORRECTION_PREFIX + "kept."
_COPY_PREFIX = CORRECTION_PREFIX + "copy."
_STAND_IN = CORRECTION_PREFIX + "stand-in"


class FileWriter:
    """Appends a file's events. They replace a shared value only if the session itself, or an
    earlier file of the same command, wrote that value.
    """

    def __init__(self, log: Log, written: Written) -> None:
        self.folded: State = {}
        """The session's own fold so far, which the caller keeps up."""
        self.kept: State = {}
        """The log's values that were kept."""
        self.unwritten: State = {}
        """The file's values for those keys."""
        self._log = log
        self._written = written

    async def append(
        self, key: SessionKey, drafts: list[Draft], guard: Guard | None
    ) -> list[Record]:
        if not (values := _shared_written(drafts)):
            return await (await self._log.connections.client()).appender.append(key, drafts, guard)
        names = {
            k: (key.app, key.user, k) if scope_of(k) == "user" else (key.app, k) for k in values
        }
        earlier = {k: self._written[name] for k, name in names.items() if name in self._written}
        kept: State = {}

        async def restoring(shared: State) -> list[Draft]:
            nonlocal kept
            live = {k: shared[k] for k in values if k in shared}
            # A value that the file only happens to pass through is still not the file's.
            own = {k: value for k, value in self.folded.items() if k not in self.kept}
            kept = differences(differences(live, own), earlier)
            return drafts + _restoration(differences(kept, values), drafts[-1].timestamp)

        records = await _append_given_shared(self._log, key, restoring, guard)
        self.kept |= kept
        self.unwritten |= {k: values[k] for k in kept}
        self._written |= {names[k]: value for k, value in values.items() if k not in kept}
        return records


def is_restoration(record: Record) -> bool:
    return bool(record.event and record.event.id.startswith(_RESTORATION_PREFIX))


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
    if not (written := _shared_written(drafts)):
        return await (await log.connections.client()).appender.append(key, drafts, guard)

    async def corrected(shared: State) -> list[Draft]:
        restored = differences({k: shared[k] for k in written if k in shared}, written)
        source = await read_source() if written.keys() - shared.keys() else {}
        copied = {k: source.get(k) for k in written if k not in shared}
        timestamp = drafts[-1].timestamp
        return drafts + _restoration(restored, timestamp) + _copy(copied, timestamp)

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


def _shared_written(drafts: list[Draft]) -> State:
    return {k: value for k, value in state_written(drafts).items() if scope_of(k) != "session"}


def _restoration(values: State, timestamp: Timestamp) -> list[Draft]:
    return [draft_correction(values, timestamp, prefix=_RESTORATION_PREFIX)] if values else []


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
