"""What google-adk asks of a session service. Its own SQLite service must pass too."""

import copy
import pickle
from datetime import UTC, datetime

import pytest
from google.adk.errors import StaleSessionError
from google.adk.errors.already_exists_error import AlreadyExistsError
from google.adk.errors.session_not_found_error import SessionNotFoundError
from google.adk.sessions import Session
from google.adk.sessions.base_session_service import GetSessionConfig
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from pydantic import BaseModel

from support.adk import IDS, event, text_of
from turnlog.producers.adk import TurnlogSessionService

ANN = {"app_name": "shop", "user_id": "ann"}


@pytest.fixture(params=["turnlog", "sqlite"])
def store(request, tmp_path):
    if request.param == "sqlite":
        return SqliteSessionService(str(tmp_path / "adk.db"))
    return TurnlogSessionService(log=request.getfixturevalue("deployment").connect())


@pytest.fixture
async def session(store):
    yield await store.create_session(**IDS, state={"plan": "free"})
    if isinstance(store, TurnlogSessionService):
        await store.log.close()


async def texts(store, **config):
    loaded = await store.get_session(**IDS, config=GetSessionConfig(**config))
    return list(map(text_of, loaded.events))


async def test_a_new_session_loads_equal(store, session):
    assert (session.id, session.state, session.events) == ("s1", {"plan": "free"}, [])
    assert session.last_update_time > 1e9
    assert await store.get_session(**IDS) == session


async def test_a_missing_id_is_generated(store, session):
    ids = {(await store.create_session(**ANN, session_id=id)).id for id in (None, None, "")}
    assert len(ids - {""}) == 3


async def test_a_duplicate_is_refused_and_leaves_shared_state(store, session):
    with pytest.raises(AlreadyExistsError):
        await store.create_session(**IDS, state={"user:a": 1, "app:b": 1})
    assert (await store.get_session(**IDS)).state == {"plan": "free"}


async def test_each_key_reaches_its_scope_and_no_further(store, session):
    state = {"app:a": 1, "user:b": 2, "c": 3, "temp:d": 4}
    created = await store.create_session(**ANN, state=state)
    assert created.state == {"app:a": 1, "user:b": 2, "c": 3}
    await store.append_event(created, event(delta={"app:e": 5, "user:f": 6, "g": 7}))
    of_app = {"app:a": 1, "app:e": 5}
    mine = of_app | {"user:b": 2, "user:f": 6, "plan": "free"}
    assert (await store.get_session(**IDS)).state == mine
    assert (await store.create_session(app_name="shop", user_id="bob")).state == of_app
    assert (await store.create_session(app_name="bank", user_id="ann")).state == {}
    assert await store.get_user_state(**ANN) == {"b": 2, "f": 6}
    assert await store.get_user_state(app_name="shop", user_id="eve") == {}


async def test_an_absent_session_is_none(store, session):
    for name in IDS:
        assert await store.get_session(**IDS | {name: "other"}) is None


async def test_filters_trim_events_and_never_state(store, session):
    start = session.last_update_time
    for n in range(1, 6):
        await store.append_event(session, event(str(n), {"n": n}, timestamp=start + n))
    assert await texts(store, num_recent_events=2) == ["4", "5"]
    assert await texts(store, num_recent_events=9) == list("12345")
    assert await texts(store, after_timestamp=start + 3) == ["3", "4", "5"]
    assert await texts(store, after_timestamp=start + 2, num_recent_events=1) == ["5"]
    assert await texts(store, after_timestamp=start + 6) == []
    probed = await store.get_session(**IDS, config=GetSessionConfig(num_recent_events=0))
    assert (probed.events, probed.state) == ([], {"plan": "free", "n": 5})
    await store.append_event(probed, event("6", {"n": 6}, timestamp=start + 6))
    assert await texts(store) == list("123456")


async def test_lists_are_oldest_first_with_state_and_no_events(store, session):
    time = session.last_update_time + 10
    await store.append_event(session, event("hi", {"app:a": 1}, timestamp=time + 1))
    for user, id in [("bob", "a"), ("ann", "z"), ("ann", "y")]:
        tied = await store.create_session(app_name="shop", user_id=user, session_id=id)
        await store.append_event(tied, event("hi", timestamp=time))
    listed = (await store.list_sessions(app_name="shop")).sessions
    assert [each.id for each in listed] == ["y", "z", "a", "s1"]
    assert [each.events for each in listed] == [[]] * 4
    assert (listed[-1].state, listed[-1].last_update_time) == (session.state, time + 1)
    assert [each.id for each in (await store.list_sessions(**ANN)).sessions] == ["y", "z", "s1"]
    assert (await store.list_sessions(app_name="bank")).sessions == []


