"""Where in the log a google-adk session object stands, and how an append moves it on.

The object holds nothing of turnlog's but a cursor, so it can be copied, pickled and compared.
"""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from google.adk.errors import StaleSessionError
from google.adk.events import Event as AdkEvent
from google.adk.events._internal_metadata import is_unstored_event
from google.adk.sessions import Session as AdkSession

from ...schema import Record, SessionKey
from ...sessions import Log, Session
from .events import events_of, is_same

CURSOR = "_storage_update_marker"
"""The private attribute in which google-adk lets a store keep its place."""

_SEARCH_GROWTH = 16


def key_of(session: AdkSession) -> SessionKey:
    return SessionKey(session.app_name, session.user_id, session.id)


def private_of(session: AdkSession) -> dict[str, Any]:
    """Its private attributes, which pydantic is slow to reach by name."""
    return cast(dict[str, Any], session.__pydantic_private__)


def session_of(handle: Session, events: list[AdkEvent]) -> AdkSession:
    key = handle.key
    session = AdkSession(
        app_name=key.app,
        user_id=key.user,
        id=key.session,
        state=handle.state,
        last_update_time=handle.updated.seconds,
    )
    session.events = events
    private_of(session)[CURSOR] = handle.cursor
    return session


async def find_cursor(log: Log, session: AdkSession) -> str:
    """The cursor of a session that has none: that of its last event, else of its update time."""
    key = key_of(session)
    last = next((each for each in reversed(session.events) if not is_unstored_event(each)), None)
    if not (last or session.last_update_time):
        # It was built by hand. It has read nothing, so nothing that it writes is out of date.
        return (await log.get(key, num_recent_events=0)).cursor

    def is_its_last(record: Record) -> bool:
        if last and record.event:
            return record.event.id == last.id and any(is_same(last, e) for e in events_of([record]))
        return record.timestamp.seconds == session.last_update_time

    count = 1
    while True:
        records = (await log.get(key, num_recent_events=count)).records
        if found := next(filter(is_its_last, reversed(records)), None):
            return found.cursor
        if len(records) < count:
            break
        count *= _SEARCH_GROWTH
    if last:
        raise StaleSessionError(f"The session {key} has no event {last.id!r}. Load it again.")
    [created] = [record async for record in log.records(key, limit=1)]
    return created.cursor


def catch_up(session: AdkSession, records: Sequence[Record], own: Mapping[int, AdkEvent]) -> None:
    """Show the records that followed the session's cursor. `own` has the caller's events by seq."""
    # A shallow copy has a cursor of its own but shares the list, which may show some already.
    shown = {event.id: event for event in session.events[-len(records) :]} if records else {}
    for record in records:
        if event := own.get(record.seq):
            events, delta, time = [event], event.actions.state_delta, event.timestamp
        else:
            events, time = events_of([record]), record.timestamp.seconds
            delta = record.event.actions.state_delta if record.event else {}
        session.events.extend(e for e in events if not (e.id in shown and is_same(e, shown[e.id])))
        session.state.update(delta)
        for key in record.event.actions.removed_keys if record.event else ():
            session.state.pop(key, None)
        session.last_update_time = time
