"""Reads: history, plus what Redis holds that history lacks.

Redis is always read first. Whatever it has let go of by then is in history, so nothing falls
between the two.
"""

from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NamedTuple

from anyio.lowlevel import checkpoint

from ..bus import reads as on_bus
from ..bus.keys import partition_of
from ..history import reads as in_history
from ..history.database import Transaction, row_id
from ..history.positions import read_mark
from ..history.runs import read_runs
from ..schema import Record, SessionKey, SessionNotFound, Timestamp
from ..schema.folding import fold
from ..schema.head import PAGE_RECORDS, Head, Span, Value
from ..schema.record import RawRecord, decode_record
from ..schema.run import Run, decode_run
from .link import Link

KEYS_A_PAGE = 500


class Vanished(SessionNotFound):
    """The session was deleted, or Redis restarted, in the middle of a read."""


class Snapshot(NamedTuple):
    """A session's head and state at one instant. Shared state is there even with no session."""

    key: SessionKey
    head: Head
    state: dict[str, Any]
    artifacts: dict[str, int]
    partition: int
    epoch: int
    position: int
    """The partition's: the state reflects at least every record up to it."""
    unfinished: Head = Head()
    """The head of a fork that has this id but not yet all its events. `head` says no session."""

    def span(self, first_seq: int, after: int = 0) -> Span:
        """The session's records from a seq, and after a position, up to this head."""
        head = self.head
        return Span(self.partition, self.epoch, head.incarnation, first_seq, after, head.position)


class RunsSnapshot(NamedTuple):
    snapshot: Snapshot
    runs: dict[str, Run]

    @property
    def head(self) -> Head:
        return self.snapshot.head

    @property
    def open(self) -> list[Run]:
        """The running run, if any, and then the queued ones in their order."""
        runs = [run for run in self.runs.values() if run.is_open]
        return sorted(runs, key=lambda run: run.status != "running")


class Reader:
    def __init__(self, link: Link) -> None:
        self._bus = link.bus
        self._history = link.history

    async def session(self, key: SessionKey, *, with_state: bool) -> Snapshot:
        """The snapshot of a session that exists."""
        snapshot = await self.snapshot(key, with_state=with_state)
        if not snapshot.head.incarnation:
            raise SessionNotFound(key)
        return snapshot

    async def snapshot(self, key: SessionKey, *, with_state: bool) -> Snapshot:
        [snapshot] = await self._snapshots_in(self._bus.keys(key).partition, [key], with_state)
        return snapshot

    async def snapshots(self, keys: Iterable[SessionKey], *, with_state: bool) -> list[Snapshot]:
        """The snapshots of sessions that may or may not exist, in the order of their keys."""
        groups: dict[int, list[SessionKey]] = {}
        for key in keys:
            groups.setdefault(partition_of(self._bus.partitions, key.app, key.user), []).append(key)
        found = []
        for partition, group in groups.items():
            found += await self._snapshots_in(partition, group, with_state)
        return sorted(found, key=lambda snapshot: snapshot.key)

    async def _snapshots_in(
        self, partition: int, keys: Sequence[SessionKey], with_state: bool
    ) -> list[Snapshot]:
        owners = on_bus.owners_of_state(keys) if with_state else []
        found = await on_bus.read_recent(self._bus, partition, keys, owners)
        recent, stored = await self._history.read(
            lambda tx: (
                _unless_replaced(tx, partition, found),
                in_history.read_stored(tx, keys, with_state=with_state),
            )
        )
        return _snapshots(keys, partition, recent, stored)

    async def runs(
        self, key: SessionKey, run_id: str | None, *, with_state: bool = False
    ) -> RunsSnapshot:
        """The open runs of a session that exists, and the run with this id if there is one."""
        partition, owner = self._bus.keys(key).partition, on_bus.owner_of_runs(key)
        owners = [owner, *on_bus.owners_of_state([key])] if with_state else [owner]
        found = await on_bus.read_recent(self._bus, partition, [key], owners)

        def read(tx: Transaction) -> tuple[Snapshot, list[Value]]:
            recent = _unless_replaced(tx, partition, found)
            stored = in_history.read_stored(tx, [key], with_state=with_state)
            [snapshot] = _snapshots([key], partition, recent, stored)
            values = recent.values.get(owner, [])
            # History may have ended a run that Redis showed as open.
            ids = [*(value.key for value in values), *([run_id] if run_id else [])]
            session_id = row_id(partition, snapshot.head.incarnation)
            return snapshot, read_runs(tx, session_id, ids) + values

        snapshot, values = await self._history.read(read)
        if not snapshot.head.incarnation:
            raise SessionNotFound(key)
        runs = {}
        for value in sorted(values, key=lambda value: value.version):
            if value.version >= snapshot.head.incarnation:
                runs.pop(value.key, None)
                runs[value.key] = value.json
        return RunsSnapshot(snapshot, {name: decode_run(json) for name, json in runs.items()})

    async def keys(
        self, prefix: Sequence[str], after: SessionKey | None, limit: int
    ) -> list[SessionKey]:
        """The next keys, in order, under which there may be a session."""
        found = set(await on_bus.read_active(self._bus, prefix, after, limit))
        found.update(
            await self._history.read(lambda tx: in_history.read_keys(tx, prefix, after, limit))
        )
        return sorted(found)[:limit]

    async def first_seq_from(self, snapshot: Snapshot, time: Timestamp) -> int:
        partition, incarnation = snapshot.partition, snapshot.head.incarnation
        return await self._history.read(
            lambda tx: in_history.first_seq_from(tx, partition, incarnation, time)
        )

    async def pages(
        self, key: SessionKey, span: Span, *, size: int = PAGE_RECORDS
    ) -> AsyncIterator[list[bytes]]:
        """The span's records as JSON, in order and with no gap. Raises `Vanished`."""
        while span.after < span.upto:
            page = await self._stored(span, size)
            if not page:
                pending = await on_bus.read_pending(self._bus, key, span, size)
                # If history still has none, nothing was applied ahead of what Redis gave.
                page = await self._stored(span, size) or pending
            if not page:
                raise Vanished(key)
            last = RawRecord(page[-1]).header
            span = span._replace(first_seq=last.seq, after=last.position)
            yield page
            if span.after < span.upto:
                # SQLite is read on the event loop, which a long session must not hold.
                await checkpoint()

    async def records(self, key: SessionKey, span: Span) -> list[Record]:
        records: list[Record] = []
        async for page in self.pages(key, span):
            records += map(decode_record, page)
        return records

    async def events(self, snapshot: Snapshot, first_seq: int) -> AsyncIterator[Record]:
        """The records of the events from a seq up to the head, a page in memory at a time."""
        if first_seq <= snapshot.head.seq:
            async for page in self.pages(snapshot.key, snapshot.span(first_seq)):
                for record in map(decode_record, page):
                    if record.event:
                        yield record

    async def _stored(self, span: Span, size: int) -> list[bytes]:
        return await self._history.read(lambda tx: in_history.read_span(tx, span, size))


