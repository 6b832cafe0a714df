"""A session as a file: one event a line, or one document for google-adk."""

from collections.abc import AsyncIterator
from typing import Any

from ..schema import (
    Content,
    Dialect,
    Event,
    InvalidInput,
    Record,
    SessionKey,
    adk_event,
    encode_event,
)
from ..schema.codec import encode
from .log import Log

FIRST_STATE = "turnlog.first_state"
"""The key under which the first line of an export carries the state at creation."""

CORRECTION_PREFIX = "turnlog.import."
"""Starts the id of an event by which an import made the state what its source said."""


def is_correction(event: Event) -> bool:
    return event.id.startswith(CORRECTION_PREFIX) and event.content is None


def export_session(
    log: Log, key: SessionKey, *, format: Dialect | None = None
) -> AsyncIterator[bytes]:
    """The pieces of a file that holds the session as it is now, in constant memory.

    `"adk"` gives one session that google-adk loads; otherwise each piece is a line with an event.
    """
    if format not in (None, "adk", "adk-rust"):
        raise InvalidInput(f"{format!r:.60} is no format: use 'adk', 'adk-rust' or None.")
    return _adk_session(log, key) if format == "adk" else _lines(log, key, format)


async def _adk_session(log: Log, key: SessionKey) -> AsyncIterator[bytes]:
    session = await log.get(key, num_recent_events=0)
    envelope = {
        "id": key.session,
        "appName": key.app,
        "userId": key.user,
        "state": session.state,
        "lastUpdateTime": session.updated.seconds,
    }
    yield encode(envelope)[:-1] + b',"events":['
    separator = b"\n"
    # The limit leaves out what is appended meanwhile, which the state above does not show.
    async for record in log.records(key, first_seq=1, limit=session.seq):
        # A correction was no event of the session, and `state` says all that it does.
        if (event := record.whole_event()) and not is_correction(event):
            yield separator + encode(adk_event(event))
            separator = b",\n"
    yield b"\n]}\n"


async def _lines(log: Log, key: SessionKey, dialect: Dialect | None) -> AsyncIterator[bytes]:
    first_state = None
    async for record in log.records(key):
        if record.kind == "created":
            first_state = record.state
        for event in _events_of(record):
            yield _line(event, dialect, first_state)
            first_state = None
    if first_state:
        # There is no event to carry it, and an empty chunk does not become one.
        yield _line(Event(partial=True), dialect, first_state)


def _events_of(record: Record) -> list[Event]:
    """The record's event, after a chunk with any text that adk-rust streamed ahead of it."""
    if not (event := record.event):
        return []
    if not record.earlier:
        return [event]
    chunk = Event(
        id=event.id,
        timestamp=event.timestamp,
        invocation_id=event.invocation_id,
        branch=event.branch,
        author=event.author,
        content=Content(role="model", parts=record.earlier),
        partial=True,
        dialect=event.dialect,
    )
    return [chunk, event]


def _line(event: Event, dialect: Dialect | None, first_state: dict[str, Any] | None) -> bytes:
    line = encode_event(event, dialect)
    if first_state:
        line = line[:-1] + b"," + encode({FIRST_STATE: first_state})[1:]
    return line + b"\n"
