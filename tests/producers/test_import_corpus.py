"""Recorded sessions through import, Redis, history and export."""

import json

import pytest
from google.adk.events import Event as AdkEvent
from google.adk.sessions import Session as AdkSession

from support.corpus import adk_events, adk_files, corpus_path, rust_lines
from support.deployment import caught_up
from turnlog.producers import import_files
from turnlog.schema import SessionKey
from turnlog.sessions import export_session


async def exported(log, key, format=None):
    return b"".join([piece async for piece in export_session(log, key, format=format)])


def as_adk_loads(event, source):
    """What google-adk makes of an event, less what it makes up for a source that lacks it."""
    invented = {name for name in ("id", "timestamp") if name not in source}
    return event.model_dump(exclude=invented)


async def test_google_adk_loads_every_recorded_session_as_it_loads_the_original(log, deployment):
    results = await import_files(log, adk_files())
    assert [result.error for result in results] == [None] * 34
    await caught_up(log)
    assert len(await log.list()) == 34

    unlisted = {}
    for path, result in zip(adk_files(), results, strict=True):
        session = AdkSession.model_validate_json(await exported(log, result.imported.key, "adk"))
        sources = [event for event in adk_events(path) if not event.get("partial")]
        fold = {}
        for loaded, source in zip(session.events, sources, strict=True):
            original = AdkEvent.model_validate_json(json.dumps(source))
            if path.name.startswith("js_"):
                original.timestamp /= 1000
            assert as_adk_loads(loaded, source) == as_adk_loads(original, source), path.name
            fold |= original.actions.state_delta
        document = json.loads(path.read_bytes())
        state = fold if type(document) is list else document.get("state", document.get("context"))
        assert session.state == fold | (state or {}), path.name
        if result.imported.unlisted_keys:
            unlisted[path.stem] = result.imported.unlisted_keys
    assert unlisted == {
        "py2_nested_workflow__1984": ["year"],
        "py2alpha_fan_out_fan_in__go": ["root_agent@1/join_for_results@1_join_state"],
    }


async def test_a_second_import_of_the_corpus_adds_nothing_in_any_order(log):
    first = await import_files(log, adk_files())
    sessions = await log.list()
    second = await import_files(log, reversed(adk_files()))
    assert [each.imported.key for each in second] == [each.imported.key for each in first][::-1]
    assert {(each.imported.added, each.imported.created) for each in second} == {(0, False)}
    assert await log.list() == sessions
    [renamed] = [each for each in first if each.imported.renamed_from]
    assert renamed.file.endswith("py2alpha_message__go.json")


@pytest.mark.parametrize("format", [None, "adk", "adk-rust"])
async def test_importing_an_export_where_it_came_from_adds_nothing(log, tmp_path, format):
    await import_files(log, [*adk_files(), corpus_path("adk-rust/events.jsonl")])
    sessions = await log.list()
    for session in sessions:
        path = tmp_path / "export.json"
        path.write_bytes(await exported(log, session.key, format))
        app, user, id = session.key.app, session.key.user, session.key.session
        [result] = await import_files(log, [path], app=app, user=user, session=id)
        assert result.error is None
    assert await log.list() == sessions


async def test_adk_js_milliseconds_give_the_right_year(log):
    path = corpus_path("adk/js_weather_time.events.json")
    [result] = await import_files(log, [path])
    events = (await log.get(result.imported.key)).events
    assert [event.timestamp.ns // 10**6 for event in events] == [
        event["timestamp"] for event in adk_events(path)
    ]
    assert {event.timestamp.to_datetime().year for event in events} <= {2025, 2026}


async def test_adk_rust_events_come_back_as_they_were(log):
    [result] = await import_files(log, [corpus_path("adk-rust/events.jsonl")])
    lines = (await exported(log, result.imported.key, "adk-rust")).splitlines()
    written = [json.loads(line) for line in lines]
    sources = [json.loads(line) for line in rust_lines()]
    assert result.imported.added + result.imported.chunks == len(sources) == 59

    kept = [event for event in sources if not event["partial"]]
    for event, source in zip([e for e in written if not e["partial"]], kept, strict=True):
        source["actions"]["state_delta"].pop("temp:scratch", None)
        assert event == source | {"id": source["id"] or event["id"]}
    assert [event["content"]["parts"] for event in written if event["partial"]] == [
        [{"thinking": "表を確認する。"}, {"text": "次の満潮は午後3時"}],
        [{"text": "المدّ مرتفع الليلة"}],
    ]
    session = AdkSession.model_validate_json(await exported(log, result.imported.key, "adk"))
    texts = [
        "".join(part.text or "" for part in event.content.parts or () if not part.thought)
        for event in session.events
        if event.content
    ]
    assert texts.count("次の満潮は午後3時です。🌊") == texts.count("Отлив в девять.") == 1


async def test_turnlogs_own_export_gives_the_same_session_again(log, tmp_path):
    results = await import_files(log, adk_files())
    results += await import_files(log, [corpus_path("adk-rust/events.jsonl")], app="tides")
    for result in results:
        path = tmp_path / "export.jsonl"
        path.write_bytes(await exported(log, result.imported.key))
        source = result.imported.key
        copy = SessionKey(f"copy of {source.app}", source.user, source.session)
        await import_files(log, [path], app=copy.app, user=copy.user, session=copy.session)
        assert await exported(log, copy) == path.read_bytes()
        assert (await log.get(copy)).state == (await log.get(source)).state
