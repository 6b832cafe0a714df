"""An atomic read-modify-write of state."""

from collections.abc import Callable
from typing import Any

from ..bus.appends import Guard
from ..schema import Conflict, Event, EventActions, OutcomeUnknown, Record, SessionKey
from ..schema.draft import draft_event
from .client import Client
from .contention import Contention

Change = Callable[[dict[str, Any]], dict[str, Any] | None]
"""Takes the state, and gives a delta or nothing."""


async def update(client: Client, key: SessionKey, change: Change, author: str) -> Record | None:
    names = client.link.bus.keys(key)
    contention = Contention(client.link.settings.timeout)
    # The updates of one process take turns instead of defeating each other.
    async with client.lock(names.user_overlay):
        while True:
            read = await client.reader.session(key, with_state=True)
            if not (delta := change(read.state)):
                return None
            draft = draft_event(Event(author=author, actions=EventActions(state_delta=delta)))
            guard = Guard(
                incarnation=read.head.incarnation,
                overlays=(names.session_overlay, names.user_overlay),
                since=read.position,
                since_epoch=read.epoch,
                insists=contention.insists,
            )
            try:
                return (await client.appender.append(key, [draft], guard))[0]
            except OutcomeUnknown as error:
                raise OutcomeUnknown(
                    "The update timed out and may have been stored, so another try could apply it "
                    "twice. See `turnlog status`, and read the state before you try again."
                ) from error
            except Conflict as conflict:
                await contention.lost(conflict)
