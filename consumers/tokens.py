"""Tokens: what a server gives a browser in the place of the API key."""

import hmac
import time
from typing import Literal

import jwt
import msgspec

from ..schema import InvalidInput
from ..schema.key import check_id

DEFAULT_SECONDS = 15 * 60
MAX_SECONDS = 24 * 60 * 60

_ALGORITHM = "HS256"
_CLOCK_SKEW_SECONDS = 60
# Whoever holds a token can guess at the key offline.
_SHORTEST_KEY = 16


class Grant(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A token's claims."""

    app: str
    user: str = msgspec.field(name="sub")
    session: str | None = None
    scope: Literal["read", "write"]
    expires: int = msgspec.field(name="exp")


def make_token(
    api_key: str,
    app: str,
    user: str,
    session: str | None = None,
    *,
    write: bool = False,
    seconds: int = DEFAULT_SECONDS,
) -> str:
    """A JWT that opens one user's sessions, or one of them, on every gateway with this key."""
    if not isinstance(api_key, str) or len(api_key) < _SHORTEST_KEY:
        raise InvalidInput(
            f"Tokens need an API key of at least {_SHORTEST_KEY} characters, such as the output "
            "of `openssl rand -hex 32`."
        )
    check_id("app", app)
    check_id("user", user)
    if session is not None:
        check_id("session", session)
    if type(seconds) is not int or not 1 <= seconds <= MAX_SECONDS:
        raise InvalidInput(f"A token lasts 1 to {MAX_SECONDS:,} seconds, not {seconds!r:.40}.")
    scope, expires = "write" if write else "read", int(time.time()) + seconds
    grant = Grant(app=app, user=user, session=session, scope=scope, expires=expires)
    return jwt.encode(msgspec.to_builtins(grant), _signing_key(api_key), _ALGORITHM)


def read_token(api_key: str, token: str) -> Grant | None:
    """What a token grants, or None if it is not this key's, has expired or lasts too long."""
    try:
        grant = msgspec.convert(jwt.decode(token, _signing_key(api_key), [_ALGORITHM]), Grant)
    except (jwt.InvalidTokenError, msgspec.ValidationError, UnicodeEncodeError):
        return None
    return grant if grant.expires <= time.time() + MAX_SECONDS + _CLOCK_SKEW_SECONDS else None


def _signing_key(api_key: str) -> bytes:
    return hmac.digest(api_key.encode(), b"turnlog token", "sha256")
