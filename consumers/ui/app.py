"""The gateway as an ASGI app: its routes, and what every request passes through."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

from starlette import routing
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import HTTPConnection, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send
from starlette.websockets import WebSocket

from ...sessions import Log
from . import console, events, health, protocols, runs, sessions, sse, timeline, websocket
from .access import Principal, check_api_key, identify
from .call import Call, Connected
from .errors import ERROR_HANDLERS
from .inputs import Query, path_ids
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


def create_app(log: Log, *, api_key: str, origins: Iterable[str] = ()) -> Starlette:
    """The gateway, for any ASGI server that gives `raw_path`. It needs no lifespan events.

    Pages of its own origin may call it, and those of `origins`.
    """
    check_api_key(api_key)
    gate = _Gate(log, api_key, frozenset(map(parse_origin, origins)))
    middleware = [Middleware(_RouteOnRawPath)]
    if gate.origins:
        cors = {"allow_methods": ["*"], "allow_headers": ["*"], "expose_headers": ["*"]}
        middleware.append(Middleware(CORSMiddleware, list(gate.origins), **cors))  # pyright: ignore[reportArgumentType]
    app = Starlette(
        routes=list(gate.routes()), middleware=middleware, exception_handlers=ERROR_HANDLERS
    )
    # With an empty session id, a redirect would lead to another resource.
    app.router.redirect_slashes = False
    app.state.viewers = gate.viewers
    return app


class _Gate:
    """The only way to a handler."""

    def __init__(self, log: Log, api_key: str, origins: frozenset[str]) -> None:
        self.origins = origins
        self.viewers = Viewers()
        self._log = log
        self._api_key = api_key

    def routes(self) -> Iterator[routing.BaseRoute]:
        """One for all of a path's methods, so that a 405 lists them all."""
        paths: dict[str, dict[str, Route]] = {}
        for route in ROUTES:
            if route.method == "WEBSOCKET":
                yield self._socket_route(route)
            else:
                paths.setdefault(route.path, {})[route.method] = route
        yield from (self._http_route(path, methods) for path, methods in paths.items())

    def _http_route(self, path: str, methods: dict[str, Route]) -> routing.Route:
        async def endpoint(request: Request) -> ASGIApp:
            route = methods["GET" if request.method == "HEAD" else request.method]
            call = self._admit(route, request)
            response = await route.handler(call)
            return _redacted(response) if call.principal.grant else response

        return routing.Route(path, endpoint, methods=methods.keys())

    def _socket_route(self, route: Route) -> routing.WebSocketRoute:
        async def endpoint(socket: WebSocket) -> None:
            serve = await route.handler(self._admit(route, socket))
            await serve(socket.scope, socket.receive, socket.send)

        return routing.WebSocketRoute(route.path, endpoint)

    def _admit(self, route: Route, request: HTTPConnection) -> Connected[Any]:
        """Refuses before the body or the log is read, so a refusal tells nothing of what exists."""
        if route.needs == "nothing":
            principal, ids, query = Principal(), request.path_params, b""
        else:
            check_origin(request, self.origins)
            principal = identify(request, self._api_key)
            ids, query = path_ids(request), request.scope["query_string"]
            if route.needs != "caller":
                principal.require(route.needs, ids.get("app"), ids.get("user"), ids.get("session"))
        parameters = Query(query, route.query)
        return Connected(self._log, request, principal, ids, parameters, self.viewers)


def _redacted(response: ASGIApp) -> ASGIApp:
    if isinstance(response, Response) and response.media_type == "application/json":
        response.body = redact(bytes(response.body))
        response.headers["content-length"] = str(len(response.body))
    return response


class _RouteOnRawPath:
    """In the decoded path, the `%2F` of an id looks like a separator."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scope = {**scope, "path": scope["raw_path"].decode("latin-1")}
        await self._app(scope, receive, send)
