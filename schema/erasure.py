"""The record of an erasure, and how it knows the user's lines without keeping the user's id."""

import re
from hashlib import sha256
from typing import Literal

import msgspec

from .codec import encode

Stage = Literal["requested", "out of history", "out of redis", "done"]

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_OWNER = re.compile(rb'"key"\s*:\s*\[\s*(%b\s*,\s*%b)' % (_STRING, _STRING))


class Erasure(msgspec.Struct, frozen=True):
    """That a user was erased, and how far that has come."""

    id: str
    app: str
    user: str
    """Empty from the stage `out of redis` on."""
    subject: str
    """Stands for the user: see `is_of`."""
    partition: int
    requested_at: str
    stage: Stage = "requested"
    sessions: int = 0
    events: int = 0
    """With `sessions`: what the user had that was not deleted already."""
    audited: bool = False
    remains: tuple[str, ...] = ()
    """Where the servers may still hold erased bytes that only their operator can remove."""
    untold: tuple[str, ...] = ()
    """The consumers that have yet to take its `erased` record. The user's id waits for them."""

    def is_of(self, app: str, user: str) -> bool:
        return self.subject == subject_of(self.id, app, user)


def subject_of(erasure_id: str, app: str, user: str) -> str:
    return sha256(erasure_id.encode() + encode([app, user])).hexdigest()


def owner_of(line: bytes) -> tuple[str, str] | None:
    """The app and user of a record's JSON, even a broken one. Its key comes before its content."""
    try:
        match = _OWNER.search(line)
        return match and tuple(msgspec.json.decode(b"[%b]" % match[1]))
    except (ValueError, msgspec.DecodeError):
        return None
