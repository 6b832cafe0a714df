"""The routes that list, create, load and delete sessions."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import islice
from typing import Any, BinaryIO

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from ...schema import InvalidInput, SessionKey
from ...schema.codec import encode
from ...schema.documents import read_documents
from ...sessions import Log, Session
from .inputs import Query, count, path_id, read_body, session_id, session_key, time
from .responses import HEADERS, PageItem, json_response, page_response


class _Creation(msgspec.Struct, forbid_unknown_fields=True):
    state: dict[str, Any] | None = None


async def list_sessions(log: Log, request: Request) -> Response:
    app, user = path_id(request, "app"), path_id(request, "user")
    query = Query(request, "after", "limit")
    after, limit = query.get("after", session_id), query.page_size()

    async def items() -> AsyncGenerator[PageItem]:
        start = SessionKey(app, user, after) if after else None
        for info in await log.list(app, user, after=start, limit=limit + 1, with_state=False):
            summary = {"key": info.key, "seq": info.seq, "updated": info.updated}
            yield encode(summary), info.key.session

    async with aclosing(items()) as found:
        return await page_response(request, "sessions", found, limit)


async def create_session(log: Log, request: Request) -> Response:
    key = session_key(request)
    Query(request)
    creation = await read_body(request, _parse_creation)
    return _session_response(await log.create(key, state=creation.state), 201)


async def get_session(log: Log, request: Request) -> Response:
    key, query = session_key(request), Query(request, "num_recent_events", "after")
    recent, after = query.get("num_recent_events", count), query.get("after", time)
    return _session_response(await log.get(key, num_recent_events=recent, after=after), 200)


async def delete_session(log: Log, request: Request) -> Response:
    key = session_key(request)
    Query(request)
    await log.delete(key)
    return Response(status_code=204, headers=HEADERS)


def _parse_creation(body: BinaryIO) -> _Creation:
    documents = list(islice(read_documents(body, wrapping=1), 2))
    if len(documents) > 1:
        raise InvalidInput(f"Line {documents[1][0]}: The body must be a single JSON object.")
    try:
        return msgspec.convert(documents[0][1] if documents else {}, _Creation)
    except msgspec.ValidationError as error:
        raise InvalidInput(f'The body must be {{"state": {{...}}}}: {error!s:.200}.') from error


def _session_response(session: Session, status: int) -> Response:
    return json_response(
        {
            "key": session.key,
            "seq": session.seq,
            "cursor": session.cursor,
            "updated": session.updated,
            "state": session.state,
            "artifacts": session.artifacts,
            "events": [record.whole_event() for record in session.records],
        },
        status,
    )
