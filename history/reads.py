"""Reading sessions, state and records."""

from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from ..schema import SessionKey, Timestamp
from ..schema.draft import REPEAT_WINDOW
from ..schema.head import PAGE_BYTES, PAGE_RECORDS, Head, Span, Value
from .database import Transaction, position_of, row_id
from .positions import read_ends
from .writes import DeadLetter

FINGERPRINTS_A_READ = 20_000

_OWNER = itemgetter(0, 1, 2)


class Stored(NamedTuple):
    """Some sessions, at one instant."""

    heads: dict[SessionKey, Head]
    """Only of the sessions that live."""
    values: dict[tuple[str, ...], list[Value]]
    """By owner: `(app,)`, `(app, user)` or `(app, user, session)`."""


class Seed(NamedTuple):
    """What Redis needs to take up a session again."""

    head: Head
    fingerprints: list[tuple[int, str]]


def read_stored(
    transaction: Transaction, keys: Sequence[SessionKey], *, with_state: bool
) -> Stored:
    found = _read_heads(transaction, keys)
    values: dict[tuple[str, ...], list[Value]] = {}
    if with_state:
        owners: dict[tuple[str, str, int], tuple[str, ...]] = {}
        for key in keys:
            owners[key.app, "", 0] = (key.app,)
            owners[key.app, key.user, 0] = (key.app, key.user)
            if key in found:
                owners[key.app, key.user, found[key][0]] = (key.app, key.user, key.session)
        for owner, rows in groupby(transaction.run_rows("state", list(owners)), _OWNER):
            values.setdefault(owners[owner], []).extend(
                Value(scope, name.decode(), version, json)
                for _, _, _, scope, name, version, json in rows
            )
    return Stored({key: head for key, (_, head) in found.items()}, values)


def read_seeds(
    transaction: Transaction, keys: Sequence[SessionKey]
) -> tuple[dict[int, int], dict[SessionKey, Seed]]:
    """Where each partition's history ends, and a seed for each session, absent ones too.

    Once the seeds hold `FINGERPRINTS_A_READ`, the remaining sessions are left for another call.
    """
    heads, seeds, room = _read_heads(transaction, keys), {}, FINGERPRINTS_A_READ
    for key in keys:
        if key not in heads:
            seeds[key] = Seed(Head(), [])
        elif room > 0:
            session_id, head = heads[key]
            window = {"session_id": session_id, "after_seq": head.seq - REPEAT_WINDOW}
            seeds[key] = Seed(head, list(transaction.run("fingerprints", **window)))
            room -= len(seeds[key].fingerprints)
    return read_ends(transaction), seeds


def _read_heads(
    transaction: Transaction, keys: Sequence[SessionKey]
) -> dict[SessionKey, tuple[int, Head]]:
    rows = transaction.run_rows("sessions_by_key", [(k.app, k.user, k.session) for k in keys])
    return {
        SessionKey(app, user, session): (id, Head(position, position_of(id), seq, epoch, updated))
        for app, user, session, id, seq, position, epoch, updated in rows
    }


def read_keys(
    transaction: Transaction, prefix: Sequence[str], after: SessionKey | None, limit: int
) -> list[SessionKey]:
    """The live sessions whose ids start with `prefix`, in order."""
    start = SessionKey(*(*prefix, "", "", "")[:3])
    start = max(start, after) if after else start
    if (start.app, start.user)[: len(prefix)] != tuple(prefix):
        return []
    query = ("all_session_keys", "app_session_keys", "user_session_keys")[len(prefix)]
    bounds = {"app": start.app, "user": start.user, "session": start.session, "limit": limit}
    return [SessionKey(*row) for row in transaction.run(query, **bounds)]


def read_span(transaction: Transaction, span: Span, limit: int) -> list[bytes]:
    """The first page of a span's records."""
    rows = transaction.run(
        "session_records",
        session_id=row_id(span.partition, span.incarnation),
        first_seq=span.first_seq,
        after=row_id(span.partition, span.after),
        upto=row_id(span.partition, span.upto),
        epoch=span.epoch,
        limit=limit,
    )
    return _page(rows)


def read_partition(transaction: Transaction, partition: int, after: int, upto: int) -> list[bytes]:
    """The first page of a partition's records with positions in `(after, upto]`."""
    bounds = {"after": row_id(partition, after), "upto": row_id(partition, upto)}
    return _page(transaction.run("partition_records", limit=PAGE_RECORDS, **bounds))


def _page(rows: Iterable[tuple[bytes]]) -> list[bytes]:
    page, size = [], 0
    for (data,) in rows:
        page.append(data)
        size += len(data)
        if size >= PAGE_BYTES:
            break
    return page


def has_record(transaction: Transaction, partition: int, position: int, epoch: int) -> bool:
    """Whether the record that was given this position in this epoch is the one stored there."""
    return list(transaction.run("record_epoch", id=row_id(partition, position))) == [(epoch,)]


def first_seq_from(
    transaction: Transaction, partition: int, incarnation: int, time: Timestamp
) -> int:
    """A seq before which every stored event of the session is older than `time`."""
    session_id = row_id(partition, incarnation)
    rows = list(transaction.run("last_seq_before", session_id=session_id, time=time.text))
    return rows[0][0] + 1 if rows else 1


def read_dead_letters(transaction: Transaction, limit: int) -> list[DeadLetter]:
    return [DeadLetter(*row) for row in transaction.run("dead_letters", limit=limit)]


def count_dead_letters(transaction: Transaction) -> int:
    [(count,)] = transaction.run("count_dead_letters")
    return count
