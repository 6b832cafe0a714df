"""Builds google-adk's events from `adk_event`'s JSON, which needs no second validation.

Validating is most of the cost of loading a session. So objects with only common fields are put
together directly, as pydantic's own copy does, and any other object is left to pydantic.
"""

from collections.abc import Callable
from typing import Any, TypeVar

from google.adk.events import Event, EventActions
from google.adk.events.event import NodeInfo
from google.genai import types
from pydantic import BaseModel

from ...schema.dialects.values import Json, binary

M = TypeVar("M", bound=BaseModel)

_set_values = BaseModel.__dict__["__dict__"].__set__
_set_given = BaseModel.__dict__["__pydantic_fields_set__"].__set__
_set_extra = BaseModel.__dict__["__pydantic_extra__"].__set__
_set_private = BaseModel.__dict__["__pydantic_private__"].__set__


class _Uncommon(Exception):
    """Leaves the whole object to pydantic."""


def maker(model: type[M]) -> Callable[[Json], M]:
    """Makes the model of values by field name, which must include those with a default factory."""
    defaults = {name: field.default for name, field in model.model_fields.items()}
    private = model.model_construct().__pydantic_private__

    def make(given: Json) -> M:
        made = object.__new__(model)
        _set_values(made, defaults | given)
        _set_given(made, set(given))
        _set_extra(made, None)
        _set_private(made, private and dict(private))
        return made

    return make


def _builder(model: type[M], *plain: str, **converted: Callable[[Any], Any]) -> Callable[[Json], M]:
    """`plain` names the fields whose JSON is their value; the others come with a conversion."""
    fields, make = model.model_fields, maker(model)
    common = {
        fields[name].alias: (name, convert)
        for name, convert in (dict.fromkeys(plain) | converted).items()
    }
    needed = {name for name, field in fields.items() if field.default_factory}

    def build(data: Json) -> M:
        given = {}
        try:
            for key, value in data.items():
                name, convert = common[key]
                given[name] = convert(value) if convert else value
        except (KeyError, _Uncommon):
            return model.model_validate(data)
        return make(given) if needed <= given.keys() else model.model_validate(data)

    return build


def _each(build: Callable[[Json], M]) -> Callable[[list[Json]], list[M]]:
    return lambda items: list(map(build, items))


def _empty(value: Json) -> Json:
    if value:
        raise _Uncommon
    return {}


_part = _builder(
    types.Part,
    "text",
    "thought",
    thought_signature=binary,
    function_call=_builder(types.FunctionCall, "id", "name", "args"),
    function_response=_builder(types.FunctionResponse, "id", "name", "response"),
)
_token_counts = _each(
    _builder(types.ModalityTokenCount, "token_count", modality=types.MediaModality)
)
_usage = _builder(
    types.GenerateContentResponseUsageMetadata,
    "prompt_token_count",
    "candidates_token_count",
    "total_token_count",
    "thoughts_token_count",
    "cached_content_token_count",
    prompt_tokens_details=_token_counts,
    candidates_tokens_details=_token_counts,
    cache_tokens_details=_token_counts,
    traffic_type=types.TrafficType,
)
_actions = _builder(
    EventActions,
    "state_delta",
    "artifact_delta",
    "skip_summarization",
    "transfer_to_agent",
    "escalate",
    "end_of_agent",
    requested_auth_configs=_empty,
    requested_tool_confirmations=_empty,
)
build_event = _builder(
    Event,
    "id",
    "timestamp",
    "invocation_id",
    "author",
    "branch",
    "partial",
    "turn_complete",
    "model_version",
    "custom_metadata",
    content=_builder(types.Content, "role", parts=_each(_part)),
    actions=_actions,
    node_info=_builder(NodeInfo, "path", "output_for", "message_as_output"),
    usage_metadata=_usage,
    finish_reason=types.FinishReason,
    avg_logprobs=float,
    long_running_tool_ids=set,
)
