"""What a request says: its ids, its query and its body. Each fault is named, never skipped."""

import re
from collections.abc import Callable, Collection
from io import BytesIO
from itertools import islice
from typing import BinaryIO, TypeVar
from urllib.parse import parse_qsl, unquote_to_bytes

import anyio.to_thread
import msgspec
from starlette.requests import Request
from starlette.types import Scope

from ...schema import InvalidInput, LimitExceeded
from ...schema.documents import read_documents
from ...schema.key import check_id
from ...schema.record import Cursor
from .access import URL_CREDENTIALS
from .allowances import Upload

MAX_BODY_BYTES = 64 * 1024 * 1024
MAX_TOKEN_BODY_BYTES = 8 * 1024 * 1024
DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
PAGE_SIZE = f"The most items on a page: {DEFAULT_PAGE_SIZE} by default, up to {MAX_PAGE_SIZE:,}."

_MAX_COUNT = 10**14
_PARSE_IN_THREAD_BYTES = 256 * 1024
_STRAY_PERCENT = re.compile("%(?![0-9A-Fa-f]{2})")

T = TypeVar("T")
S = TypeVar("S")


def raw_path(scope: Scope) -> str:
    """In the decoded path, the `%2F` of an id would look like a separator."""
    return scope["raw_path"].decode("latin-1")


def decoded_ids(ids: dict[str, str]) -> dict[str, str]:
    return {role: _path_id(role, encoded) for role, encoded in ids.items()}


def _path_id(role: str, encoded: str) -> str:
    if _STRAY_PERCENT.search(encoded):
        raise InvalidInput(f"The {role} id has a `%` that starts no escape. Write it as `%25`.")
    try:
        value = unquote_to_bytes(encoded.encode("latin-1")).decode()
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The {role} id is not percent-encoded UTF-8.") from error
    check_id(role, value)
    return value


class Query:
    """A query that may hold only `names` and a credential: a misspelt one must not go unseen."""

    def __init__(self, query: bytes, names: Collection[str]) -> None:
        self._values: dict[str, str] = {}
        try:
            pairs = parse_qsl(query.decode(), keep_blank_values=True, errors="strict")
        except UnicodeDecodeError as error:
            raise InvalidInput("The query is not percent-encoded UTF-8.") from error
        for name, value in pairs:
            if name not in (*names, *URL_CREDENTIALS):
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


def parse_named(source: str, parse: Callable[[S], T], given: S) -> T:
    try:
        return parse(given)
    except InvalidInput as error:
        raise InvalidInput(f"{source} is not valid: {error}") from error


def count(text: str, *, least: int = 0, most: int = _MAX_COUNT) -> int:
    if not (re.fullmatch("[0-9]{1,15}", text) and least <= int(text) <= most):
        raise InvalidInput(f"{text!r:.60} is not a whole number from {least} to {most:,}.")
    return int(text)


def session_id(text: str) -> str:
    check_id("session", text)
    return text


def cursor(text: str) -> str:
    return Cursor.parse(text).text


async def read_body(
    request: Request, parse: Callable[[BinaryIO], T], limit: int, upload: Upload
) -> T:
    """Parse the body. A large one is parsed in a thread, so that streams keep flowing."""
    _check_body_size(int(request.headers.get("content-length", 0)), limit)
    body, size = BytesIO(), 0
    async for piece in request.stream():
        _check_body_size(size := size + len(piece), limit)
        upload.grow_to(size)
        body.write(piece)
    body.seek(0)
    if size < _PARSE_IN_THREAD_BYTES:
        return parse(body)
    return await anyio.to_thread.run_sync(parse, body)


def parse_object(body: BinaryIO, kind: type[T]) -> T:
    documents = list(islice(read_documents(body, wrapping=2), 2))
    if len(documents) > 1:
        raise InvalidInput(f"Line {documents[1][0]}: The body must be a single JSON object.")
    try:
        return msgspec.convert(documents[0][1] if documents else {}, kind)
    except msgspec.ValidationError as error:
        raise InvalidInput(f"The body is not valid: {error!s:.200}.") from error


def _check_body_size(size: int, limit: int) -> None:
    if size > limit:
        raise LimitExceeded(f"A body may be at most {limit // 2**20} MiB. Split it.")
