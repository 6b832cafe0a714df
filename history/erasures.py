"""Erasures in history: their records, and the removal of a user's rows."""

import os
from collections.abc import Mapping, Sequence

from ..schema import Timestamp
from ..schema.erasure import Erasure, owner_of, subject_of
from ..schema.record import RawRecord
from .database import Transaction, row_id
from .notices import add_notice, read_audience, read_untold
from .shared import forget_shared_writes

# The first reason may quote the line that it was about.
_ERASED_REASON = "An erasure has removed lines of this entry, and why it could not be read."

_EMPTY_SESSION = ("erase_content", "delete_runs", "unpark_backlogs")
_REMOVE_SESSION = ("erase_records", "delete_runs", "forget_backlogs", "purge_session")


def request_erasure(transaction: Transaction, app: str, user: str, partition: int) -> Erasure:
    """Put an erasure on record, unless one of this user has yet to remove anything."""
    for known in read_unfinished(transaction):
        if known.stage == "requested" and known.is_of(app, user):
            return known
    id = os.urandom(16).hex()
    erasure = Erasure(id, app, user, subject_of(id, app, user), partition, Timestamp.now().text)
    add_erasure(transaction, erasure, user)
    return erasure


def add_erasure(transaction: Transaction, erasure: Erasure, user: str) -> None:
    """Put an erasure on record as requested, unless it is on record."""
    row = (erasure.id, erasure.app, user, erasure.subject, erasure.partition, erasure.requested_at)
    transaction.run_rows("add_erasure", [row])


def read_erasure(transaction: Transaction, id: str) -> Erasure:
    return _read(transaction, "erasure", id=id)[0]


def read_erasures(transaction: Transaction) -> list[Erasure]:
    return _read(transaction, "erasures")


def read_unfinished(transaction: Transaction) -> list[Erasure]:
    return _read(transaction, "unfinished_erasures")


def read_unaudited(transaction: Transaction) -> list[Erasure]:
    """The erasures that history has done and the audit has not."""
    return _read(transaction, "unaudited_erasures")


def _read(transaction: Transaction, query: str, **where: str) -> list[Erasure]:
    rows = list(transaction.run(query, **where))
    untold = read_untold(transaction) if rows else {}
    return [
        Erasure(
            *fields,
            sessions=sessions,
            events=events,
            audited=bool(audited),
            remains=tuple(remains.splitlines()),
            untold=tuple(untold.get(notice, ())),
        )
        for *fields, notice, sessions, events, audited, remains in rows
    ]


def count_erased(transaction: Transaction, erasure: Erasure, sessions: int, events: int) -> None:
    transaction.run("count_erased", id=erasure.id, sessions=sessions, events=events)


def mark_out_of_redis(transaction: Transaction, erasure: Erasure) -> None:
    transaction.run("erasure_out_of_redis", id=erasure.id)


def mark_done(transaction: Transaction, erasure: Erasure, remains: Sequence[str]) -> None:
    transaction.run("erasure_done", id=erasure.id, remains="\n".join(remains))


def mark_audited(transaction: Transaction, erasure: Erasure) -> None:
    transaction.run("erasure_audited", id=erasure.id)


def remove_user(transaction: Transaction, erasure: Erasure) -> Erasure:
    """Remove the user's rows, unless a session of theirs lives. Returns the erasure then.

    Where there are consumers to tell, the records of the deletions stay until they are purged.
    """
    erasure = read_erasure(transaction, erasure.id)
    partition, owner = erasure.partition, {"app": erasure.app, "user": erasure.user}
    bounds = {"first": row_id(partition, 0), "end": row_id(partition + 1, 0)}
    sessions = list(transaction.run("user_sessions", **bounds, **owner))
    if erasure.stage != "requested" or not all(deleted for _, deleted in sessions):
        return erasure
    transaction.run("fence_partition", partition=partition)
    audience = read_audience(transaction)
    for session_id, _ in sessions:
        for query in _EMPTY_SESSION if audience else _REMOVE_SESSION:
            transaction.run(query, id=session_id)
    # The rows with no user are the app's.
    if erasure.user:
        transaction.run("erase_state", **owner)
        forget_shared_writes(transaction, **owner)
        if audience:
            add_notice(transaction, erasure, audience)
    _erase_dead_letters(transaction, erasure)
    transaction.run("erasure_out_of_history", id=erasure.id)
    return read_erasure(transaction, erasure.id)


def without_erased(
    transaction: Transaction, records: Mapping[int, list[RawRecord]]
) -> dict[int, list[RawRecord]]:
    """The records, less the deletions that are all an erasure has left of their sessions."""
    deleted = {
        record: row_id(partition, record.header.incarnation)
        for partition, some in records.items()
        for record in some
        if record.header.kind == "deleted"
    }
    whole = set(transaction.run_rows("stored_records", [(each,) for each in deleted.values()]))
    erased = {record for record, creation in deleted.items() if (creation,) not in whole}
    return {p: [record for record in some if record not in erased] for p, some in records.items()}


def _erase_dead_letters(transaction: Transaction, erasure: Erasure) -> None:
    """An entry holds the records of many users, a line each. The others' lines stay."""
    partition, owner = erasure.partition, (erasure.app, erasure.user)
    for consumer, entry in list(transaction.run("partition_dead_letters", partition=partition)):
        letter = {"consumer": consumer, "partition": partition, "entry": entry}
        [(data,)] = transaction.run("dead_letter_data", **letter)
        kept = b"".join(line for line in data.splitlines(True) if owner_of(line) != owner)
        if kept and kept != data:
            transaction.run("rewrite_dead_letter", data=kept, reason=_ERASED_REASON, **letter)
        elif kept != data:
            transaction.run("erase_dead_letter", **letter)
