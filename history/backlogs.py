"""Backlogs: the sessions in which a consumer is behind its own position, parked ones among them.

A backlog points at records in history, and holds none.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ..schema import SessionKey
from .database import Transaction


class Backlog(NamedTuple):
    session_id: int
    partition: int
    position: int
    """No record of the session before this one is left to handle."""
    seq: int
    """The seq of the next record, or less."""
    waiting: int
    failures: int = 0
    reason: str = ""
    """Why the session is parked, if it is."""
    found: str = ""
    due: int = 0
    """When to take it up, in microseconds since 1970."""


class ParkedRow(NamedTuple):
    consumer: str
    key: SessionKey
    last_seq: int
    backlog: Backlog


def store_backlogs(transaction: Transaction, consumer: str, backlogs: Iterable[Backlog]) -> None:
    """Add or replace backlogs. One in which nothing waits is removed."""
    rows = sorted(backlogs)
    transaction.run_rows("save_backlogs", [(consumer, *each) for each in rows if each.waiting])
    ended = [(consumer, each.session_id) for each in rows if not each.waiting]
    transaction.run_rows("delete_backlogs", ended)


def find_backlogged(transaction: Transaction, consumer: str, sessions: Iterable[int]) -> set[int]:
    rows = transaction.run_rows("backlogged_sessions", [(consumer, each) for each in sessions])
    return {session_id for (session_id,) in rows}


def find_successors(transaction: Transaction, sessions: Iterable[int]) -> set[int]:
    """Those that may have to wait for a deletion of their id, or for an erasure of their user."""
    return {each for (each,) in transaction.run_rows("successors", [(s,) for s in sessions])}


def read_due(
    transaction: Transaction, consumer: str, partition: int, reached: int, now_us: int, limit: int
) -> list[Backlog]:
    """The backlogs whose turn it is, given the consumer's stored position."""
    where = {"consumer": consumer, "partition": partition, "now": now_us, "limit": limit}
    return [Backlog(*row) for row in transaction.run("due_backlogs", reached=reached, **where)]


def read_totals(transaction: Transaction) -> dict[tuple[str, int], tuple[int, int]]:
    """By consumer and partition, how many records wait unparked, and from what position."""
    rows = transaction.run("backlog_totals")
    return {(consumer, partition): (count, first) for consumer, partition, count, first in rows}


def count_parked(transaction: Transaction) -> dict[str, int]:
    return dict(transaction.run("parked_counts"))


def read_parked(
    transaction: Transaction, limit: int, consumer: str = "", partition: int = 0, position: int = 0
) -> list[ParkedRow]:
    """The parked sessions, oldest first: all, one consumer's, or the one parked at a record."""
    where = {"consumer": consumer, "partition": partition, "position": position, "limit": limit}
    return [
        ParkedRow(name, SessionKey(app, user, session), last_seq, Backlog(*backlog))
        for name, app, user, session, last_seq, *backlog in transaction.run("parked", **where)
    ]


def drop_unreadable(transaction: Transaction, partition: int = 0, entry: str = "") -> int:
    """Remove one unreadable stream entry, or all, and say how many went."""
    return len(list(transaction.run("drop_unreadable", partition=partition, entry=entry)))
