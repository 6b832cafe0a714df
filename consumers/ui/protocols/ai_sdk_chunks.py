"""Updates as the chunks of one of the AI SDK's assistant messages."""

from collections.abc import Container, Iterable, Iterator
from typing import Any

from .updates import (
    ApprovalAsked,
    Asked,
    Attached,
    Called,
    Decided,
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

_PART = {"text": "text", "thinking": "reasoning"}
_DELTA = {kind: f"{part}-delta" for kind, part in _PART.items()}
_FINISH_REASONS = {None: "stop", "STOP": "stop", "MAX_TOKENS": "length", "SAFETY": "content-filter"}


class ChunkWriter:
    """The client sends by itself whenever all its calls in a message's last step are answered.

    So a step lasts while it has a call for the client, and the answer begins the next.
    """

    def __init__(
        self,
        *,
        has_calls: Iterable[str] | None = None,
        has_results: Container[str] = (),
        answered: Container[str] = (),
    ) -> None:
        """A client that goes on with a message has its calls, and some results of its own.

        In a replay, it must not run again the calls that were `answered`.
        """
        self._goes_on = has_calls is not None
        self._calls = set(has_calls or ())
        self._has_results = has_results
        self._answered = answered
        self._has_started = False
        self._step: list[Json] = []
        """The open step's chunks, to send again if some of them are retracted."""
        self._step_has_results = False
        self._step_asks_client = False
        self._open_speeches = 0

    def begin(self, answer_id: str | None, state: dict[str, Any]) -> Iterator[Json]:
        if answer_id:
            yield from self._start(answer_id)
        yield _data("state", state)

    def write(self, updates: Iterable[Update]) -> Iterator[Json]:
        for update in updates:
            match update:
                case Said(speech, text):
                    chunk = {"type": _DELTA[speech.kind], "id": speech.id, "delta": text}
                    self._step.append(chunk)
                    yield chunk
                case Asked(_, answer_id):
                    yield from self._start(answer_id)
                case Notice(name, value):
                    yield _data(name, value)
                case StateChanged(changed, removed):
                    yield _data("state-delta", {"changed": changed, "removed": removed})
                case Retracted(speeches):
                    retracted = {each.id for each in speeches}
                    self._step = [each for each in self._step if each.get("id") not in retracted]
                    yield {"type": "reset-step"}
                    yield from self._step[1:]
                case Ended():
                    yield from self.end(update)
                case _:
                    if self._needs_new_step(update):
                        yield from self._new_step()
                    chunks = list(self._content(update))
                    self._step += chunks
                    yield from chunks

    def end(self, ended: Ended) -> Iterator[Json]:
        if ended.error:
            yield {"type": "error", "errorText": ended.error}
            return
        if self._step:
            yield {"type": "finish-step"}
        if ended.cancelled:
            yield {"type": "abort", "reason": "cancelled"}
        elif self._step_asks_client:
            yield {"type": "finish", "finishReason": "tool-calls"}
        else:
            reason = _FINISH_REASONS.get(ended.finish_reason, "other")
            yield {"type": "finish", "finishReason": reason}

    def _start(self, answer_id: str | None) -> Iterator[Json]:
        if not self._has_started:
            self._has_started = True
            # Under a new id, a message that goes on would be shown twice.
            named = {"messageId": answer_id} if answer_id and not self._goes_on else {}
            yield {"type": "start", **named}

    def _needs_new_step(self, update: Update) -> bool:
        if not self._step:
            return True
        if self._open_speeches:  # Only the open step can be reset, so a response stays in one.
            return False
        match update:
            case Decided() | Returned(by_user=True):
                return self._step_asks_client
            case Speech(is_first=True) | Called() | Attached():
                return self._step_has_results and not self._step_asks_client
        return False

    def _new_step(self) -> Iterator[Json]:
        yield from self._start(None)
        if self._step:
            yield {"type": "finish-step"}
        self._step = [{"type": "start-step"}]
        self._step_has_results = self._step_asks_client = False
        yield from self._step

    def _content(self, update: Update) -> Iterator[Json]:
        """The client fails on a chunk about a call that its message lacks."""
        match update:
            case Speech(speech_id, kind, author):
                self._open_speeches += 1
                yield {"type": f"{_PART[kind]}-start", "id": speech_id, **_signed(author)}
            case SpeechEnded(speech):
                self._open_speeches -= 1
                yield {"type": f"{_PART[speech.kind]}-end", "id": speech.id}
            case Attached(media_type, url):
                yield {"type": "file", "mediaType": media_type, "url": url}
            case Called():
                yield self._call(update)
            case ApprovalAsked(approval_id, call_id, hint) if call_id in self._calls:
                self._step_asks_client = True
                self._calls.add(approval_id)
                asked = {"approvalId": approval_id, "toolCallId": call_id, "reason": hint}
                yield {"type": "tool-approval-request", **asked}
            case Decided(approval, approved) if approval.call_id in self._calls:
                if approval.id in self._calls:
                    verdict = {"approvalId": approval.id, "approved": approved}
                    yield {"type": "tool-approval-response", **verdict}
                if not approved:
                    # What the agent then gives its model as the result is not the tool's output.
                    self._calls.remove(approval.call_id)
                    yield {"type": "tool-output-denied", "toolCallId": approval.call_id}
            case Returned(call_id, response, by_user) if call_id in self._calls:
                self._step_has_results |= not by_user
                if not (by_user and call_id in self._has_results):
                    yield {"toolCallId": call_id, **_output(response)}

    def _call(self, called: Called) -> Json:
        self._calls.add(called.id)
        self._step_asks_client |= called.waits
        return {
            "type": "tool-input-available",
            "toolCallId": called.id,
            "toolName": called.name,
            "input": called.args,
            "providerExecuted": not called.waits or called.id in self._answered,
            **_signed(called.author),
        }


def _output(response: Any) -> Json:
    match response:
        case {"error": str(text), **rest} if not rest:
            return {"type": "tool-output-error", "errorText": text}
    return {"type": "tool-output-available", "output": response}


def _signed(author: str) -> Json:
    return {"providerMetadata": {"turnlog": {"author": author}}}


def _data(name: str, value: Any) -> Json:
    return {"type": f"data-{name}", "data": value, "transient": True}
