"""Appends as `append.lua` takes them, and its answers."""

import os
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import msgspec

from ..schema import Event, LimitExceeded, SessionKey
from ..schema.codec import encode
from ..schema.draft import Draft, fingerprint
from ..schema.head import Head
from .bus import Bus
from .keys import SessionKeys, partition_keys, partition_of
from .reads import format_head

CHUNK_TTL_MS = 600_000
MAX_APPEND_EVENTS = 10_000
MAX_APPEND_BYTES = 64 * 1024 * 1024

_APP_CLOCK_BITS = 40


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


class _Item(msgspec.Struct, array_like=True, gc=False):
    kind: str
    fingerprints: tuple[str, ...]
    body: str
    timestamp: str
    writes: list[str]
    """Overlay, field and JSON of each write."""
    app_version: str | None = None
    unclosed_id: str | None = None
    unclosed_piece: str | None = None


class _Request(msgspec.Struct, array_like=True, gc=False):
    head: str
    name: str
    items: list[_Item]
    side: tuple[str, str, str] | None
    """The session's overlay, chunks and unclosed chunks, if the items need them."""
    batch: str | None
    guard: Guard | None
    seed: tuple[int, list[str]] | None = None


class Placed(msgspec.Struct, array_like=True, gc=False):
    """Where one draft went. A repeat has the seq of the first record, and position 0."""

    seq: int
    position: int
    epoch: int
    chunk: str
    app_version: str = "0"


class Outcome(msgspec.Struct, array_like=True, gc=False):
    """What became of an append, and the session's head after it.

    `cold` asks for a seed; `moved` is a guard that failed; `repeated` is a whole batch that was
    appended before, and places only its last record.
    """

    status: Literal["ok", "repeated", "cold", "missing", "exists", "moved"]
    incarnation: int
    seq: int
    position: int
    epoch: int
    placed: list[Placed]


class Flushed(NamedTuple):
    replication_id: str
    appended_us: int
    outcomes: Iterable[tuple[int, Outcome]]
    """Each append's index in the flush, with its outcome."""


class Append:
    """Drafts of one session, encoded for the bus, to be written together or not at all."""

    __slots__ = ("app", "app_items", "declared", "partition", "request", "size")

    def __init__(
        self, bus: Bus, key: SessionKey, drafts: Sequence[Draft], guard: Guard | None
    ) -> None:
        keys = bus.keys(key)
        self.app = key.app
        self.partition = keys.partition
        self.declared = [keys.head]
        self.app_items: list[_Item] = []
        self.size = 0
        items = [self._item(keys, draft) for draft in drafts]
        side = batch = None
        if any(item.kind != "event" or item.unclosed_id for item in items):
            side = (keys.session_overlay, keys.chunks, keys.unclosed)
            self.declared += side
        if len(drafts) > 1:
            batch = fingerprint([draft.fingerprints[:1] for draft in drafts])
        if guard:
            self.declared += guard.overlays
        self.request = _Request(keys.head, keys.json, items, side, batch, guard)

    def seed(self, since: int, head: Head, fingerprints: Sequence[tuple[int, str]]) -> None:
        """Send along what history knew of the session when it had reached position `since`."""
        floor = min((seq for seq, _ in fingerprints), default=0)
        fields = ["last", format_head(head), "floor", str(floor)]
        for seq, joined in fingerprints:
            fields += (str(seq), joined)
            for each in joined.split():
                fields += (each, str(seq))
        self.request.seed = (since, fields)

    def _item(self, keys: SessionKeys, draft: Draft) -> _Item:
        body = draft.body()
        self.size += len(body)
        if self.size > MAX_APPEND_BYTES:
            raise LimitExceeded("One append holds at most 64 MiB. Split it.")
        item = _Item(draft.kind, draft.fingerprints, body.decode(), draft.timestamp.text, [])
        for scope, name, value in draft.writes:
            overlay = keys.overlay(scope)
            item.writes += (overlay, f"{scope}:{name}", encode(value).decode())
            self.declared.append(overlay)
            if scope == "app" and not (self.app_items and self.app_items[-1] is item):
                self.app_items.append(item)
        event = draft.event
        if event and event.dialect == "adk-rust" and not event.tool_progress_stream():
            item.unclosed_id = f"{encode(event.id).decode()}\n"
            if event.partial:
                item.unclosed_piece = encode(Event(content=event.content, partial=True)).decode()
        return item


_decode_reply = msgspec.msgpack.Decoder(tuple[str, int, list[Outcome]]).decode


class Writer:
    """Sends flushes, one at a time. Sending the same flush again changes nothing."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._reply_key = f"{partition_keys(0).prefix}reply:{os.urandom(8).hex()}"
        self._serial = 0

    async def assign_app_versions(self, appends: Sequence[Append]) -> None:
        """Number the writes of `app:` keys, which cross partitions, from each app's counter."""
        by_app: dict[str, list[_Item]] = {}
        for append in appends:
            for item in append.app_items:
                if item.app_version is None:
                    by_app.setdefault(append.app, []).append(item)
        for app, items in by_app.items():
            home = partition_keys(partition_of(self._bus.partitions, app))
            epoch, last = await self._bus.run("reserve_versions", [home.meta], len(items))
            for number, item in enumerate(items, last - len(items) + 1):
                item.app_version = str((epoch << _APP_CLOCK_BITS) + number)

    async def send(self, appends: Sequence[Append], *, again: bool = False) -> Flushed:
        """Write a flush. Pass `again` when it is the last one, whose reply never came."""
        self._serial += not again
        groups: dict[int, list[int]] = {}
        for index, append in enumerate(appends):
            groups.setdefault(append.partition, []).append(index)
        keys = [self._reply_key]
        request = []
        for partition, indexes in groups.items():
            fixed = partition_keys(partition)[:4]
            keys += fixed
            request.append((fixed, [appends[index].request for index in indexes]))
        keys += {key for append in appends for key in append.declared}
        reply = await self._bus.run(
            "append", keys, self._serial, CHUNK_TTL_MS, msgspec.msgpack.encode(request)
        )
        life, appended_us, outcomes = _decode_reply(reply)
        order = (index for indexes in groups.values() for index in indexes)
        return Flushed(life.partition(" ")[2], appended_us, zip(order, outcomes, strict=True))
