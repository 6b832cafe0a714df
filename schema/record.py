"""Records: the changes that the log holds, and the cursors that point at them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Annotated, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from .codec import encode, stored_decoder
from .content import Content, Model, Part
from .errors import InvalidInput
from .event import Event
from .key import SessionKey
from .run import Run
from .state import Write, writes_of
from .timestamp import Timestamp
from .tracing import Trace

Kind = Literal["created", "event", "chunk", "run", "deleted", "reset", "erased"]

T = TypeVar("T")

# A damaged record fails as it is decoded, and not later in the database or the calendar.
_Count = Annotated[int, msgspec.Meta(ge=0, lt=2**48)]
_Version = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Microseconds = Annotated[int, msgspec.Meta(ge=0, lt=2**57)]

_ABSENT = Raw()
_CURSOR = re.compile(r"(\d{1,15})\.(\d{1,15})\.(\d{1,15})\.(\d{1,15})(?:\.(\d{1,19}-\d{1,19}))?")


class Cursor(NamedTuple):
    """A place in a session: just after one record, or after a chunk that followed it."""

    incarnation: int = 0
    seq: int = 0
    position: int = 0
    epoch: int = 0
    chunk: str = ""

    @classmethod
    def parse(cls, text: str) -> Cursor:
        match = _CURSOR.fullmatch(text) if isinstance(text, str) and text.isascii() else None
        if not match:
            raise InvalidInput(f"{text!r:.80} is not a cursor: pass one that a record carried.")
        incarnation, seq, position, epoch, chunk = match.groups("")
        return cls(int(incarnation), int(seq), int(position), int(epoch), chunk)

    def is_after(self, other: Cursor) -> bool:
        if self.position != other.position or not (self.chunk and other.chunk):
            return (self.position, self.chunk) > (other.position, other.chunk)
        return tuple(map(int, self.chunk.split("-"))) > tuple(map(int, other.chunk.split("-")))

    @property
    def text(self) -> str:
        record = f"{self.incarnation}.{self.seq}.{self.position}.{self.epoch}"
        return f"{record}.{self.chunk}" if self.chunk else record


class ForkPoint(msgspec.Struct, frozen=True, gc=False):
    """Where a fork came from: a session of the same user, and the last seq that was copied."""

    session: str
    seq: _Count


class _Placed(Model, frozen=True, kw_only=True):
    """Where a record stands. A chunk carries the numbers of the record before it."""

    kind: Kind
    key: SessionKey
    seq: _Count
    incarnation: _Count = 0
    """Tells apart sessions that had one id: the position at which this one was created."""
    position: _Count = 0
    """Counts the records of the session's partition."""
    epoch: _Count = 0
    """The life of Redis in which the position was given out."""
    chunk: str = ""
    """Orders the chunks that follow one record."""
    appended_us: _Microseconds = 0
    """When Redis took the record, in microseconds since 1970."""
    forked_from: ForkPoint | None = None
    """Set on what a fork copied: the creation, and each event up to that seq."""

    @property
    def id(self) -> str:
        """Names this record among all others. It is the same on every delivery and in a replay."""
        name = encode((self.key, self.cursor, self.appended_us))
        return blake2b(name, digest_size=16).hexdigest()

    @property
    def cursor(self) -> str:
        """Opaque text from which a viewer resumes."""
        return self.place.text

    @property
    def place(self) -> Cursor:
        return Cursor(self.incarnation, self.seq, self.position, self.epoch, self.chunk)


class Record(_Placed, frozen=True, kw_only=True):
    """One change to a session.

    `created` (seq 0) carries the first `state`; `event` (seq 1, 2, …) and `chunk` carry an
    `event`; `run` carries a `run`, and the seq of the event before it. Only viewers get a `reset`:
    it says to forget the session, which then follows again. Only consumers get an `erased`: it
    says to forget the user, and its key has no session.
    """

    event: Event | None = None
    earlier: tuple[Part, ...] = ()
    """What adk-rust streamed before closing with an event that holds only the last piece."""
    state: dict[str, Any] | None = None
    run: Run | None = None
    app_version: _Version = 0
    """Orders this record's `app:` keys among those of all partitions."""
    trace: Trace | None = None
    """The W3C trace context of the span in which it was appended."""

    @property
    def appended_at(self) -> Timestamp:
        return Timestamp.from_ns(self.appended_us * 1000)

    @property
    def timestamp(self) -> Timestamp:
        """The event's own time; without an event, the time of the append."""
        return (self.event and self.event.timestamp) or self.appended_at

    def writes(self) -> Sequence[Write]:
        """What this record sets. State is these writes, folded in order."""
        if self.kind == "event" and self.event:
            return self.event.actions.writes()
        return writes_of(self.state, {}) if self.state else ()

    def whole_event(self) -> Event | None:
        """The event with its earlier text put back: the one to show, or to give to a model."""
        if not (self.event and self.earlier):
            return self.event
        content = self.event.content or Content(role="model")
        return self.event.with_content(replace(content, parts=self.earlier + content.parts))


class StoredRecord(Record, frozen=True, kw_only=True):
    """A record with all that is stored of it."""

    fingerprints: str = ""
    """The digests by which a repeat of this record is known."""
    batch: str = ""
    """On the last record of a batch, the digest by which a repeat of the whole batch is known."""


class RecordHeader(_Placed, frozen=True, kw_only=True):
    """A record with its payloads left as JSON, to be passed on without decoding them."""

    event: Raw = _ABSENT
    earlier: Raw = _ABSENT
    state: Raw = _ABSENT
    run: Raw = _ABSENT


class _Frame(msgspec.Struct, omit_defaults=True, gc=False):
    kind: Kind
    key: SessionKey
    seq: int
    cursor: str
    event: Raw = _ABSENT
    earlier: Raw = _ABSENT
    state: Raw = _ABSENT
    run: Raw = _ABSENT
    forked_from: ForkPoint | None = None


decode_record = stored_decoder(Record).decode
decode_stored_record = stored_decoder(StoredRecord).decode
_decode_header = stored_decoder(RecordHeader).decode


class RawRecord:
    """A stored record on its way to viewers. However many there are, it is encoded once."""

    __slots__ = ("_frame", "_made", "data", "header", "place")

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.header = _decode_header(data)
        self.place = self.header.place
        self._frame = b""
        self._made: dict[object, Any] = {}

    def decode(self) -> Record:
        return decode_record(self.data)

    def once(self, make: Callable[[RawRecord], T]) -> T:
        """What `make` makes of this record, worked out for the first viewer that asks."""
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]

    @property
    def frame(self) -> bytes:
        """What programs are sent: one line of JSON with `kind`, `key`, `seq` and `cursor`."""
        if not self._frame:
            h = self.header
            payloads = (h.event, h.earlier, h.state, h.run)
            self._frame = encode(_Frame(h.kind, h.key, h.seq, h.cursor, *payloads, h.forked_from))
        return self._frame
