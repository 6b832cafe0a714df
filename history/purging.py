"""Removing the rows of deleted sessions.

They wait for the audit and for every consumer that runs, however long it is stuck. Only for a
user's consumer that has stopped is there a limit, and even that one is told of every erasure.
"""

import time
from collections.abc import Iterable, Sequence

from ..schema.record import RawRecord
from .database import Transaction, row_id

HOLD_DAYS = 7
"""A consumer that has not run for so long is abandoned, and misses what was deleted before then."""

_SESSIONS_A_ROUND = 200
_RECORDS_A_ROUND = 5000


def mark_seen(transaction: Transaction, consumer: str) -> bool:
    """Note that a consumer is running, and say whether it had been abandoned."""
    [(seen_us,)] = transaction.run("last_seen", consumer=consumer)
    transaction.run("mark_seen", consumer=consumer, now=time.time_ns() // 1000)
    return bool(seen_us) and seen_us < _cutoff_us()


def find_purgeable(transaction: Transaction, partitions: Iterable[int]) -> list[int]:
    """Some of the deleted sessions that wait for no consumer."""
    found = {notice for (notice,) in transaction.run("taken_notices", limit=_SESSIONS_A_ROUND)}
    for each in partitions:
        found.update(session_id for session_id, _ in _passed(transaction, each, 0))
        if _overdue(transaction, each, 1):
            found.update(_overdue(transaction, each, _SESSIONS_A_ROUND))
    return sorted(found)


def purge(transaction: Transaction, session_ids: Sequence[int]) -> None:
    """Remove deleted sessions' rows, no more at a time than keeps the write lock brief."""
    allowance = _RECORDS_A_ROUND
    for session_id in session_ids:
        allowance -= len(list(transaction.run("purge_records", id=session_id, limit=allowance)))
        if allowance == 0:
            return
        transaction.run("forget_backlogs", id=session_id)
        transaction.run("purge_session", id=session_id)


def _overdue(transaction: Transaction, partition: int, limit: int) -> list[int]:
    cutoff_us = _cutoff_us()
    return [
        session_id
        for session_id, deletion in _passed(transaction, partition, cutoff_us, limit)
        # A purge that stopped halfway may have removed the record of the deletion.
        if deletion is None or RawRecord(deletion).header.appended_us <= cutoff_us
    ]


def _passed(
    transaction: Transaction, partition: int, seen_since_us: int, limit: int = _SESSIONS_A_ROUND
) -> Iterable[tuple[int, bytes | None]]:
    where = {"partition": partition, "first": row_id(partition, 0), "since": seen_since_us}
    return transaction.run("passed_sessions", limit=limit, **where)


def _cutoff_us() -> int:
    return time.time_ns() // 1000 - HOLD_DAYS * 24 * 60 * 60 * 1_000_000
