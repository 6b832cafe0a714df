"""The Lua scripts, each with the prelude put in after its first line."""

import hashlib
from functools import cache
from pathlib import Path
from typing import NamedTuple

_LUA = Path(__file__).parent / "lua"


class Script(NamedTuple):
    source: bytes
    digest: str


@cache
def load_script(name: str, takes_absent_key: bool = False) -> Script:
    shebang, _, body = (_LUA / f"{name}.lua").read_bytes().partition(b"\n")
    opening = b"table.remove(KEYS)" if takes_absent_key else b""
    source = b"\n".join((shebang, opening, (_LUA / "prelude.lua").read_bytes(), body))
    return Script(source, hashlib.sha1(source, usedforsecurity=False).hexdigest())


def absent_key(beside: str | bytes) -> str:
    """A key that never exists, and so makes a Cluster hold a script back while its slot moves.

    Were it let in, it would fail halfway, on the first key that it deletes and touches again.
    """
    text = beside if isinstance(beside, str) else beside.decode()
    return text[: text.index("}")] + "}:absent"
