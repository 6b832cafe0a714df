"""The writes of `user:` and `app:` keys, which are kept after the sessions that made them."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from ..schema import Record
from ..schema.codec import encode
from ..schema.folding import Moment, Origin, decode_origin, values_of
from ..schema.head import Value
from ..schema.state import is_shared
from .database import Transaction, row_id

_HIGHEST_VERSION = 2**63 - 1

Owner = tuple[str, str]
"""An app and a user, or an app and no user."""


class SharedWrite(NamedTuple):
    """A row of `turnlog_shared_writes`."""

    app: str
    owner: str
    key: bytes
    version: int
    record_id: int
    appended_us: int
    user: str
    origin: bytes
    value: bytes


def shared_writes_of(record_id: int, record: Record) -> Iterator[SharedWrite]:
    app, user, origin = record.key.app, record.key.user, encode(Origin.of(record))
    for value in values_of(record):
        if is_shared(value.scope):
            slot = (app, user if value.scope == "user" else "", value.key.encode(), value.version)
            yield SharedWrite(*slot, record_id, record.appended_us, user, origin, value.json)


def store_shared_writes(transaction: Transaction, records: Sequence[tuple[int, Record]]) -> None:
    """Keep what these records, each with its id, write to shared keys."""
    rows = [row for each in records for row in shared_writes_of(*each)]
    transaction.run_rows("save_shared_writes", rows)


def forget_shared_writes(transaction: Transaction, app: str, user: str) -> None:
    """Remove a user's writes. Of an `app:` value that is still current, only its origin goes."""
    transaction.run("delete_shared_writes", app=app, user=user)
    transaction.run("disown_shared_writes", app=app, user=user, origin=encode(Origin()))


def next_owner(transaction: Transaction, after: Owner) -> Owner | None:
    """The next app or user that may have shared keys."""
    # No id holds NUL, so the id that comes right after "a" is "a\x01".
    start = {"app": after[0], "owner": f"{after[1]}\x01"}
    queries = ("next_owner_in_state", "next_owner_in_shared_writes")
    return min((row for each in queries for row in transaction.run(each, **start)), default=None)


def read_shared_at(
    transaction: Transaction, app: str, user: str, moment: Moment
) -> list[tuple[Value, Origin]]:
    """The last write, as of a moment, of each key that the user's sessions share."""
    owners = ((app, ""), (app, user))
    return [write for owner in owners for write in read_owned_at(transaction, owner, moment)]


def read_owned_at(
    transaction: Transaction, owner: Owner, moment: Moment
) -> list[tuple[Value, Origin]]:
    """The last write, as of a moment, of each of an app's or a user's keys."""
    app, user = owner
    first = row_id(moment.partition, 0)
    bounds = {
        "first": first,
        "upto": first + moment.position,
        "beyond": first + moment.beyond,
        "last": row_id(moment.partition + 1, 0) - 1,
        "appended_us": moment.appended_us,
        "highest": moment.beyond if user else _HIGHEST_VERSION,
    }
    rows = transaction.run("shared_writes_at", app=app, owner=user, **bounds)
    origin_of = cache(decode_origin)  # One record may have written a great many keys.
    return [
        (Value("user" if user else "app", key.decode(), version, json), origin_of(origin))
        for key, version, json, origin in rows
    ]
