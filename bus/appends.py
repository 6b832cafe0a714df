"""Appends as `append.lua` takes them, and its answers."""

import os
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

import msgspec

from ..schema import Event, LimitExceeded
from ..schema.codec import encode
from ..schema.draft import MAX_APPEND_BYTES, Draft, fingerprint
from ..schema.head import Head
from .bus import Bus
from .keys import RUN_LEASE_MS, RunKeys, SessionKeys, partition_keys, partition_of, run_name
from .reads import format_head

_APP_CLOCK_BITS = 40
_REPLY_MARGIN_SECONDS = 120
_PLAIN_KINDS = ("event", "chunk", "created")


class Guard(msgspec.Struct, array_like=True, kw_only=True, gc=False):
    """What must still be true for an append to be written. Unset fields are not checked."""

    seq: int | None = None
    incarnation: int | None = None
    position: int | None = None
    """With `epoch`: the session's last record."""
    epoch: int | None = None
    overlays: tuple[str, ...] = ()
    """State that nobody has written after the partition's position `since` of `since_epoch`."""
    since: int | None = None
    since_epoch: int | None = None
    running: tuple[str, ...] = ()
    """An index of running runs, and a run in it. Only such a guard holds for chunks too."""
    insists: bool = False
    """If the guard fails, hold the session for a moment against writers that do not insist."""


@lru_cache(maxsize=4096)
def while_running(keys: SessionKeys, incarnation: int, run_id: str) -> Guard:
    index = partition_keys(keys.partition).runs.running
    return Guard(incarnation=incarnation, running=(index, run_name(keys.key, run_id)))


