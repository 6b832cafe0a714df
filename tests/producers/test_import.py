"""The rules of import: ids, second runs, state and bad files."""

import asyncio
import json
import random
import re

import pytest

from support.events import KEY, say, setting
from turnlog.producers import (
    DifferentRecording,
    Recording,
    import_files,
    import_session,
    load_recording,
)
from turnlog.schema import Event, InvalidInput, SessionKey, SessionNotFound, encode_event
from turnlog.sessions import export_session


def line(text, **fields):
    return {"author": "user", "content": {"role": "user", "parts": [{"text": text}]}, **fields}


def export(*events, **fields):
    return {"id": "s1", "appName": "shop", "userId": "ann", "events": events, **fields}


def delta(values):
    return {"author": "agent", "actions": {"stateDelta": values}}


def jsonl(*values):
    return "".join(json.dumps(value) + "\n" for value in values)


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return path

    return save


async def texts(log, key=KEY):
    return [event.text for event in (await log.get(key)).events]


async def exported(log, key, format=None):
    return b"".join([piece async for piece in export_session(log, key, format=format)]).decode()


SNAKE = {"id": "s1", "app_name": "shop", "user_id": "ann", "last_update_time": 1.5}


@pytest.mark.parametrize(
    "document",
    [
        export(line("hi"), state={"n": 1}, lastUpdateTime=1781000000, mocks={}, author="me"),
        {**SNAKE, "state": {"n": 1}, "events": [line("hi")]},
        {**SNAKE, "context": {"n": 1}, "events": [line("hi")], "past_events": []},
        {"output": {**SNAKE, "state": {"n": 1}, "events": [line("hi")]}},
    ],
)
async def test_every_envelope_gives_its_ids_state_and_events(log, save, document):
    [result] = await import_files(log, [save("a.json", document)])
    assert (result.imported.key, result.defaults) == (KEY, {})
    assert (await texts(log), (await log.get(KEY)).state) == (["hi"], {"n": 1})


async def test_missing_ids_get_defaults_and_given_ones_win(log, save):
    bare, named = save("chat.jsonl", jsonl(line("hi", userId="x"))), save("a.json", export())
    first, second = await import_files(log, [bare, named], user="bo")
    assert first.imported.key == SessionKey("imported", "bo", "chat")
    assert first.defaults == {"app": "imported", "session": "chat"}
    assert second.imported.key == SessionKey("shop", "bo", "s1")
    with pytest.raises(InvalidInput, match="app id"):
        await import_files(log, [bare], app="")


async def test_different_files_of_one_name_stay_apart_and_each_can_grow(log, save):
    def files(*more):
        return [save(f"{n}/chat.jsonl", jsonl(*map(line, ["hi", n, *more]))) for n in "abc"]

    keys = [result.imported.key for result in await import_files(log, files())]
    assert keys[0].session == "chat"
    grown = await import_files(log, files("bye")[::-1])
    assert [(each.imported.key, each.imported.added) for each in grown[::-1]] == [
        (key, 1) for key in keys
    ]
    assert [await texts(log, key) for key in keys] == [["hi", n, "bye"] for n in "abc"]


async def test_the_same_events_with_other_state_are_another_recording(log, save):
    files = [save(f"{n}.json", export(line("hi"), state={"n": n})) for n in (1, True)]
    for _ in range(2):
        await import_files(log, files)
        assert [repr(each.state) for each in await log.list()] == ["{'n': 1}", "{'n': True}"]


async def test_a_named_session_with_other_events_is_refused_untouched(log, save):
    await import_session(log, KEY, [say("one"), say("two")])
    [result] = await import_files(log, [save("a.json", export(line("hi")))], session="s1")
    assert "different recording: its event 1 differs" in result.error
    with pytest.raises(DifferentRecording):
        await import_session(log, KEY, [say("three")])
    assert (await texts(log), len(await log.list())) == (["one", "two"], 1)


async def test_the_longest_id_still_has_room_for_a_suffix(log):
    key = SessionKey("shop", "ann", "é" * 256)
    await import_session(log, key, [say("one")])
    other = await import_session(log, key, [say("two")], rename=True)
    assert await texts(log, other.key) == ["two"]


async def test_an_older_export_changes_nothing_in_a_session_that_went_on(log):
    events = [say("one", n=1)]
    await import_session(log, KEY, events, state={"n": 5})
    await log.append(KEY, say("live", n=9))
    again = await import_session(log, KEY, events, state={"n": 5})
    assert (again.added, again.present, (await log.get(KEY)).state) == (0, 1, {"n": 9})