def _unless_replaced(tx: Transaction, partition: int, recent: on_bus.Recent) -> on_bus.Recent:
    """A master that was replaced may still answer, with records that history will never have."""
    if recent.position > recent.applied:
        epoch = read_mark(tx, partition).partition(" ")[2]
        if epoch.isdecimal() and int(epoch) > recent.epoch:
            return recent._replace(epoch=int(epoch), heads={}, values={})
    return recent


def _snapshots(
    keys: Sequence[SessionKey], partition: int, recent: on_bus.Recent, stored: in_history.Stored
) -> list[Snapshot]:
    def values_of(*owner: str) -> list[Value]:
        return [*stored.values.get(owner, ()), *recent.values.get(owner, ())]

    # Decoded once: a copy for each session would make a list cost sessions times shared state.
    owners = {owner for key in keys for owner in ((key.app,), (key.app, key.user))}
    shared = {owner: fold(values_of(*owner))[0] for owner in owners}
    snapshots, place = [], (partition, recent.epoch, recent.position)
    for key in keys:
        head, unfinished = _later_head(key, recent, stored), Head()
        if _is_unfinished(head):
            head, unfinished = Head(), head
        # What an earlier session of the same id left behind is older than this one's creation.
        own = values_of(key.app, key.user, key.session) if head.incarnation else ()
        state, artifacts = fold(value for value in own if value.version >= head.incarnation)
        state = {**shared[key.app,], **shared[key.app, key.user], **state}
        snapshots.append(Snapshot(key, head, state, artifacts, *place, unfinished))
    return snapshots


def _later_head(key: SessionKey, recent: on_bus.Recent, stored: in_history.Stored) -> Head:
    kept = stored.heads.get(key, Head())
    head = max(kept, recent.heads.get(key, kept))
    if head.incarnation != kept.incarnation and head.incarnation <= recent.applied:
        # History had this session and has it no more: it was deleted between the reads.
        return Head()
    return head


def _is_unfinished(head: Head) -> bool:
    return bool(head.incarnation) and not head.updated