async def test_deleting_is_silent_keeps_shared_state_and_frees_the_id(store, session):
    await store.append_event(session, event("hi", {"user:a": 1}))
    await store.delete_session(**IDS)
    await store.delete_session(**IDS)
    assert await store.get_session(**IDS) is None
    with pytest.raises(SessionNotFoundError):
        await store.append_event(session, event("late"))
    again = await store.create_session(**IDS)
    assert (again.state, again.events) == ({"user:a": 1}, [])


async def test_an_append_changes_the_session_in_place(store, session):
    state, said = session.state, event("hi", {"plan": None, "cart": {"a": 1}})
    assert await store.append_event(session, said) is said
    await store.append_event(session, older := event(delta={"cart": {"b": 2}}, timestamp=2e9))
    assert session.state is state
    assert state == {"plan": None, "cart": {"b": 2}}
    assert session.events[0] is said
    assert (session.events, session.last_update_time) == ([said, older], 2e9)
    assert await store.get_session(**IDS) == session


async def test_the_update_time_follows_an_older_event(store, session):
    await store.append_event(session, event("hi", timestamp=1000.5))
    assert session.last_update_time == (await store.get_session(**IDS)).last_update_time == 1000.5


async def test_a_partial_event_is_returned_untouched(store, session):
    chunk = event("h", {"temp:a": 1, "b": 2}, partial=True)
    assert await store.append_event(session, chunk) is chunk
    assert chunk.actions.state_delta == {"temp:a": 1, "b": 2}
    assert (session.state, session.events, await texts(store)) == ({"plan": "free"}, [], [])


async def test_temp_keys_move_from_the_event_to_the_session_object(store, session):
    await store.append_event(session, said := event("hi", {"temp:a": 1, "b": 2}))
    assert said.actions.state_delta == {"b": 2}
    assert session.state == {"plan": "free", "temp:a": 1, "b": 2}
    loaded = await store.get_session(**IDS)
    assert (loaded.state, loaded.events) == ({"plan": "free", "b": 2}, [said])


async def test_values_that_are_not_json_are_coerced(store, session):
    class Order(BaseModel):
        note: str | None = None

    odd = {"at": datetime(2026, 1, 2, tzinfo=UTC), "ids": {1}, "order": Order(), "call": print}
    coerced = {
        "at": "2026-01-02T00:00:00Z",
        "ids": [1],
        "order": {"note": None},
        "call": str(print),
    }
    await store.append_event(session, event(delta=odd))
    assert (await store.get_session(**IDS)).state == {"plan": "free"} | coerced
    await store.create_session(**IDS | {"session_id": "s2"}, state=odd)
    assert (await store.get_session(**IDS | {"session_id": "s2"})).state == coerced


async def test_a_batch_is_stored_in_order_without_its_partials(store, session):
    batch = [event("a", {"n": 1}), event("b", partial=True), event("c", {"n": 2, "temp:t": 1})]
    assert await store.append_events(session, batch) == batch
    assert await store.append_events(session, []) == []
    assert session.state == {"plan": "free", "n": 2, "temp:t": 1}
    assert await texts(store) == list(map(text_of, session.events)) == ["a", "c"]


async def test_a_stale_batch_changes_nothing(store, session):
    await store.append_event(await store.get_session(**IDS), event("first", {"n": 1}))
    before = copy.deepcopy(session)
    with pytest.raises(StaleSessionError):
        await store.append_events(session, [event("a", {"user:a": 1}), event("b", {"n": 2})])
    assert session == before
    assert (await texts(store), await store.get_user_state(**ANN)) == (["first"], {})


COPIES = {
    "copied": copy.copy,
    "deep-copied": copy.deepcopy,
    "pickled": lambda session: pickle.loads(pickle.dumps(session)),
    "from JSON": lambda session: Session.model_validate_json(session.model_dump_json()),
    "without events": lambda session: Session(**session.model_dump(exclude={"events"})),
}


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("earlier", [0, 2])
async def test_a_copy_appends_as_the_original_would(store, session, how, earlier):
    for n in range(earlier):
        await store.append_event(session, event("old", {"n": n}, invocation_id="i"))
    stale, fresh = COPIES[how](copy.deepcopy(session)), COPIES[how](session)
    for n in range(20):
        await store.append_event(fresh, event("new", {"n": n}, invocation_id="i"))
    with pytest.raises(StaleSessionError):
        await store.append_event(stale, event("lost", {"n": -1}))
    assert await texts(store) == ["old"] * earlier + ["new"] * 20


async def test_the_service_works_after_a_flush(store, session):
    await store.flush()
    await store.flush_session(**IDS)
    await store.append_event(session, event("hi"))
    assert await texts(store) == ["hi"]
