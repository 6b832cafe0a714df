"""The fields of google-adk 2.17's event that turnlog keeps in `extra`.

google-adk refuses an event with a nested key that it does not know, so turnlog has to know them
all. A shape is a type, a list of one shape, `Fields`, a reader, or `Only` one value.
"""

from typing import Any, NamedTuple

from .values import (
    Json,
    Mismatch,
    binary,
    camel_case,
    map_of,
    number,
    read_list,
    url_safe_base64,
    whole_number,
    wrong,
)


class Only(NamedTuple):
    """One value. For a field that the model has, the one that it cannot tell from unset."""

    value: object


class Fields:
    """An object whose keys may be in either style. They are written in camelCase."""

    def __init__(
        self, required: tuple[str, ...] = (), /, *, snake_case: bool = False, **shapes: Any
    ) -> None:
        self.required = required
        self.by_key: dict[str, tuple[str, Any]] = {}
        for name, shape in shapes.items():
            key = name if snake_case else camel_case(name)
            self.by_key[name] = self.by_key[key] = key, shape


def conform(shape: Any, value: Any, unknown: list[str] | None = None) -> Any:
    """`value` as google-adk writes it. Given a list, unknown keys are noted there and left out."""
    if type(value) is shape or shape is object:
        return value
    if type(shape) is Fields:
        return _conform_object(shape, value, unknown)
    if type(shape) is list:
        return read_list(value, lambda item: conform(shape[0], item, unknown))
    if type(shape) is Only:
        if type(value) is not type(shape.value) or value != shape.value:
            raise wrong(repr(shape.value), value)
        return value
    if shape is float:
        return number(value)
    if shape is int:
        return whole_number(value)
    if shape is bytes:
        return url_safe_base64(binary(value))
    if isinstance(shape, type):
        raise wrong(shape, value)
    return shape(value)


def _conform_object(fields: Fields, value: Any, unknown: list[str] | None) -> Json:
    if type(value) is not dict:
        raise wrong(dict, value)
    result: Json = {}
    key = ""
    try:
        for key, item in value.items():
            if known := fields.by_key.get(key):
                if item is not None:
                    name, shape = known
                    result[name] = item if type(item) is shape else conform(shape, item, unknown)
            elif unknown is None:
                result[key] = item
            else:
                unknown.append(key)
        for key in fields.required:
            if key not in result:
                raise Mismatch("is missing")
    except Mismatch as mismatch:
        raise mismatch.inside(key) from None
    return result


def _auth_config(value: Any) -> Any:
    if type(value) is dict and not ("authScheme" in value or "auth_scheme" in value):
        raise Mismatch("is missing").inside("authScheme")
    return value


_SPAN: Json = {"start_offset": str, "end_offset": str}
_MEDIA: Json = {
    "media_processing": str,
    "media_resolution": Fields(level=str, num_tokens=int),
    "video_metadata": Fields(fps=float, content_layers=[str], **_SPAN),
    "audio_metadata": Fields(**_SPAN),
    "document_metadata": Fields(start_page=int, end_page=int, content_layers=[str]),
    "spreadsheet_metadata": Fields(visible_cells=str, sheet_index=int, content_layers=[str]),
}
_TRANSCRIPTION = Fields(
    text=str,
    finished=bool,
    language_code=str,
    speaker_label=str,
    words=[Fields(word=str, **_SPAN)],
    **_SPAN,
)
_REVIEW = Fields(
    author_attribution=Fields(display_name=str, photo_uri=str, uri=str),
    flag_content_uri=str,
    google_maps_uri=str,
    relative_publish_time_description=str,
    review=str,
    review_id=str,
    title=str,
)
_PLACE = Fields(
    place_answer_sources=Fields(
        review_snippet=[_REVIEW], review_snippets=[_REVIEW], flag_content_uri=str
    ),
    place_id=str,
    text=str,
    title=str,
    uri=str,
    route=Fields(distance_meters=int, duration=str, encoded_polyline=str),
)
_RETRIEVED = Fields(
    document_name=str,
    rag_chunk=Fields(
        page_span=Fields(first_page=int, last_page=int), text=str, chunk_id=str, file_id=str
    ),
    text=str,
    title=str,
    uri=str,
    custom_metadata=[
        Fields(
            key=str, numeric_value=float, string_list_value=Fields(values=[str]), string_value=str
        )
    ],
    file_search_store=str,
    page_number=int,
    media_id=str,
)
_GROUNDING = Fields(
    grounding_chunks=[
        Fields(
            image=Fields(source_uri=str, image_uri=str, title=str, domain=str),
            maps=_PLACE,
            retrieved_context=_RETRIEVED,
            web=Fields(domain=str, title=str, uri=str),
        )
    ],
    grounding_supports=[
        Fields(
            confidence_scores=[float],
            grounding_chunk_indices=[int],
            segment=Fields(start_index=int, end_index=int, part_index=int, text=str),
            rendered_parts=[int],
        )
    ],
    retrieval_metadata=Fields(google_search_dynamic_retrieval_score=float),
    search_entry_point=Fields(rendered_content=str, sdk_blob=bytes),
    image_search_queries=[str],
    web_search_queries=[str],
    retrieval_queries=[str],
    google_maps_widget_context_token=str,
    source_flagging_uris=[Fields(flag_content_uri=str, source_id=str)],
)
_CITATION = Fields(
    start_index=int,
    end_index=int,
    license=str,
    publication_date=Fields(year=int, month=int, day=int),
    title=str,
    uri=str,
)
_CITATIONS = Fields(citations=[_CITATION])
_CITATIONS.by_key["citationSources"] = _CITATIONS.by_key["citations"]
_CANDIDATE = Fields(log_probability=float, token=str, token_id=int)
_TOKEN_COUNTS = [Fields(modality=str, token_count=int)]

