"""What to append when a run stops short, so that the session makes sense to the next one."""

from collections.abc import Iterable
from itertools import groupby

from .calls import CallTracker
from .content import Content, Part, ToolResult
from .event import Event

UNKNOWN_OUTCOME = {
    "error": "outcome unknown: the run stopped before this call's result was recorded. "
    "The tool may or may not have taken effect."
}


def closes_answer(event: Event, chunk_id: str | None) -> bool:
    """Whether an event stands for the chunks that its speaker has streamed."""
    # Not every producer gives an answer the id of its chunks.
    return event.id == chunk_id or bool(event.parts and not event.tool_results())


class LooseEnds:
    """Takes a run's events and chunks in order, and keeps only what they leave unfinished."""

    def __init__(self) -> None:
        self._calls = CallTracker()
        self._answers: dict[tuple[str, str], list[Event]] = {}

    def add(self, event: Event) -> None:
        speaker = (event.author, event.branch)
        if not event.partial:
            self._calls.add(event)
            chunks = self._answers.get(speaker)
            if chunks and closes_answer(event, chunks[-1].id):
                del self._answers[speaker]
        elif event.tool_progress_stream() is None:
            self._answers.setdefault(speaker, []).append(event)

    def closing_events(self) -> list[Event]:
        """A result for each call in flight, then the text of each answer that was cut off.

        Long-running calls stay open: their results never depended on the run.
        """
        in_flight = [each for each in self._calls.open_calls() if not each.long_running]
        events = []
        for _, group in groupby(in_flight, key=lambda exchange: id(exchange.event)):
            exchanges = list(group)
            results = [
                ToolResult(name=each.call.name, call_id=each.call.call_id, response=UNKNOWN_OUTCOME)
                for each in exchanges
            ]
            parts = [Part(function_response=result) for result in results]
            events.append(_reply_to(exchanges[0].event, "user", parts))
        for chunks in self._answers.values():
            said = [part for chunk in chunks for part in chunk.parts]
            thinking = "".join(part.thinking or "" for part in said)
            text = "".join(part.text or "" for part in said)
            parts = [Part(thinking=thinking)] * bool(thinking) + [Part(text=text)] * bool(text)
            if parts:
                kept = _reply_to(chunks[-1], "model", parts)
                events.append(kept.replace(id=chunks[-1].id, interrupted=True))
        return events


def _reply_to(event: Event, role: str, parts: Iterable[Part]) -> Event:
    content = Content(role=role, parts=tuple(parts))
    # google-adk shows an agent only the events of its own node and scope.
    placing = {
        name: value
        for name, value in (event.extra or {}).items()
        if event.dialect == "adk" and name in ("nodeInfo", "isolationScope")
    }
    return Event.new(
        event.invocation_id,
        author=event.author,
        branch=event.branch,
        content=content,
        dialect="adk" if placing else None,
        extra=placing or None,
    )
