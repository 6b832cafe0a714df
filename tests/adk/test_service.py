"""Where turnlog's session service does more than google-adk asks."""

import asyncio
import copy
import gc
import weakref

import pytest
from google.adk.errors import StaleSessionError
from google.adk.sessions import Session
from google.adk.sessions.base_session_service import GetSessionConfig

from support.adk import IDS, STREAMING, agent, calls, content, event, runner_of, text_of, turn
from support.deployment import caught_up
from support.events import KEY, say
from turnlog.producers.adk import TurnlogPlugin, TurnlogSessionService
from turnlog.schema import Event, EventActions, InvalidInput, LimitExceeded
from turnlog.sessions.export import CORRECTION_PREFIX


@pytest.fixture
async def session(service):
    return await service.create_session(**IDS)


async def test_a_side_write_between_a_call_and_its_result_is_kept_and_shown(service, other):
    async def slow_tool():
        await other.append_event(await other.get_session(**IDS), event(delta={"ui_tab": "files"}))
        return {"ok": True}

    root = agent(calls("slow_tool"), ["Done"], tools=[slow_tool])
    root.after_agent_callback = lambda callback_context: shown.update(
        callback_context.state.to_dict()
    )
    shown = {}
    assert text_of((await turn(runner_of(root, service), "Go"))[-1]) == "Done"
    loaded = await service.get_session(**IDS)
    assert shown == loaded.state == {"ui_tab": "files"}
    assert [bool(each.actions.state_delta) for each in loaded.events] == [0, 0, 1, 0, 0]


async def test_a_session_that_merged_equals_a_fresh_load(service, other, session, log):
    await other.append_event(await other.get_session(**IDS), event(delta={"a": 1}))
    await log.append(KEY, say("native", b=2))
    await service.append_event(session, event("mine", {"c": 3}))
    assert session.state == {"a": 1, "b": 2, "c": 3}
    assert session == await other.get_session(**IDS)


async def test_of_two_runners_that_continue_one_invocation_one_wins(service, other, session):
    await service.append_events(session, [event(str(n), invocation_id="i") for n in range(7)])
    appends = [
        each.append_event(await each.get_session(**IDS), event("next", invocation_id="i"))
        for each in (service, other)
    ]
    outcomes = await asyncio.gather(*appends, return_exceptions=True)
    assert sum(isinstance(each, StaleSessionError) for each in outcomes) == 1
    assert len((await service.get_session(**IDS)).events) == 8


async def test_a_newer_turn_ends_an_older_one(service, other, session):
    newer = event("Stop", author="user", invocation_id="new")
    await other.append_event(await other.get_session(**IDS), newer)
    with pytest.raises(StaleSessionError, match="newer turn"):
        await service.append_event(session, event("late", invocation_id="old"))


async def test_two_writers_that_reload_when_stale_lose_no_increment(service, other, session):
    async def count(store):
        done = 0
        while done < 100:
            mine = await store.get_session(**IDS, config=GetSessionConfig(num_recent_events=0))
            try:
                await store.append_event(mine, event(delta={"n": mine.state.get("n", 0) + 1}))
                done += 1
            except StaleSessionError:
                continue

    await asyncio.gather(count(service), count(other))
    assert (await service.get_session(**IDS)).state == {"n": 200}


async def test_user_keys_set_from_twenty_sessions_at_once_all_survive(service, other):
    async def write(store, n):
        session = await store.create_session(**IDS | {"session_id": str(n)})
        await store.append_event(session, event(delta={f"user:{n}": n}))

    await asyncio.gather(*(write((service, other)[n % 2], n) for n in range(20)))
    state = await service.get_user_state(app_name=KEY.app, user_id=KEY.user)
    assert state == {str(n): n for n in range(20)}


async def test_appends_at_once_through_one_object_are_no_rivals(service, session):
    events = [event(str(n), {"n": n}, invocation_id="i") for n in range(30)]
    await asyncio.gather(*(service.append_event(session, each) for each in events))
    assert session.events == events
    assert session == await service.get_session(**IDS)


async def test_a_cancelled_append_leaves_the_object_showing_what_was_stored(service):
    session = await service.create_session(**IDS)
    for steps in range(1, 20):
        task = asyncio.create_task(service.append_event(session, event("Hi", {"n": steps})))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        assert session == await service.get_session(**IDS)


@pytest.mark.parametrize("invocation", ["", "shared"])
async def test_shallow_copies_take_turns_and_show_each_event_once(service, session, invocation):
    pair = [session, copy.copy(session)]
    for n in range(5):
        await service.append_event(pair[n % 2], event(str(n), invocation_id=invocation))
    assert session == await service.get_session(**IDS)


async def test_a_listed_or_hand_built_session_can_be_appended_to(service, session):
    await service.append_event(session, event("a", {"n": 1}))
    [listed] = (await service.list_sessions(app_name=KEY.app)).sessions
    await service.append_event(listed, event("b", {"n": 2}))
    built = Session(app_name=KEY.app, user_id=KEY.user, id=KEY.session)
    await service.append_event(built, event("c", {"n": 3}))
    assert list(map(text_of, (await service.get_session(**IDS)).events)) == ["a", "b", "c"]


