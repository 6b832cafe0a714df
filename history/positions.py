"""Consumers' positions, and the fencing numbers that decide who may move them."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..schema import LeaseLost, Misconfigured
from ..schema.head import HistoryEnd
from ..schema.record import RawRecord, RecordHeader
from .database import Transaction, row_id
from .runs import read_open_runs

SESSION_CONSUMER = "session"
AUDIT_CONSUMER = "audit"
BUILT_IN = (SESSION_CONSUMER, AUDIT_CONSUMER)

LAST_POSITION = 2**47
"""No partition gets this far. The positions above it are those of notices."""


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
        rows = list(transaction.run("claim", consumer=consumer, partition=partition))
        if not rows:
            raise Misconfigured(f"The consumer {consumer!r} has been removed. Start it again.")
        claims[partition] = Claim(*rows[0])
    return claims


def advance(transaction: Transaction, consumer: str, claims: Mapping[int, Claim]) -> None:
    """Store the claims' positions, or raise `LeaseLost` if any claim has been superseded."""
    rows = [(consumer, partition, *claim) for partition, claim in claims.items()]
    moved = {partition for (partition,) in transaction.run_rows("advance_all", rows)}
    if lost := claims.keys() - moved:
        raise LeaseLost(f"Another worker has taken partition {min(lost)} of {consumer!r}.")


def read_claims(transaction: Transaction, consumer: str) -> dict[int, Claim]:
    """The latest claim on each partition. An unknown consumer has none."""
    rows = transaction.run("consumer_claims", consumer=consumer)
    return {partition: Claim(fence, position) for partition, fence, position in rows}


def start_consumer(transaction: Transaction, consumer: str, starts: Mapping[int, int]) -> None:
    """Start a consumer after these positions, unless it is known."""
    transaction.run_rows("start_consumer", [(consumer, *each) for each in sorted(starts.items())])


def move_consumer(transaction: Transaction, consumer: str, starts: Mapping[int, int]) -> None:
    """Fence a consumer's workers, and have it go on after these positions with nothing parked.

    It is still told of erasures.
    """
    claims = claim(transaction, consumer, starts)
    advance(transaction, consumer, {p: Claim(c.fence, starts[p]) for p, c in claims.items()})
    transaction.run("clear_backlogs_but_notices", consumer=consumer)


def remove_consumer(transaction: Transaction, consumer: str) -> None:
    for query in ("remove_consumer", "clear_backlogs", "forget_receiver"):
        transaction.run(query, consumer=consumer)


def bind_receiver(transaction: Transaction, consumer: str, digest: str, *, anew: bool) -> bool:
    """Note where a webhook posts, unless that is known, and say whether the two agree."""
    if anew:
        transaction.run("forget_receiver", consumer=consumer)
    [(bound,)] = transaction.run("bind_receiver", consumer=consumer, digest=digest)
    return bound == digest


def header_after(transaction: Transaction, partition: int, position: int) -> RecordHeader | None:
    """The partition's first stored record after a position."""
    bounds = {"after": row_id(partition, position), "upto": row_id(partition, LAST_POSITION)}
    rows = list(transaction.run("partition_records", limit=1, **bounds))
    return RawRecord(rows[0][0]).header if rows else None


def position_before(transaction: Transaction, partition: int, time_us: int, end: int) -> int:
    """The position, up to `end`, after which the partition's records were appended from a time."""

    def is_late(position: int) -> bool:
        header = header_after(transaction, partition, position)
        return header is None or header.appended_us >= time_us

    return bisect_left(range(end), True, key=is_late)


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
