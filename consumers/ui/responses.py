"""JSON responses, and the headers that every response has."""

from collections.abc import AsyncIterable
from urllib.parse import urlencode

from msgspec import Raw
from starlette.requests import Request
from starlette.responses import Response

from ...schema.codec import encode
from .inputs import raw_path

# A URL may hold the key, so it must reach no cache and no other site.
HEADERS = {
    "cache-control": "no-store",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
}
MAX_PAGE_BYTES = 4 * 1024 * 1024

PageItem = tuple[bytes, str]
"""An item as JSON, and the `after` that asks for the items that follow it."""


def json_response(value: object, status: int = 200) -> Response:
    return Response(encode(value), status, HEADERS, "application/json")


def error_response(status: int, code: str, message: str) -> Response:
    return json_response({"error": code, "message": message}, status)


async def page_response(
    request: Request, name: str, items: AsyncIterable[PageItem], limit: int
) -> Response:
    """Up to `limit` items and `MAX_PAGE_BYTES`, but at least one; and the next page's path."""
    page: list[Raw] = []
    size, last, next_page = 0, "", None
    async for item, after in items:
        size += len(item)
        if page and (len(page) == limit or size > MAX_PAGE_BYTES):
            next_page = f"{raw_path(request.scope)}?{urlencode({'after': last, 'limit': limit})}"
            break
        page.append(Raw(item))
        last = after
    return json_response({name: page, "next": next_page})
