"""Ways to look at a session. Each is a pure function of its events, in log order."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from .calls import CallTracker, Exchange
from .content import Part
from .errors import InvalidInput
from .event import Event
from .timestamp import Timestamp


def conversation(
    events: Sequence[Event],
    *,
    branch: str | None = None,
    last: int | None = None,
    for_summary: bool = False,
) -> list[Event]:
    """The events with content that a model on `branch` should be given.

    Rewound events are left out, and summaries stand for what they compact. `last` keeps that
    many events, and any earlier ones that complete their exchanges of calls and results.
    A result whose call is not among `events` is left out.
    """
    if last is not None and (type(last) is not int or last < 0):
        raise InvalidInput(f"last must be a whole number from 0, not {last!r:.60}.")
    visible = [
        event
        for event in active_events(events)
        if not event.partial
        and _is_visible(event.branch, branch)
        and not (for_summary and event.actions.skip_summarization)
    ]
    timeline, compacted = _with_summaries(visible)
    timeline, partners = _paired(timeline)
    shown = [i for i, event in enumerate(timeline) if event.parts and i not in compacted]
    if last is not None:
        shown = shown[max(len(shown) - last, 0) :]
    kept = set(shown)
    while shown:
        missing = partners[shown.pop()] - kept
        kept |= missing
        shown += missing
    return [event for i, event in enumerate(timeline) if i in kept]


def active_events(events: Sequence[Event]) -> list[Event]:
    """The events that no rewind hides.

    A rewind hides itself and all from the first event of the invocation that it names. If that
    invocation is not among `events`, they are a tail and it began before them.
    """
    first: dict[str, int] = {}
    for index, event in enumerate(events):
        first.setdefault(event.invocation_id, index)
    active: list[Event] = []
    hidden_from = len(events)
    for index in reversed(range(len(events))):
        if index >= hidden_from:
            continue
        if invocation_id := events[index].actions.rewind_before_invocation_id:
            hidden_from = first.get(invocation_id, 0)
        else:
            active.append(events[index])
    return active[::-1]


def artifact_versions(events: Iterable[Event]) -> dict[str, list[int]]:
    """Each artifact's versions, in the order that they were first recorded."""
    versions: dict[str, dict[int, None]] = defaultdict(dict)
    for event in events:
        if not event.partial:
            for name, version in event.actions.artifact_delta.items():
                versions[name][version] = None
    return {name: list(seen) for name, seen in versions.items()}


def open_calls(events: Sequence[Event]) -> list[Exchange]:
    """The calls that have no final result and are not rewound, oldest first."""
    tracker = CallTracker()
    for event in active_events(events):
        tracker.add(event)
    return tracker.open_calls()


def earlier_parts(chunks: Iterable[Event], closing: Event) -> tuple[Part, ...]:
    """The thinking and text that `chunks` streamed and the event closing them does not repeat."""
    parts = [
        part for chunk in chunks if chunk.tool_progress_stream() is None for part in chunk.parts
    ]
    earlier: list[Part] = []
    thinking = _thinking(parts)
    if not _thinking(closing.parts).startswith(thinking):
        signatures = [p.signature for p in parts if p.thinking is not None and p.signature]
        earlier.append(Part(thinking=thinking, signature=signatures[-1] if signatures else None))
    text = "".join(part.text or "" for part in parts)
    if not closing.text.startswith(text):
        earlier.append(Part(text=text))
    return tuple(earlier)


def _thinking(parts: Iterable[Part]) -> str:
    return "".join(part.thinking or "" for part in parts)


def _is_visible(origin: str, branch: str | None) -> bool:
    return not origin or not branch or f"{branch}.".startswith(f"{origin}.")


class _Summary(NamedTuple):
    start: Timestamp
    end: Timestamp
    place: int
    event: Event


def _summaries(events: list[Event]) -> list[_Summary]:
    """The compactions that no other contains. Their starts ascend, and so do their ends."""
    found = [
        _Summary(c.start_timestamp, c.end_timestamp, place, event.with_content(c.compacted_content))
        for place, event in enumerate(events)
        if (c := event.actions.compaction)
    ]
    found.sort(key=lambda summary: (summary.end, summary.place), reverse=True)
    found.sort(key=lambda summary: summary.start)
    widest: list[_Summary] = []
    for summary in found:
        if not widest or summary.end > widest[-1].end:
            widest.append(summary)
    return widest


def _with_summaries(events: list[Event]) -> tuple[list[Event], set[int]]:
    """The events with each summary ahead of what it stands for, and the places of the latter."""
    summaries = _summaries(events)
    if not summaries:
        return events, set()
    starts = [summary.start for summary in summaries]
    timeline: list[Event] = []
    compacted: set[int] = set()
    placed = 0
    for place, event in enumerate(events):
        time = event.timestamp
        begun = bisect_right(starts, time) if time else 0
        if begun > placed:
            timeline += [summary.event for summary in summaries[placed:begun]]
            placed = begun
        if event.actions.compaction:
            continue
        # A summary cannot stand for an event appended after it, whatever the clocks say.
        if time and begun and time <= (cover := summaries[begun - 1]).end and place < cover.place:
            compacted.add(len(timeline))
        timeline.append(event)
    return timeline + [summary.event for summary in summaries[placed:]], compacted


def _paired(events: list[Event]) -> tuple[list[Event], dict[int, set[int]]]:
    """The events without results that lack a call, and for each place those it is paired with."""
    tracker = CallTracker()
    place_of: dict[int, int] = {}
    partners: dict[int, set[int]] = defaultdict(set)
    paired: list[Event] = []
    for place, event in enumerate(events):
        place_of[id(event)] = place
        exchanges = tracker.add(event)
        for exchange in filter(None, exchanges):
            call_place = place_of[id(exchange.event)]
            partners[place].add(call_place)
            partners[call_place].add(place)
        if None in exchanges and event.content:
            has_call = iter(exchanges)
            parts = tuple(p for p in event.parts if not p.function_response or next(has_call))
            event = event.with_content(replace(event.content, parts=parts))
        paired.append(event)
    return paired, partners
