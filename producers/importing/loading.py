"""Brings a recording into the log: only what its session lacks, and never into another's."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec
from msgspec.structs import replace

from ...bus.appends import Guard
from ...schema import (
    Conflict,
    Event,
    InvalidInput,
    Record,
    SessionExists,
    SessionKey,
    SessionNotFound,
    Timestamp,
    decode_event,
    encode_event,
)
from ...schema.draft import Draft, draft_creation, fingerprint
from ...schema.event import new_id
from ...schema.key import MAX_ID_BYTES
from ...schema.state import apply_writes, scope_of
from ...sessions import Log
from ...sessions.export import is_correction
from .corrections import differences, draft_correction, state_written
from .recording import Entry, Recording
from .shared_state import FileWriter, Written, is_restoration

_MOST_IDS_TRIED = 100

Append = Callable[[SessionKey, list[Draft], Guard | None], Awaitable[list[Record]]]


class Imported(msgspec.Struct, frozen=True, kw_only=True):
    """What became of one recording."""

    key: SessionKey
    created: bool
    added: int
    """The events that this import appended."""
    present: int
    """The events that the session had already."""
    chunks: int
    repeats: int
    renamed_from: str | None
    """The session id that was asked for, if a different recording has it."""
    corrected_keys: list[str]
    """The keys that one more event set, because the source's state and its deltas disagree."""
    unlisted_keys: list[str]
    """The keys that events set and the source's state lacks. The session has them."""
    kept_keys: list[str]
    """The `user:` and `app:` keys that keep the log's value, though the source has another."""


class DifferentRecording(InvalidInput):
    """The session holds other events or state than the recording."""

    def __init__(self, key: SessionKey, where: str, mark: object) -> None:
        super().__init__(
            f"The session {key} holds a different recording: {where} differs. "
            "Import this one under another session id."
        )
        self.mark = mark
        """What the recording has in that place."""


async def import_session(
    log: Log,
    key: SessionKey,
    events: Iterable[Event],
    *,
    state: dict[str, Any] | None = None,
    rename: bool = False,
) -> Imported:
    """Check all the events and the `state` that they end in, and then `load_recording`."""
    with Recording() as recording:
        if state is not None:
            recording.ends_with(state)
        for event in events:
            recording.add(event)
        return await load_recording(log, key, recording, rename=rename)


async def load_recording(
    log: Log,
    key: SessionKey,
    recording: Recording,
    *,
    rename: bool = False,
    progress: Callable[[int], None] = lambda events_done: None,
    written: Written | None = None,
) -> Imported:
    """Append what the session lacks. It is safe to stop this, repeat it, or run it twice at once.

    If the session holds a different recording, this raises `DifferentRecording`; with `rename` it
    uses an id with a suffix instead, the same one on every run. Recordings that are given one
    dict as `written` replace each other's shared values.
    """
    key.check()
    target = key
    for _ in range(_MOST_IDS_TRIED):
        writer = FileWriter(log, {} if written is None else written)
        load = Load(log, target, recording, writer.append, writer.folded)
        try:
            await load.run(progress)
        except DifferentRecording as different:
            if not rename:
                raise
            target = _with_suffix(key, fingerprint([target, different.mark])[:8])
            continue
        return Imported(
            key=target,
            created=load.created,
            added=load.added,
            present=recording.events - load.added,
            chunks=recording.chunks,
            repeats=recording.repeats,
            renamed_from=None if target == key else key.session,
            corrected_keys=load.corrected_keys,
            unlisted_keys=recording.unlisted_keys,
            kept_keys=sorted(differences(writer.unwritten, writer.kept)),
        )
    raise InvalidInput(f"{key} and {_MOST_IDS_TRIED} ids after it hold different recordings.")


