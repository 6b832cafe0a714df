"""The routes that go back in a session.

Forks and rewinds take the API key. Both bring back an earlier state, with which a browser could
spend a credit or answer an approval twice.
"""

from typing import Annotated, Any

import msgspec
from starlette.responses import Response

from ...schema import Event, ForkPoint, Origin, SessionKey, Timestamp
from ...schema.state import scope_of
from .call import Call
from .inputs import count, parse_named
from .responses import json_response
from .routing import SESSION, Routes

routes = Routes()

Seq = Annotated[int, msgspec.Meta(ge=0)]


class PastState(msgspec.Struct):
    seq: int
    state: dict[str, Any]
    artifacts: dict[str, int]


class NewFork(msgspec.Struct, forbid_unknown_fields=True):
    """`session` is the new id. Without `at`, the whole session is copied."""

    session: str
    at: Seq | str | None = None


class Fork(msgspec.Struct):
    key: SessionKey
    seq: int
    updated: Timestamp
    forked_from: ForkPoint | None


class NewRewind(msgspec.Struct, forbid_unknown_fields=True):
    """Either `to`, a seq or a time, or `before`, an invocation's id."""

    to: Seq | str | None = None
    before: str | None = None
    expect: Seq | None = None


class Rewind(msgspec.Struct):
    seq: int
    cursor: str
    event: Event | None


def _point(text: str) -> int | Timestamp:
    return Timestamp.of(text) if ":" in text else count(text)


@routes.add("GET", SESSION + "/at/{seq}", needs="read", answer=PastState)
async def get_past_state(call: Call) -> Response:
    """Get the state and artifacts as of a seq, or of an RFC 3339 time."""
    at = parse_named("The seq", _point, call.ids["seq"])
    past = await call.log.get(call.key, at=at, num_recent_events=0)
    return json_response(PastState(past.seq, past.state, past.artifacts))


@routes.add(
    "GET",
    SESSION + "/blame",
    needs="read",
    query={"at": "As of this seq or RFC 3339 time, and not now."},
    answer=dict[str, Origin],
)
async def blame_state(call: Call) -> Response:
    """Say which record wrote each key of the state.

    A token is not told of `app:` keys, nor which session wrote a key if it cannot read that one.
    """
    origins = await call.log.blame(call.key, at=call.query.get("at", _point))
    if grant := call.principal.grant:
        origins = {
            key: origin if grant.session in (None, origin.session) else Origin()
            for key, origin in origins.items()
            if scope_of(key) != "app"
        }
    return json_response(origins)


@routes.add("POST", SESSION + "/fork", needs="key", body=NewFork, answer=Fork, status=201)
async def fork_session(call: Call) -> Response:
    """Copy the session, up to a seq or a time, to a new session of the same user."""
    asked = await call.read_json(NewFork)
    fork = await call.log.fork(call.key, asked.session, at=asked.at, num_recent_events=0)
    origin = await call.log.forked_from(fork.key)
    return json_response(Fork(fork.key, fork.seq, fork.updated, origin), 201)


@routes.add("POST", SESSION + "/rewind", needs="key", body=NewRewind, answer=Rewind, status=201)
async def rewind_session(call: Call) -> Response:
    """Append an event that undoes the invocations after a point, and puts the state back."""
    asked = await call.read_json(NewRewind)
    record = await call.log.rewind(call.key, to=asked.to, before=asked.before, expect=asked.expect)
    return json_response(Rewind(record.seq, record.cursor, record.event), 201)
