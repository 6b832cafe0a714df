"""Gateways as they are deployed: processes, behind nginx, with the clients that the docs give."""

import json
import signal

import anyio
import httpx
import psutil
import pytest

from support.agents import Scripted
from support.commands import Shell
from support.events import chunk, say
from support.gateway import API_KEY, Gateway, path_of, snippets, text_of, token_for
from support.nginx import nginx, program
from support.waiting import eventually
from turnlog.consumers.ui import viewers
from turnlog.schema import SessionKey

MB = 1_000_000


@pytest.fixture
def shell(deployment, tmp_path):
    with Shell(tmp_path, deployment.env | {"TURNLOG_API_KEY": API_KEY}) as shell:
        yield shell


async def url_of(serve):
    return httpx.URL((await serve.prints("}")).json["url"])


class Page:
    """One of the docs' functions under Node. It prints each frame, and each wish for a token."""

    def __init__(self, shell, token, function, *args):
        get_token = f"""async () => (console.log('{{"kind": "token"}}'), "{token}")"""
        show = "(frame) => console.log(JSON.stringify(frame))"
        call = f"{function}(...{json.dumps(args)}, {get_token}, {show})"
        node = [program("node"), "--experimental-eventsource", "--experimental-websocket"]
        self._node = shell.start("-e", "".join(snippets("http.md", "js")) + call, program=node)

    async def shows(self, text):
        await self._node.prints(text)
        return self

    @property
    def frames(self):
        return [each for each in self._node.json_lines if "cursor" in each]

    @property
    def connections(self):
        return self._node.json_lines.count({"kind": "token"})


async def test_pages_get_the_whole_answer_once_though_their_gateway_is_killed(
    deployment, log, shell, tmp_path
):
    key, agent = (await log.create(SessionKey("a/b", "ann", "%"))).key, Scripted(tmp_path)
    token = token_for(key, write=True)
    doomed, other = (shell.start("serve", "--port", 0, "--json") for _ in range(2))
    with nginx(tmp_path, (await url_of(doomed)).port, (await url_of(other)).port) as url:
        async with Gateway(url) as proxy, agent.working(deployment):
            stream = await Page(shell, token, "follow", url + path_of(key)).shows("created")
            script = {"message": "count 5; wait killed; count 200"}
            assert (await proxy.post(path_of(key, "/runs"), json=script)).status_code == 202
            ids = [[key.app, key.user, key.session]]
            pages = [stream, Page(shell, token, "followMany", url.replace("http", "ws"), ids)]
            for page in pages:
                await page.shows('"text":"5 "')
            await doomed.stop(signal.SIGKILL)
            agent.open("killed")
            for page in pages:
                await page.shows('"status":"done"')
            await eventually(lambda: all("done" in str(page.frames[-1]) for page in pages))
            async with proxy.viewing(key) as viewer:
                unbroken = await viewer.frames(len(stream.frames))

    for page in pages:
        assert page.connections > 1
        assert [each["cursor"] for each in page.frames] == [each["cursor"] for each in unbroken]
        assert text_of(page.frames) == "".join(f"{n} " for n in range(1, 206))
    logs = "".join(file.read_text() for file in tmp_path.glob("*.log"))
    assert "/v1/socket" in logs
    assert token not in logs + doomed.err + other.err


async def test_nginx_holds_nothing_back_and_keeps_a_silent_stream_open(
    gateway, log, key, tmp_path, monkeypatch
):
    monkeypatch.setattr(viewers, "HEARTBEAT_SECONDS", 0.12)
    port = gateway.base_url.port
    with nginx(tmp_path, port, port, "proxy_read_timeout 3s;") as url:
        async with Gateway(url) as proxy, proxy.viewing(key) as viewer:
            # Had nginx buffered it, one small frame would never arrive.
            assert (await viewer.frame())["kind"] == "created"
            assert [await viewer.block() for _ in range(30)] == [b":"] * 30
            large = {"author": "bot", "content": {"parts": [{"text": "x" * 2 * MB}]}}
            await proxy.post(path_of(key, "/events"), json=large, headers={"origin": url})
            assert (await viewer.frame())["seq"] == 1


async def test_a_viewer_that_reads_nothing_costs_little_and_does_not_hold_up_sigterm(
    gateway, log, key, shell
):
    serve = shell.start("serve", "--port", 0, "--json")
    memory = psutil.Process(serve.process.pid).memory_info
    async with (
        Gateway(await url_of(serve)) as doomed,
        doomed.viewing(key) as stalled,
        doomed.viewing(key) as reading,
    ):
        [created], before = await stalled.frames(1), memory().rss
        await reading.frame()
        for n in range(100):
            await log.append_many(key, [chunk(f"{n} ".ljust(100_000)) for _ in range(5)])
            await reading.frames(5)
        assert memory().rss - before < 25 * MB
        with anyio.fail_after(20):  # Sooner than the viewer would be dropped for its silence.
            assert (await serve.stop()).code == 0

    await log.append(key, say("done"))
    async with gateway.viewing(key, last_event_id=created["cursor"]) as resumed:
        frames = await resumed.frames(501)
    assert text_of(frames).split() == [str(n) for n in range(100) for _ in range(5)]
    assert frames[-1]["kind"] == "event"


async def test_the_docs_curl_commands_work(gateway, log, shell, tmp_path):
    (tmp_path / "events.jsonl").write_text('{"author": "one"}\n{"author": "two"}\n')
    [commands] = snippets("http.md", "sh")
    # The last command streams for ever. `exec` makes it the process that the shell ends.
    *first, last = commands.strip().splitlines()
    env = {"URL": str(gateway.base_url), "no_proxy": "*"}
    program("curl")
    curl = shell.start("-ec", "\n".join([*first, f"exec {last}"]), program=["sh"], env=env)
    await curl.prints('data: {"kind":"run"')
    assert '"error"' not in curl.out
    session = await log.get(SessionKey("shop", "ann", "s1"))
    assert (session.seq, session.state) == (3, {"plan": "free"})
