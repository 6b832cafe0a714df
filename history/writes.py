"""Storing records, with the sessions and state that follow from them; and purging them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..schema import Misconfigured, Record
from ..schema.codec import encode
from ..schema.record import StoredRecord
from .database import Transaction, row_id

_PURGE_SESSIONS = 200
_PURGE_RECORDS = 5000


class Incoming(NamedTuple):
    partition: int
    record: StoredRecord
    data: bytes


class DeadLetter(NamedTuple):
    """A stream entry, or the lines of one, that could not be read."""

    consumer: str
    partition: int
    entry: str
    found: str
    reason: str
    data: bytes


def store_records(transaction: Transaction, incoming: Sequence[Incoming]) -> None:
    """Add records, each partition's in order, and fold them into sessions and state."""
    ids = [row_id(partition, record.incarnation) for partition, record, _ in incoming]
    found = transaction.run_rows("sessions_by_id", [(each,) for each in set(ids)])
    ends = {session_id: (seq, latest) for session_id, seq, latest in found}
    rows, last, state = [], {}, {}
    for session_id, (partition, record, data) in zip(ids, incoming, strict=True):
        seq, latest = ends.get(session_id, (-1, ""))
        kind = record.kind
        if record.seq != seq + (kind in ("created", "event")):
            raise Misconfigured(
                f"Redis has seq {record.seq} of {record.key} next, but history ends at {seq}. "
                "One of them was changed by hand."
            )
        if kind == "event":
            latest = max(latest, record.timestamp.text)
        ends[session_id] = (record.seq, latest)
        last[session_id] = (partition, record)
        record_id = row_id(partition, record.position)
        rows.append(
            (
                record_id,
                session_id,
                record.seq,
                record.epoch,
                kind,
                latest,
                f"{record.fingerprints} {record.batch}" if record.batch else record.fingerprints,
                data,
            )
        )
        for scope, key, value in record.writes():
            user = "" if scope == "app" else record.key.user
            owner = 0 if scope in ("app", "user") else session_id
            version = record.app_version if scope == "app" else record.position
            slot = (record.key.app, user, owner, scope, key.encode())
            if slot not in state or state[slot][0] < version:
                state[slot] = (version, value)
    transaction.run_rows("add_records", rows)
    transaction.run_rows(
        "save_state", [(*slot, version, encode(value)) for slot, (version, value) in state.items()]
    )
    _save_sessions(transaction, last, ends)


def _save_sessions(
    transaction: Transaction, last: dict[int, tuple[int, Record]], ends: dict[int, tuple[int, str]]
) -> None:
    rows: list[tuple[Any, ...]] = []
    for session_id, (partition, record) in last.items():
        key, deleted = record.key, 0
        if record.kind == "deleted":
            # Marked before any row is added, since a new session may take over the id at once.
            deleted = row_id(partition, record.position)
            transaction.run("mark_deleted", id=session_id, deleted=deleted)
            transaction.run("delete_state", app=key.app, user=key.user, id=session_id)
        head = (record.seq, record.position, record.epoch, record.timestamp.text)
        rows.append(
            (session_id, key.app, key.user, key.session, *head, ends[session_id][1], deleted)
        )
    transaction.run_rows("save_sessions", rows)


def store_mark(transaction: Transaction, partition: int, mark: str) -> None:
    transaction.run("set_mark", partition=partition, mark=mark)


def store_dead_letters(transaction: Transaction, letters: Sequence[DeadLetter]) -> None:
    transaction.run_rows("add_dead_letters", letters)


def find_purgeable(transaction: Transaction, partitions: Iterable[int]) -> list[int]:
    """Some of the deleted sessions whose last record every consumer has passed."""
    return [
        session_id
        for each in partitions
        for (session_id,) in transaction.run(
            "purgeable_sessions", partition=each, first=row_id(each, 0), limit=_PURGE_SESSIONS
        )
    ]


def purge(transaction: Transaction, session_ids: Sequence[int]) -> None:
    """Remove deleted sessions' rows, no more at a time than keeps the write lock brief."""
    allowance = _PURGE_RECORDS
    for session_id in session_ids:
        allowance -= len(list(transaction.run("purge_records", id=session_id, limit=allowance)))
        if allowance == 0:
            return
        transaction.run("purge_session", id=session_id)
