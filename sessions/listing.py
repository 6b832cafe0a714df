"""Sessions in the order of their keys."""

from collections.abc import Sequence
from typing import Any

import msgspec

from ..schema import SessionKey, Timestamp
from .reader import KEYS_A_PAGE, Reader


class SessionInfo(msgspec.Struct, frozen=True):
    """A session in a list. `updated` is its last event's timestamp, or the time of its creation."""

    key: SessionKey
    seq: int
    updated: Timestamp
    state: dict[str, Any]


async def list_sessions(
    reader: Reader,
    prefix: Sequence[str],
    after: SessionKey | None,
    limit: int | None,
    with_state: bool,
) -> list[SessionInfo]:
    found: list[SessionInfo] = []
    while limit is None or len(found) < limit:
        size = KEYS_A_PAGE if limit is None else min(KEYS_A_PAGE, limit - len(found))
        keys = await reader.keys(prefix, after, size)
        found += await describe(reader, keys, with_state=with_state)
        if len(keys) < size:
            break
        after = keys[-1]
    return found


async def describe(
    reader: Reader, keys: Sequence[SessionKey], *, with_state: bool = False
) -> list[SessionInfo]:
    """The sessions that exist among these keys."""
    return [
        SessionInfo(each.key, each.head.seq, Timestamp(each.head.updated), each.state)
        for each in await reader.snapshots(keys, with_state=with_state)
        if each.head.incarnation
    ]
