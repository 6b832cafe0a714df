"""The handle: a session as it was loaded, kept up to date by the appends made through it."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

from ..bus.appends import Guard
from ..schema import Conflict, Event, LeaseLost, Record, Run, SessionKey, Timestamp, views
from ..schema.draft import Draft, draft_event, draft_events
from ..schema.head import Head
from ..schema.merging import find_conflict
from ..schema.record import Cursor
from ..schema.state import apply_writes, is_temp
from .client import Client
from .connections import Connections
from .reader import Snapshot, Vanished
from .runs import Taken


class Session:
    """A session's `state`, `events` and `artifacts` (name to latest version), as of `seq`."""

    def __init__(self, connections: Connections, snapshot: Snapshot, records: list[Record]) -> None:
        self.key: SessionKey = snapshot.key
        self.state: dict[str, Any] = snapshot.state
        self.artifacts: dict[str, int] = snapshot.artifacts
        self.records = records
        """The record of each of `events`."""
        self.events: list[Event] = [record.event for record in records if record.event]
        self._connections = connections
        self._head = snapshot.head
        self._invocation = ""
        self._run_id: str | None = None

    @classmethod
    def of_run(cls, connections: Connections, start: Taken, run_id: str) -> Self:
        """A handle tied to a run that has just been started, made without a read."""
        session = cls(connections, start.snapshot, [])
        session._run_id = run_id
        session._apply(start.records)
        return session

    @classmethod
    def at(cls, connections: Connections, key: SessionKey, cursor: str) -> Self:
        """A handle for appending after an earlier handle's cursor, made without a read.

        It starts with no state and no events, and shows only what comes after the cursor.
        """
        place = Cursor.parse(cursor)
        head = Head(place.position, place.incarnation, place.seq, place.epoch)
        return cls(connections, Snapshot(key, head, {}, {}, 0, 0, 0), [])

    def __repr__(self) -> str:
        return f"<Session {self.key} at seq {self.seq}>"

    @property
    def seq(self) -> int:
        return self._head.seq

    @property
    def updated(self) -> Timestamp:
        """The timestamp of the last event, or the time of creation."""
        return Timestamp(self._head.updated)

    @property
    def cursor(self) -> str:
        """Pass this to `follow` to get all that comes after what the handle has seen."""
        return self._head.cursor

    def conversation(
        self, *, branch: str | None = None, last: int | None = None, for_summary: bool = False
    ) -> list[Event]:
        """The events to give a model: see `turnlog.schema.views.conversation`."""
        events = [event for record in self.records if (event := record.whole_event())]
        return views.conversation(events, branch=branch, last=last, for_summary=for_summary)

    def open_calls(self) -> list[views.Exchange]:
        """The tool calls among `events` that have no result yet."""
        return views.open_calls(self.events)

    async def append(self, event: Event) -> Record:
        """Append after whatever others have written meanwhile, which the handle then shows too.

        Raises `Conflict`, and writes nothing, if they set a session key that this event sets,
        began a newer turn, or added content to its invocation.
        """
        return (await self._append([event], [draft_event(event)]))[0]

    async def append_many(self, events: Iterable[Event]) -> list[Record]:
        """As `append`, for all of the events or none."""
        given = list(events)
        return await self._append(given, draft_events(given)) if given else []

    async def tie_to_run(self, run_id: str) -> None:
        """Make appends raise `LeaseLost` once this run has ended. Raises it now if it has.

        A worker that was paused, and whose run was ended for it, then writes nothing.
        """
        client = await self._connections.client()
        self._run_id = run_id
        self._check_run(await client.runs.get(self.key, run_id))

    def end_invocation(self) -> None:
        """Forget the `temp:` keys. An event of another invocation does so too."""
        for key in list(filter(is_temp, self.state)):
            del self.state[key]

    async def _append(self, given: list[Event], drafts: list[Draft]) -> list[Record]:
        client = await self._connections.client()
        async with client.lock(id(self)):
            records = await self._append_merging(client, drafts)
            for event in given:
                if not event.partial:
                    self._keep_temp_keys(event)
        return records

    async def _append_merging(self, client: Client, drafts: Sequence[Draft]) -> list[Record]:
        while True:
            head = self._head
            try:
                guard = Guard(position=head.position, epoch=head.epoch)
                records = await client.appender.append(self.key, drafts, guard)
                break
            except Conflict:
                missed = await self._read_missed(client)
                self._check(drafts, missed)
                self._apply(missed)
        new = [record for record in records if record.kind != "chunk" and record.seq > head.seq]
        if [record.seq for record in new] != list(range(head.seq + 1, head.seq + 1 + len(new))):
            # A repeat stands where it was first appended, perhaps among records not seen here.
            new = await self._read_missed(client)
            for record in new:
                self._check_run(record.run)
        self._apply(new)
        return records

    async def _read_missed(self, client: Client) -> list[Record]:
        head = self._head
        while True:
            now = await client.reader.session(self.key, with_state=False)
            if now.head.incarnation != head.incarnation:
                raise Conflict(head.seq, now.head.seq, "the session was deleted and made again")
            if now.head.seq >= head.seq:
                try:
                    records = await client.reader.records(
                        self.key, now.span(head.seq, head.position - 1)
                    )
                except Vanished:
                    continue
                if records and records[0].cursor == head.cursor:
                    return records[1:]
            raise Conflict(head.seq, now.head.seq, "Redis lost an event that this handle read")

    def _check_run(self, run: Run | None) -> None:
        if run and run.id == self._run_id and run.status != "running":
            raise LeaseLost(f"The run {run.id!r} is {run.status}, so its agent may not append.")

    def _check(self, drafts: Sequence[Draft], missed: list[Record]) -> None:
        for record in missed:
            self._check_run(record.run)
        mine = [draft.event for draft in drafts if draft.kind == "event" and draft.event]
        # An earlier attempt of this very append is no rival.
        ids = {event.id for event in mine}
        events = (record.event for record in missed if record.event)
        others = [event for event in events if event.id not in ids or event not in mine]
        if reason := find_conflict(mine, others):
            raise Conflict(self.seq, missed[-1].seq, reason)

    def _apply(self, records: Iterable[Record]) -> None:
        for record in records:
            apply_writes(self.state, self.artifacts, record.writes())
            if record.event:
                self.records.append(record)
                self.events.append(record.event)
            updated = record.timestamp.text if record.event else self._head.updated
            self._head = Head(
                record.position, record.incarnation, record.seq, record.epoch, updated
            )

    def _keep_temp_keys(self, event: Event) -> None:
        if event.invocation_id and event.invocation_id != self._invocation:
            if self._invocation:
                self.end_invocation()
            self._invocation = event.invocation_id
        for key, value in event.actions.state_delta.items():
            if is_temp(key):
                self.state[key] = value