INLINE_DATA = FILE_DATA = Fields(display_name=str)
CODE = CODE_RESULT = Fields(id=str)
CALL = Fields(
    name=Only(""),
    will_continue=bool,
    partial_args=[
        Fields(
            json_path=str,
            bool_value=bool,
            null_value=Only("NULL_VALUE"),
            number_value=float,
            string_value=str,
            will_continue=bool,
        )
    ],
)
RESULT = Fields(
    name=Only(""),
    will_continue=bool,
    scheduling=str,
    parts=[
        Fields(
            inline_data=Fields(mime_type=str, data=bytes, display_name=str),
            file_data=Fields(mime_type=str, file_uri=str, display_name=str),
            **_MEDIA,
        )
    ],
)
PART = Fields(
    thought=bool,
    tool_call=Fields(id=str, tool_type=str, tool_name=str, args=dict),
    tool_response=Fields(id=str, tool_type=str, response=dict),
    part_metadata=dict,
    audio_transcription=_TRANSCRIPTION,
    speech_metadata=Fields(speaker=str, style=str),
    image_metadata=Fields(reference_type=str),
    **_MEDIA,
)
CONTENT = Fields(parts=Only([]))
USAGE = Fields(
    prompt_tokens_details=_TOKEN_COUNTS,
    candidates_tokens_details=_TOKEN_COUNTS,
    cache_tokens_details=_TOKEN_COUNTS,
    tool_use_prompt_tokens_details=_TOKEN_COUNTS,
    tool_use_prompt_token_count=int,
    traffic_type=str,
    service_tier=str,
)
COMPACTION = Fields(start_timestamp=float, end_timestamp=float)
CONFIRMATION = Fields()
ACTIONS = Fields(
    skip_summarization=Only(False),
    escalate=Only(False),
    transfer_reason=str,
    end_of_agent=bool,
    agent_state=dict,
    set_model_response=object,
    requested_auth_configs=map_of(_auth_config),
    render_ui_widgets=[Fields(("id", "provider"), id=str, provider=str, payload=dict)],
)
EVENT = Fields(
    timestamp=float,
    branch=Only(""),
    partial=Only(False),
    turn_complete=Only(False),
    interrupted=Only(False),
    long_running_tool_ids=Only([]),
    model_version=str,
    live_session_id=str,
    environment_id=str,
    isolation_scope=str,
    turn_complete_reason=str,
    interaction_status=str,
    avg_logprobs=float,
    cache_creation_token_count=int,
    output=object,
    node_info=Fields(path=str, output_for=[str], message_as_output=bool),
    custom_metadata=dict,
    grounding_metadata=_GROUNDING,
    citation_metadata=_CITATIONS,
    logprobs_result=Fields(
        chosen_candidates=[_CANDIDATE],
        top_candidates=[Fields(candidates=[_CANDIDATE])],
        log_probability_sum=float,
    ),
    cache_metadata=Fields(
        ("fingerprint", "contents_count"),
        snake_case=True,
        fingerprint=str,
        contents_count=int,
        cache_name=str,
        expire_time=float,
        invocations_used=int,
        created_at=float,
    ),
    input_transcription=_TRANSCRIPTION,
    output_transcription=_TRANSCRIPTION,
    live_session_resumption_update=Fields(
        new_handle=str, resumable=bool, last_consumed_client_message_index=int
    ),
    go_away=Fields(time_left=str),
    voice_activity=Fields(voice_activity_type=str, audio_offset=str),
)
