"""A recorded session, checked in full and set aside before any of it is written."""

from collections import OrderedDict
from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from ...schema import Event, LimitExceeded, Timestamp, earlier_parts
from ...schema.codec import MAX_EVENT_BYTES, encode, stored_decoder
from ...schema.draft import REPEAT_WINDOW, Draft, draft_creation, draft_event
from ...schema.state import apply_writes, scope_of

BATCH_EVENTS = 1000
BATCH_BYTES = 4 * 1024 * 1024

_BYTES_IN_MEMORY = 1024 * 1024


class Entry(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """An event that is ready to append, and which of its fields its source had."""

    draft: Draft
    had_id: bool
    had_timestamp: bool
    is_unique: bool
    """Whether it is sure to differ from every event before it."""

    @property
    def event(self) -> Event:
        assert self.draft.event
        return self.draft.event


_decode_entry = stored_decoder(Entry).decode


def _read_entry(line: bytes) -> Entry:
    entry = _decode_entry(line)
    return replace(entry, draft=replace(entry.draft, writes=list(entry.event.actions.writes())))


class Recording:
    """One session's events and state. Whatever the log would refuse raises `InvalidInput` here.

    A long one waits in a temporary file, so its source is read once and memory stays flat.
    """

    def __init__(self) -> None:
        self.events = 0
        self.chunks = 0
        self.repeats = 0
        self._first_state: dict[str, Any] | None = None
        self._final_state: dict[str, Any] | None = None
        self._is_current = False
        self._deltas: dict[str, Any] = {}
        self._recent: OrderedDict[str, None] = OrderedDict()
        self._latest: Timestamp | None = None
        self._unclosed: dict[str, list[Event]] = {}
        self._spool = SpooledTemporaryFile(_BYTES_IN_MEMORY)  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def starts_with(self, state: dict[str, Any]) -> None:
        """Give the state that the session was created with."""
        self._first_state = draft_creation(state).state

    def ends_with(self, state: dict[str, Any], *, is_current: bool = False) -> None:
        """Give the state that the session had after its last event.

        An export's may be out of date. If it `is_current`, the session keys that it lacks are gone.
        """
        self._is_current = is_current
        self._final_state = draft_creation(state).state

    def add(self, event: Event) -> None:
        """Take the next event or chunk."""
        draft = draft_event(event)
        checked = draft.event
        assert checked
        if event.partial:
            self._add_chunk(checked)
            return
        if event.dialect == "adk-rust" and (chunks := self._unclosed.pop(event.id, None)):
            draft = replace(draft, earlier=earlier_parts(chunks, checked))
            if len(encode((draft.event, draft.earlier))) > MAX_EVENT_BYTES:
                raise LimitExceeded("With the text of its chunks the event is over 32 MiB.")
        if self._is_repeat(draft):
            self.repeats += 1
            return
        self.events += 1
        apply_writes(self._deltas, {}, draft.writes)
        had_id, had_timestamp = bool(event.id), event.timestamp is not None
        if is_latest := self._latest is None or draft.timestamp > self._latest:
            self._latest = draft.timestamp
        # A removal has no JSON, so the writes are worked out again on the way back.
        draft = replace(draft, writes=())
        entry = Entry(draft, had_id, had_timestamp, not had_id or (had_timestamp and is_latest))
        self._spool.write(encode(entry) + b"\n")

    @property
    def first_state(self) -> dict[str, Any]:
        """As given, or else those keys of the final state that no event sets."""
        if self._first_state is not None:
            return self._first_state
        return {key: value for key, value in self.final_state.items() if key not in self._deltas}

    @property
    def final_state(self) -> dict[str, Any]:
        """As given, or else the fold."""
        if self._final_state is not None:
            return self._final_state
        return (self._first_state or {}) | self._deltas

    @property
    def unlisted_keys(self) -> list[str]:
        """The keys that events set and the final state lacks."""
        return sorted(self._deltas.keys() - self.final_state.keys())

    @property
    def removed_keys(self) -> list[str]:
        """Those of `unlisted_keys` that the session must not end with."""
        return [k for k in self.unlisted_keys if self._is_current and scope_of(k) == "session"]

    def batches(self) -> Iterator[list[Entry]]:
        """The events from the first on, as many at a time as make a good append."""
        self._spool.seek(0)
        batch, size = [], 0
        for line in self._spool:
            if len(batch) == BATCH_EVENTS or size > BATCH_BYTES:
                yield batch
                batch, size = [], 0
            batch.append(_read_entry(line))
            size += len(line)
        yield batch

    def _add_chunk(self, chunk: Event) -> None:
        # Chunks are never sent: a run that is killed or repeated would stream their text twice.
        self.chunks += 1
        if chunk.dialect == "adk-rust" and chunk.tool_progress_stream() is None:
            self._unclosed.setdefault(chunk.id, []).append(Event(content=chunk.content))

    def _is_repeat(self, draft: Draft) -> bool:
        """The log's rule. An event without an id has a new one by now, so it repeats none."""
        if draft.fingerprint in self._recent:
            return True
        self._recent[draft.fingerprint] = None
        if len(self._recent) > REPEAT_WINDOW:
            self._recent.popitem(last=False)
        return False
