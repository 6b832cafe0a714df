"""The sites whose pages may call the gateway: its own, and those that are listed."""

import re
from collections.abc import Container

from starlette.requests import HTTPConnection

from ...schema import InvalidInput
from .access import Forbidden

_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?")
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def parse_origin(text: str) -> str:
    """An origin as a browser would send it."""
    if not (match := _ORIGIN.fullmatch(text.strip().lower())):
        raise InvalidInput(
            f"{text!r:.80} is not an origin. Give a scheme, an ASCII host and perhaps a port, with "
            "no path or wildcard: https://shop.example or http://localhost:3000."
        )
    scheme, host, port = match.groups("")
    return f"{scheme}://{host}{'' if port == _DEFAULT_PORTS.get(scheme) else port}"


def check_origin(connection: HTTPConnection, listed: Container[str]) -> None:
    """CORS alone would still let another site open a WebSocket, or send a simple request."""
    headers = connection.headers
    origin = headers.get("origin")
    if not (
        origin is None
        or origin in listed
        or origin.partition("://")[2] == headers.get("host")
        # A proxy may have changed the host. No page can set this header.
        or headers.get("sec-fetch-site") == "same-origin"
    ):
        raise Forbidden("This page's origin is not listed. Name it with --origin.")
