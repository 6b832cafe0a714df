"""Time travel, blame, forks and rewinds over HTTP."""

import pytest

from support.events import say
from support.gateway import bearer, path_of, token_for
from turnlog.schema import SessionKey


@pytest.fixture
async def key(log):
    key = SessionKey("shop", "ann", "s/1")
    await log.create(SessionKey("shop", "bob", "private"), state={"app:secret": "MARK"})
    await log.create(SessionKey("shop", "ann", "private"), state={"user:tier": "gold"})
    await log.create(key, state={"plan": "free"})
    await log.append_many(key, [say("One", "i1", n=1), say("Two", "i2", n=2, plan="pro")])
    return key


async def test_the_key_sees_the_past_and_who_wrote_it(gateway, key, log):
    state = {"plan": "free", "n": 1, "user:tier": "gold", "app:secret": "MARK"}
    for at in (1, (await log.get(key, at=1)).updated):
        past = await gateway.get(path_of(key, f"/at/{at}"))
        assert past.json() == {"seq": 1, "state": state, "artifacts": {}}
    origins = (await gateway.get(path_of(key, "/blame"))).json()
    assert origins["n"].items() >= {"seq": 2, "author": "agent", "invocation_id": "i2"}.items()
    assert origins["app:secret"]["user"] == "bob"
    assert (await gateway.get(path_of(key, "/blame?at=1"))).json()["n"]["seq"] == 1


async def test_the_key_forks_and_rewinds(gateway, key, log):
    fork = await gateway.post(path_of(key, "/fork"), json={"session": "copy", "at": 1})
    assert (fork.status_code, fork.json()["key"]) == (201, ["shop", "ann", "copy"])
    async with gateway.viewing(SessionKey("shop", "ann", "copy")) as viewer:
        created = await viewer.frame()
    assert created["forked_from"] == fork.json()["forked_from"] == {"session": "s/1", "seq": 1}
    for body, seq in (({"before": "i2"}, 3), ({"to": 0, "expect": 3}, 4)):
        rewind = await gateway.post(path_of(key, "/rewind"), json=body)
        assert (rewind.status_code, rewind.json()["seq"]) == (201, seq)
    assert (await log.get(key)).state.keys() == {"plan", "user:tier", "app:secret"}


async def test_a_token_reads_only_its_own_past_and_cannot_bring_it_back(gateway, key, log):
    for only, writer in ((False, "private"), (True, "")):
        headers = bearer(token_for(key, only=only, write=True))
        past = await gateway.get(path_of(key, "/at/1"), headers=headers)
        assert past.json()["state"] == {"plan": "free", "n": 1, "user:tier": "gold"}
        origins = (await gateway.get(path_of(key, "/blame"), headers=headers)).json()
        sessions = {name: origin["session"] for name, origin in origins.items()}
        assert sessions == {"plan": "s/1", "n": "s/1", "user:tier": writer}
        for route, body in (("/fork", {"session": "copy"}), ("/rewind", {"to": 0})):
            refused = await gateway.post(path_of(key, route), json=body, headers=headers)
            assert refused.status_code == 403
        for route in ("/at/0", "/blame"):
            others = path_of(SessionKey("shop", "bob", "private"), route)
            assert (await gateway.get(others, headers=headers)).status_code == 403
    assert [each.seq for each in await log.list()] == [0, 2, 0]


async def test_bad_input_is_named_and_changes_nothing(gateway, key, log):
    for route, body, status, words in [
        ("/at/3", None, 400, "ends at 2"),
        ("/at/-1", None, 400, "whole number"),
        ("/blame?at=12:30", None, 400, "not a time"),
        ("/fork", {"session": "private"}, 409, "exists"),
        ("/fork", {"session": "copy", "at": 3}, 400, "ends at 2"),
        ("/fork", {"session": ".."}, 400, "session id"),
        ("/fork", {}, 400, "session"),
        ("/rewind", {}, 400, "either"),
        ("/rewind", {"seq": 1}, 400, "seq"),
        ("/rewind", {"to": 0, "expect": 1}, 409, "Load it again"),
    ]:
        method = "GET" if body is None else "POST"
        answer = await gateway.request(method, path_of(key, route), json=body)
        assert (answer.status_code, words in answer.json()["message"]) == (status, True), route
    assert [each.seq for each in await log.list()] == [0, 2, 0]
