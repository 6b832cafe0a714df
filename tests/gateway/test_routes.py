"""Sessions and events over HTTP."""

import json

import pytest

from support.gateway import path_of
from turnlog.consumers.ui import responses
from turnlog.schema import Event, SessionKey, encode_event

SESSIONS = "/v1/apps/shop/users/ann/sessions"
ODD_IDS = ["a/b", "a%2Fb", "%", "a?b=c#d", "a b+c", "é😀", "a\nb", "events", "../x", "é" * 256]


def said(text, **fields):
    return {"author": "ann", "content": {"role": "user", "parts": [{"text": text}]}, **fields}


def texts(events):
    return [event["content"]["parts"][0]["text"] for event in events]


async def pages(gateway, path, name):
    found = []
    while path:
        page = (await gateway.get(path)).json()
        found.append(page[name])
        path = page["next"]
    return found


async def test_a_session_is_created_appended_to_loaded_and_deleted(gateway):
    path = f"{SESSIONS}/new"
    created = await gateway.post(path, json={"state": {"plan": "free"}})
    assert (created.status_code, created.json()["seq"]) == (201, 0)

    actions = {"state_delta": {"n": 2**70}, "artifact_delta": {"a.txt": 3}}
    appended = await gateway.post(f"{path}/events", json=said("Hi", actions=actions))
    session = (await gateway.get(path)).json()
    assert appended.json()["records"] == [
        {"kind": "event", "seq": 1, "id": session["events"][0]["id"], "cursor": session["cursor"]}
    ]
    assert session["key"] == ["shop", "ann", "new"]
    assert (session["seq"], session["artifacts"]) == (1, {"a.txt": 3})
    assert session["state"] == {"plan": "free", "n": 2**70}
    assert texts(session["events"]) == ["Hi"]

    assert [(await gateway.delete(path)).status_code for _ in range(2)] == [204, 204]
    for rest in ("", "/events", "/stream"):
        missing = await gateway.get(path + rest)
        assert (missing.status_code, missing.json()["error"]) == (404, "not_found")
    assert (await gateway.post(f"{path}/events", json=said("Hi"))).status_code == 404


async def test_creating_twice_is_a_409_that_sets_no_state(gateway, log):
    assert (await gateway.post(f"{SESSIONS}/s")).status_code == 201
    again = await gateway.post(f"{SESSIONS}/s", json={"state": {"user:n": 1}})
    assert (again.status_code, again.json()["error"]) == (409, "exists")
    assert await log.shared_state("shop", "ann") == {}


async def test_any_id_names_its_own_session(gateway, log):
    for odd in ODD_IDS:
        key = SessionKey(odd, odd, odd)
        assert (await gateway.post(path_of(key), json={})).json()["key"] == [odd] * 3
        await gateway.post(path_of(key, "/events"), json=said(odd))
        assert (await log.get(key)).events[0].content.parts[0].text == odd
        async with gateway.viewing(key) as viewer:
            assert (await viewer.frame())["key"] == [odd] * 3


async def test_sessions_are_listed_in_pages_whatever_their_ids(gateway, log):
    for odd in ODD_IDS:
        await log.create(SessionKey("a/b", "ann", odd))
    await log.create(SessionKey("a/b", "bob", "other"))
    found = await pages(gateway, "/v1/apps/a%2Fb/users/ann/sessions?limit=1", "sessions")
    assert [each["key"][2] for [each] in found] == sorted(ODD_IDS)
    assert (await gateway.get(SESSIONS)).json() == {"sessions": [], "next": None}


@pytest.mark.parametrize("dialect", [None, "adk", "adk-rust"])
async def test_every_layout_of_a_body_gives_the_same_events(gateway, log, key, dialect):
    events = [Event.message("user", text) for text in ("one", "two\u2028lines")]
    lines = [encode_event(event, dialect) for event in events]
    values = [json.loads(line) for line in lines]
    bodies = [
        b"\n".join(lines),
        b"\xef\xbb\xbf" + b"\r\n\r\n".join(lines) + b"\r\n",
        json.dumps(values, indent=2),
        "\n".join(json.dumps(value, indent=2) for value in values),
    ]
    answers = [(await gateway.post(path_of(key, "/events"), content=b)).json() for b in bodies]
    assert [record["seq"] for record in answers[0]["records"]] == [1, 2]
    assert answers == [answers[0]] * len(bodies)
    assert [each.content for each in (await log.get(key)).events] == [e.content for e in events]


