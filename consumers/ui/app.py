"""The gateway as an ASGI app: its routes, and what every request passes through."""

from collections.abc import Iterable
from functools import cache
from typing import Any

from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from ...schema import TurnlogError
from ...schema.tracing import called_with
from ...sessions import Log
from ...sessions.meters import meters
from . import console, events, health, protocols, runs, sessions, sse, timeline, websocket
from .access import Principal, check_api_key, identify
from .allowances import SMALL_BYTES, Allowances, Upload
from .call import Call, Connected
from .errors import answer_error
from .inputs import Query, decoded_ids
from .openapi import describe_api
from .origins import check_origin, parse_origin
from .redaction import redact
from .responses import json_response
from .routing import Route, Routes
from .viewers import Viewers

ROUTES = Routes(
    [
        *events.routes,
        *sse.routes,
        *websocket.routes,
        *protocols.routes,
        *runs.routes,
        *timeline.routes,
        *sessions.routes,
        *health.routes,
        *console.routes,
    ]
)


@ROUTES.add("GET", "/openapi.json", needs="nothing", answer=dict[str, Any])
async def describe_routes(_: Call) -> Response:
    """Describe the gateway in OpenAPI 3.1."""
    return json_response(_description())


@cache
def _description() -> dict[str, Any]:
    return describe_api(ROUTES)


def create_app(log: Log, *, api_key: str, origins: Iterable[str] = ()) -> "GatewayApp":
    """The gateway, for any ASGI server that gives `raw_path`. It needs no lifespan events.

    Pages of its own origin may call it, and those of `origins`.
    """
    check_api_key(api_key)
    return GatewayApp(log, api_key, frozenset(map(parse_origin, origins)))


class GatewayApp:
    """The only way to a handler.

    It stands in for Starlette's application, whose layers each stream would keep in memory and
    each frame would pass through.
    """

    def __init__(self, log: Log, api_key: str, origins: frozenset[str]) -> None:
        self.viewers = Viewers()
        self._allowances = Allowances()
        self._log = log
        self._api_key = api_key
        self._origins = origins
        self._app: ASGIApp = self._serve
        if origins:
            self._app = CORSMiddleware(
                self._serve, list(origins), ["*"], allow_headers=["*"], expose_headers=["*"]
            )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            await self._app(scope, receive, send)

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = WebSocket if scope["type"] == "websocket" else Request
        request = kind(scope, receive, send)
        with called_with(request.headers):
            try:
                route, call = self._admit(request)
                with call.allowance.streams if route.endless else call.allowance.requests:
                    response = await _answer(route, call)
                    await response(scope, receive, send)
            except (TurnlogError, HTTPException) as error:
                # A stream raises these only before its first byte.
                await answer_error(error)(scope, receive, send)

    def _admit(self, request: HTTPConnection) -> tuple[Route, Connected[Any]]:
        """Refuses before the body or the log is read, so a refusal tells nothing of what exists."""
        route, ids = ROUTES.find(request.scope)
        meters.requests[f"{route.method} {route.path}"] += 1
        if route.needs == "nothing":
            principal, query = Principal(), b""
        else:
            check_origin(request, self._origins)
            principal = identify(request, self._api_key)
            ids, query = decoded_ids(ids), request.scope["query_string"]
            if route.needs != "caller":
                principal.require(route.needs, ids.get("app"), ids.get("user"), ids.get("session"))
        parameters, allowance = Query(query, route.query), self._allowances.of(principal)
        upload = Upload(allowance.upload_bytes)
        return route, Connected(
            self._log, request, principal, ids, parameters, self.viewers, allowance, upload
        )


async def _answer(route: Route, call: Connected[Any]) -> ASGIApp:
    try:
        with call.upload:
            response = await route.handler(call)
        return _for_token(response) if call.principal.grant else response
    except Exception as error:
        return answer_error(error)


def _for_token(response: ASGIApp) -> ASGIApp:
    if not (isinstance(response, Response) and response.media_type == "application/json"):
        return response
    response.body = redact(bytes(response.body))
    response.headers["content-length"] = str(len(response.body))
    if len(response.body) <= SMALL_BYTES:
        return response
    # This ends only once the client has read it, so the request counts while it takes memory.
    return StreamingResponse([response.body], response.status_code, response.headers)
