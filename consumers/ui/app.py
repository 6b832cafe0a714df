"""The gateway as an ASGI app: its routes, and what every request passes through."""

from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from ...sessions import Log
from . import events, health, sessions, sse
from .access import RequireKey, check_api_key
from .errors import ERROR_HANDLERS
from .viewers import Viewers

Handler = Callable[[Log, Request], Awaitable[Response]]

_SESSIONS = "/v1/apps/{app}/users/{user}/sessions"
_SESSION = _SESSIONS + "/{session}"

_OPEN_ROUTES: dict[str, dict[str, Handler]] = {
    "/": {"GET": health.describe},
    "/healthz": {"GET": health.check_alive},
    "/readyz": {"GET": health.check_ready},
}
_KEYED_ROUTES: dict[str, dict[str, Handler]] = {
    _SESSION + "/events": {"GET": events.list_events, "POST": events.append_events},
    _SESSION + "/stream": {"GET": sse.stream_session},
    _SESSION: {
        "GET": sessions.get_session,
        "POST": sessions.create_session,
        "DELETE": sessions.delete_session,
    },
    _SESSIONS: {"GET": sessions.list_sessions},
}


def create_app(log: Log, *, api_key: str) -> Starlette:
    """The gateway, for any ASGI server that gives `raw_path`. It needs no lifespan events."""
    check_api_key(api_key)
    routes = _KEYED_ROUTES | _OPEN_ROUTES
    app = Starlette(
        routes=[_route(log, path, handlers) for path, handlers in routes.items()],
        middleware=[
            Middleware(_RouteOnRawPath),
            Middleware(RequireKey, api_key=api_key, open_paths=_OPEN_ROUTES.keys()),
        ],
        exception_handlers=ERROR_HANDLERS,
    )
    # With an empty session id, a redirect would lead to another resource.
    app.router.redirect_slashes = False
    app.state.viewers = Viewers()
    return app


def _route(log: Log, path: str, handlers: dict[str, Handler]) -> Route:
    """One route for all of a path's methods, so that a 405 lists them all."""

    async def endpoint(request: Request) -> Response:
        return await handlers["GET" if request.method == "HEAD" else request.method](log, request)

    return Route(path, endpoint, methods=handlers.keys())


class _RouteOnRawPath:
    """In the decoded path, the `%2F` of an id looks like a separator."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scope = {**scope, "path": scope["raw_path"].decode("latin-1")}
        await self._app(scope, receive, send)