async def test_a_session_that_was_made_again_refuses_the_old_object(service, session):
    await service.append_event(session, event("a"))
    await service.delete_session(**IDS)
    await service.create_session(**IDS)
    for old in (session, Session.model_validate_json(session.model_dump_json())):
        with pytest.raises(StaleSessionError):
            await service.append_event(old, event("b"))


async def test_a_repeated_event_changes_nothing_and_a_reused_id_is_a_new_event(service, session):
    first, second = event("a", {"n": 1}), event("b", {"n": 2})
    for each in (first, second, first, event("c", id=first.id)):
        await service.append_event(session, each)
    assert (list(map(text_of, session.events)), session.state) == (["a", "b", "c"], {"n": 2})
    assert session == await service.get_session(**IDS)


async def test_events_stay_in_append_order_and_ids_keep_their_spaces(service):
    ids = IDS | {"session_id": " s1 "}
    session = await service.create_session(**ids)
    await service.append_events(session, [event("a", timestamp=2e9), event("b", timestamp=1e9)])
    assert list(map(text_of, (await service.get_session(**ids)).events)) == ["a", "b"]
    assert await service.get_session(**IDS) is None


async def test_a_batch_with_one_bad_event_stores_nothing(service, session):
    batch = [event("a", {"temp:t": 1}), event(delta={"k" * 2000: 1})]
    with pytest.raises(LimitExceeded):
        await service.append_events(session, batch)
    assert session == await service.get_session(**IDS)
    assert (session.events, batch[0].actions.state_delta) == ([], {"temp:t": 1})


async def test_the_service_keeps_no_session_or_event_alive(service):
    session = await service.create_session(**IDS)
    await service.append_event(session, event("a"))
    references = [weakref.ref(session), weakref.ref(session.events[0])]
    del session
    gc.collect()
    assert [each() for each in references] == [None, None]


async def test_an_imports_corrections_show_as_state_alone(service, session, log):
    await log.append_many(KEY, [say("a"), say("b")])
    await log.append(KEY, Event(id=CORRECTION_PREFIX, actions=EventActions(state_delta={"n": 1})))
    for count, texts in [(None, ["a", "b"]), (1, ["b"]), (2, ["a", "b"]), (3, ["a", "b"])]:
        loaded = await service.get_session(**IDS, config=GetSessionConfig(num_recent_events=count))
        assert (list(map(text_of, loaded.events)), loaded.state) == (texts, {"n": 1})


async def test_a_service_built_without_a_loop_serves_many_loops(deployment, log):
    def use():
        service = TurnlogSessionService(deployment.bus, deployment.history)
        session = asyncio.run(service.create_session(**IDS))
        asyncio.run(service.append_event(session, event("first")))
        runner = runner_of(agent(["A", "a"], ["B", "b"]), service, plugins=[TurnlogPlugin()])
        ids = {"user_id": KEY.user, "session_id": KEY.session}
        for text in ("one", "two"):
            assert len([*runner.run(**ids, new_message=content(text), run_config=STREAMING)]) == 3
        return asyncio.run(service.get_session(**IDS))

    loaded = await asyncio.to_thread(use)
    assert list(map(text_of, loaded.events)) == ["first", "one", "Aa", "two", "Bb"]
    await caught_up(log)


async def test_closing_leaves_the_service_usable(deployment):
    service = TurnlogSessionService(deployment.bus, deployment.history)
    session = await service.create_session(**IDS)
    await service.close()
    assert await service.get_session(**IDS) == session
    await service.close()


def test_the_uri_names_the_servers_and_a_bare_one_means_the_environment(monkeypatch, tmp_path):
    monkeypatch.setenv("TURNLOG_BUS", "redis://localhost:1")
    bare = TurnlogSessionService(uri="turnlog://", agents_dir="agents").log.settings
    assert bare.bus == "redis://localhost:1"
    uri = f"turnlog://?bus=redis://:a+b%26c@localhost:2/0&history=sqlite:///h.db&dir={tmp_path}"
    named = TurnlogSessionService(uri=uri).log.settings
    assert (named.bus, named.history) == ("redis://:a+b&c@localhost:2/0", "sqlite:///h.db")
    assert named.directory == tmp_path


@pytest.mark.parametrize(
    "rest", [":hidden@localhost", "/hidden", "?redis=hidden", "?bus=", "?dir=a&dir=b", "?dir=a#b"]
)
def test_a_wrong_uri_is_refused_without_repeating_it(rest):
    with pytest.raises(InvalidInput, match="must be turnlog://") as refusal:
        TurnlogSessionService(uri=f"turnlog://{rest}")
    assert "hidden" not in str(refusal.value)


def test_a_log_is_given_by_name_and_alone(deployment):
    with pytest.raises(InvalidInput, match="log="):
        TurnlogSessionService(deployment.connect())
    with pytest.raises(InvalidInput, match="not both"):
        TurnlogSessionService(deployment.bus, log=deployment.connect())
