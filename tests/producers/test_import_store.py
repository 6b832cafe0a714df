"""Moving in from stores that google-adk's own services wrote."""

import asyncio
import pickle
import random
import sqlite3
import sys
from contextlib import closing

import pytest
from google.adk.events import Event, EventActions
from google.adk.sessions import DatabaseSessionService, Session
from google.adk.sessions.schemas import v0
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.genai import types
from sqlalchemy import create_engine

from support.events import KEY, say, setting
from turnlog.producers.importing import adk_tables, import_store, is_store, shared_state
from turnlog.schema import InvalidInput, SessionKey
from turnlog.schema.draft import draft_creation
from turnlog.sessions import export_session

every_layout = pytest.mark.parametrize("layout", ["sqlite", "v1", "v0"])
OTHER = SessionKey("shop", "ann", "s2")


class Store:
    def __init__(self, path, layout):
        self.path, self.url = path, f"sqlite+aiosqlite:///{path}"
        self.warnings, self._time = [], 1781000000.25
        if layout == "v0":
            engine = create_engine(f"sqlite:///{path}")
            v0.Base.metadata.create_all(engine)
            engine.dispose()
        self.service = (
            SqliteSessionService(str(path))
            if layout == "sqlite"
            else DatabaseSessionService(self.url)
        )

    async def get(self, key):
        return await self.service.get_session(**named(key))

    async def create(self, key, state=None):
        await self.service.create_session(**named(key), state=state)

    async def add(self, key, delta=None, **fields):
        self._time += 1
        fields = {"author": "agent", "invocation_id": "i1", "timestamp": self._time, **fields}
        event = Event(actions=EventActions(state_delta=delta or {}), **fields)
        await self.service.append_event(await self.get(key), event)

    def sql(self, statement, *parameters):
        with closing(sqlite3.connect(self.path)) as database, database:
            database.execute(statement, parameters)

    async def into(self, log, **options):
        return await import_store(log, self.url, warn=self.warnings.append, **options)

    async def assert_same(self, log, *keys):
        for key in keys:
            document = b"".join([piece async for piece in export_session(log, key, format="adk")])
            ours, theirs = Session.model_validate_json(document), await self.get(key)
            assert (ours.state, ours.events) == (theirs.state, theirs.events)


def named(key):
    return {"app_name": key.app, "user_id": key.user, "session_id": key.session}


async def seqs(log):
    return {each.key: each.seq for each in await log.list()}


@pytest.fixture
def layout():
    return "sqlite"


@pytest.fixture
async def store(tmp_path, layout):
    store = Store(tmp_path / "session é.db", layout)
    yield store
    await store.service.close()


@every_layout
async def test_sessions_come_out_as_the_service_gives_them_and_only_once(log, store):
    parts = [
        types.Part(text="héllo", thought=True, thought_signature=b"\xff\xfe"),
        types.Part.from_bytes(data=b"\xfb\x00", mime_type="image/png"),
        types.Part.from_function_call(name="f", args={"snake_key": None}),
    ]
    await store.create(KEY, {"first": 2**70, "n": 0, "user:plan": "free", "app:v": 1})
    await store.create(OTHER)
    await store.add(KEY, {"n": 0.1 + 0.2}, content=types.Content(role="model", parts=parts))
    await store.add(KEY, {"user:plan": "old", "none": None}, long_running_tool_ids={"c1"})
    for id in "bca":
        await store.add(KEY, {"tied": id}, id=id, timestamp=1781000100.5)
    await store.add(KEY, {"n": "last"}, timestamp=1780000000.5)
    await store.add(OTHER, {"user:plan": "pro"})
    before = store.path.read_bytes()
    store.path.chmod(0o444)

    result = await store.into(log)
    assert (result.sessions, result.created, result.added, result.failed) == (2, 2, 7, 0)
    first = await seqs(log)
    again = await import_store(log, store.path)
    assert (again.added, again.present, await seqs(log), store.warnings) == (0, 7, first, [])
    assert store.path.read_bytes() == before
    store.path.chmod(0o644)
    await store.assert_same(log, KEY, OTHER)


