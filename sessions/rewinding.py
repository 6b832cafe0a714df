"""Rewinds: one more event, which hides invocations from the model and puts the state back."""

from msgspec.structs import replace

from ..bus.appends import Guard
from ..schema import Conflict, Event, EventActions, InvalidInput, Record, SessionBusy, SessionKey
from ..schema.codec import encode_sorted
from ..schema.draft import draft_event
from ..schema.event import new_id
from ..schema.state import own_keys
from .client import Client
from .reader import Reader, Snapshot
from .travel import At, find_point, fold_own


async def rewind(
    client: Client, key: SessionKey, to: At | None, before: str | None, expect: int | None
) -> Record:
    if (to is None) == (before is None):
        raise InvalidInput("Give either `to`, a seq or a time, or `before`, an invocation's id.")
    reader = client.reader
    now = await reader.session(key, with_state=True)
    if expect not in (None, now.head.seq):
        raise Conflict(expect, now.head.seq)
    if runs := (await reader.runs(key, None)).open:
        raise SessionBusy(key, runs[0].id)
    own_invocation = f"e-{new_id()}"
    if before is None:
        seq = (await find_point(reader, key, to)).snapshot.head.seq
        # With no event to hide, a rewind names its own invocation and so hides only itself.
        before = await _invocation_after(reader, now, seq) or own_invocation
    elif (start := await find_invocation(reader, now, before)) is None:
        raise InvalidInput(f"The session {key} has no invocation {before!r:.80}.")
    else:
        seq = start - 1
    actions = replace(await undoing(reader, now, seq), rewind_before_invocation_id=before)
    draft = draft_event(Event.new(own_invocation, author="user", actions=actions))
    guard = Guard(seq=now.head.seq, position=now.head.position, epoch=now.head.epoch)
    return (await client.appender.append(key, [draft], guard))[0]


async def undoing(reader: Reader, now: Snapshot, seq: int) -> EventActions:
    """The actions that take a session's own keys and artifacts back to what they were at a seq."""
    then = (await find_point(reader, now.key, seq)).snapshot
    state, artifacts, _ = await fold_own(reader, then)
    added = tuple(key for key in own_keys(now.state) if key not in state)
    changed = {
        key: value
        for key, value in state.items()
        # As in JSON, 1 is not true.
        if key not in now.state or encode_sorted(value) != encode_sorted(now.state[key])
    }
    # google-adk shares the artifacts named `user:…` between sessions, so they stay too.
    own = [name for name in now.artifacts | artifacts if not name.startswith("user:")]
    return EventActions(
        # google-adk has no way to remove a key, and takes null for that.
        state_delta=changed | dict.fromkeys(added),
        artifact_delta={
            name: artifacts[name]
            for name in own
            if name in artifacts and artifacts[name] != now.artifacts.get(name)
        },
        removed_keys=added,
        removed_artifacts=tuple(name for name in own if name not in artifacts),
    )


async def find_invocation(reader: Reader, now: Snapshot, invocation_id: str) -> int | None:
    """The seq of an invocation's first event."""
    async for record in reader.events(now, 1):
        if invocation_id and record.event and record.event.invocation_id == invocation_id:
            return record.seq
    return None


async def _invocation_after(reader: Reader, now: Snapshot, seq: int) -> str | None:
    """The invocation that begins after a seq. None if only bare writes of state follow."""
    if seq >= now.head.seq:
        raise InvalidInput(f"The session {now.key} ends at seq {seq}, so there is nothing to undo.")
    async for record in reader.events(now, seq + 1):
        if not (event := record.event) or _is_bare_write(event):
            continue
        start = await find_invocation(reader, now, event.invocation_id)
        if start == record.seq:
            return event.invocation_id
        raise InvalidInput(
            f"A rewind undoes whole invocations, and event {record.seq} "
            + (
                f"is in one that began at seq {start}. Rewind to {start - 1}, or fork at {seq}."
                if start
                else f"has no invocation id. Fork at {seq} instead."
            )
        )
    return None


def _is_bare_write(event: Event) -> bool:
    effects = replace(event.actions, state_delta={}, artifact_delta={})
    return not (event.invocation_id or event.parts) and effects == EventActions()
