"""Drafts: records before the log has numbered them. Everything that can be refused, is, here."""

from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from .codec import Normalizer, encode_lines, encode_sorted
from .content import Content, Part
from .dialects.unknown import drop_unknown_temp_keys
from .errors import InvalidInput, LimitExceeded
from .event import Event, EventActions, new_id
from .key import SessionKey, check_id
from .record import ForkPoint, Kind
from .run import Run
from .state import Write, check_state_key, is_temp, without_temp, writes_of
from .timestamp import Timestamp
from .tracing import Trace, current_trace

REPEAT_WINDOW = 1000
"""An event equal to one of a session's last so many is a repeat."""

MAX_APPEND_EVENTS = 10_000
MAX_APPEND_BYTES = 64 * 1024 * 1024

_NO_ACTIONS = EventActions()

_normalize_event = Normalizer(Event, "event")
_normalize_run = Normalizer(Run, "run")
_normalize_state = Normalizer(dict[str, Any], "state")


class Draft(msgspec.Struct, frozen=True, gc=False):
    kind: Kind
    timestamp: Timestamp
    fingerprints: str = ""
    """Between spaces. A repeat is looked up by the first, and all are remembered."""
    writes: Sequence[Write] = ()
    event: Event | None = None
    state: dict[str, Any] | None = None
    earlier: tuple[Part, ...] = ()
    run: Run | None = None
    can_start: bool = False
    """With `run`: whether the session then has a queued run and none running."""
    forked_from: ForkPoint | None = None
    trace: Trace | None = None
    """It is in no fingerprint: a retry from another span is still a repeat."""

    @property
    def fingerprint(self) -> str:
        return self.fingerprints.partition(" ")[0]

    def body(self, key: SessionKey) -> bytes:
        """The record as a line of JSON, less the numbers that Redis gives it."""
        payloads = (self.event, self.earlier, self.state, self.run, self.forked_from, self.trace)
        return encode_lines((_Body(self.kind, key, self.fingerprints, *payloads),))


class _Body(msgspec.Struct, omit_defaults=True, gc=False):
    kind: Kind
    key: SessionKey
    fingerprints: str
    event: Event | None = None
    earlier: tuple[Part, ...] = ()
    state: dict[str, Any] | None = None
    run: Run | None = None
    forked_from: ForkPoint | None = None
    trace: Trace | None = None


def draft_creation(state: dict[str, Any]) -> Draft:
    if not isinstance(state, dict):
        raise InvalidInput(f"The state must be a dict, not {type(state).__name__}.")
    state = _normalize_state(without_temp(state))
    # A random fingerprint tells the resend of this creation from a second one.
    writes = _checked(writes_of(state, {}))
    unique = fingerprint(new_id())
    return Draft("created", Timestamp.now(), unique, writes, state=state, trace=current_trace())


def draft_deletion() -> Draft:
    return Draft("deleted", Timestamp.now(), trace=current_trace())


def user_event(message: str | Content | Event, invocation_id: str) -> Event:
    """What a user says, as the event that opens an invocation."""
    if isinstance(message, str):
        return Event.message("user", message, invocation_id=invocation_id)
    if isinstance(message, Content):
        content = replace(message, role=message.role or "user")
        return Event.new(invocation_id, author="user", content=content)
    if not isinstance(message, Event) or message.partial:
        raise InvalidInput("The message must be text, a Content, or an Event that is no chunk.")
    return replace(message, author=message.author or "user", invocation_id=invocation_id)


def queued_run(message: str | Content | Event, run_id: str | None) -> Run:
    if run_id is not None:
        check_id("run", run_id)
    invocation_id = f"e-{new_id()}"
    event = draft_event(user_event(message, invocation_id)).event
    return Run(
        id=run_id or new_id(),
        status="queued",
        invocation_id=invocation_id,
        message=event,
        trace=current_trace(),
    )


def draft_runs(runs: Sequence[Run], *, can_start: bool) -> list[Draft]:
    now, trace = Timestamp.now(), current_trace()
    return [
        Draft("run", now, writes=[("run", run.id, run)], run=run, can_start=can_start, trace=trace)
        for run in map(_normalize_run, runs)
    ]


def draft_events(events: Iterable[Event]) -> list[Draft]:
    """The drafts of one append. If there are several, a refusal says which event it is about."""
    if not isinstance(events, Iterable):
        raise InvalidInput(f"Expected a list of events, not {type(events).__name__}.")
    given, drafts = list(islice(events, MAX_APPEND_EVENTS + 1)), []
    if len(given) > MAX_APPEND_EVENTS:
        raise LimitExceeded(f"One append holds at most {MAX_APPEND_EVENTS:,} events. Split it.")
    try:
        for event in given:
            drafts.append(draft_event(event))
    except InvalidInput as error:
        if len(given) > 1:
            error.args = (f"events[{len(drafts)}]: {error}",)
        raise
    return drafts


def draft_chunk(chunk: Event) -> Draft:
    draft = draft_event(chunk)
    if draft.kind != "chunk":
        raise InvalidInput("Only a chunk (an event with `partial` set) can be streamed.")
    return draft


def draft_event(given: Event) -> Draft:
    """Complete and check an event or a chunk, and take its `temp:` keys out."""
    if not isinstance(given, Event):
        raise InvalidInput(f"Expected an Event, not {type(given).__name__}.")
    event = _normalize_event(_without_temp_keys(given))
    if event.extra or event.actions.extra:
        drop_unknown_temp_keys(event)
    as_sent = ""
    timestamp = event.timestamp
    if timestamp is None:
        # A retry would be given another time, so the event is also known as it was sent.
        as_sent = f"{fingerprint(event)} " if event.id else ""
        timestamp = Timestamp.now()
    if not (event.id and event.timestamp):
        event = replace(event, id=event.id or new_id(), timestamp=timestamp)
    if event.partial:
        return Draft("chunk", timestamp, event=event)
    writes = () if event.actions == _NO_ACTIONS else _checked(event.actions.writes())
    return Draft(
        "event", timestamp, as_sent + fingerprint(event), writes, event, trace=current_trace()
    )


def fingerprint(value: object) -> str:
    """96 bits that equal values share, in whatever order their keys came."""
    return sha256(encode_sorted(value)).hexdigest()[:24]


def _without_temp_keys(event: Event) -> Event:
    # This comes before the other types are checked: a `temp:` value need not be JSON at all.
    actions = event.actions
    if not isinstance(actions, EventActions):
        raise InvalidInput(f"`actions` must be an EventActions, not {type(actions).__name__}.")
    delta = actions.state_delta
    if type(delta) is not dict and not isinstance(delta, Mapping):
        raise InvalidInput(f"`state_delta` must be a dict, not {type(delta).__name__}.")
    if delta and any(map(is_temp, delta)):
        return replace(event, actions=replace(actions, state_delta=without_temp(delta)))
    return event


def _checked(given: Iterable[Write]) -> Sequence[Write]:
    writes = list(given)
    for _, key, _ in writes:
        check_state_key(key)
    return writes