class _More(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """What only some items have."""

    writes: list[str]
    """Overlay, field and JSON of each write."""
    app_version: str | None = None
    unclosed_id: str | None = None
    unclosed_piece: str | None = None
    dispatch: tuple[RunKeys, str, str | None, int, bool, bool] | None = None
    """The index; the session's name and the run's; its lease, or 0; must stop; next can start."""


class _Options(msgspec.Struct, array_like=True, gc=False):
    """What only some appends have."""

    side: tuple[str, str, str, str] | None = None
    """The session's overlay, chunks, unclosed chunks and runs, if the items need them."""
    batch: str | None = None
    guard: Guard | None = None
    seed: tuple[int, list[str]] | None = None


class Placed(msgspec.Struct, array_like=True, gc=False):
    """Where one draft went. A repeat has the seq of the first record, and position 0."""

    seq: int
    position: int
    epoch: int
    chunk: str


class Outcome(msgspec.Struct, array_like=True, gc=False):
    """What became of an append, and the session's head after it.

    `cold` asks for a seed, and `held` for a moment's wait; `moved` is a guard that failed;
    `repeated` was appended before as a whole, and places only its last record. If every draft
    became a new record, none is placed: they lead up to the head.
    """

    status: Literal["ok", "repeated", "cold", "held", "missing", "exists", "moved"]
    incarnation: int
    seq: int
    position: int
    epoch: int
    placed: tuple[Placed, ...] = ()


class Flushed(NamedTuple):
    replication_id: str
    appended_us: int
    outcomes: Iterable[tuple[int, Outcome]]
    """Each append's index in the flush, with its outcome."""


class Append:
    """Drafts of one session, encoded for the bus, to be written together or not at all."""

    __slots__ = ("app_writes", "bodies", "declared", "insists", "keys", "request", "size")

    def __init__(self, keys: SessionKeys, drafts: Sequence[Draft], guard: Guard | None) -> None:
        self.keys = keys
        self.insists = guard is not None and guard.insists
        self.declared: tuple[str, ...] = guard.overlays + guard.running[:1] if guard else ()
        """The keys that the request names, beside the head."""
        self.app_writes: dict[int, _More] = {}
        """The drafts that write `app:` keys, by their index."""
        self.request: list[Any] = [len(drafts), 0, False]
        self.bodies: list[bytes] = []
        self.size = 0
        side = batch = None
        for draft in drafts:
            is_rust = draft.event is not None and draft.event.dialect == "adk-rust"
            is_plain = draft.kind in _PLAIN_KINDS and not (draft.writes or is_rust)
            more = False if is_plain else self._more(draft, is_rust)
            self.bodies.append(body := draft.body(keys.key))
            self.request += (draft.kind, draft.fingerprints, draft.timestamp.text, len(body), more)
            self.size += len(body)
            if self.size > MAX_APPEND_BYTES:
                raise LimitExceeded("One append holds at most 64 MiB. Split it.")
            if not side and (is_rust or draft.kind != "event"):
                side = (keys.session_overlay, keys.chunks, keys.unclosed, keys.runs_overlay)
                self.declared += side
        self.request[1] = self.size
        # Rival steps of a run can hold equal events, so only their guards may tell them apart.
        if len(drafts) > 1 and all(draft.kind != "run" for draft in drafts):
            batch = fingerprint([draft.fingerprint for draft in drafts])
        if side or batch or guard:
            self.request[2] = _Options(side, batch, guard)

    def app_version(self, index: int) -> int:
        """The version that a draft's `app:` keys were given, or 0."""
        return int(self.app_writes[index].app_version or 0) if index in self.app_writes else 0

    def seed(self, since: int, head: Head, fingerprints: Sequence[tuple[int, str]]) -> None:
        """Send along what history knew of the session when it had reached position `since`."""
        floor = min((seq for seq, _ in fingerprints), default=0)
        fields = ["last", format_head(head), "floor", str(floor)]
        for seq, joined in fingerprints:
            fields += (str(seq), joined)
            for each in joined.split():
                fields += (each, str(seq))
        self.request[2] = options = self.request[2] or _Options()
        options.seed = (since, fields)

    def _more(self, draft: Draft, is_rust: bool) -> _More:
        more = _More([])
        for scope, name, value in draft.writes:
            overlay = self.keys.overlay(scope)
            more.writes += (overlay, f"{scope}:{name}", encode(value).decode())
            if overlay not in self.declared:
                self.declared += (overlay,)
            if scope == "app":
                self.app_writes[len(self.bodies)] = more
        if is_rust and (event := draft.event) and not event.tool_progress_stream():
            more.unclosed_id = f"{encode(event.id).decode()}\n"
            if event.partial:
                more.unclosed_piece = encode(Event(content=event.content, partial=True)).decode()
        if draft.kind in ("run", "deleted"):
            index, run = partition_keys(self.keys.partition).runs, draft.run
            self.declared += index
            more.dispatch = (
                index,
                run_name(self.keys.key),
                run and run_name(self.keys.key, run.id),
                RUN_LEASE_MS if run and run.status == "running" else 0,
                bool(run and run.stop),
                draft.can_start,
            )
        return more


def _tie_chunks_to_events(appends: Sequence[Append]) -> None:
    """Make each lone chunk a repeat if the next event of its session in the flush is one.

    A failover can lose a flush with its reply after history took the event and viewers the chunk.
    """
    next_event: dict[str, str] = {}
    for append in reversed(appends):
        items, _, options, kind, fingerprints = append.request[:5]
        if kind == "chunk" and items == 1:
            # A tie from an earlier flush must go: that event may have passed while this was held.
            known_by = next_event.get(append.keys.head)
            options.batch = known_by.partition(" ")[0] if known_by else None
        elif known_by := fingerprints or (options and options.batch):
            next_event[append.keys.head] = known_by


_decode_reply = msgspec.msgpack.Decoder(tuple[str, int, list[Outcome]]).decode


class Writer:
    """Sends flushes to some partitions, one at a time. Sending one again changes nothing."""

    def __init__(self, bus: Bus, partitions: Sequence[int], timeout: float) -> None:
        """`timeout` is for how many seconds a flush may be sent again."""
        self._bus = bus
        self._reply_key = f"{partition_keys(partitions[0]).prefix}reply:{os.urandom(8).hex()}"
        self._reply_seconds = int(timeout) + _REPLY_MARGIN_SECONDS
        self._serial = 0

    async def assign_app_versions(self, appends: Sequence[Append]) -> None:
        """Number the writes of `app:` keys, which cross partitions, from each app's counter."""
        by_app: dict[str, list[_More]] = {}
        for append in appends:
            for item in append.app_writes.values():
                if item.app_version is None:
                    by_app.setdefault(append.keys.key.app, []).append(item)
        for app, items in by_app.items():
            home = partition_keys(partition_of(self._bus.partitions, app))
            epoch, last = await self._bus.run("reserve_versions", [home.meta], len(items))
            for number, item in enumerate(items, last - len(items) + 1):
                item.app_version = str((epoch << _APP_CLOCK_BITS) + number)

    async def send(self, appends: Sequence[Append], *, again: bool = False) -> Flushed:
        """Write a flush. Pass `again` when it is the last one, whose reply never came."""
        self._serial += not again
        _tie_chunks_to_events(appends)
        groups: dict[int, list[int]] = {}
        for index, append in enumerate(appends):
            groups.setdefault(append.keys.partition, []).append(index)
        keys, heads, named, request, bodies = [self._reply_key], [], [], [], []
        for partition, indexes in groups.items():
            keys += partition_keys(partition)[:4]
            request.append(len(indexes))
            lines = []
            for index in indexes:
                append = appends[index]
                heads.append(append.keys.head)
                named += append.declared
                request += append.request
                lines += append.bodies
            bodies.append(b"".join(lines))
        args = (self._serial, self._reply_seconds, msgspec.msgpack.encode(request), *bodies)
        reply = await self._bus.run("append", [*keys, *heads, *set(named)], *args)
        replication_id, appended_us, outcomes = _decode_reply(reply)
        order = (index for indexes in groups.values() for index in indexes)
        return Flushed(replication_id, appended_us, zip(order, outcomes, strict=True))
