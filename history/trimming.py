"""Cutting the past of shared keys down to what a session can still look back at."""

from collections.abc import Iterator
from typing import NamedTuple

from ..schema.folding import Moment
from .database import Transaction, partition_of_row, position_of, row_id
from .positions import header_after
from .shared import Owner, read_owned_at

_WRITES_A_ROUND = 5000


class Cut(NamedTuple):
    """The oldest version of a shared key that is still needed."""

    app: str
    owner: str
    key: bytes
    version: int


def find_cuts(transaction: Transaction, owner: Owner, since_us: int) -> list[Cut]:
    """The keys with writes that were replaced before a time, and before any session began."""
    needed = _versions_at(transaction, owner, Moment(0, 0, row_id(1, 0), since_us))
    for moment in _first_creations(transaction, owner):
        seen = _versions_at(transaction, owner, moment)
        needed = {key: min(version, seen[key]) for key, version in needed.items() if key in seen}
    cuts = (Cut(*owner, key, version) for key, version in needed.items())
    return [cut for cut in cuts if list(transaction.run("write_before", **cut._asdict()))]


def drop_before(transaction: Transaction, cut: Cut) -> bool:
    """Remove no more writes than keeps the write lock brief, and say whether more may be left."""
    dropped = transaction.run("drop_writes_before", limit=_WRITES_A_ROUND, **cut._asdict())
    return len(list(dropped)) == _WRITES_A_ROUND


def _versions_at(transaction: Transaction, owner: Owner, moment: Moment) -> dict[bytes, int]:
    writes = read_owned_at(transaction, owner, moment)
    return {value.key.encode(): value.version for value, _ in writes}


def _first_creations(transaction: Transaction, owner: Owner) -> Iterator[Moment]:
    """In each partition, the earliest moment that a session of the owner's can go back to."""
    app, user = owner
    query = "user_first_sessions" if user else "app_first_sessions"
    for (first,) in list(transaction.run(query, app=app, user=user, size=row_id(1, 0))):
        partition, position = partition_of_row(first), position_of(first)
        creation = header_after(transaction, partition, position - 1)
        yield Moment(partition, position, position + 1, creation.appended_us if creation else 0)
