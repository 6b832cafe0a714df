"""Storing records, with the sessions and state that follow from them; and purging them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..schema import Misconfigured, Record, Run, SessionKey
from ..schema.codec import encode
from ..schema.folding import version_of
from ..schema.record import StoredRecord
from ..schema.state import Scope, is_shared
from .database import Transaction, row_id
from .runs import store_runs
from .shared import store_shared_writes

_PURGE_RECORDS = 5000


Incoming = tuple[StoredRecord, bytes]
"""A record, decoded and as JSON."""


class DeadLetter(NamedTuple):
    """A stream entry, or the lines of one, that could not be read."""

    consumer: str
    partition: int
    entry: str
    found: str
    reason: str
    data: bytes


def store_records(transaction: Transaction, incoming: Mapping[int, Sequence[Incoming]]) -> None:
    """Add each partition's next records, and fold them into sessions, state and runs."""
    by_session: dict[tuple[int, int], list[Incoming]] = {}
    for partition, items in incoming.items():
        for item in items:
            by_session.setdefault((partition, item[0].incarnation), []).append(item)
    found = transaction.run_rows("sessions_by_id", [(row_id(*each),) for each in by_session])
    stored = {each: (seq, latest, updated) for each, seq, latest, updated in found}
    changes = _Changes()
    for (partition, incarnation), items in by_session.items():
        seq, latest, updated = stored.get(row_id(partition, incarnation), (-1, "", ""))
        changes.add(partition, items, seq, latest, updated)
    changes.store(transaction)


class _Changes:
    """The rows that a batch adds or replaces."""

    def __init__(self) -> None:
        self._records: list[tuple[Any, ...]] = []
        self._sessions: list[tuple[Any, ...]] = []
        self._deletions: list[tuple[int, SessionKey, int]] = []
        self._state: dict[tuple[str, str, int, str, str], tuple[int, Any]] = {}
        self._sharing: dict[int, Record] = {}
        self._runs: dict[tuple[int, str], tuple[int, Run]] = {}

    def add(
        self, partition: int, items: list[Incoming], seq: int, latest: str, updated: str
    ) -> None:
        """Take one session's records, given how its row ends."""
        last, base = items[-1][0], row_id(partition, 0)
        key, session_id = last.key, base + last.incarnation
        for record, data in items:
            kind = record.kind
            if kind == "event" or kind == "created":
                seq, updated = seq + 1, record.timestamp.text
                if updated > latest and seq:
                    latest = updated
                for write in record.writes():
                    self._write(session_id, record, *write)
                    if is_shared(write[0]):
                        self._sharing[base + record.position] = record
            elif record.run:
                self._runs[session_id, record.run.id] = (record.position, record.run)
            if record.seq != seq:
                raise Misconfigured(
                    f"Redis has seq {record.seq} of {key} where history needs {seq}. "
                    "One of them was changed by hand."
                )
            known_by = (
                f"{record.fingerprints} {record.batch}" if record.batch else record.fingerprints
            )
            self._records.append(
                (
                    base + record.position,
                    session_id,
                    seq,
                    record.epoch,
                    kind,
                    latest,
                    known_by,
                    data,
                )
            )
        deleted = base + last.position if last.kind == "deleted" else 0
        if deleted:
            self._deletions.append((session_id, key, deleted))
        if last.forked_from and seq < last.forked_from.seq:
            # A fork that lacks events has no time yet, and readers pass it over.
            updated = ""
        head = (seq, last.position, last.epoch, updated, latest, deleted)
        self._sessions.append((session_id, key.app, key.user, key.session, *head))

    def _write(self, session_id: int, record: Record, scope: Scope, key: str, value: Any) -> None:
        user, version = "" if scope == "app" else record.key.user, version_of(record, scope)
        slot = (record.key.app, user, 0 if is_shared(scope) else session_id, scope, key)
        if slot not in self._state or self._state[slot][0] < version:
            self._state[slot] = (version, value)

    def store(self, transaction: Transaction) -> None:
        self._records.sort()
        transaction.run_rows("add_records", self._records)
        state = [
            (*owner, key.encode(), version, encode(value))
            for (*owner, key), (version, value) in self._state.items()
        ]
        # Sorted, so that two consumers lock the `app:` keys that they share in one order.
        transaction.run_rows("save_state", sorted(state))
        store_shared_writes(transaction, list(self._sharing.items()))
        store_runs(transaction, self._runs)
        # Marked before any session is added, since a new one may take over the id at once.
        for session_id, key, deleted in self._deletions:
            transaction.run("mark_deleted", id=session_id, deleted=deleted)
            transaction.run("delete_state", app=key.app, user=key.user, id=session_id)
            transaction.run("delete_runs", id=session_id)
        transaction.run_rows("save_sessions", self._sessions)


def store_marks(transaction: Transaction, marks: Mapping[int, str]) -> None:
    transaction.run_rows("set_marks", list(marks.items()))


def store_dead_letters(transaction: Transaction, letters: Sequence[DeadLetter]) -> None:
    transaction.run_rows("add_dead_letters", letters)


def purge(transaction: Transaction, session_ids: Sequence[int]) -> None:
    """Remove deleted sessions' rows, no more at a time than keeps the write lock brief."""
    allowance = _PURGE_RECORDS
    for session_id in session_ids:
        allowance -= len(list(transaction.run("purge_records", id=session_id, limit=allowance)))
        if allowance == 0:
            return
        transaction.run("forget_backlogs", id=session_id)
        transaction.run("purge_session", id=session_id)
