"""Events keep every field on their way through the service, whoever wrote them."""

import pytest
from google.adk.events import Event as AdkEvent
from google.adk.events import EventActions
from google.adk.events.event import NodeInfo
from google.genai import types
from hypothesis import given
from hypothesis import strategies as st

from support import corpus
from support.adk import IDS, event, text_of
from support.adk_values import filled
from support.deployment import caught_up
from support.events import KEY, say
from support.strategies import events, seeded
from turnlog.producers.adk.events import decode_shown, from_adk, to_adk
from turnlog.producers.adk.plain import plain_from_adk, plain_from_record
from turnlog.schema import Event, InvalidInput, Timestamp, adk_event, decode_event
from turnlog.schema.codec import encode
from turnlog.schema.draft import draft_event
from turnlog.schema.record import Record, decode_record

HI = types.Part(text="Hi")


def exactly(event):
    """More than `==` compares: the type of each value, and which fields count as set."""
    return repr(event), event.model_dump(exclude_unset=True)


def stored(event):
    return encode(Record(kind="event", key=KEY, seq=1, event=event))


async def reloaded(service, *events):
    await service.append_events(await service.create_session(**IDS), list(events))
    return await service.get_session(**IDS)


@pytest.mark.parametrize("blank", [False, True])
async def test_an_event_with_every_field_comes_back_equal(service, blank):
    full = filled(AdkEvent, blank=blank).model_copy(update={"partial": False})
    assert (await reloaded(service, full)).events == [full]


async def test_recorded_events_come_back_equal(service):
    recorded = [each for path in corpus.adk_files() for each in corpus.adk_events(path)]
    whole = [to_adk(decode_event(each)) for each in recorded if not each.get("partial")]
    unique = [each.model_copy(update={"id": str(n)}) for n, each in enumerate(whole)]
    assert (await reloaded(service, *unique)).events == unique
    for each in map(from_adk, unique):
        assert exactly(to_adk(each)) == exactly(AdkEvent.model_validate(adk_event(each)))


@seeded
@given(events)
def test_an_event_is_built_as_pydantic_would_validate_it(event):
    event = event.replace(id="e", timestamp=event.timestamp or Timestamp.now())
    assert exactly(to_adk(event)) == exactly(AdkEvent.model_validate(adk_event(event)))


@seeded
@given(events, st.sampled_from(Event.__struct_fields__), st.sampled_from([None, "adk"]))
def test_a_plain_message_with_any_one_field_more_is_built_likewise(other, field, dialect):
    plain = say("Hi", n=1).replace(dialect=dialect)
    assert plain_from_record(stored(plain))
    data = stored(plain.replace(**{field: getattr(other, field) or getattr(plain, field)}))
    validated = AdkEvent.model_validate(adk_event(decode_record(data).event))
    assert exactly(decode_shown(None, data)) == exactly(validated)


@pytest.mark.parametrize("dialect", [None, "adk"])
@pytest.mark.parametrize("node", [{"path": "root/guide"}, {"path": "a", "outputFor": ["b"]}, {}])
def test_a_plain_message_keeps_its_node(dialect, node):
    event = say("Hi").replace(dialect=dialect, extra={"nodeInfo": node})
    assert exactly(decode_shown(None, stored(event))) == exactly(to_adk(event))


@pytest.mark.parametrize("blank", [False, True])
def test_a_plain_message_with_any_one_field_more_is_read_as_its_json_is(blank):
    models = {
        AdkEvent: lambda event: event,
        EventActions: lambda event: event.actions,
        NodeInfo: lambda event: event.node_info,
        types.Content: lambda event: event.content,
        types.Part: lambda event: event.content.parts[0],
    }
    assert plain_from_adk(AdkEvent(author="a", content=types.Content(role="user", parts=[HI])))
    for model, inside in models.items():
        for name, value in filled(model, blank=blank):
            content = types.Content(role="user", parts=[HI.model_copy()])
            event = AdkEvent(author="a", content=content)
            setattr(inside(event), name, value)
            json = event.model_dump_json(by_alias=True, exclude_none=True)
            assert from_adk(event) == decode_event(json), name


