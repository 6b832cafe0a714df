"""The console's files, and the routes that only it needs."""

import random
import re
from urllib.parse import quote

import pytest

from support.deployment import caught_up
from support.events import say
from support.gateway import bearer, path_of, serving, token_for
from turnlog.consumers.ui.console import figures, routes
from turnlog.schema import Event, SessionKey
from turnlog.schema.event import Usage

IDS = ["a", "a\x01", "a b", "a/b", "a%", "ab", "A", "b", ".x", "é", "\U0010ffff", "z" * 512]


def list_path(parent):
    levels = ["apps", "users", "sessions"]
    steps = [f"{level}/{quote(id, safe='')}" for level, id in zip(levels, parent, strict=False)]
    return "/".join(["/v1/console", *steps, levels[len(parent)]])


async def listed(gateway, parent, **query):
    ids = []
    while True:
        after = {"after": ids[-1]} if ids else {}
        page = (await gateway.get(list_path(parent), params=query | after)).json()
        assert page["entries"] or not ids
        ids += [entry["id"] for entry in page["entries"]]
        if not page["more"]:
            return ids


async def test_the_page_and_all_that_it_loads_need_no_key_and_have_a_strict_policy(gateway):
    del gateway.headers["authorization"]
    wanted, loaded = {"/"}, set()
    while wanted - loaded:
        path = min(wanted - loaded)
        response = await gateway.get(path)
        assert response.status_code == 200, path
        policy = response.headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert not re.search(r"unsafe|\*|http", policy)
        loaded.add(path)
        names = re.findall(r'"(?:\./|console/)([\w-]+\.\w+)"', response.text)
        wanted |= {f"/console/{name}" for name in names}
    assert {"/console/main.js", "/console/session.js", "/console/base.css"} < loaded
    for name in ("absent.js", "..%2Ffiles.py", "%2E%2E", "__init__.py"):
        assert (await gateway.get(f"/console/{name}")).status_code == 404


async def test_a_users_own_token_opens_none_of_the_consoles_data(gateway, key):
    token = bearer(token_for(key, write=True))
    paths = [route.path for route in routes if route.path.startswith("/v1/")]
    assert len(paths) == 6
    for path in paths:
        path = path.format(app=key.app, user=key.user, session=key.session)
        assert (await gateway.get(path)).status_code == 200
        assert (await gateway.get(path, headers=token)).status_code == 403


@pytest.mark.on(history=("sqlite", "postgres"))
async def test_pages_and_searches_agree_with_a_sorted_list_wherever_the_sessions_are(
    deployment, bare_log
):
    chance, keys = random.Random(4), set()

    async def create_some_and_delete_some():
        for _ in range(40):
            ids = tuple(chance.choice(IDS[: chance.choice([2, len(IDS)])]) for _ in range(3))
            if ids not in keys:
                await bare_log.create(SessionKey(*ids))
                keys.add(ids)
        for ids in chance.sample(sorted(keys), 10):
            await bare_log.delete(SessionKey(*ids))
            keys.remove(ids)

    async with deployment.consuming():
        await create_some_and_delete_some()
        await caught_up(bare_log)
    await create_some_and_delete_some()

    async with serving(bare_log) as gateway:
        for parent in [(), ("a",), ("a", "a"), ("a", "a\x01"), ("absent",)]:
            depth = len(parent)
            ids = sorted({key[depth] for key in keys if key[:depth] == parent})
            for prefix in ["", "a", ".", "%", *chance.sample(IDS, 2)]:
                found = await listed(gateway, parent, prefix=prefix, limit=chance.choice([2, 50]))
                assert found == [id for id in ids if id.startswith(prefix)], (parent, prefix)


async def test_listing_apps_leaps_over_their_sessions(gateway, log, monkeypatch):
    for number in range(60):
        await log.create(SessionKey("ab"[number % 2], f"u{number % 7}", f"s{number}"))
    read, list_sessions = [], log.list

    async def counting(*args, **options):
        read.extend(found := await list_sessions(*args, **options))
        return found

    monkeypatch.setattr(log, "list", counting)
    assert await listed(gateway, ()) == ["a", "b"]
    assert 2 <= len(read) <= 4


async def test_a_search_that_no_id_could_match_is_refused(gateway):
    for query in ({"prefix": "a\0"}, {"prefix": "x" * 513}, {"after": "\0"}, {"limit": 0}):
        assert (await gateway.get("/v1/console/apps", params=query)).status_code == 400


@pytest.mark.on(history=("sqlite", "postgres"))
async def test_recent_sessions_come_latest_first_without_the_deleted(gateway, log):
    keys = [SessionKey("shop", user, "s1") for user in ("ann", "bo", "cy", "di")]
    for key in keys:
        await log.create(key)
    await log.append(keys[0], say("Hi"))
    await log.delete(keys[2])
    await caught_up(log)
    recent = (await gateway.get("/v1/console/recent")).json()
    assert [(each["key"][1], each["seq"]) for each in recent] == [("ann", 1), ("di", 0), ("bo", 0)]


async def test_token_use_is_added_up_by_author_a_bounded_part_at_a_time(
    gateway, log, key, monkeypatch
):
    monkeypatch.setattr(figures, "EVENTS_A_SUM", 3)
    usage = Usage(total_token_count=10, cost=0.25, extra={"other": 1})
    await log.append_many(key, [Event(author=each, usage_metadata=usage) for each in "aab"])
    await log.append(key, say("Free"))
    path = path_of(key, "/usage").replace("/v1/", "/v1/console/")
    assert (await gateway.get(path)).json() == {
        "authors": {
            "a": {"total_token_count": 20, "cost": 0.5, "responses": 2},
            "b": {"total_token_count": 10, "cost": 0.25, "responses": 1},
        },
        "next_seq": 4,
    }
    rest = await gateway.get(path, params={"first_seq": 4})
    assert rest.json() == {"authors": {}, "next_seq": 5}
