"""Finding apps, users and sessions, at a cost that does not grow with the log."""

from collections.abc import AsyncGenerator, Sequence

from ..history.recent import read_recent_keys
from ..schema import InvalidInput, SessionKey
from ..schema.key import MAX_ID_BYTES
from .listing import SessionInfo, describe
from .log import Log

_LONGEST_STEP = 64


async def browse(
    log: Log, parent: Sequence[str], *, prefix: str = "", after: str = ""
) -> AsyncGenerator[tuple[str, SessionInfo]]:
    """The apps, an app's users or a user's sessions, as `parent` has no id, one or two.

    Gives each id that starts with `prefix` and comes after `after`, in order, with its first
    session.
    """
    if "\0" in prefix or len(prefix.encode()) > MAX_ID_BYTES:
        raise InvalidInput(f"The start of an id is at most {MAX_ID_BYTES} bytes, with no NUL.")
    depth, step = len(parent), 2
    start = _past(parent, after)
    if prefix > after:
        start = _key(*parent, prefix)
        # A list begins after its start, which here is a whole key and may be a session's.
        if depth == 2:
            for info in await _describe(log, [start]):
                yield prefix, info
    while True:
        found = await log.list(*parent, after=start, limit=step, with_state=False)
        firsts: dict[str, SessionInfo] = {}
        for info in found:
            firsts.setdefault((info.key.app, info.key.user, info.key.session)[depth], info)
        for name, info in firsts.items():
            if not name.startswith(prefix):
                return
            yield name, info
        if len(found) < step:
            return
        # Leap over the rest of the last id's sessions. Long steps pay only where ids have few.
        start, step = _past(parent, next(reversed(firsts))), min(2 * len(firsts), _LONGEST_STEP)


async def recent_sessions(log: Log, limit: int) -> list[SessionInfo]:
    """Some of the sessions that history took records of last, the latest `updated` first."""
    link = (await log.connections.client()).link
    keys = await link.history.read(lambda tx: read_recent_keys(tx, link.bus.partitions, limit))
    return sorted(await _describe(log, keys), key=lambda info: info.updated, reverse=True)[:limit]


async def _describe(log: Log, keys: Sequence[SessionKey]) -> list[SessionInfo]:
    return await describe((await log.connections.client()).reader, keys)


def _past(parent: Sequence[str], name: str) -> SessionKey:
    """The key after which come the ids that follow `name`."""
    # No id holds NUL, so the id that comes right after "a" is "a\x01".
    return _key(*parent, name if len(parent) == 2 else f"{name}\x01")


def _key(*ids: str) -> SessionKey:
    return SessionKey(*(*ids, "", "")[:3])
