"""Cutting the past of shared keys down to what a session can still look back at."""

from collections.abc import Iterator

from ..schema.folding import Moment
from .database import Transaction, partition_of_row, position_of, row_id
from .positions import header_after
from .shared import Owner, read_owned_at

_WRITES_A_ROUND = 5000

WriteId = tuple[str, str, bytes, int]
"""An owner, a key and a version."""


def find_oldest_needed(transaction: Transaction, owner: Owner, since_us: int) -> dict[bytes, int]:
    """By key, the lowest version that stood at a time, or when any living session began."""
    needed = _versions_at(transaction, owner, Moment(0, 0, row_id(1, 0), since_us))
    for moment in _first_creations(transaction, owner):
        seen = _versions_at(transaction, owner, moment)
        needed = {key: min(version, seen[key]) for key, version in needed.items() if key in seen}
    return needed


def find_older(transaction: Transaction, owner: Owner, needed: dict[bytes, int]) -> list[WriteId]:
    """Some of the writes that came before those versions."""
    found: list[WriteId] = []
    for key, version in needed.items():
        slot = {"app": owner[0], "owner": owner[1], "key": key, "version": version}
        rows = transaction.run("replaced_writes", limit=_WRITES_A_ROUND - len(found), **slot)
        found += [(*owner, key, each) for (each,) in rows]
    return found


def drop_writes(transaction: Transaction, writes: list[WriteId]) -> None:
    transaction.run_rows("drop_shared_writes", writes)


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
