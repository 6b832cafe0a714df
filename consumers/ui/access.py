"""The API key. Every path wants it unless it is listed as open."""

import hmac
import re
from collections.abc import Container

from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from ...schema import InvalidInput
from .responses import error_response

_HOW_TO_PASS = "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."


def check_api_key(api_key: str) -> None:
    """Refuse a key that anyone could give, or that no header could carry."""
    if not api_key:
        raise InvalidInput("The API key is empty. Set TURNLOG_API_KEY to a long random text.")
    if not re.fullmatch("[!-~]+", api_key):
        raise InvalidInput("The API key must be printable ASCII, with no space or line break.")


class RequireKey:
    """Answers 401 before a request is routed or its body read."""

    def __init__(self, app: ASGIApp, *, api_key: str, open_paths: Container[str]) -> None:
        self._app = app
        self._api_key = api_key.encode()
        self._open_paths = open_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (
            scope["type"] == "lifespan"
            or scope["path"].removeprefix(scope.get("root_path", "")) in self._open_paths
            or hmac.compare_digest(_given_key(HTTPConnection(scope)).encode(), self._api_key)
        ):
            await self._app(scope, receive, send)
        else:
            refusal = error_response(401, "unauthorized", _HOW_TO_PASS)
            refusal.headers["www-authenticate"] = "Bearer"
            await refusal(scope, receive, send)


def _given_key(connection: HTTPConnection) -> str:
    scheme, _, key = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip()
    # A link and an EventSource cannot set headers, and they only read.
    if connection.scope.get("method") in ("GET", "HEAD"):
        return connection.query_params.get("key", "")
    return ""
