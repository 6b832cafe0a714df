"""Updates as AG-UI's events, and history as its messages."""

from collections.abc import Container, Iterable, Iterator
from itertools import accumulate
from typing import Any

from ....schema import Event, Record
from ....schema.codec import encode
from .reading import attachment, read_all
from .updates import (
    ApprovalAsked,
    Asked,
    Attached,
    Called,
    Ended,
    Notice,
    Retracted,
    Returned,
    Said,
    Speech,
    SpeechEnded,
    StateChanged,
    Update,
)
from .watching import Json

# The client refuses an event of more than 10 MiB.
MAX_SNAPSHOT_BYTES = 8 * 1024 * 1024

_CONTENT = {"text": "TEXT_MESSAGE_CONTENT", "thinking": "REASONING_MESSAGE_CONTENT"}
_VERDICT = {
    "type": "object",
    "properties": {"approved": {"type": "boolean"}, "payload": {}},
    "required": ["approved"],
}


class EventWriter:
    def __init__(
        self, thread_id: str, run_id: str, *, resumes: bool, has_results: Container[str]
    ) -> None:
        """`has_results` are the calls whose results the client holds under ids of its own."""
        self._ids = {"threadId": thread_id, "runId": run_id}
        self._resumes = resumes
        self._has_results = has_results
        self._open_speeches = 0
        self._is_stale = False

    def begin(self, state: dict[str, Any]) -> Iterator[Json]:
        yield {"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}
        yield {"type": "STATE_SNAPSHOT", "snapshot": state}

    def write(self, updates: Iterable[Update]) -> Iterator[Json]:
        for update in updates:
            match update:
                case Said(speech, text):
                    yield {"type": _CONTENT[speech.kind], "messageId": speech.id, "delta": text}
                case Speech():
                    self._open_speeches += 1
                    yield from _speech_start(update)
                case SpeechEnded(speech):
                    self._open_speeches -= 1
                    yield from _speech_end(speech)
                case Called():
                    yield from _call(update)
                case Returned(call_id, _, by_user) if not (
                    by_user and call_id in self._has_results
                ):
                    message = _tool_message(update)
                    yield {"type": "TOOL_CALL_RESULT", "messageId": message.pop("id"), **message}
                case StateChanged():
                    yield {"type": "STATE_DELTA", "delta": list(_patch(update))}
                case Notice(name, value):
                    yield {"type": "CUSTOM", "name": name, "value": value}
                case Attached(media_type, url):
                    value = {"mimeType": media_type, "url": url}
                    yield {"type": "CUSTOM", "name": "file", "value": value}
                case Retracted():
                    self._is_stale = True
                case Asked() if self._resumes:
                    self._is_stale = True
                case Ended():
                    yield from self.end(update)

    def take_need_for_snapshot(self) -> bool:
        """Only a snapshot can correct the client's messages, and it would drop any that is open."""
        if self._open_speeches or not self._is_stale:
            return False
        self._is_stale = False
        return True

    def end(self, ended: Ended) -> Iterator[Json]:
        if ended.error:
            yield {"type": "RUN_ERROR", "message": ended.error, "code": ended.code}
            return
        outcome: Json = {"type": "cancelled" if ended.cancelled else "success"}
        if ended.approvals:
            outcome = {"type": "interrupt", "interrupts": list(map(_interrupt, ended.approvals))}
        yield {"type": "RUN_FINISHED", **self._ids, "outcome": outcome}


def snapshots(records: Iterable[Record]) -> list[Json]:
    """The events that leave a client with just these records' messages, whatever it had."""
    messages = _messages(read_all(records))
    sizes = accumulate(len(encode(each)) for each in reversed(messages))
    fitting = max(1, sum(size <= MAX_SNAPSHOT_BYTES for size in sizes))
    messages = messages[-fitting:]
    # A snapshot keeps the client's order, and its reasoning unless it has some. So this goes first.
    blank = [{"id": each["id"], "role": "reasoning", "content": ""} for each in messages[:1]]
    return [{"type": "MESSAGES_SNAPSHOT", "messages": each} for each in (blank, messages)]


def _messages(updates: Iterable[Update]) -> list[Json]:
    messages: dict[str, Json] = {}
    for update in updates:
        match update:
            case Asked(event):
                # A known id with other content is a new event, and the client wants each id once.
                new_id = update.answer_id + "-question" if event.id in messages else event.id
                messages[new_id] = {"id": new_id, "role": "user", "content": _content(event)}
            case Said(speech, text):
                who = {"role": "assistant", "name": speech.author}
                who = who if speech.kind == "text" else {"role": "reasoning"}
                messages[speech.id] = {"id": speech.id, **who, "content": text}
            case Called(message_id=message_id):
                message = messages.setdefault(message_id, {"id": message_id, "role": "assistant"})
                function = {"name": update.name, "arguments": encode(update.args).decode()}
                call = {"id": update.id, "type": "function", "function": function}
                message.setdefault("toolCalls", []).append(call)
            case Returned():
                message = _tool_message(update)
                messages[message["id"]] = message
    return list(messages.values())


def _content(event: Event) -> str | list[Json]:
    parts: list[Json] = []
    for part in event.parts:
        if file := attachment(part):
            kind = file.media_type.partition("/")[0]
            kind = kind if kind in ("image", "audio", "video") else "document"
            source = {"type": "url", "value": file.url, "mimeType": file.media_type}
            parts.append({"type": kind, "source": source})
        elif part.text:
            parts.append({"type": "text", "text": part.text})
    return parts if any("source" in part for part in parts) else event.text


def _speech_start(speech: Speech) -> Iterator[Json]:
    message = {"messageId": speech.id}
    if speech.kind == "text":
        yield {"type": "TEXT_MESSAGE_START", **message, "role": "assistant", "name": speech.author}
    else:
        yield {"type": "REASONING_START", **message}
        yield {"type": "REASONING_MESSAGE_START", **message, "role": "reasoning"}


def _speech_end(speech: Speech) -> Iterator[Json]:
    thinking = ("REASONING_MESSAGE_END", "REASONING_END")
    for name in ("TEXT_MESSAGE_END",) if speech.kind == "text" else thinking:
        yield {"type": name, "messageId": speech.id}


def _call(called: Called) -> Iterator[Json]:
    call = {"toolCallId": called.id}
    start = {"toolCallName": called.name, "parentMessageId": called.message_id}
    yield {"type": "TOOL_CALL_START", **call, **start}
    yield {"type": "TOOL_CALL_ARGS", **call, "delta": encode(called.args).decode()}
    yield {"type": "TOOL_CALL_END", **call}


def _tool_message(returned: Returned) -> Json:
    call_id, response = returned.call_id, returned.response
    content = response if isinstance(response, str) else encode(response).decode()
    return {"id": f"{call_id}-result", "role": "tool", "toolCallId": call_id, "content": content}


def _patch(change: StateChanged) -> Iterator[Json]:
    # Removing a key that the client lacks would fail the whole patch, so each is added first.
    for key, value in (change.changed | dict.fromkeys(change.removed)).items():
        if key == "__proto__":  # The client would refuse the whole patch.
            continue
        path = "/" + key.replace("~", "~0").replace("/", "~1")
        yield {"op": "add", "path": path, "value": value}
        if key not in change.changed:
            yield {"op": "remove", "path": path}


def _interrupt(approval: ApprovalAsked) -> Json:
    return {
        "id": approval.id,
        "reason": "tool_call",
        "message": approval.hint,
        "toolCallId": approval.call_id,
        "responseSchema": _VERDICT,
    }
