"""Who is calling, and what they may reach."""

import hmac
import math
import re
import time
from dataclasses import dataclass
from typing import Literal

from starlette.requests import HTTPConnection

from ...schema import InvalidInput, TurnlogError
from ..tokens import Grant, read_token

Need = Literal["nothing", "caller", "read", "write", "key"]
"""What a route asks of its caller.

`read` and `write` take the key, or a token that reaches the app, user and session in the path.
`caller` takes the key or any token: the handler has sessions named to it in some other way.
"""

URL_CREDENTIALS = ("key", "token")


class Unauthorized(TurnlogError):
    """The request has no valid key or token."""


class Forbidden(TurnlogError):
    """The caller's token does not allow this. Nothing was written."""


@dataclass(frozen=True, slots=True)
class Principal:
    """A server with the API key, a browser with a token, or (with neither) anyone."""

    has_key: bool = False
    grant: Grant | None = None

    @property
    def seconds_left(self) -> float:
        return self.grant.expires - time.time() if self.grant else math.inf

    def require(
        self, need: Need, app: str | None, user: str | None, session: str | None = None
    ) -> None:
        """Raise `Forbidden` unless the caller may do this. It never depends on what exists."""
        if self.has_key:
            return
        grant = self.grant
        if grant is None or need == "key":
            raise Forbidden("Only the API key can do this.")
        if (app, user) != (grant.app, grant.user) or grant.session not in (None, session):
            raise Forbidden("The token was made for another app, user or session.")
        if need == "write" and grant.scope != "write":
            raise Forbidden("The token can only read.")


def check_api_key(api_key: str) -> None:
    """Refuse a key that anyone could give, or that no header could carry."""
    if not api_key:
        raise InvalidInput("The API key is empty. Set TURNLOG_API_KEY to a long random text.")
    if not re.fullmatch("[!-~]+", api_key):
        raise InvalidInput("The API key must be printable ASCII, with no space or line break.")


def identify(connection: HTTPConnection, api_key: str) -> Principal:
    """The caller of a request. Raises `Unauthorized`."""
    credential = _credential(connection)
    if hmac.compare_digest(credential.encode(), api_key.encode()):
        return Principal(has_key=True)
    if grant := read_token(api_key, credential):
        return Principal(grant=grant)
    raise Unauthorized(
        "The key or token is missing, wrong or expired. Send it as `Authorization: Bearer …`."
    )


def _credential(connection: HTTPConnection) -> str:
    scheme, _, credential = connection.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credential.strip()
    # A link, an EventSource and a WebSocket cannot set headers, and they only read.
    if connection.scope.get("method", "GET") in ("GET", "HEAD"):
        query = connection.query_params
        return next((query[name] for name in URL_CREDENTIALS if name in query), "")
    return ""