async def test_equal_events_are_kept_without_an_id_and_are_repeats_with_one(log, save):
    lines = [line("ok"), line("ok"), line("x", id="e1"), line("y", id="e1"), line("x", id="e1")]
    path = save("a.json", export(*lines, line("piece", partial=True)))
    for added in (4, 0):
        [result] = await import_files(log, [path])
        assert (result.imported.added, result.imported.repeats) == (added, 1)
        assert await texts(log) == ["ok", "ok", "x", "y"]


@pytest.mark.parametrize("seed", range(3))
async def test_any_run_of_longer_and_shorter_exports_leaves_the_longest(log, seed):
    dice = random.Random(seed)
    # Every 1,100th event is equal, which is too far apart to be a repeat.
    events = [
        say(str(n % 1100)).replace(id=dice.choice(["", f"e{n % 1100}"]), timestamp=None)
        for n in range(2600)
    ]
    longest = 0
    for length in [*dice.sample([0, 1, 999, 1000, 1001, 2000, 2300], 4), 2600, 2600]:
        imported = await import_session(log, KEY, events[:length])
        assert imported.added == max(0, length - longest)
        longest = max(longest, length)
    assert await texts(log) == [event.text for event in events]


async def test_an_import_that_was_stopped_completes_with_streamed_text_once(log):
    piece = Event.message("agent", "Hel", partial=True).replace(dialect="adk-rust")
    closing = Event.message("agent", "lo").replace(id=piece.id, dialect="adk-rust")
    events = [*(say(str(n)) for n in range(999)), piece, say("between"), closing]

    def stop(_):
        raise InterruptedError

    with Recording() as recording, pytest.raises(InterruptedError):
        for event in events:
            recording.add(event)
        await load_recording(log, KEY, recording, progress=stop)
    imported = await import_session(log, KEY, events)
    assert (imported.present, imported.added) == (1000, 1)
    assert (await log.get(KEY)).conversation()[-1].text == "Hello"


@pytest.mark.parametrize("fsync", [True, False])
async def test_imports_at_once_add_each_event_once(log, deployment, save):
    lines = [line(str(n), **({"id": f"e{n}"} if n < 2000 else {})) for n in range(3500)]
    path = save("a.json", export(*lines, delta({"n": 1}), state={"n": 2}))

    async def run():
        async with deployment.connect() as own:
            return (await import_files(own, [path]))[0].imported

    results = await asyncio.gather(run(), run(), run())
    assert sum(each.added for each in results) == 3501
    assert await texts(log) == [*map(str, range(3500)), "", ""]


async def test_different_recordings_at_once_keep_their_own_state_and_events(log):
    results = await asyncio.gather(
        *(import_session(log, KEY, [say(n)], state={n: 1}, rename=True) for n in "abc")
    )
    for n, imported in zip("abc", results, strict=True):
        assert await texts(log, imported.key) == [n]
        assert (await log.get(imported.key)).state == {n: 1}


async def test_state_that_is_not_the_fold_loses_no_value(log):
    events = [say("one", differs=1, unlisted=2)]
    state = {"first": 0, "differs": 7, "temp:x": 1}
    imported = await import_session(log, KEY, events, state=state)
    assert (imported.corrected_keys, imported.unlisted_keys) == (["differs"], ["unlisted"])
    created, event, correction = [record async for record in log.records(KEY)]
    assert (created.state, event.event) == ({"first": 0}, events[0])
    assert correction.event.actions.state_delta == {"differs": 7}

    state = {"first": 3, "differs": 7, "unlisted": 2, "new": 4}
    longer = await import_session(log, KEY, [*events, say("two")], state=state)
    assert (longer.added, longer.corrected_keys) == (1, ["first", "new"])
    document = json.loads(await exported(log, KEY, "adk"))
    assert (document["state"], len(document["events"])) == (state, 2)


async def test_shared_state_ends_as_the_last_file_says_and_is_written_once(log, save):
    old = delta({"user:plan": "old", "app:v": 0})
    files = [
        save(f"{n}.json", export(*[old] * (900 if n == 1 else 1), id=f"s{n}", state=state))
        for n in (1, 2, 3)
        for state in [{"user:plan": f"p{n}", "app:v": n, "user:name": "Ann"}]
    ]
    await import_files(log, files)
    final = {"user:plan": "p3", "app:v": 3, "user:name": "Ann"}
    assert await log.shared_state("shop", "ann") == final

    live = {"user:plan": "live", "app:v": 9, "user:name": "Anne"}
    await log.append(KEY, setting(live))
    await import_files(log, files)
    assert await log.shared_state("shop", "ann") == live


