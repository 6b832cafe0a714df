"""Hypothesis strategies for JSON values and for events with any mix of fields."""

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from turnlog import schema

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=100,
    suppress_health_check=list(HealthCheck),
)

texts = st.text(max_size=6)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | texts | st.floats(-1e300, 1e300),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=4,
)
json_objects = st.dictionaries(texts, json_values, max_size=2)
# Keys that some dialect knows, at some level, are the ones most likely to do harm.
_tricky_keys = st.sampled_from(
    [
        "output",
        "partial",
        "state",
        "message",
        "nodeInfo",
        "node_info",
        "customMetadata",
        "thought",
        "displayName",
        "parts",
        "id",
        "name",
        "timestamp",
        "requestedAuthConfigs",
        "renderUiWidgets",
        "text",
        "extra",
    ]
)
_extras = st.dictionaries(_tricky_keys | texts, json_values, min_size=1, max_size=2)
_bytes = st.binary(max_size=5)
_counts = st.integers(0, 2**40)
# Quarters of a second, which google-adk's floats hold exactly.
_times = st.integers(0, 2**33).map(lambda n: schema.Timestamp.from_ns(n * 250_000_000))


def _some_of(model, /, *required, **fields):
    """Instances with a few fields set, so that no field's handling can hide behind another's."""
    fields["extra"] = _extras
    chosen = st.sets(st.sampled_from(sorted(fields)), max_size=4)
    return chosen.flatmap(
        lambda names: st.builds(
            model, **{name: fields[name] for name in sorted({*names, *required})}
        )
    )


parts = _some_of(
    schema.Part,
    text=texts,
    thinking=texts,
    signature=texts | st.sampled_from(["c2ln", "+/8=", "-_8=", "-_8"]),
    inline_data=_some_of(schema.InlineData, mime_type=texts, data=_bytes),
    file_data=_some_of(schema.FileData, mime_type=texts, file_uri=texts),
    function_call=_some_of(schema.ToolCall, name=texts, args=json_values, call_id=texts),
    function_response=_some_of(schema.ToolResult, name=texts, response=json_values, call_id=texts),
    executable_code=_some_of(schema.Code, code=texts, language=st.just("PYTHON")),
    code_execution_result=_some_of(schema.CodeResult, outcome=st.just("OUTCOME_OK"), output=texts),
    resource=_some_of(schema.Resource, uri=texts, mime_type=texts, text=texts, data=_bytes),
    server_tool_call=json_values,
    server_tool_response=json_values,
)
contents = _some_of(
    schema.Content,
    "parts",
    role=st.sampled_from(["user", "model", "function", "tool", ""]),
    parts=st.lists(parts, max_size=2).map(tuple),
)
_steps = st.booleans() | st.integers(-9, 9) | texts
actions = _some_of(
    schema.EventActions,
    state_delta=json_objects,
    artifact_delta=st.dictionaries(texts, _counts, max_size=2),
    skip_summarization=st.booleans(),
    transfer_to_agent=texts,
    escalate=st.booleans(),
    tool_confirmation=_some_of(
        schema.ToolConfirmation, tool_name=texts, call_id=texts, args=json_values
    ),
    tool_confirmation_decision=st.sampled_from(["approve", "deny"]),
    requested_tool_confirmations=st.dictionaries(
        texts,
        _some_of(
            schema.ConfirmationRequest, hint=texts, confirmed=st.booleans(), payload=json_values
        ),
        min_size=1,
        max_size=2,
    ),
    compaction=_some_of(
        schema.Compaction,
        "start_timestamp",
        "end_timestamp",
        "compacted_content",
        start_timestamp=_times,
        end_timestamp=_times,
        compacted_content=contents,
    ),
    route=_steps | st.lists(_steps, max_size=2).map(tuple),
    rewind_before_invocation_id=texts,
    **dict.fromkeys(["removed_keys", "removed_artifacts"], st.lists(texts, max_size=2).map(tuple)),
)
_usages = _some_of(
    schema.Usage,
    cost=st.floats(0, 9),
    **{name: _counts for name in schema.Usage.__struct_fields__ if name.endswith("_count")},
)
_fields = {
    "id": st.just("e1"),
    "timestamp": _times,
    "content": contents,
    "actions": actions,
    "usage_metadata": _usages,
    "finish_reason": st.sampled_from(["STOP", "MAX_TOKENS", "BLOCKLIST"]),
    "long_running_tool_ids": st.lists(texts, max_size=3).map(tuple),
    "provider_metadata": st.dictionaries(texts, texts, max_size=2),
    **dict.fromkeys(["partial", "turn_complete", "interrupted"], st.booleans()),
    **dict.fromkeys(["invocation_id", "branch", "author", "llm_request"], texts),
    **dict.fromkeys(["error_code", "error_message", "interaction_id"], texts),
}
events = st.one_of(
    _some_of(schema.Event, "id", "timestamp", *focus, **_fields)
    for focus in ([], ["content"], ["actions"], ["usage_metadata"])
)
