"""Time travel: a session's state as of a seq or a time, and the record behind each key."""

from collections.abc import AsyncIterator
from datetime import datetime
from itertools import chain, compress
from typing import Any, NamedTuple

from ..bus.backlog import read_backlog
from ..bus.reads import read_recent
from ..history.shared import read_shared_at
from ..schema import InvalidInput, Record, SessionKey, Timestamp
from ..schema.folding import Moment, Origin, fold, may_write, values_of
from ..schema.head import Head, Value
from ..schema.record import decode_record
from ..schema.state import REMOVED, apply_writes, own_keys
from .client import Client
from .reader import Reader, Snapshot, Vanished

Time = Timestamp | datetime | float | str
At = int | Time
"""An `int` is a seq. Anything else is a time."""

_END_OF_TIME = 2**63 - 1


class Point(NamedTuple):
    """A place in a session. The snapshot has no state, and its head is the record at that place."""

    snapshot: Snapshot
    moment: Moment


async def find_point(reader: Reader, key: SessionKey, at: At | None) -> Point:
    """Where a session stood at a seq or a time, or with None where it stands now."""
    if isinstance(at, int) and (type(at) is not int or at < 0):
        raise InvalidInput(f"A seq is a whole number from 0 up, not {at!r:.40}.")
    now = await reader.session(key, with_state=False)
    if at is None:
        return Point(now, Moment(now.partition, now.position, now.position + 1, _END_OF_TIME))
    if isinstance(at, int):
        if at > now.head.seq:
            raise InvalidInput(f"The session {key} has no seq {at}: it ends at {now.head.seq}.")
        record = await read_record(reader, now, at)
        beyond, appended_us = record.position + 1, record.appended_us
    else:
        time = Timestamp.of(at)
        record, beyond = await _last_record_by(reader, now, time)
        appended_us = time.ns // 1000
    place = (record.position, record.incarnation, record.seq, record.epoch)
    moment = Moment(now.partition, record.position, beyond, max(appended_us, record.appended_us))
    return Point(now._replace(head=Head(*place, record.timestamp.text)), moment)


async def read_record(reader: Reader, snapshot: Snapshot, seq: int) -> Record:
    async for page in reader.pages(snapshot.key, snapshot.span(seq), size=1):
        return decode_record(page[0])
    raise Vanished(snapshot.key)


async def _last_record_by(reader: Reader, now: Snapshot, time: Timestamp) -> tuple[Record, int]:
    """The record before the first event that is timed later, and that event's position."""
    known = min(await reader.first_seq_from(now, time) - 1, now.head.seq)
    last, beyond = await read_record(reader, now, known), now.position + 1
    async for record in reader.events(now, known + 1):
        if record.timestamp > time:
            beyond = record.position
            break
        last = record
    if last.seq == 0 and last.timestamp > time:
        raise InvalidInput(f"The session {now.key} had not begun at {time}.")
    return last, beyond


async def read_past(client: Client, point: Point, *, whole: bool) -> tuple[Snapshot, list[Record]]:
    """The snapshot at a point, with its state; and with `whole`, every event up to there."""
    state, artifacts, records = await fold_own(client.reader, point.snapshot, whole=whole)
    shared, _ = fold(value for value, _ in await _read_shared(client, point))
    return point.snapshot._replace(state=shared | state, artifacts=artifacts), records


async def fold_own(
    reader: Reader, snapshot: Snapshot, *, whole: bool = False
) -> tuple[dict[str, Any], dict[str, int], list[Record]]:
    """A session's own keys and its artifacts up to a head; and with `whole`, its events."""
    state, artifacts, kept = {}, {}, []
    async for page in reader.pages(snapshot.key, snapshot.span(0)):
        if whole:
            records = list(map(decode_record, page))
            kept += [record for record in records if record.event]
            writers = compress(records, map(may_write, page))
        else:
            writers = map(decode_record, filter(may_write, page))
        apply_writes(state, artifacts, chain.from_iterable(map(Record.writes, writers)))
    return own_keys(state), artifacts, kept


async def blame(client: Client, point: Point) -> dict[str, Origin]:
    """For each key of the state at a point, the record that wrote its value."""
    writers: dict[str, Record] = {}
    async for page in client.reader.pages(point.snapshot.key, point.snapshot.span(0)):
        for record in map(decode_record, filter(may_write, page)):
            # The same fold as the state's, with each record in the place of its values.
            for scope, key, value in record.writes():
                apply_writes(writers, {}, [(scope, key, value if value is REMOVED else record)])
    origins = {value.key: origin for value, origin in await _read_shared(client, point)}
    origins |= {key: Origin.of(record) for key, record in own_keys(writers).items()}
    return dict(sorted(origins.items()))


async def _read_shared(client: Client, point: Point) -> list[tuple[Value, Origin]]:
    """The last write of each shared key as of a point, by whichever session."""
    key, latest = point.snapshot.key, {}

    def keep(value: Value, origin: Origin) -> None:
        if value.key not in latest or latest[value.key][0].version < value.version:
            latest[value.key] = (value, origin)

    async for record in _pending_writers(client, point):
        for value in values_of(record):
            if value.scope == "app" or (value.scope == "user" and record.key.user == key.user):
                keep(value, Origin.of(record))
    history = client.link.history
    for each in await history.read(lambda tx: read_shared_at(tx, key.app, key.user, point.moment)):
        keep(*each)
    return list(latest.values())


async def _pending_writers(client: Client, point: Point) -> AsyncIterator[Record]:
    """The app's records up to a point that may have shared writes which history lacks."""
    bus, key, own = client.link.bus, point.snapshot.key, point.snapshot.partition
    # Such writes are in an overlay, so with none the backlog need not be read.
    overlays = (await read_recent(bus, own, [], [(key.app,), (key.app, key.user)])).values
    for partition in range(bus.partitions) if (key.app,) in overlays else [own] if overlays else []:
        async for page in read_backlog(bus, partition):
            for raw in page:
                shares = b'"user:' in raw.data or b'"app:' in raw.data
                if shares and raw.header.key.app == key.app:
                    record = raw.decode()
                    if point.moment.includes(partition, record):
                        yield record
