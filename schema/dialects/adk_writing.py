"""Writes google-adk's JSON, in camelCase and without nulls, as its server does."""

from typing import Any

from ..content import Content, Part, Resource, ToolCall, ToolResult
from ..event import Compaction, ConfirmationRequest, Event, EventActions, Usage
from ..timestamp import Timestamp
from . import adk_fields as adk
from . import remainder, shorthands
from .reading import ADK
from .values import Json, Mismatch, binary, present, time, url_safe_base64

_TOOL_ROLES = frozenset({"function", "tool"})
_USAGE_KEYS = {
    "prompt_token_count": "promptTokenCount",
    "candidates_token_count": "candidatesTokenCount",
    "total_token_count": "totalTokenCount",
    "thinking_token_count": "thoughtsTokenCount",
    "cache_read_input_token_count": "cachedContentTokenCount",
}


def adk_event(event: Event) -> Json:
    """The event as JSON values that google-adk's `Event.model_validate` accepts.

    What has no place there is carried under one key, from which `decode_event` restores it.
    State and tool data are not copied: the result shares them with `event`.
    """
    return _write(event, unknown_in_place=False)


def write_adk(event: Event) -> Json:
    """As `adk_event`, but an event that came in this dialect has its unknown fields in place."""
    return _write(event, unknown_in_place=event.dialect == "adk")


def _write(event: Event, *, unknown_in_place: bool) -> Json:
    writer = _Writer(event.dialect == "adk", unknown_in_place)
    written = writer.event(event)
    if writer.may_have_lost and (changes := remainder.remainder_of(event, written)):
        if writer.from_adk:
            # At the top google-adk ignores it, and so loads the event just as it wrote it.
            written[remainder.KEY] = changes
        else:
            written["customMetadata"] = written.get("customMetadata", {}) | {remainder.KEY: changes}
    return written


