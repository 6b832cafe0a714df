"""Erasures in history: their records, and the removal of a user's rows."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

from ..schema import Timestamp
from ..schema.erasure import Erasure, owner_of, subject_of
from .database import Transaction, row_id
from .positions import read_ends
from .shared import forget_shared_writes

# The first reason may quote the line that it was about.
_ERASED_REASON = "An erasure has removed lines of this entry, and why it could not be read."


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
    return _erasures(transaction.run("erasure", id=id))[0]


def read_erasures(transaction: Transaction) -> list[Erasure]:
    return _erasures(transaction.run("erasures"))


def read_unfinished(transaction: Transaction) -> list[Erasure]:
    return _erasures(transaction.run("unfinished_erasures"))


def read_unaudited(transaction: Transaction) -> list[Erasure]:
    """The erasures that history has done and the audit has not."""
    return _erasures(transaction.run("unaudited_erasures"))


def _erasures(rows: Iterable[Any]) -> list[Erasure]:
    return [
        Erasure(*fields, audited=bool(audited), remains=tuple(remains.splitlines()))
        for *fields, audited, remains in rows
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
    """Remove every row of the user, unless a session of theirs lives. Returns the erasure then."""
    erasure = read_erasure(transaction, erasure.id)
    partition, owner = erasure.partition, {"app": erasure.app, "user": erasure.user}
    bounds = {"first": row_id(partition, 0), "end": row_id(partition + 1, 0)}
    sessions = list(transaction.run("user_sessions", **bounds, **owner))
    if erasure.stage != "requested" or not all(deleted for _, deleted in sessions):
        return erasure
    transaction.run("fence_partition", partition=partition)
    for session_id, _ in sessions:
        for query in ("erase_records", "delete_runs", "forget_backlogs", "purge_session"):
            transaction.run(query, id=session_id)
    # The rows with no user are the app's.
    if erasure.user:
        transaction.run("erase_state", **owner)
        forget_shared_writes(transaction, **owner)
    _erase_dead_letters(transaction, erasure)
    position = read_ends(transaction)[partition]
    transaction.run("erasure_out_of_history", id=erasure.id, position=position)
    return read_erasure(transaction, erasure.id)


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
