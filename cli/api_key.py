"""The gateway's key: the user's own, or one made for the folder."""

import os
import secrets
import tempfile
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from ..schema import Misconfigured

_FILE = "api-key"


class ApiKey(NamedTuple):
    secret: str
    generated: bool
    """Only a key that turnlog made may be printed."""

    def link(self, url: str) -> str:
        return f"{url}?key={quote(self.secret, safe='')}"


def require_key(directory: Path) -> ApiKey:
    if key := _find_key(directory):
        return key
    raise Misconfigured(
        "The gateway needs a key. Set TURNLOG_API_KEY to a long secret, such as the output of "
        "`openssl rand -hex 32`, or run `turnlog up`, which makes one."
    )


def find_or_make_key(directory: Path) -> ApiKey:
    """The caller must hold the folder's lock."""
    if key := _find_key(directory):
        return key
    secret = secrets.token_hex(24)
    # Such a file is private from its first byte, and a crash leaves no half of a key.
    with tempfile.NamedTemporaryFile("w", dir=directory, delete=False) as file:
        file.write(f"{secret}\n")
    Path(file.name).replace(directory / _FILE)
    return ApiKey(secret, generated=True)


def _find_key(directory: Path) -> ApiKey | None:
    if secret := os.environ.get("TURNLOG_API_KEY", "").strip():
        return ApiKey(secret, generated=False)
    path = directory / _FILE
    if path.exists() and (secret := path.read_text("utf-8-sig", "replace").strip()):
        return ApiKey(secret, generated=True)
    return None