@pytest.mark.parametrize("padding", [0, 1000])
async def test_old_files_replace_only_shared_values_that_they_wrote(log, save, padding):
    live = {"user:plan": "pro", "user:name": "Ann", "app:v": 9}
    await log.create(SessionKey("shop", "ann", "live"), state=live)
    events = [delta({"user:plan": "pro", "user:n": 1}), *[line("hi")] * padding]
    events += [delta({"user:plan": "free", "app:v": 1})]
    state = {"user:plan": "free", "user:name": "A.", "app:v": 2, "user:n": 1}
    files = [save("a", export(*events, state=state)), save("b", export(delta(state), id="s2"))]
    for result in await import_files(log, files):
        assert result.imported.kept_keys == sorted(live)
    assert await log.shared_state("shop", "ann") == live | {"user:n": 1}

    sessions = await log.list()
    await import_files(log, files)
    assert await log.list() == sessions

    await import_files(log, [save("a", export(*events, delta({"user:n": 2, "app:v": 3})))])
    assert await log.shared_state("shop", "ann") == live | {"user:n": 2}


async def test_a_backup_does_not_undo_what_other_sessions_shared_since(log, save):
    other = SessionKey("shop", "ann", "other")
    await log.create(KEY)
    await log.create(other, state={"user:plan": "free"})
    backup = save("backup.json", await exported(log, KEY, "adk"))
    await log.append(other, setting({"user:plan": "pro"}))
    await import_files(log, [backup])
    session = await log.get(KEY)
    assert (session.seq, session.state) == (0, {"user:plan": "pro"})


@pytest.mark.parametrize("format", [None, "adk", "adk-rust"])
@pytest.mark.parametrize("count", [0, 2])
async def test_the_first_state_survives_every_format(log, save, format, count):
    await log.create(KEY, state={"plan": "free", "n": -1})
    await log.append_many(KEY, [say("hi", n=n) for n in range(count)])
    [result] = await import_files(log, [save("a", await exported(log, KEY, format))], app="copy")
    copy = await log.get(result.imported.key)
    assert (copy.seq, copy.state) == (count, {"plan": "free", "n": count - 1})
    assert not any(b"first_state" in encode_event(event) for event in copy.events)


async def test_an_export_of_a_missing_session_yields_nothing(log):
    for format in (None, "adk"):
        with pytest.raises(SessionNotFound):
            await anext(export_session(log, KEY, format=format))


GOOD = jsonl(*[line("hi")] * 1200)
BAD_FILES = {
    "cut off": (GOOD + '{"author": "us', "Line 1201: The JSON is not valid"),
    "wrong type": (GOOD + jsonl({"author": 5}), "Line 1201: .*author"),
    "no event": (GOOD + jsonl({"name": "x"}), "Line 1201: This object is no event"),
    "a string": (jsonl('{"author": "user"}'), "Line 1: An event must be a JSON object"),
    "long key": (GOOD + jsonl(delta({"k" * 2000: 1})), "Line 1201: .*limit of 1,024 bytes"),
    "in an array": ([line("a"), line("b", partial="no")], r"Event \[1\]: .*partial"),
    "in an export": (export(line("a"), None), r"events\[1\]: An event must be"),
    "events": (export(events={}), "`events` must be"),
    "state": (export(state=[]), "`state` must be"),
    "state key": (export(state={"k" * 2000: 1}), "state: .*limit"),
    "id type": (export(userId=7), "`userId` must be text, not 7"),
    "id value": (export(id=".."), "session id cannot be"),
    "two exports": (jsonl(export(), export()), "Line 2: A session export must be alone"),
    "array of exports": ([export(line("a"))], r"Event \[0\]: This is a session"),
    "empty": ("\n", "It is empty"),
    "empty array": ("[]", "no events"),
}


async def test_a_bad_file_is_explained_and_left_out_while_others_go_on(log, save, tmp_path):
    files = [save(name, content) for name, (content, _) in BAD_FILES.items()]
    files += [tmp_path / "absent.json", tmp_path, save("good.jsonl", jsonl(line("hi")))]
    causes = [*(cause for _, cause in BAD_FILES.values()), "no such file", "is a folder"]
    *failures, good = await import_files(log, files)
    for failure, cause in zip(failures, causes, strict=True):
        assert re.search(cause, failure.error), failure
    assert [session.key for session in await log.list()] == [good.imported.key]


async def test_progress_runs_up_to_the_total(log, save):
    reports = []
    files = [save("a.jsonl", GOOD), save("b.jsonl", "broken")]
    await import_files(log, files, progress=lambda done, total: reports.append(done / total))
    assert reports == sorted(reports)
    assert 0 < reports[0] < 0.5
    assert reports[-1] == 1
