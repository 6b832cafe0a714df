"""Consumers' positions, and the fencing numbers that decide who may move them."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..schema import LeaseLost
from ..schema.head import HistoryEnd
from .database import Transaction
from .runs import read_open_runs

SESSION_CONSUMER = "session"


class Claim(NamedTuple):
    """The right to move a consumer's position in one partition, until someone else claims it."""

    fence: int
    position: int


def add_consumer(transaction: Transaction, consumer: str, partitions: int) -> None:
    """Start a consumer at the first record, unless it is known. Deleted rows then wait for it."""
    transaction.run_rows("add_consumer", [(consumer, each) for each in range(partitions)])


def claim(transaction: Transaction, consumer: str, partitions: Collection[int]) -> dict[int, Claim]:
    claims = {}
    for partition in sorted(partitions):
        [row] = transaction.run("claim", consumer=consumer, partition=partition)
        claims[partition] = Claim(*row)
    return claims


def advance(transaction: Transaction, consumer: str, claims: Mapping[int, Claim]) -> None:
    """Store the claims' positions, or raise `LeaseLost` if any claim has been superseded."""
    for partition, (fence, position) in sorted(claims.items()):
        where = {"consumer": consumer, "partition": partition, "fence": fence}
        if not list(transaction.run("advance", position=position, **where)):
            raise LeaseLost(f"Another worker has taken partition {partition} of {consumer!r}.")


def read_mark(transaction: Transaction, partition: int) -> str:
    """The stream entry that the partition's history ends with."""
    [(mark,)] = transaction.run("mark", partition=partition)
    return mark


def begin_epoch(transaction: Transaction, partition: int) -> HistoryEnd:
    """Number a new life of the partition, and say at what position and mark its history ends.

    The session consumer is fenced first: it may hold records that Redis has since forgotten.
    """
    position = claim(transaction, SESSION_CONSUMER, [partition])[partition].position
    [(epoch,)] = transaction.run("begin_epoch", partition=partition)
    mark = read_mark(transaction, partition)
    return HistoryEnd(epoch, position, mark, read_open_runs(transaction, partition))


def read_ends(transaction: Transaction) -> dict[int, int]:
    """The position of the last record that each partition has stored."""
    return dict(transaction.run("consumer_positions", consumer=SESSION_CONSUMER))


def read_positions(transaction: Transaction) -> dict[str, dict[int, int]]:
    positions: dict[str, dict[int, int]] = {}
    for consumer, partition, position in transaction.run("positions"):
        positions.setdefault(consumer, {})[partition] = position
    return positions