class Load:
    """One walk along a recording and a session, comparing where both go and appending beyond."""

    def __init__(
        self, log: Log, key: SessionKey, recording: Recording, append: Append, state: dict[str, Any]
    ) -> None:
        self.created = False
        self.added = 0
        self.corrected_keys: list[str] = []
        self._log = log
        self._key = key
        self._recording = recording
        self._send = append
        self._seq = -1
        self._incarnation = 0
        self._state = state
        """Gets the fold of the session's records up to `_seq`, blind to other sessions' writes."""
        self._updated: Timestamp | None = None
        self._stored = log.records(key)
        self._at_head = False

    async def run(self, progress: Callable[[int], None] = lambda events_done: None) -> None:
        done = 0
        for batch in self._recording.batches():
            done += len(batch)
            await self._bring_in(batch, is_last=done == self._recording.events)
            progress(done)

    async def _bring_in(self, batch: list[Entry], *, is_last: bool) -> None:
        if not self._at_head:
            batch = await self._skip_stored(batch, is_last=is_last)
        while self._at_head:
            try:
                await self._append(batch, is_last=is_last)
                return
            except (Conflict, SessionExists):
                # Another import of this recording may be ahead. If so, go on from where it is.
                seq = self._seq
                batch = await self._skip_stored(batch, is_last=is_last)
                if self._seq == seq:
                    raise

    async def _skip_stored(self, batch: list[Entry], *, is_last: bool) -> list[Entry]:
        """Pass the records that the batch starts with, and return the rest of it."""
        if self._at_head:
            self._stored = self._log.records(self._key, first_seq=self._seq + 1)
        matched, self._at_head = 0, False
        try:
            async for record in self._stored:
                if matched < len(batch) and _is_stored_as(batch[matched], record):
                    matched += 1
                elif record.event and not is_correction(record.event):
                    if matched == len(batch):
                        return []
                    mark = _as_given(batch[matched])
                    raise DifferentRecording(self._key, f"its event {record.seq:,}", mark)
                self._pass(record)
                if matched == len(batch) and not is_last:
                    return []
        except SessionNotFound:
            if self._seq >= 0:
                raise
        self._at_head = True
        return batch[matched:]

    async def _append(self, batch: list[Entry], *, is_last: bool) -> None:
        # Creation and correction go with the events beside them, so nobody sees them apart.
        is_new = self._seq < 0
        drafts = [draft_creation(self._recording.first_state)] if is_new else []
        # The first is always new to the log, or it would not check the guard of a batch that
        # another import has just appended.
        drafts += (_never_a_repeat(entry.draft) for entry in batch[:1])
        drafts += (
            each.draft if each.is_unique else _never_a_repeat(each.draft) for each in batch[1:]
        )
        correction = await self._correction(drafts) if is_last else {}
        removed = self._recording.removed_keys if is_last and batch else []
        if correction or removed:
            timestamp = batch[-1].draft.timestamp if batch else self._updated
            drafts.append(draft_correction(correction, timestamp, removed=removed))
        if not drafts:
            return
        guard = None if is_new else Guard(seq=self._seq, incarnation=self._incarnation)
        for record in await self._send(self._key, drafts, guard):
            self._pass(record)
        self.created |= is_new
        self.added += len(batch)
        self.corrected_keys = sorted(correction)

    async def _correction(self, last_drafts: list[Draft]) -> dict[str, Any]:
        """The values of the recording's final state that the session would not end with."""
        state = self._state | state_written(last_drafts)
        wrong = differences(self._recording.final_state, state)
        if last_drafts or not wrong:
            return wrong
        # The session has every event already, so nothing says that these values are the newer.
        if clashes := {k: v for k, v in wrong.items() if k in state and scope_of(k) == "session"}:
            raise DifferentRecording(self._key, f"the state key {min(clashes)!r}", clashes)
        shared = await self._log.shared_state(self._key.app, self._key.user)
        return {key: value for key, value in wrong.items() if key not in shared}

    def _pass(self, record: Record) -> None:
        if record.kind == "created":
            self._incarnation = record.incarnation
        self._seq, self._updated = record.seq, record.timestamp
        if not is_restoration(record):
            apply_writes(self._state, {}, record.writes())


def _is_stored_as(entry: Entry, record: Record) -> bool:
    """Whether the record holds this event, or was exported as this event."""
    if not (stored := record.event):
        return False
    if entry.event == stored:
        return True
    event = entry.event.replace(
        id=entry.event.id if entry.had_id else stored.id,
        timestamp=entry.event.timestamp if entry.had_timestamp else stored.timestamp,
    )
    return (
        event == stored
        or event == decode_event(encode_event(record.whole_event() or stored, "adk"))
        or event == decode_event(encode_event(stored, "adk-rust"))
    )


def _as_given(entry: Entry) -> Event:
    event = entry.event
    return event.replace(
        id=event.id if entry.had_id else "",
        timestamp=event.timestamp if entry.had_timestamp else None,
    )


def _never_a_repeat(draft: Draft) -> Draft:
    # The recording has dropped its repeats. If the log dropped more, the two would never match.
    return replace(draft, fingerprints=f"{fingerprint(new_id())} {draft.fingerprints}".strip())


def _with_suffix(key: SessionKey, suffix: str) -> SessionKey:
    start = key.session.encode()[: MAX_ID_BYTES - len(suffix) - 1].decode(errors="ignore")
    return replace(key, session=f"{start}~{suffix}")
