"""The routes that list, create, load and delete sessions."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

import msgspec
from starlette.responses import Response

from ...schema import Event, Record, SessionKey, Timestamp
from ...schema.codec import encode
from ...sessions import Session
from .call import Call
from .inputs import MAX_PAGE_SIZE, PAGE_SIZE, count, session_id
from .recent import read_recent
from .responses import HEADERS, MAX_PAGE_BYTES, PageItem, json_response, page_response
from .routing import SESSION, SESSIONS, Routes

routes = Routes()


class NewSession(msgspec.Struct, forbid_unknown_fields=True):
    state: dict[str, Any] | None = None


class SessionSummary(msgspec.Struct):
    key: SessionKey
    seq: int
    updated: Timestamp


class SessionPage(msgspec.Struct):
    sessions: list[SessionSummary]
    next: str | None


class LoadedSession(SessionSummary):
    """`truncated` says that older events were asked for, and did not fit."""

    cursor: str
    state: dict[str, Any]
    artifacts: dict[str, int]
    events: list[Event]
    truncated: bool


@routes.add(
    "GET",
    SESSIONS,
    needs="read",
    query={"after": "The session id to go on after.", "limit": PAGE_SIZE},
    answer=SessionPage,
)
async def list_sessions(call: Call) -> Response:
    """List a user's sessions, in order of id."""
    app, user = call.ids["app"], call.ids["user"]
    after, limit = call.query.get("after", session_id), call.query.page_size()

    async def items() -> AsyncGenerator[PageItem]:
        start = SessionKey(app, user, after) if after else None
        for info in await call.log.list(app, user, after=start, limit=limit + 1, with_state=False):
            yield encode(SessionSummary(info.key, info.seq, info.updated)), info.key.session

    async with aclosing(items()) as found:
        return await page_response(call.request, "sessions", found, limit)


@routes.add("POST", SESSION, needs="write", body=NewSession, answer=LoadedSession, status=201)
async def create_session(call: Call) -> Response:
    """Create a session. Only the API key can give it state."""
    session = await call.create(call.key, (await call.read_json(NewSession)).state)
    return json_response(_loaded(session, [], truncated=False), 201)


@routes.add(
    "GET",
    SESSION,
    needs="read",
    query={
        "after": "Keep the events timed at or after this: RFC 3339, or Unix seconds.",
        "num_recent_events": "Keep the last so many events.",
    },
    answer=LoadedSession,
)
async def get_session(call: Call) -> Response:
    """Load a session's state, and as many of its last events as fit one page."""
    wanted = call.query.get("num_recent_events", count)
    after = call.query.get("after", Timestamp.parse)
    session = await call.log.get(call.key, num_recent_events=0)
    wanted = session.seq if wanted is None else min(wanted, session.seq)
    window = min(MAX_PAGE_SIZE, session.seq if after and wanted else wanted)

    def view(record: Record) -> Event | None:
        return None if after and record.timestamp < after else record.whole_event()

    events, is_whole = await read_recent(call.log, session, view, count=window, size=MAX_PAGE_BYTES)
    truncated = len(events) < wanted and not (is_whole and window == session.seq)
    return json_response(_loaded(session, events[-wanted:], truncated=truncated))


@routes.add("DELETE", SESSION, needs="key", status=204)
async def delete_session(call: Call) -> Response:
    """Delete a session, if there is one."""
    await call.log.delete(call.key)
    return Response(status_code=204, headers=HEADERS)


def _loaded(session: Session, events: list[Event], *, truncated: bool) -> LoadedSession:
    head = (session.key, session.seq, session.updated, session.cursor)
    return LoadedSession(*head, session.state, session.artifacts, events, truncated)
