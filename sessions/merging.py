"""Appending after a place in a session, and after whatever others have written since."""

from collections.abc import Sequence

from ..bus.appends import Guard
from ..schema import Conflict, LeaseLost, Record, Run, SessionKey
from ..schema.draft import Draft
from ..schema.merging import find_conflict
from ..schema.record import Cursor
from .client import Client
from .contention import Contention
from .reader import Reader, Vanished


async def append_after(
    client: Client, key: SessionKey, seen: Cursor, drafts: Sequence[Draft], run_id: str | None
) -> tuple[list[Record], list[Record]]:
    """Returns the drafts' records, and all the records after `seen`, others' included.

    Raises `Conflict` if one of those is a rival, and `LeaseLost` if one ends the run.
    """
    news: list[Record] = []
    contention = Contention(client.link.settings.timeout)
    while True:
        try:
            guard = Guard(position=seen.position, epoch=seen.epoch, insists=contention.insists)
            records = await client.appender.append(key, drafts, guard)
            break
        except Conflict as conflict:
            await contention.lost(conflict)
            missed = await _read_missed(client.reader, key, seen, run_id)
            if reason := _rivalry(drafts, missed):
                raise Conflict(seen.seq, missed[-1].seq, reason) from None
            news += missed
            seen = missed[-1].place if missed else seen
    new = [record for record in records if record.kind != "chunk" and record.seq > seen.seq]
    for seq, record in enumerate(new, seen.seq + 1):
        if record.seq != seq:
            # A repeat stands where it was first appended, perhaps among records not seen here.
            # Those after it are left for the next append, of which they may be rivals.
            last_seq = max(each.seq for each in new)
            missed = await _read_missed(client.reader, key, seen, run_id)
            return records, news + [each for each in missed if each.seq <= last_seq]
    return records, news + new


def check_running(run: Run) -> None:
    if run.status != "running":
        raise LeaseLost(f"The run {run.id!r} is {run.status}, so its agent may not append.")


async def _read_missed(
    reader: Reader, key: SessionKey, seen: Cursor, run_id: str | None
) -> list[Record]:
    while True:
        now = await reader.session(key, with_state=False)
        if now.head.incarnation != seen.incarnation:
            raise Conflict(seen.seq, now.head.seq, "the session was deleted and made again")
        try:
            span = now.span(seen.seq, seen.position - 1)
            records = await reader.records(key, span) if now.head.seq >= seen.seq else []
        except Vanished:
            continue
        if not records or records[0].place != seen:
            raise Conflict(seen.seq, now.head.seq, "Redis lost an event that this handle read")
        for record in records[1:]:
            if record.run and record.run.id == run_id:
                check_running(record.run)
        return records[1:]


def _rivalry(drafts: Sequence[Draft], missed: list[Record]) -> str | None:
    mine = [draft.event for draft in drafts if draft.kind == "event" and draft.event]
    # An earlier attempt of this very append is no rival.
    ids = {event.id for event in mine}
    events = (record.event for record in missed if record.event)
    others = [event for event in events if event.id not in ids or event not in mine]
    return find_conflict(mine, others)
