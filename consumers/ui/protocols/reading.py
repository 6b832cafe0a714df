"""The one reading of a session's records that both protocols share. No I/O."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from typing import Any

from ....schema import CallTracker, Event, Exchange, Part, Record, ToolCall
from .speaking import Answer
from .updates import ApprovalAsked, Asked, Attached, Called, Decided, Notice, Returned, Update

FIRST_ANSWER_ID = "answer-0"
"""Names what the agents do before the user has said anything."""

# google-adk asks for approval with a call of this name, whose result is the decision.
_APPROVAL_TOOL = "adk_request_confirmation"
_UNKNOWN_MEDIA = "application/octet-stream"
_OTHER_PARTS = (
    "executable_code",
    "code_execution_result",
    "resource",
    "server_tool_call",
    "server_tool_response",
)


def is_question(event: Event) -> bool:
    """Whether the user says something, beyond giving results."""
    return event.author == "user" and len(event.tool_results()) < len(event.parts)


def answer_id(question: Record) -> str:
    return f"answer-{question.position}" if question.event else FIRST_ANSWER_ID


def decision(approved: bool, payload: Any = None) -> dict[str, Any]:
    """The result that answers an `ApprovalAsked`."""
    return {"confirmed": approved} | ({} if payload is None else {"payload": payload})


def attachment(part: Part) -> Attached | None:
    if inline := part.inline_data:
        media_type = inline.mime_type or _UNKNOWN_MEDIA
        data = b64encode(inline.data or b"").decode()
        return Attached(media_type, f"data:{media_type};base64,{data}")
    if (file := part.file_data) and file.file_uri:
        return Attached(file.mime_type or _UNKNOWN_MEDIA, file.file_uri)
    return None


def read_all(records: Iterable[Record]) -> Iterator[Update]:
    reading = Reading()
    for record in records:
        yield from reading.read(record)


class Reading:
    """Takes a session's events and chunks in order. It starts after the events in `before`."""

    def __init__(self, before: Iterable[Record] = ()) -> None:
        self._answers: dict[tuple[str, str], Answer] = {}
        self._tracker = CallTracker()
        self._calls: dict[int, tuple[ToolCall, Called | ApprovalAsked]] = {}
        """By the identity of the call, which is held so that no other takes it."""
        self._latest: dict[str | None, str] = {}
        """By the agent's own id of a call, the id that its latest use was given."""
        for record in before:
            if record.event and (record.event.tool_calls() or record.event.tool_results()):
                list(self.read(record))

    def read(self, record: Record) -> Iterable[Update]:
        event = record.whole_event()
        if event is None:
            return ()
        if not event.partial:
            return self._read_event(record, event)
        if (stream := event.tool_progress_stream()) is not None:
            return self._progress(self._tracker.progress_of(event), stream, event.text)
        if event.author == "user":
            return ()
        speaker = (event.author, event.branch)
        if speaker not in self._answers:
            self._answers[speaker] = Answer(record, event.author)
        return self._answers[speaker].add_chunk(event)

    def end_speech(self) -> Iterator[Update]:
        """End the answers that no event has closed."""
        while self._answers:
            yield from self._answers.popitem()[1].pause()

    def waiting(self) -> dict[str, ToolCall]:
        """By their ids here, the calls and approvals that the front end may still answer."""
        opened = (self._calls[id(each.call)] for each in self._tracker.open_calls())
        return {
            told.id: call for call, told in opened if isinstance(told, ApprovalAsked) or told.waits
        }

    def answered(self) -> set[str]:
        """The ids of all other calls."""
        return {told.id for _, told in self._calls.values()} - self.waiting().keys()

    def open_approvals(self) -> tuple[ApprovalAsked, ...]:
        opened = map(self._told, self._tracker.open_calls())
        return tuple(each for each in opened if isinstance(each, ApprovalAsked))

    def _read_event(self, record: Record, event: Event) -> Iterator[Update]:
        exchanges = self._tracker.add(event)
        answer = Answer(record, event.author)
        if event.author != "user":
            speaker = (event.author, event.branch)
            if speaker in self._answers and self._answers[speaker].is_closed_by(event):
                answer = self._answers.pop(speaker)
            yield from answer.close(event)
            yield from _other_parts(event)
        for index, call in enumerate(event.tool_calls()):
            # Agents reuse ids or give none, and a resent result must never fit a later call.
            call_id = f"{call.call_id or call.name}.{record.position}.{index}"
            told = self._approval(call_id, call) or Called(
                id=call_id,
                name=call.name,
                args={} if call.args is None else call.args,
                author=event.author,
                message_id=answer.text_id,
                waits=(call.call_id or call.name) in event.long_running_tool_ids,
            )
            self._calls[id(call)], self._latest[call.call_id] = (call, told), call_id
            yield told
        for result, exchange in zip(event.tool_results(), exchanges, strict=True):
            if exchange:
                yield from self._result(exchange, result.response, event)
        if is_question(event):
            yield Asked(event, answer_id(record))
        yield from _notices(event)

    def _approval(self, approval_id: str, call: ToolCall) -> ApprovalAsked | None:
        match call.name == _APPROVAL_TOOL and call.args:
            case {"originalFunctionCall": {"id": str(about)}, "toolConfirmation": dict(asked)}:
                if call_id := self._latest.get(about):
                    return ApprovalAsked(approval_id, call_id, str(asked.get("hint") or ""))
        return None

    def _result(self, exchange: Exchange, response: Any, event: Event) -> Iterator[Update]:
        told = self._told(exchange)
        if isinstance(told, ApprovalAsked):
            yield Decided(told, isinstance(response, dict) and response.get("confirmed") is True)
        elif exchange.closed:
            yield Returned(told.id, response, by_user=event.author == "user")
        else:
            # Given as a result, it would come back with the next request as the user's answer.
            yield Notice("tool-status", {"toolCallId": told.id, "status": response})

    def _progress(self, exchange: Exchange | None, stream: str, text: str) -> Iterator[Update]:
        if exchange:
            value = {"toolCallId": self._told(exchange).id, "stream": stream, "text": text}
            yield Notice("tool-progress", value)

    def _told(self, exchange: Exchange) -> Called | ApprovalAsked:
        return self._calls[id(exchange.call)][1]


def _other_parts(event: Event) -> Iterator[Update]:
    for part in event.parts:
        if attached := attachment(part):
            yield attached
        elif part.kind in _OTHER_PARTS:
            yield Notice("part", part)


def _notices(event: Event) -> Iterator[Notice]:
    actions, author = event.actions, {"author": event.author}
    if actions.artifact_delta:
        yield Notice("artifacts", author | {"versions": actions.artifact_delta})
    if actions.transfer_to_agent:
        yield Notice("transfer", author | {"to": actions.transfer_to_agent})
    if actions.escalate:
        yield Notice("escalation", author)
    if event.error_code or event.error_message:
        yield Notice("error", author | {"code": event.error_code, "message": event.error_message})