@pytest.mark.parametrize(("seed", "layout"), [(0, "sqlite"), (1, "v1"), (2, "v0")])
async def test_the_log_keeps_up_with_a_store_that_goes_on(log, store, seed, monkeypatch):
    monkeypatch.setattr(adk_tables, "_ROWS_A_PAGE", 2)
    dice, keys = random.Random(seed), []
    for round in range(4):
        for step in range(12):
            delta = {dice.choice(["n", "user:a", "user:b", "app:a", "app:b"]): dice.randrange(3)}
            if not keys or dice.random() < 0.25:
                keys.append(SessionKey(dice.choice("xy"), dice.choice("uv"), f"{round}-{step}"))
                await store.create(keys[-1], delta)
            else:
                await store.add(dice.choice(keys), delta)
        await store.into(log)
        await store.assert_same(log, *keys)
    assert (sorted(await seqs(log)), store.warnings) == (sorted(keys), [])


async def test_a_new_event_with_an_earlier_time_is_added_at_the_end(log, store):
    await store.create(KEY)
    await store.add(KEY, {"n": 1}, id="fast")
    await store.into(log)
    await store.add(KEY, {"n": 2}, id="slow", timestamp=1780000000.5)
    assert [(await store.into(log)).added for _ in range(2)] == [1, 0]
    session = await log.get(KEY)
    assert ([event.id for event in session.events], session.state) == (["fast", "slow"], {"n": 2})


async def test_a_later_run_keeps_what_turnlog_wrote_and_takes_the_rest(log, store):
    keys = ["user:live", "user:idle", "app:live", "app:idle"]
    await store.create(KEY, dict.fromkeys(keys, "first"))
    await store.into(log)
    await log.create(SessionKey("shop", "ann", "new"), state={"user:live": 1, "app:live": 1})
    await store.add(KEY, dict.fromkeys(keys, "second"))
    for _ in range(2):
        await store.into(log)
        shared = await log.shared_state("shop", "ann")
        assert shared == {key: 1 if "live" in key else "second" for key in keys}
    assert store.warnings[:2] == [
        "shop/ann: The log keeps its own values of user:live.",
        "shop: The log keeps its own values of app:live.",
    ]


async def test_a_user_key_written_in_the_middle_of_an_import_is_kept(log, store):
    await store.create(KEY)
    await store.add(KEY, {"user:plan": "old"})
    await log.create(OTHER)

    async def read_source():
        await log.append(OTHER, setting({"user:plan": "live"}))
        return {"user:plan": "old"}

    drafts = [draft_creation({"user:plan": "older"})]
    await shared_state.append_keeping_shared(log, read_source, KEY, drafts, None)
    await store.into(log)
    assert await log.shared_state("shop", "ann") == {"user:plan": "live"}


@every_layout
async def test_shared_state_outlives_the_sessions_that_set_it(log, store):
    await store.create(KEY, {"user:plan": "pro", "app:v": 1})
    await store.service.delete_session(**named(KEY))
    await store.into(log)
    assert await log.shared_state("shop", "ann") == {"user:plan": "pro", "app:v": 1}
    assert await log.list() == []


async def test_values_that_the_store_has_dropped_do_not_come_back(log, store):
    await store.create(KEY)
    await store.add(KEY, {"user:admin": True, "card": "1234"})
    store.sql("DELETE FROM user_states")
    store.sql("UPDATE sessions SET state = '{}'")
    await store.into(log)
    session = await log.get(KEY)
    assert session.state == {"user:admin": None}
    await store.into(log)
    assert (await log.get(KEY)).seq == session.seq


async def test_a_session_that_went_on_in_both_places_is_left_alone(log, store):
    await store.create(KEY)
    await store.add(KEY)
    await store.into(log)
    await log.append(KEY, say("live", n=1))
    assert (await store.into(log)).failed == 0
    await store.add(KEY, {"n": 2})
    assert (await store.into(log)).failed == 1
    assert "shop/ann/s1: Not imported. The log's session" in store.warnings[0]
    assert (await seqs(log), (await log.get(KEY)).state) == ({KEY: 2}, {"n": 1})


async def test_app_and_user_narrow_sessions_and_shared_state(log, store):
    for app, user in ("ax", "ay", "bx", "by"):
        await store.create(SessionKey(app, user, "s"), {"user:u": user, "app:a": app})
    await store.into(log, app="a", user="x")
    assert await log.shared_state("a", "y") == {"app:a": "a"}
    assert await log.shared_state("b", "x") == {}
    await store.into(log, user="y")
    assert [key.app + key.user for key in await seqs(log)] == ["ax", "ay", "by"]


