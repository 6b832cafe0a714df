"""The handle: a session as it was loaded, kept up to date by the appends made through it."""

from collections.abc import Iterable
from typing import Any, Self

from ..schema import Event, Record, SessionKey, Timestamp, views
from ..schema.draft import Draft, draft_event, draft_events
from ..schema.head import Head
from ..schema.record import Cursor
from ..schema.state import apply_writes, is_temp
from .connections import Connections
from .merging import append_after, check_running
from .reader import Snapshot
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

    @property
    def place(self) -> Cursor:
        return self._head.place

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
        check_running(await client.runs.get(self.key, run_id))

    def end_invocation(self) -> None:
        """Forget the `temp:` keys. An event of another invocation does so too."""
        for key in list(filter(is_temp, self.state)):
            del self.state[key]

    async def _append(self, given: list[Event], drafts: list[Draft]) -> list[Record]:
        client = await self._connections.client()
        async with client.lock(id(self)):
            records, news = await append_after(client, self.key, self.place, drafts, self._run_id)
            self._apply(news)
            for event in given:
                if not event.partial:
                    self._keep_temp_keys(event)
        return records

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
