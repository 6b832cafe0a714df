"""The console's page, scripts and styles. They hold no data, so they need no key."""

from functools import cache
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.responses import Response

from ..call import Call
from ..responses import HEADERS
from ..routing import Routes

routes = Routes()

_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
# The page holds the API key and shows text that anyone may have written. With no Trusted Types
# policy allowed, no script of ours can turn that text into markup, even by mistake.
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)


@routes.add("GET", "/", needs="nothing", answer="text/html")
async def show_console(_: Call) -> Response:
    """Serve the console's page."""
    return _file_response("index.html")


@routes.add("GET", "/console/{file}", needs="nothing", answer="*/*")
async def get_console_file(call: Call) -> Response:
    """Serve a script, style or picture of the console."""
    return _file_response(call.ids["file"])


def _file_response(name: str) -> Response:
    if name not in _files():
        raise HTTPException(404)
    content, media_type = _files()[name]
    return Response(content, 200, {**HEADERS, "content-security-policy": _POLICY}, media_type)


@cache
def _files() -> dict[str, tuple[bytes, str]]:
    return {
        path.name: (path.read_bytes(), _MEDIA_TYPES[path.suffix])
        for path in (Path(__file__).parent / "static").iterdir()
        if path.suffix in _MEDIA_TYPES
    }
