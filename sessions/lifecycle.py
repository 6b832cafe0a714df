"""Beginning and ending a session, whose id an unfinished fork may hold."""

from collections.abc import Sequence
from contextlib import suppress

from ..bus.appends import Guard
from ..schema import Conflict, Record, SessionExists, SessionKey, SessionNotFound
from ..schema.draft import Draft, draft_deletion
from ..schema.head import Head
from .client import Client


async def begin_session(client: Client, key: SessionKey, drafts: Sequence[Draft]) -> list[Record]:
    """Append a creation and what follows it. Raises `SessionExists`."""
    while True:
        try:
            return await client.appender.append(key, drafts)
        except SessionExists:
            unfinished = (await client.reader.snapshot(key, with_state=False)).unfinished
            if not unfinished.incarnation:
                raise
        # Its writer may have died, and a session that nobody can see must not hold an id.
        guard = Guard(incarnation=unfinished.incarnation, seq=unfinished.seq)
        await end_session(client, key, guard)


async def delete_session(client: Client, key: SessionKey) -> None:
    while True:
        snapshot = await client.reader.snapshot(key, with_state=False)
        if incarnation := snapshot.head.incarnation or snapshot.unfinished.incarnation:
            await end_session(client, key, Guard(incarnation=incarnation))
            return
        # An earlier deletion may have timed out, and be in a Redis that could still lose it.
        latest = Head(position=snapshot.position, epoch=snapshot.epoch)
        with suppress(Conflict):
            await client.appender.confirm(snapshot._replace(head=latest))
            return


async def end_session(client: Client, key: SessionKey, guard: Guard) -> bool:
    """Delete if the guard holds, and say whether it did.

    Without a guard, a resend could delete the next session of that id.
    """
    with suppress(SessionNotFound, Conflict):
        await client.appender.append(key, [draft_deletion()], guard)
        return True
    return False
