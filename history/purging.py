"""Which deleted sessions' rows can go."""

import time
from collections.abc import Iterable

from ..schema.record import RawRecord
from .database import Transaction, row_id

HOLD_DAYS = 7
"""How long a deleted session's rows wait for a consumer that is stopped, stuck or abandoned."""

_SESSIONS_A_ROUND = 200


def find_purgeable(transaction: Transaction, partitions: Iterable[int]) -> list[int]:
    """Some of the deleted sessions that every consumer has passed, or that have waited enough."""
    found: set[int] = set()
    for each in partitions:
        where = {"partition": each, "first": row_id(each, 0), "limit": _SESSIONS_A_ROUND}
        found.update(session_id for (session_id,) in transaction.run("passed_sessions", **where))
        if _overdue(transaction, each, 1):
            found.update(_overdue(transaction, each, _SESSIONS_A_ROUND))
    return sorted(found)


def _overdue(transaction: Transaction, partition: int, limit: int) -> list[int]:
    cutoff_us = (time.time() - HOLD_DAYS * 24 * 60 * 60) * 1_000_000
    bounds = {"first": row_id(partition, 0), "end": row_id(partition + 1, 0)}
    return [
        session_id
        for session_id, deletion in transaction.run("first_deleted_sessions", limit=limit, **bounds)
        # A purge that stopped halfway may have removed the record of the deletion.
        if deletion is None or RawRecord(deletion).header.appended_us <= cutoff_us
    ]
