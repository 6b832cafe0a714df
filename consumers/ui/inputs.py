"""What a request says: its ids, its query and its body. Each fault is named, never skipped."""

import re
from collections.abc import Callable
from io import BytesIO
from typing import BinaryIO, TypeVar
from urllib.parse import parse_qsl, unquote_to_bytes

import anyio.to_thread
from starlette.requests import Request

from ...schema import InvalidInput, LimitExceeded, SessionKey, Timestamp
from ...schema.key import check_id
from ...schema.record import Cursor

MAX_BODY_BYTES = 64 * 1024 * 1024
DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000

_MAX_COUNT = 10**14
_PARSE_IN_THREAD_BYTES = 256 * 1024
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")

T = TypeVar("T")


def path_id(request: Request, role: str) -> str:
    """The app, user or session id in the path."""
    encoded: str = request.path_params[role]
    if _STRAY_PERCENT.search(encoded):
        raise InvalidInput(f"The {role} id has a `%` that starts no escape. Write it as `%25`.")
    try:
        value = unquote_to_bytes(encoded.encode("latin-1")).decode()
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The {role} id is not percent-encoded UTF-8.") from error
    check_id(role, value)
    return value


def session_key(request: Request) -> SessionKey:
    return SessionKey(*(path_id(request, role) for role in ("app", "user", "session")))


class Query:
    """A query that may hold only `names` and the key: a misspelt `expect` must not go unseen."""

    def __init__(self, request: Request, *names: str) -> None:
        self._values: dict[str, str] = {}
        try:
            text = request.scope["query_string"].decode()
            pairs = parse_qsl(text, keep_blank_values=True, errors="strict")
        except UnicodeDecodeError as error:
            raise InvalidInput("The query is not percent-encoded UTF-8.") from error
        for name, value in pairs:
            if name not in (*names, "key"):
                known = " and ".join(f"`{each}`" for each in names) or "none"
                raise InvalidInput(f"Unknown parameter {name!r:.60}: this route takes {known}.")
            if name in self._values:
                raise InvalidInput(f"The parameter `{name}` is given twice.")
            self._values[name] = value

    def get(self, name: str, parse: Callable[[str], T]) -> T | None:
        if name not in self._values:
            return None
        return parse_named(f"The parameter `{name}`", parse, self._values[name])

    def page_size(self) -> int:
        size = self.get("limit", lambda text: count(text, least=1, most=MAX_PAGE_SIZE))
        return size or DEFAULT_PAGE_SIZE


def parse_named(source: str, parse: Callable[[str], T], text: str) -> T:
    try:
        return parse(text)
    except InvalidInput as error:
        raise InvalidInput(f"{source} is not valid: {error}") from error


def count(text: str, *, least: int = 0, most: int = _MAX_COUNT) -> int:
    if not (re.fullmatch("[0-9]{1,15}", text) and least <= int(text) <= most):
        raise InvalidInput(f"{text!r:.60} is not a whole number from {least} to {most:,}.")
    return int(text)


def time(text: str) -> Timestamp:
    return Timestamp.of(float(text) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text) else text)


def session_id(text: str) -> str:
    check_id("session", text)
    return text


def cursor(text: str) -> str:
    return Cursor.parse(text).text


async def read_body(request: Request, parse: Callable[[BinaryIO], T]) -> T:
    """Parse the body. A large one is parsed in a thread, so that streams keep flowing."""
    _check_body_size(int(request.headers.get("content-length", 0)))
    body, size = BytesIO(), 0
    async for piece in request.stream():
        _check_body_size(size := size + len(piece))
        body.write(piece)
    body.seek(0)
    if size < _PARSE_IN_THREAD_BYTES:
        return parse(body)
    return await anyio.to_thread.run_sync(parse, body)


def _check_body_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise LimitExceeded(f"A body may be at most {MAX_BODY_BYTES // 2**20} MiB. Split it.")
