"""Writes adk-rust's JSON. It wants every required field, and its enums and parts are closed."""

from collections.abc import Iterator

from msgspec.structs import asdict

from ..codec import encode
from ..content import Content, Part, Resource
from ..event import Event, EventActions, Route, Usage
from ..timestamp import Timestamp
from .reading import TOKEN_COUNTS
from .rust_reading import FINISH_REASONS
from .values import Json, present

_FINISH_REASONS = {ours: theirs for theirs, ours in FINISH_REASONS.items()}
_REQUIRED_COUNTS = {"prompt_token_count": 0, "candidates_token_count": 0, "total_token_count": 0}
_UNKNOWN_TYPE = "application/octet-stream"
_EPOCH = Timestamp.from_ns(0)


def write_rust(event: Event) -> Json:
    return _Writer(event.dialect == "adk-rust").event(event)


class _Writer:
    def __init__(self, from_rust: bool) -> None:
        self.from_rust = from_rust

    def object(self, extra: Json | None, /, **fields: object) -> Json:
        """Another dialect's extra fields are left out: adk-rust might take them for its own."""
        return extra | fields if extra and self.from_rust else fields

    def event(self, event: Event) -> Json:
        return self.object(
            event.extra,
            id=event.id,
            timestamp=_time(event.timestamp or _EPOCH),
            invocation_id=event.invocation_id,
            branch=event.branch,
            author=event.author,
            content=event.content and self.content(event.content),
            usage_metadata=event.usage_metadata and self.usage(event.usage_metadata),
            finish_reason=self.finish_reason(event.finish_reason),
            partial=event.partial,
            turn_complete=event.turn_complete,
            interrupted=event.interrupted,
            error_code=event.error_code,
            error_message=event.error_message,
            actions=self.actions(event.actions),
            long_running_tool_ids=event.long_running_tool_ids,
            **present(
                interaction_id=event.interaction_id,
                llm_request=event.llm_request,
                event_metadata=event.provider_metadata or None,
            ),
        )

    def finish_reason(self, reason: str | None) -> str | None:
        if reason is None or reason in FINISH_REASONS:
            return reason
        return _FINISH_REASONS.get(reason.upper(), reason if self.from_rust else "Other")

    def usage(self, usage: Usage) -> Json:
        counts = present(**{name: getattr(usage, name) for name in TOKEN_COUNTS})
        counts = {name: _clamp(count, bits=32) for name, count in counts.items()}
        return self.object(usage.extra, **(_REQUIRED_COUNTS | counts), **present(cost=usage.cost))

    def actions(self, actions: EventActions) -> Json:
        optional = present(tool_confirmation_decision=actions.tool_confirmation_decision)
        if asked := actions.tool_confirmation:
            optional["tool_confirmation"] = self.object(
                asked.extra,
                toolName=asked.tool_name,
                args=asked.args,
                **present(functionCallId=asked.call_id),
            )
        if compaction := actions.compaction:
            optional["compaction"] = self.object(
                compaction.extra,
                start_timestamp=_time(compaction.start_timestamp),
                end_timestamp=_time(compaction.end_timestamp),
                compacted_content=self.content(compaction.compacted_content),
            )
        if actions.route is not None:
            optional["route"] = _route(actions.route)
        return self.object(
            actions.extra,
            state_delta=actions.state_delta,
            artifact_delta={
                name: _clamp(version, bits=64) for name, version in actions.artifact_delta.items()
            },
            skip_summarization=actions.skip_summarization,
            transfer_to_agent=actions.transfer_to_agent,
            escalate=actions.escalate,
            **optional,
        )

    def content(self, content: Content) -> Json:
        role = "model" if content.role is None else content.role
        if (
            role == "user"
            and not self.from_rust
            and any(p.function_response for p in content.parts)
        ):
            role = "function"
        parts: list[Json] = []
        for part in content.parts:
            shapes = list(self.shapes(part))
            if self.from_rust and part.extra:
                shapes[:1] = [part.extra | (shapes[0] if shapes else {})]
            parts += shapes
        return self.object(content.extra, role=role, parts=parts)

    def shapes(self, part: Part) -> Iterator[Json]:
        """One of adk-rust's parts for each member that is set."""
        if part.thinking is not None:
            yield present(thinking=part.thinking, signature=part.signature)
        if part.text is not None:
            yield {"text": part.text}
        if blob := part.inline_data:
            data = list(blob.data or b"")
            yield self.object(blob.extra, mime_type=_mime_type(blob.mime_type), data=data)
        if file := part.file_data:
            uri = file.file_uri or ""
            yield self.object(file.extra, mime_type=_mime_type(file.mime_type), file_uri=uri)
        if call := part.function_call:
            optional = present(id=call.call_id, thought_signature=part.signature)
            yield self.object(call.extra, name=call.name, args=call.args, **optional)
        if result := part.function_response:
            inner = self.object(result.extra, name=result.name, response=result.response)
            yield present(functionResponse=inner, id=result.call_id)
        if code := part.executable_code:
            yield {"server_tool_call": {"executableCode": _without_extra(asdict(code))}}
        if run := part.code_execution_result:
            yield {"server_tool_response": {"codeExecutionResult": _without_extra(asdict(run))}}
        if part.server_tool_call is not None:
            yield {"server_tool_call": part.server_tool_call}
        if part.server_tool_response is not None:
            yield {"server_tool_response": part.server_tool_response}
        if part.resource:
            yield {"resource": self.resource(part.resource)}

    def resource(self, resource: Resource) -> Json:
        optional = present(mime_type=resource.mime_type)
        if resource.text is not None or resource.data is None:
            optional["text"] = resource.text or ""
        if resource.data is not None and (resource.text is None or self.from_rust):
            optional["data"] = list(resource.data)
        return self.object(resource.extra, uri=resource.uri, **optional)


def _time(timestamp: Timestamp) -> str:
    """With 0, 3, 6 or 9 fraction digits, the fewest that lose nothing."""
    text = timestamp.text[:-1]
    return text.removesuffix("000").removesuffix("000").removesuffix(".000") + "Z"


def _route(route: Route) -> list[str]:
    steps = route if isinstance(route, tuple) else (route,)
    return [step if isinstance(step, str) else encode(step).decode() for step in steps]


def _clamp(value: int, *, bits: int) -> int:
    limit = 1 << (bits - 1)
    return max(-limit, min(value, limit - 1))


def _mime_type(mime_type: str | None) -> str:
    return _UNKNOWN_TYPE if mime_type is None else mime_type


def _without_extra(fields: Json) -> Json:
    return present(**fields | {"extra": None})
