"""The routes by which the console finds apps, users and sessions."""

from contextlib import aclosing

import msgspec
from starlette.responses import Response

from ....schema import Timestamp
from ....sessions.directory import browse, recent_sessions
from ..call import Call
from ..inputs import PAGE_SIZE, session_id
from ..responses import json_response
from ..routing import Routes
from ..sessions import SessionSummary

routes = Routes()

_RECENT_SESSIONS = 20
_SEARCH = {
    "prefix": "Keep the ids that start with this.",
    "after": "The id to go on after.",
    "limit": PAGE_SIZE,
}


class DirectoryEntry(msgspec.Struct, omit_defaults=True):
    """Only a session has `seq` and `updated`."""

    id: str
    seq: int | None = None
    updated: Timestamp | None = None


class DirectoryPage(msgspec.Struct):
    entries: list[DirectoryEntry]
    more: bool


@routes.add("GET", "/v1/console/apps", needs="key", query=_SEARCH, answer=DirectoryPage)
async def find_apps(call: Call) -> Response:
    """List the apps that have a session, in order of id."""
    return await _page(call)


@routes.add("GET", "/v1/console/apps/{app}/users", needs="key", query=_SEARCH, answer=DirectoryPage)
async def find_users(call: Call) -> Response:
    """List an app's users that have a session, in order of id."""
    return await _page(call, call.ids["app"])


@routes.add(
    "GET",
    "/v1/console/apps/{app}/users/{user}/sessions",
    needs="key",
    query=_SEARCH,
    answer=DirectoryPage,
)
async def find_sessions(call: Call) -> Response:
    """List a user's sessions, in order of id."""
    return await _page(call, call.ids["app"], call.ids["user"])


@routes.add("GET", "/v1/console/recent", needs="key", answer=list[SessionSummary])
async def list_recent_sessions(call: Call) -> Response:
    """List some of the sessions that were written to last."""
    found = await recent_sessions(call.log, _RECENT_SESSIONS)
    return json_response([SessionSummary(each.key, each.seq, each.updated) for each in found])


async def _page(call: Call, *parent: str) -> Response:
    prefix, after = call.query.get("prefix", str), call.query.get("after", session_id)
    limit = call.query.page_size()
    entries: list[DirectoryEntry] = []
    async with aclosing(browse(call.log, parent, prefix=prefix or "", after=after or "")) as found:
        async for name, info in found:
            if len(entries) == limit:
                return json_response(DirectoryPage(entries, more=True))
            entry = DirectoryEntry(name)
            if len(parent) == 2:
                entry.seq, entry.updated = info.seq, info.updated
            entries.append(entry)
    return json_response(DirectoryPage(entries, more=False))
