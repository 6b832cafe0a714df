"""Dead letters: the records that consumers have parked, and unreadable stream entries."""

import re
from collections.abc import Callable

import msgspec

from ..history import backlogs, positions
from ..history.backlogs import Backlog, ParkedRow
from ..history.database import Transaction
from ..history.positions import SESSION_CONSUMER
from ..schema import InvalidInput, SessionKey, Timestamp
from ..sessions import DeadLetter, Log
from .managing import check_known

_ID = re.compile(r"([^:]+):([0-9]{1,4}):([1-9][0-9]{0,14}|[0-9]{1,20}-[0-9]{1,20})")
_ALL = 2**62


class Parked(msgspec.Struct, frozen=True, kw_only=True):
    """A record that a consumer's handler kept failing on. The rest of its session waits."""

    id: str
    consumer: str
    key: SessionKey
    seq: int
    events_behind: int
    """How many later events of the session wait for it."""
    failures: int
    reason: str
    found: Timestamp
    retry_at: Timestamp
    """When the consumer tries it again by itself."""


def id_of(letter: DeadLetter) -> str:
    return f"{letter.consumer}:{letter.partition}:{letter.entry}"


async def list_parked(log: Log, consumer: str | None = None, *, limit: int = 100) -> list[Parked]:
    """The parked records of one consumer or of all, oldest first."""

    def read(tx: Transaction) -> list[ParkedRow]:
        if consumer is not None:
            check_known(tx, consumer)
        return backlogs.read_parked(tx, min(max(limit, 0), _ALL), consumer or "")

    history = (await log.connections.client()).link.history
    return [
        Parked(
            id=f"{name}:{backlog.partition}:{backlog.position}",
            consumer=name,
            key=key,
            seq=backlog.seq,
            events_behind=last_seq - backlog.seq,
            failures=backlog.failures,
            reason=backlog.reason,
            found=Timestamp(backlog.found),
            retry_at=Timestamp.from_ns(backlog.due * 1000),
        )
        for name, key, last_seq, backlog in await history.read(read)
    ]


async def retry_dead_letters(log: Log, *targets: str) -> int:
    """Have parked records tried again now, and count them. A target is an id or a consumer."""
    if any(target.partition(":")[0] == SESSION_CONSUMER for target in targets):
        raise InvalidInput(
            "An unreadable entry has no place in a session, so it cannot be retried. Take its "
            "data from `turnlog dead-letters --json`, append what it should have been, and drop it."
        )
    return await _change(log, targets, _unparked)


async def drop_dead_letters(log: Log, *targets: str, rest: bool = False) -> int:
    """Give up on dead letters, and count them. A target is an id or a consumer.

    A parked record stays in history, and its session goes on after it; with `rest`, after all
    that was waiting behind it. An unreadable entry is gone for good.
    """

    def skip(row: ParkedRow) -> Backlog:
        backlog = _unparked(row)
        return (
            backlog._replace(waiting=0) if rest else backlog._replace(position=backlog.position + 1)
        )

    return await _change(log, targets, skip)


def _unparked(row: ParkedRow) -> Backlog:
    session_id, partition, position, seq, *_ = row.backlog
    return Backlog(session_id, partition, position, seq, waiting=row.last_seq - seq + 1)


async def _change(
    log: Log, targets: tuple[str, ...], change: Callable[[ParkedRow], Backlog]
) -> int:
    """Change all the targets or, if one is unknown, none."""

    def change_one(tx: Transaction, target: str) -> int:
        match = _ID.fullmatch(target)
        consumer, partition, entry = match.groups() if match else (target, "0", "")
        check_known(tx, consumer)
        if consumer == SESSION_CONSUMER:
            count = backlogs.drop_unreadable(tx, int(partition), entry)
        elif "-" in entry:
            count = 0
        else:
            # The fence comes first: a worker may be trying the record again at this moment.
            own = positions.read_claims(tx, consumer)
            positions.claim(tx, consumer, own.keys() & [int(partition)] if match else own)
            rows = backlogs.read_parked(tx, _ALL, consumer, int(partition), int(entry or 0))
            backlogs.store_backlogs(tx, consumer, map(change, rows))
            count = len(rows)
        if match and not count:
            raise InvalidInput(f"There is no dead letter {target}. See `turnlog dead-letters`.")
        return count

    history = (await log.connections.client()).link.history
    return await history.write(lambda tx: sum(change_one(tx, t) for t in sorted(set(targets))))
