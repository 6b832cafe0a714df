"""A session's last events, in bounded memory however large they are."""

from collections import deque
from collections.abc import Callable
from typing import TypeVar

from ...schema import Record, SessionNotFound
from ...schema.codec import encode
from ...sessions import Log, Session

T = TypeVar("T")


async def read_recent(
    log: Log, session: Session, view: Callable[[Record], T | None], *, count: int, size: int
) -> tuple[list[T], bool]:
    """What `view` makes of a session's last `count` events, and whether all of that is there.

    Only the last that fit `size` bytes are kept, but always one.
    """
    count, incarnation = min(count, session.seq), session.place.incarnation
    kept: deque[tuple[T, int]] = deque()
    is_whole = True
    async for record in log.records(session.key, first_seq=session.seq - count + 1, limit=count):
        if record.incarnation != incarnation:
            raise SessionNotFound(session.key)  # It was deleted, and made again, between the reads.
        if (item := view(record)) is not None:
            kept.append((item, len(encode(item))))
            size -= kept[-1][1]
            while size < 0 and len(kept) > 1:
                size += kept.popleft()[1]
                is_whole = False
    return [item for item, _ in kept], is_whole
