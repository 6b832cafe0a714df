"""The writes of `user:` and `app:` keys, which are kept after the sessions that made them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..schema import Record
from ..schema.codec import encode
from ..schema.folding import Moment, Origin, decode_origin, values_of
from ..schema.head import Value
from ..schema.state import is_shared
from .database import Transaction, row_id

_HIGHEST_VERSION = 2**63 - 1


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
    for scope, key, version, json in values_of(record):
        if is_shared(scope):
            slot = (app, user if scope == "user" else "", key.encode(), version)
            yield SharedWrite(*slot, record_id, record.appended_us, user, origin, json)


def store_shared_writes(transaction: Transaction, records: Sequence[tuple[int, Record]]) -> None:
    """Keep what these records, each with its id, write to shared keys."""
    rows = [row for each in records for row in shared_writes_of(*each)]
    transaction.run_rows("save_shared_writes", rows)


def forget_shared_writes(transaction: Transaction, app: str, user: str) -> None:
    """Remove a user's writes. Of an `app:` value that is still current, only its origin goes."""
    transaction.run("delete_shared_writes", app=app, user=user)
    transaction.run("disown_shared_writes", app=app, user=user, origin=encode(Origin()))


def read_shared_at(
    transaction: Transaction, app: str, user: str, moment: Moment
) -> list[tuple[Value, Origin]]:
    """The last write, as of a moment, of each key that the user's sessions share."""
    first = row_id(moment.partition, 0)
    bounds = {
        "first": first,
        "upto": first + moment.position,
        "beyond": first + moment.beyond,
        "last": row_id(moment.partition + 1, 0) - 1,
        "appended_us": moment.appended_us,
    }
    return [
        (Value("user" if owner else "app", key.decode(), version, json), decode_origin(origin))
        for owner, highest in (("", _HIGHEST_VERSION), (user, moment.beyond))
        for key, version, json, origin in transaction.run(
            "shared_writes_at", app=app, owner=owner, highest=highest, **bounds
        )
    ]
