"""Rebuild: fold all of history, and compare the stored state with the result."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from functools import partial

from anyio.lowlevel import checkpoint

from ..history import rebuilding as sql
from ..history.database import Database
from ..history.rebuilding import Difference
from ..history.shared import Owner, next_owner
from ..schema import SessionKey
from .reporting import Progress

LISTED_DIFFERENCES = 1000


@dataclass
class Rebuilt:
    """What was folded, and how many differences were found and repaired."""

    sessions: int = 0
    events: int = 0
    found: int = 0
    repaired: int = 0
    differences: list[Difference] = field(default_factory=list)
    """The first 1,000."""


async def rebuild(
    history: Database, *, repair: bool, found: Callable[[Difference], object], progress: Progress
) -> Rebuilt:
    result = Rebuilt()
    # The sessions come first, since they mend the writes that shared keys are folded from.
    for part in (_sessions(history, result, repair, progress), _shared_keys(history, repair)):
        async for difference in part:
            found(difference)
            result.found += 1
            result.repaired += repair and difference.about != "log"
            if result.found <= LISTED_DIFFERENCES:
                result.differences.append(difference)
    return result


async def _sessions(
    history: Database, result: Rebuilt, repair: bool, progress: Progress
) -> AsyncIterator[Difference]:
    total, after = await history.read(sql.count_sessions), 0
    while sessions := await history.read(partial(sql.read_sessions, after=after)):
        after = sessions[-1][0]
        for session_id, key in sessions:
            async for difference in _session(history, session_id, key, result, repair):
                yield difference
            result.sessions += 1
            progress(result.sessions, max(total, result.sessions))


async def _session(
    history: Database, session_id: int, key: SessionKey, result: Rebuilt, repair: bool
) -> AsyncIterator[Difference]:
    fold, writing = sql.SessionFold(session_id, key), False
    while not fold.is_done:
        await checkpoint()
        run = history.write if writing else history.read
        differences = await run(partial(fold.step, repair=writing))
        if differences and repair and not writing:
            # Only a session that needs it is folded under the write lock, and a page at a time.
            fold, writing = sql.SessionFold(session_id, key), True
            continue
        for difference in differences:
            yield difference
    result.events += max(fold.seq, 0)


async def _shared_keys(history: Database, repair: bool) -> AsyncIterator[Difference]:
    owner: Owner | None = ("", "")
    while owner := await history.read(partial(next_owner, after=owner)):
        await checkpoint()
        differences = await history.read(partial(sql.compare_shared, owner=owner, repair=False))
        if differences and repair:
            differences = await history.write(partial(sql.compare_shared, owner=owner, repair=True))
        for difference in differences:
            yield difference
