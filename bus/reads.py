"""What Redis knows of sessions: heads, state and records that history lacks, and chunks."""

from collections.abc import AsyncIterator, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import msgspec

from ..schema import Event, SessionKey, Timestamp
from ..schema.codec import stored_decoder
from ..schema.head import PAGE_BYTES, Head, Span, Value
from ..schema.record import RawRecord
from ..schema.state import Scope
from .bus import Bus
from .keys import SEPARATOR, partition_keys, partition_of

_CHUNKS_A_PAGE = 200

_decode_event = stored_decoder(Event).decode


class Recent(NamedTuple):
    """Some sessions of one partition, at one instant."""

    epoch: int
    position: int
    applied: int
    heads: dict[SessionKey, Head]
    """Only of the sessions that are active."""
    values: dict[tuple[str, ...], list[Value]]
    """By owner: `(app,)`, `(app, user)` or `(app, user, session)`, or `owner_of_runs`."""


def format_head(head: Head) -> str:
    return " ".join(map(str, head))


def _parse_head(last: bytes) -> Head:
    position, incarnation, seq, epoch, updated = last.split(b" ")
    time = Timestamp.from_ns(int(updated) * 1000).text if updated.isdigit() else updated.decode()
    return Head(int(position), int(incarnation), int(seq), int(epoch), time)


def owners_of_state(keys: Sequence[SessionKey]) -> list[tuple[str, ...]]:
    return list({(key.app, key.user, key.session)[:size] for key in keys for size in (1, 2, 3)})


def owner_of_runs(key: SessionKey) -> tuple[str, ...]:
    return (key.app, key.user, key.session, "runs")


async def read_recent(
    bus: Bus, partition: int, keys: Sequence[SessionKey], owners: list[tuple[str, ...]]
) -> Recent:
    names = partition_keys(partition)
    ids = [(key.app, key.user, key.session) for key in keys]
    owners = list(owners)
    overlays = [names.overlay(*owner) for owner in owners]
    own = len(owners)
    # `app:` keys wait in the partition of whichever session wrote them. But not on a Cluster,
    # which acknowledges nothing that history lacks.
    for owner in [owner for owner in owners if len(owner) == 1 and not bus.server.is_cluster]:
        others = _app_overlays(owner[0], bus.partitions, partition)
        overlays += others
        owners += [owner] * len(others)
    epoch, position, applied, lasts, hashes = await bus.run(
        "read_heads", [names.meta, *(names.head(*each) for each in ids), *overlays], len(ids), own
    )
    heads = {key: _parse_head(last) for key, last in zip(keys, lasts, strict=True) if last}
    values: dict[tuple[str, ...], list[Value]] = {}
    for owner, fields in zip(owners, hashes, strict=True):
        if fields:
            values.setdefault(owner, []).extend(_parse_overlay(fields))
    return Recent(epoch, position, applied, heads, values)


@lru_cache(maxsize=1024)
def _app_overlays(app: str, partitions: int, but: int) -> tuple[str, ...]:
    return tuple(partition_keys(each).overlay(app) for each in range(partitions) if each != but)


def _parse_overlay(fields: list[bytes]) -> list[Value]:
    values = []
    for field, stored in zip(fields[::2], fields[1::2], strict=True):
        scope, is_value, key = field.decode().partition(":")
        if is_value:
            version, _, json = stored.partition(b" ")
            values.append(Value(cast(Scope, scope), key, int(version), json))
    return values


async def read_active(
    bus: Bus, prefix: Sequence[str], after: SessionKey | None, limit: int
) -> list[SessionKey]:
    """The next sessions with a head in Redis whose ids start with `prefix`, in order."""
    count, ids = bus.partitions, []
    for partition in [partition_of(count, *prefix)] if len(prefix) == 2 else range(count):
        names = partition_keys(partition)
        start = names.head(*prefix, "").encode()
        low = b"[" + start
        if after and (resume := names.head(after.app, after.user, after.session).encode()) > start:
            low = b"(" + resume
        found = await bus.server.command(
            "ZRANGEBYLEX", names.active, low, b"(" + start + b"\xff", "LIMIT", 0, limit
        )
        skip = len(names.head())
        ids += [name[skip:] for name in found]
    return [SessionKey(*each.decode().split(SEPARATOR)) for each in sorted(ids)[:limit]]


async def read_pending(bus: Bus, key: SessionKey, span: Span, limit: int) -> list[bytes]:
    """A page of the span's records that history did not have a moment ago."""
    names = partition_keys(span.partition)
    return await bus.run(
        "read_pending",
        [names.meta, names.log, bus.keys(key).head],
        *(span.epoch, span.incarnation, span.first_seq, span.after, span.upto),
        *(limit, PAGE_BYTES),
    )


async def read_chunks(bus: Bus, key: SessionKey, first: str) -> AsyncIterator[RawRecord]:
    """The session's chunks that Redis still has, from the one with the id `first` if given."""
    start, count = first or "-", 4
    while True:
        page = await bus.server.command("XRANGE", bus.keys(key).chunks, start, "+", "COUNT", count)
        for chunk_id, (_, line) in page:
            yield RawRecord(b'{"chunk":"%b",%b' % (chunk_id, line[1:]))
        if len(page) < count:
            return
        start = b"(" + page[-1][0]
        # COUNT knows nothing of sizes, so the largest chunk of this page sets the next one's.
        largest = max(len(line) for _, (_, line) in page)
        count = max(1, min(_CHUNKS_A_PAGE, PAGE_BYTES // largest))


async def read_unclosed(bus: Bus, key: SessionKey) -> dict[str, list[Event]]:
    """By id, the content of the adk-rust chunks that no event has closed yet."""
    unclosed: dict[str, list[Event]] = {}
    for item in await bus.server.command("LRANGE", bus.keys(key).unclosed, 0, -1):
        event_id, _, piece = item.partition(b"\n")
        unclosed.setdefault(msgspec.json.decode(event_id), []).append(_decode_event(piece))
    return unclosed