async def test_an_import_that_is_stopped_shows_no_old_value_and_completes(log, store):
    keys = [SessionKey("shop", f"u{n % 7}", f"s{n}") for n in range(50)]
    for n, key in enumerate(keys):
        await store.create(key)
        await store.add(key, {"user:n": n, "app:n": n})
    stopped = asyncio.create_task(store.into(log, progress=lambda *_: stopped.cancel()))
    await asyncio.wait([stopped])
    assert 0 < len(await log.list()) < 50
    assert {each.state["app:n"] for each in await log.list()} == {49}
    reports = []
    await store.into(log, progress=lambda done, total: reports.append(done / total))
    assert (reports == sorted(reports), reports[-1]) == (True, 1)
    await store.assert_same(log, *keys)


async def test_a_wal_store_is_read_while_a_writer_is_at_work(log, store):
    await store.create(KEY)
    with closing(sqlite3.connect(store.path)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("SELECT * FROM sessions").fetchall()
        await store.add(KEY, {"n": 1})
        writer.execute("DELETE FROM events")
        wal = store.path.with_name(store.path.name + "-wal")
        before = wal.stat().st_size, wal.read_bytes()
        assert (await store.into(log)).added == 1
        assert (wal.stat().st_size, wal.read_bytes()) == before


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


@every_layout
async def test_a_bad_row_fails_only_its_session_and_is_named(log, store, layout, tmp_path):
    bad_state, bad_id = SessionKey("shop", "ann", "s3"), SessionKey("shop", "ann", "..")
    for key in (KEY, OTHER, bad_state, bad_id):
        await store.create(key)
        await store.add(key, id="e1")
        await store.add(key)
    field, value = "event_data", '{"author": '
    if layout == "v0":
        field, value = "actions", pickle.dumps(Touches(tmp_path / "touched"))
    store.sql(f"UPDATE events SET {field} = ? WHERE session_id = 's1' AND id = 'e1'", value)
    store.sql("UPDATE sessions SET state = '[1]' WHERE id = 's3'")
    assert (await store.into(log)).failed == 3
    id, event, state = sorted(store.warnings)
    assert id.startswith("shop/ann/..: Not imported. The session id")
    assert event.startswith("shop/ann/s1: Not imported. Event 'e1': ")
    assert state.startswith("shop/ann/s3: Not imported. The session state: ")
    assert (await seqs(log), (tmp_path / "touched").exists()) == ({OTHER: 2}, False)


@pytest.mark.parametrize("layout", ["v0"])
async def test_a_store_from_before_some_columns_existed_is_read(log, store):
    await store.create(KEY)
    await store.add(KEY, {"n": 1})
    store.sql("ALTER TABLE events DROP COLUMN usage_metadata")
    assert (await store.into(log)).added == 1


@pytest.mark.parametrize("layout", ["v1"])
async def test_what_is_no_store_says_so(log, store, deployment, tmp_path):
    await store.create(KEY)
    store.sql("UPDATE adk_internal_metadata SET value = '2'")
    (tmp_path / "text").write_text("hello " * 100)
    for url, cause in {
        store.url: "schema version is '2'",
        deployment.history: "no google-adk session store: it has no table 'events'",
        f"sqlite:///{tmp_path}/text": "not a database",
        f"sqlite:///{tmp_path}/absent.db": "There is no file",
        "sqlite://": "There is no file",
        "agentengine://123": "no URL of a database",
    }.items():
        with pytest.raises(InvalidInput, match=cause):
            await import_store(log, url)
    assert not (tmp_path / "absent.db").exists()
    assert (is_store(str(store.path)), is_store(str(tmp_path / "text"))) == (True, False)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql+asyncpg://ann:hunter2@127.0.0.1/db", "pip install asyncpg"),
        ("postgresql+asyncpg://127.0.0.1/db?password=hunter2", "pip install asyncpg"),
        ("postgresql+asyncpg://ann:x@hunter2@127.0.0.1/db", "%40"),
        ("postgresql+asyncpg://ann:hunter2@127.0.0.1:port/db", "no URL"),
        ("postgresql:/ann:hunter2@127.0.0.1/db", "no URL"),
    ],
)
async def test_a_url_that_cannot_be_used_is_explained_without_its_password(
    log, monkeypatch, url, cause
):
    monkeypatch.setitem(sys.modules, "asyncpg", None)
    with pytest.raises(InvalidInput, match=cause) as raised:
        await import_store(log, url)
    assert "hunter2" not in str(raised.value)


async def test_without_the_extra_the_error_says_what_to_install(log, store, monkeypatch):
    monkeypatch.delitem(sys.modules, adk_tables.__name__)
    monkeypatch.setitem(sys.modules, "google.adk.sessions", None)
    with pytest.raises(InvalidInput, match=r"pip install '\.\[adk\]'"):
        await store.into(log)
