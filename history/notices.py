"""Notices: the `erased` records by which users' consumers hear of an erasure.

A notice is stored as a deleted session with no id, whose one record is in the backlog of each
consumer. So it is retried and parked as any record is. Its position is beyond those that Redis
gives out, so nothing else reads it.
"""

from collections.abc import Iterable

from ..schema import Record, SessionKey, Timestamp
from ..schema.codec import encode
from ..schema.erasure import Erasure
from .backlogs import Backlog, store_backlogs
from .database import Transaction, row_id
from .positions import BUILT_IN, LAST_POSITION, read_ends, read_positions


def read_audience(transaction: Transaction) -> list[str]:
    return [name for name in read_positions(transaction) if name not in BUILT_IN]


def add_notice(transaction: Transaction, erasure: Erasure, consumers: Iterable[str]) -> None:
    """Have each consumer told, once it has come to where history now ends."""
    [(count,)] = transaction.run("count_notices_given")
    position, now = LAST_POSITION + 1 + count, Timestamp.now()
    id, end = row_id(erasure.partition, position), read_ends(transaction)[erasure.partition]
    record = Record(
        kind="erased",
        key=SessionKey(erasure.app, erasure.user, ""),
        seq=0,
        incarnation=position,
        position=position,
        appended_us=now.ns // 1000,
    )
    session = (id, erasure.app, erasure.user, "", 0, end, 0, now.text, "", id)
    transaction.run_rows("save_sessions", [session])
    transaction.run_rows("add_records", [(id, id, 0, 0, record.kind, "", "", encode(record))])
    for consumer in consumers:
        store_backlogs(transaction, consumer, [Backlog(id, erasure.partition, position, 0, 1)])
    transaction.run("set_notice", id=erasure.id, notice=id)


def read_untold(transaction: Transaction) -> dict[int, list[str]]:
    """By notice, the consumers that have yet to take it."""
    untold: dict[int, list[str]] = {}
    for notice, consumer in sorted(transaction.run("untold")):
        untold.setdefault(notice, []).append(consumer)
    return untold