class _Writer:
    """Writes one event, and notes whether reading it back might give another."""

    __slots__ = ("from_adk", "may_have_lost", "unknown_in_place")

    def __init__(self, from_adk: bool, unknown_in_place: bool) -> None:
        self.from_adk = from_adk
        self.unknown_in_place = unknown_in_place
        self.may_have_lost = False

    def event(self, event: Event) -> Json:
        out = self.extra(adk.EVENT, event.extra) if event.extra else {}
        if event.id:
            out["id"] = event.id
        exact_seconds = out.pop("timestamp", None)
        if event.timestamp:
            out["timestamp"] = _seconds(event.timestamp, exact_seconds)
        out["invocationId"] = event.invocation_id
        out["author"] = event.author
        if event.branch:
            out["branch"] = event.branch
        if event.content is not None:
            out["content"] = self.content(event.content)
        if event.usage_metadata is not None:
            out["usageMetadata"] = self.usage(event.usage_metadata)
        if event.finish_reason is not None:
            out["finishReason"] = event.finish_reason
        if event.partial:
            out["partial"] = True
        if event.turn_complete:
            out["turnComplete"] = True
        if event.interrupted:
            out["interrupted"] = True
        if event.error_code is not None:
            out["errorCode"] = event.error_code
        if event.error_message is not None:
            out["errorMessage"] = event.error_message
        if event.interaction_id is not None:
            out["interactionId"] = event.interaction_id
        if ids := event.long_running_tool_ids:
            written = out["longRunningToolIds"] = list(ids) if self.from_adk else sorted(set(ids))
            self.may_have_lost |= written != list(ids)
        out["actions"] = self.actions(event.actions)
        if "nodeInfo" not in out:
            out["nodeInfo"] = {"path": ""}
        if event.provider_metadata or event.llm_request is not None or event.dialect == "adk-rust":
            self.may_have_lost = True
        return out

    def extra(self, fields: adk.Fields, extra: Json | None) -> Json:
        """The part of an `extra` that belongs in google-adk's JSON."""
        if not extra:
            return {}
        if self.unknown_in_place:
            return dict(extra)
        out: Json = {}
        left_out: list[str] = []
        for key, value in extra.items():
            name, shape = fields.by_key.get(key, (None, None))
            if name == key and value is not None:
                try:
                    out[key] = (
                        value if type(value) is shape else adk.conform(shape, value, left_out)
                    )
                except Mismatch:
                    left_out.append(key)
            elif self.from_adk and fields is adk.EVENT and _is_ignored_at_top(key):
                out[key] = value
            else:
                left_out.append(key)
        if left_out or not self.from_adk:
            self.may_have_lost = True
        return out

    def content(self, content: Content) -> Json:
        out = self.extra(adk.CONTENT, content.extra) if content.extra else {}
        if content.role in _TOOL_ROLES and not self.from_adk:
            out["role"] = "user"
            self.may_have_lost = True
        elif content.role is not None:
            out["role"] = content.role
        if content.parts:
            parts = out["parts"] = [self.part(part) for part in content.parts]
            if not self.from_adk and not all(parts):
                # Models refuse an empty part.
                out["parts"] = list(filter(None, parts))
                self.may_have_lost = True
        return out

    def part(self, part: Part) -> Json:
        out = self.extra(adk.PART, part.extra) if part.extra else {}
        if part.resource is not None:
            out |= _resource(part.resource)
            self.may_have_lost = True
        if part.text is not None:
            out["text"] = part.text
            self.may_have_lost |= part.thinking is not None
        elif part.thinking is not None:
            out.update(text=part.thinking, thought=True)
        if part.signature is not None:
            out |= self.signature(part.signature)
        if (call := part.function_call) is not None:
            out["functionCall"] = self.tool(adk.CALL, call, "args", call.args)
        if (result := part.function_response) is not None:
            out["functionResponse"] = self.tool(adk.RESULT, result, "response", result.response)
        if (blob := part.inline_data) is not None:
            out["inlineData"] = self.extra(adk.INLINE_DATA, blob.extra) | _blob(
                blob.mime_type, blob.data
            )
        if (file := part.file_data) is not None:
            out["fileData"] = self.extra(adk.FILE_DATA, file.extra) | present(
                mimeType=file.mime_type, fileUri=file.file_uri
            )
        if (code := part.executable_code) is not None:
            out["executableCode"] = self.extra(adk.CODE, code.extra) | present(
                code=code.code, language=code.language
            )
        if (run := part.code_execution_result) is not None:
            out["codeExecutionResult"] = self.extra(adk.CODE_RESULT, run.extra) | present(
                outcome=run.outcome, output=run.output
            )
        if part.server_tool_call is not None or part.server_tool_response is not None:
            self.may_have_lost = True
        return out

    def signature(self, signature: str) -> Json:
        """google-adk holds a signature as bytes, so other text has no place there."""
        try:
            written = url_safe_base64(binary(signature))
        except Mismatch:
            self.may_have_lost = True
            return {}
        if self.unknown_in_place:
            written = signature
        self.may_have_lost |= written != signature
        return {"thoughtSignature": written}

    def tool(self, fields: adk.Fields, step: ToolCall | ToolResult, key: str, data: Any) -> Json:
        out = self.extra(fields, step.extra) if step.extra else {}
        if step.call_id is not None:
            out["id"] = step.call_id
        if step.name:
            out["name"] = step.name
        if isinstance(data, dict):
            out[key] = data
        elif data is not None:
            out[key] = {"result" if key == "response" else "value": data}
            self.may_have_lost = True
        return out

    def usage(self, usage: Usage) -> Json:
        out = self.extra(adk.USAGE, usage.extra)
        for attribute, key in _USAGE_KEYS.items():
            if (count := getattr(usage, attribute)) is not None:
                out[key] = count
        self.may_have_lost |= (
            usage.cache_creation_input_token_count is not None
            or usage.audio_input_token_count is not None
            or usage.audio_output_token_count is not None
            or usage.cost is not None
        )
        return out

    def actions(self, actions: EventActions) -> Json:
        out: Json = {
            "stateDelta": actions.state_delta,
            "artifactDelta": actions.artifact_delta,
            "requestedAuthConfigs": {},
            "requestedToolConfirmations": {},
        }
        if actions.extra:
            out |= self.extra(adk.ACTIONS, actions.extra)
        if actions.skip_summarization:
            out["skipSummarization"] = True
        if actions.transfer_to_agent is not None:
            out["transferToAgent"] = actions.transfer_to_agent
        if actions.escalate:
            out["escalate"] = True
        if requests := actions.requested_tool_confirmations:
            out["requestedToolConfirmations"] = {
                call_id: self.confirmation(request) for call_id, request in requests.items()
            }
        if actions.compaction is not None:
            out["compaction"] = self.compaction(actions.compaction)
        if (route := actions.route) is not None:
            out["route"] = list(route) if isinstance(route, tuple) else route
        if actions.rewind_before_invocation_id is not None:
            out["rewindBeforeInvocationId"] = actions.rewind_before_invocation_id
        removes = actions.removed_keys or actions.removed_artifacts
        if removes or actions.tool_confirmation is not None or actions.tool_confirmation_decision:
            self.may_have_lost = True
        return out

    def confirmation(self, request: ConfirmationRequest) -> Json:
        return self.extra(adk.CONFIRMATION, request.extra) | present(
            hint=request.hint, confirmed=request.confirmed, payload=request.payload
        )

    def compaction(self, compaction: Compaction) -> Json:
        out = self.extra(adk.COMPACTION, compaction.extra)
        out["startTimestamp"] = _seconds(compaction.start_timestamp, out.get("startTimestamp"))
        out["endTimestamp"] = _seconds(compaction.end_timestamp, out.get("endTimestamp"))
        out["compactedContent"] = self.content(compaction.compacted_content)
        return out


def _is_ignored_at_top(key: str) -> bool:
    return key not in ADK.fields and key not in shorthands.KEYS


def _seconds(timestamp: Timestamp, exact: object) -> float:
    """`exact` is the float that was read, kept if it had more digits than a timestamp holds."""
    is_current = type(exact) is float and abs(exact) < 1e8 and time(exact) == timestamp
    return exact if is_current else timestamp.seconds  # pyright: ignore[reportReturnType]


def _blob(mime_type: str | None, data: bytes | None) -> Json:
    return present(mimeType=mime_type, data=None if data is None else url_safe_base64(data))


def _resource(resource: Resource) -> Json:
    if resource.text is not None:
        return {"text": resource.text}
    return {"inlineData": _blob(resource.mime_type or "application/octet-stream", resource.data)}