async def test_a_large_event_comes_back_whole(gateway, key):
    text = "x" * 20_000_000
    assert (await gateway.post(path_of(key, "/events"), json=said(text))).status_code == 200
    [frame] = (await gateway.get(path_of(key, "/events"))).json()["events"]
    assert texts([frame["event"]]) == [text]


async def test_expect_appends_only_at_that_seq(gateway, log, key):
    path = path_of(key, "/events?expect=0")
    assert (await gateway.post(path, json=said("first"))).status_code == 200
    late = await gateway.post(path, json=said("second"))
    assert late.status_code == 409
    assert late.json().items() >= {"error": "conflict", "expected": 0, "actual": 1}.items()
    assert (await log.get(key)).seq == 1


async def test_a_load_can_leave_out_older_events(gateway, key):
    events = [said(str(n), timestamp=f"2026-01-01T00:00:0{n}Z") for n in range(4)]
    await gateway.post(path_of(key, "/events"), json=events)
    for params, expected in [
        ({"num_recent_events": 0}, []),
        ({"num_recent_events": 3}, ["1", "2", "3"]),
        ({"after": "2026-01-01T01:00:02+01:00"}, ["2", "3"]),
        ({"after": "1767225602.5"}, ["3"]),
    ]:
        session = (await gateway.get(path_of(key), params=params)).json()
        assert (session["seq"], texts(session["events"])) == (4, expected)


async def test_events_are_paged_by_count_and_by_bytes(gateway, key, monkeypatch):
    path = path_of(key, "/events")
    await gateway.post(path, json=[said(str(n)) for n in range(1, 251)])
    for query, sizes, first in [
        ("", [100, 100, 50], 1),
        ("?limit=125", [125, 125], 1),
        ("?first_seq=241&limit=6", [6, 4], 241),
        ("?first_seq=251", [0], 251),
    ]:
        found = await pages(gateway, path + query, "events")
        assert [len(page) for page in found] == sizes
        assert [frame["seq"] for page in found for frame in page] == list(range(first, 251))

    monkeypatch.setattr(responses, "MAX_PAGE_BYTES", 10)
    found = await pages(gateway, f"{path}?first_seq=248", "events")
    assert [texts([frame["event"] for frame in page]) for page in found] == [
        ["248"],
        ["249"],
        ["250"],
    ]


async def test_pages_never_mix_two_sessions_of_one_id(gateway, log, key):
    path = path_of(key, "/events")
    await gateway.post(path, json=[said("old"), said("older")])
    first = (await gateway.get(f"{path}?limit=1")).json()
    await log.delete(key)
    await log.create(key)
    await gateway.post(path, json=[said("new"), said("newer")])
    assert (await gateway.get(first["next"])).status_code == 409


async def test_a_loaded_session_holds_the_last_events_that_fit_and_says_so(gateway, log, key):
    async def load(**params):
        session = (await gateway.get(path_of(key), params=params)).json()
        return [text.strip() for text in texts(session["events"])], session["truncated"]

    numbers = [str(n) for n in range(1001)]
    await log.append_many(key, [Event.message("user", n) for n in numbers[:1000]])
    assert await load() == (numbers[:1000], False)
    await log.append(key, Event.message("user", numbers[-1]))
    assert await load() == await load(num_recent_events=5000) == (numbers[1:], True)
    assert await load(after=0) == (numbers[1:], True)
    assert await load(num_recent_events=1000) == (numbers[1:], False)
    assert await load(num_recent_events=2, after=0) == (numbers[-2:], False)
    assert await load(num_recent_events=0, after=0) == ([], False)

    await log.append_many(key, [Event.message("user", n.ljust(1_500_000)) for n in "abc"])
    assert await load(num_recent_events=3) == (["b", "c"], True)
