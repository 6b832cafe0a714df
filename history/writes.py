"""Storing records, with the sessions and state that follow from them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from ..schema import Misconfigured, Record, Run, SessionKey
from ..schema.codec import encode
from ..schema.folding import version_of
from ..schema.record import StoredRecord
from ..schema.state import Write, is_shared
from .database import Transaction, row_id
from .runs import store_runs
from .shared import store_shared_writes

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


class _Session(msgspec.Struct, gc=False):
    """What a session's new records come to."""

    last: StoredRecord
    seq_before: int
    updated: str = ""
    latest: str = ""


class Changes:
    """The rows that records add or replace: their own, and those of sessions, state and runs.

    A record becomes rows as it is added, since a batch kept decoded would outgrow the CPU's cache.
    """

    def __init__(self) -> None:
        self._records: list[tuple[int, int, int, int, str, str, str, bytes]] = []
        self._sessions: dict[int, _Session] = {}
        self._state: dict[tuple[str, str, int, str, str], tuple[int, Any]] = {}
        self._sharing: dict[int, Record] = {}
        self._runs: dict[tuple[int, str], tuple[int, Run]] = {}

    def __len__(self) -> int:
        return len(self._records)

    def add(self, partition: int, incoming: Iterable[Incoming]) -> None:
        """Take a partition's next records."""
        base = row_id(partition, 0)
        for record, data in incoming:
            kind, seq = record.kind, record.seq
            record_id, session_id = base + record.position, base + record.incarnation
            takes_seq = kind == "event" or kind == "created"
            if session := self._sessions.get(session_id):
                _check_seq(record.key, seq - takes_seq, session.last.seq)
                session.last = record
            else:
                session = self._sessions[session_id] = _Session(record, seq - takes_seq)
            if takes_seq:
                session.updated = updated = record.timestamp.text
                if updated > session.latest and seq:
                    session.latest = updated
                if writes := record.writes():
                    self._write(record_id, session_id, record, writes)
            elif record.run:
                self._runs[session_id, record.run.id] = (record.position, record.run)
            known_by = record.fingerprints
            if record.batch:
                known_by += f" {record.batch}"
            self._records.append(
                (record_id, session_id, seq, record.epoch, kind, session.latest, known_by, data)
            )

    def _write(
        self, record_id: int, session_id: int, record: Record, writes: Iterable[Write]
    ) -> None:
        app, user = record.key.app, record.key.user
        for scope, key, value in writes:
            if not is_shared(scope):
                self._state[app, user, session_id, scope, key] = (record.position, value)
                continue
            self._sharing[record_id] = record
            slot = (app, "" if scope == "app" else user, 0, scope, key)
            version = version_of(record, scope)
            if slot not in self._state or self._state[slot][0] < version:
                self._state[slot] = (version, value)

    def store(self, transaction: Transaction) -> None:
        found = transaction.run_rows("sessions_by_id", [(each,) for each in self._sessions])
        stored = {each: (seq, latest, updated) for each, seq, latest, updated in found}
        sessions, latest_before = [], {}
        for session_id, session in self._sessions.items():
            seq, latest, updated = stored.get(session_id, (-1, "", ""))
            _check_seq(session.last.key, session.seq_before, seq)
            sessions.append(_session_row(session_id, session, latest, updated))
            latest_before[session_id] = latest
        records = [
            (id, owner, seq, epoch, kind, max(latest, latest_before[owner]), known_by, data)
            for id, owner, seq, epoch, kind, latest, known_by, data in self._records
        ]
        transaction.run_rows("add_records", records)
        state = [
            (*owner, key.encode(), version, encode(value))
            for (*owner, key), (version, value) in self._state.items()
        ]
        # Sorted, so that two consumers lock the `app:` keys that they share in one order.
        transaction.run_rows("save_state", sorted(state))
        store_shared_writes(transaction, list(self._sharing.items()))
        store_runs(transaction, self._runs)
        # Marked before any session is added, since a new one may take over the id at once.
        for session_id, app, user, *_, deleted in sessions:
            if deleted:
                transaction.run("mark_deleted", id=session_id, deleted=deleted)
                transaction.run("delete_state", app=app, user=user, id=session_id)
                transaction.run("delete_runs", id=session_id)
        transaction.run_rows("save_sessions", sessions)


def _check_seq(key: SessionKey, follows: int, last: int) -> None:
    if follows != last:
        raise Misconfigured(
            f"Redis has {key} going on from seq {follows}, but it ends at {last}. "
            "Redis or history was changed by hand."
        )


def _session_row(session_id: int, session: _Session, latest: str, updated: str) -> tuple[Any, ...]:
    """The session's new row, given the times in its old one."""
    last, key = session.last, session.last.key
    deleted = session_id - last.incarnation + last.position if last.kind == "deleted" else 0
    # A fork that lacks events has no time yet, and readers pass it over.
    unfinished = last.forked_from and last.seq < last.forked_from.seq
    times = ("" if unfinished else session.updated or updated, max(latest, session.latest))
    ids = (session_id, key.app, key.user, key.session)
    return (*ids, last.seq, last.position, last.epoch, *times, deleted)


def store_marks(transaction: Transaction, marks: Mapping[int, str]) -> None:
    transaction.run_rows("set_marks", list(marks.items()))


def store_dead_letters(transaction: Transaction, letters: Sequence[DeadLetter]) -> None:
    transaction.run_rows("add_dead_letters", letters)