def test_the_common_fields_of_a_model_response_are_built_without_validation(monkeypatch):
    details = [types.ModalityTokenCount(modality="TEXT", token_count=3)]
    call = types.FunctionCall(id="c", name="ship", args={"n": None})
    answer = AdkEvent(
        content=types.Content(parts=[types.Part(function_call=call, thought_signature=b"\xfb")]),
        usage_metadata={"total_token_count": 3, "prompt_tokens_details": details},
        node_info={"path": "root@1"},
        finish_reason="STOP",
        avg_logprobs=-1,
        model_version="m",
        long_running_tool_ids=set(),
    )
    for model in (AdkEvent, types.Part, types.FunctionCall, type(answer.usage_metadata)):
        monkeypatch.setattr(model, "model_validate", None)
    assert repr(to_adk(from_adk(answer))) == repr(answer)


def test_built_events_share_no_mutable_default():
    one, other = to_adk(say("a")), to_adk(say("b"))
    one.actions.requested_auth_configs["c"] = one.actions.state_delta["k"] = 1
    one.node_info.path = "changed"
    assert (other.actions, other.node_info) == (AdkEvent().actions, AdkEvent().node_info)


async def test_turnlogs_and_adk_rusts_events_load_whole(service, log):
    await log.create(KEY)
    piece = say("Hel").replace(dialect="adk-rust", partial=True)
    closing = piece.replace(partial=False, content=say("lo").content)
    await log.append_many(KEY, [Event.message("user", "Hi"), piece, closing])
    assert list(map(text_of, (await service.get_session(**IDS)).events)) == ["Hi", "Hello"]


async def test_all_that_adk_rust_recorded_loads(service, log):
    await log.create(KEY)
    await log.append_many(KEY, map(decode_event, corpus.rust_lines()))
    stored = (await log.get(KEY)).events
    assert [each.id for each in (await service.get_session(**IDS)).events] == [e.id for e in stored]


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("a\0b", "a\0b"),
        ("caf\udce9", "caf\ufffd"),
        ({"caf\udce9": [1]}, {"caf\ufffd": [1]}),
        (2**70, 2**70),
        (float("nan"), None),
        (b"abc", "YWJj"),
        (print, str(print)),
        ({"caf\udce9": print}, {"caf\ufffd": str(print)}),
    ],
    ids=ascii,
)
async def test_any_value_can_be_stored_in_state_and_in_a_tools_result(service, value, stored):
    result = types.Part.from_function_response(name="tool", response={"v": value})
    given = event(delta={"user:v": value}).model_copy(
        update={"content": types.Content(parts=[result])}
    )
    loaded = await reloaded(service, given)
    assert loaded.state == {"user:v": stored}
    assert loaded.events[0].get_function_responses()[0].response == {"v": stored}


async def test_a_lone_surrogate_in_text_is_mended(service):
    assert text_of((await reloaded(service, event("caf\udce9"))).events[0]) == "caf\ufffd"


async def test_a_value_that_contains_itself_is_refused(service):
    session, loop = await service.create_session(**IDS), []
    loop.append(loop)
    for each in (event(delta={"v": loop}), event(output=loop)):
        with pytest.raises(InvalidInput):
            await service.append_event(session, each)


@pytest.mark.on(history="sqlite")
async def test_temp_values_are_neither_serialized_nor_stored(service, log, deployment):
    draft = (letter for letter in "unread")
    session = await service.create_session(**IDS, state={"temp:first": "MARK"})
    await service.append_event(session, event("KEPT", {"temp:draft": draft, "temp:text": "MARK"}))
    assert "".join(session.state["temp:draft"]) == "unread"
    await caught_up(log)
    stored = b"".join(path.read_bytes() for path in deployment.directory.glob("history.db*"))
    assert b"KEPT" in stored
    assert b"MARK" not in stored


def test_a_subclass_keeps_fields_that_are_named_like_shorthands():
    class Report(AdkEvent):
        state: dict
        message: str

    report = from_adk(Report(author="a", state={"n": 1, "temp:t": "MARK"}, message="Hi"))
    assert (report.content, report.actions.state_delta) == (None, {})
    assert draft_event(report).event.extra == {"state": {"n": 1}, "message": "Hi"}
