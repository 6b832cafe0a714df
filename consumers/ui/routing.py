"""How a route is declared. Its access, its parameters and its OpenAPI entry all follow from that.

routes = Routes()

@routes.add("GET", SESSION + "/artifacts", needs="read", answer=dict[str, int])
async def list_artifacts(call: Call) -> Response:
    '''The latest version of each artifact.'''
    return json_response((await call.log.get(call.key)).artifacts)
"""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeVar

from starlette.exceptions import HTTPException
from starlette.routing import compile_path
from starlette.types import ASGIApp, Scope

from .access import Need
from .call import Connected
from .inputs import raw_path

SESSIONS = "/v1/apps/{app}/users/{user}/sessions"
SESSION = SESSIONS + "/{session}"

Method = Literal["GET", "POST", "DELETE", "WEBSOCKET"]
Handler = Callable[[Connected[Any]], Awaitable[ASGIApp]]
H = TypeVar("H", bound=Handler)


@dataclass(frozen=True)
class Route:
    method: Method
    path: str
    handler: Handler
    needs: Need
    query: Mapping[str, str]
    body: Any
    answer: Any
    status: int
    endless: bool

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return compile_path(self.path)[0]


class Routes(list[Route]):
    def add(
        self,
        method: Method,
        path: str,
        *,
        needs: Need,
        query: Mapping[str, str] | None = None,
        body: Any = None,
        answer: Any = None,
        status: int = 200,
        endless: bool = False,
    ) -> Callable[[H], H]:
        """Declare a route. The handler's docstring describes it.

        `query` describes each parameter; any other is refused. `body` and `answer` are types that
        msgspec can describe, or a media type such as `"text/event-stream"`. An `endless` answer
        counts among its caller's streams, and any other among its requests.
        """

        def declare(handler: H) -> H:
            route = Route(method, path, handler, needs, query or {}, body, answer, status, endless)
            self.append(route)
            return handler

        return declare

    def find(self, scope: Scope) -> tuple[Route, dict[str, str]]:
        """A request's route, and the ids in its path, still encoded. Raises a 404 or a 405."""
        path = raw_path(scope).removeprefix(scope.get("root_path", ""))
        method, allowed = scope.get("method", "WEBSOCKET"), set()
        for route in self:
            if match := route.pattern.match(path):
                methods = ("GET", "HEAD") if route.method == "GET" else (route.method,)
                if method in methods:
                    return route, match.groupdict()
                allowed.update(methods)
        if "WEBSOCKET" in (method, *allowed) or not allowed:
            raise HTTPException(404)
        raise HTTPException(405, headers={"allow": ", ".join(sorted(allowed))})
