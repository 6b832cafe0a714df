"""Runs over HTTP."""

import pytest
from msgspec.structs import replace

from support.agents import Scripted
from support.gateway import bearer, path_of, text_of, token_for

COUNTED = "".join(f"{n} " for n in range(1, 21))


def has_ended(frame):
    return frame["kind"] == "run" and frame["run"]["status"] not in ("queued", "running")


@pytest.fixture
async def agent(deployment, log, tmp_path):
    agent = Scripted(tmp_path)
    async with agent.working(deployment):
        yield agent


@pytest.mark.parametrize(
    "message",
    [
        "Hi",
        {"parts": [{"text": "Hi"}]},
        {
            "author": "user",
            "invocationId": "",
            "content": {"role": "user", "parts": [{"text": "Hi"}]},
        },
    ],
)
async def test_a_message_is_text_content_or_an_event(gateway, key, message):
    response = await gateway.post(path_of(key, "/runs"), json={"message": message})
    run = response.json()
    assert (response.status_code, run["status"], run["message"]["author"]) == (
        202,
        "queued",
        "user",
    )
    assert run["message"]["content"] == {"role": "user", "parts": [{"text": "Hi"}]}


async def test_runs_queue_repeat_refuse_and_cancel(gateway, key):
    async def submit(**body):
        return await gateway.post(path_of(key, "/runs"), json={"message": "Hi", **body})

    async def open_ids():
        return [run["id"] for run in (await gateway.get(path_of(key, "/runs"))).json()["runs"]]

    first, again, _ = [(await submit(run_id=id)).json() for id in ("a/b", "a/b", "next")]
    assert first == again == (await gateway.get(path_of(key, "/runs/a%2Fb"))).json()
    assert await open_ids() == ["a/b", "next"]
    busy = await submit(if_busy="refuse")
    assert (busy.status_code, busy.json()["error"], busy.json()["run_id"]) == (409, "busy", "a/b")
    assert (await gateway.post(path_of(key, "/runs/a%2Fb/cancel"))).json()["status"] == "cancelled"
    await submit(run_id="last", if_busy="interrupt")
    assert await open_ids() == ["last"]


async def test_a_bad_or_misdirected_run_is_named(gateway, log, key):
    for body, cause in [
        ({}, "`message`"),
        ({"message": 1}, "$.message"),
        ({"message": {"text": "Hi"}}, "`message`"),
        ({"message": {"author": "user", "partial": True}}, "no chunk"),
        ({"message": "Hi", "if_busy": "wait"}, "$.if_busy"),
        ({"message": "Hi", "run_id": ""}, "run id"),
        ({"message": "Hi", "runId": "r1"}, "`runId`"),
    ]:
        response = await gateway.post(path_of(key, "/runs"), json=body)
        assert (response.status_code, cause in response.json()["message"]) == (400, True), body
    assert await log.open_runs(key) == []
    absent = path_of(replace(key, session="absent"), "/runs")
    for response in (
        await gateway.post(absent, json={"message": "Hi"}),
        await gateway.get(absent),
        await gateway.get(path_of(key, "/runs/absent")),
        await gateway.post(path_of(key, "/runs/absent/cancel")),
    ):
        assert (response.status_code, response.json()["error"]) == (404, "not_found")


async def test_a_refreshed_page_and_a_second_viewer_both_get_the_text_once(gateway, key, agent):
    gateway.headers.update(bearer(token_for(key, write=True)))
    async with gateway.viewing(key) as page:
        await gateway.post(path_of(key, "/runs"), json={"message": "count 5; wait go; count 15"})
        before = await page.frames_until(lambda frame: text_of([frame]) == "5 ")
    async with (
        gateway.viewing(key, last_event_id=before[-1]["cursor"]) as page,
        gateway.viewing(key) as second,
    ):
        agent.open("go")
        frames = before + await page.frames_until(has_ended)
        assert await second.frames_until(has_ended) == frames
    assert text_of(frames) == frames[-2]["event"]["content"]["parts"][0]["text"] == COUNTED
    assert frames[-1]["run"]["status"] == "done"
    assert "worker" not in frames[-1]["run"]


async def test_a_browser_cancels_a_running_run(gateway, key, agent):
    gateway.headers.update(bearer(token_for(key, write=True)))
    async with gateway.viewing(key) as page:
        body = {"run_id": "r1", "message": "count 1; wait never"}
        await gateway.post(path_of(key, "/runs"), json=body)
        await page.frames_until(lambda frame: frame["kind"] == "chunk")
        assert (await gateway.post(path_of(key, "/runs/r1/cancel"))).json()["stop"] == "cancelled"
        assert (await page.frames_until(has_ended))[-1]["run"]["status"] == "cancelled"
