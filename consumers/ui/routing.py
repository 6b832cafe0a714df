"""How a route is declared. Its access, its parameters and its OpenAPI entry all follow from that.

routes = Routes()

@routes.add("GET", SESSION + "/artifacts", needs="read", answer=dict[str, int])
async def list_artifacts(call: Call) -> Response:
    '''The latest version of each artifact.'''
    return json_response((await call.log.get(call.key)).artifacts)
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from starlette.types import ASGIApp

from .access import Need
from .call import Connected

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
    ) -> Callable[[H], H]:
        """Declare a route. The handler's docstring describes it.

        `query` describes each parameter; any other is refused. `body` and `answer` are types that
        msgspec can describe, or a media type such as `"text/event-stream"`.
        """

        def declare(handler: H) -> H:
            self.append(Route(method, path, handler, needs, query or {}, body, answer, status))
            return handler

        return declare
