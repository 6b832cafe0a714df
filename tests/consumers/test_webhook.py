"""Webhooks, against a receiver on loopback that checks them with `standardwebhooks`."""

import asyncio
import base64
import json
import re
from collections import Counter, defaultdict
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from support.commands import Shell
from support.consumers import NAME, Spy, fill, key_of, running
from support.deployment import caught_up
from support.events import say
from support.waiting import eventually
from turnlog.consumers import erase, list_parked, retry_dead_letters
from turnlog.consumers.webhook import consume_webhook
from turnlog.schema import InvalidInput, decode_event

SECRET, OTHER_SECRET = (f"whsec_{base64.b64encode(bytes([n]) * 32).decode()}" for n in (251, 2))


def reply(status, *headers):
    return "\r\n".join([f"HTTP/1.1 {status} X", *headers, "content-length: 0", "", ""]).encode()


class Receiver:
    """`answer` makes the bytes of the reply to a message. With none, the request hangs."""

    def __init__(self):
        self.answer = lambda message: reply(204)
        self.requests = []
        self.accepted = []
        self.port = 0
        self._tasks = set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/hooks/private-path"

    @property
    def seqs(self):
        seqs = defaultdict(list)
        for data in self.accepted:
            seqs[data["key"][1]].append(data["seq"])
        return seqs

    async def start(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port)
        self.port = self._server.sockets[0].getsockname()[1]

    async def stop(self):
        self._server.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._tasks.add(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().splitlines()
                headers = dict(line.split(": ", 1) for line in lines)
                body = await reader.readexactly(int(headers["Content-Length"]))
                self.requests.append((first, headers, body))
                message = Webhook(SECRET).verify(body, headers)
                if answer := self.answer(message):
                    if answer.startswith(b"HTTP/1.1 2"):
                        self.accepted.append(message["data"])
                    writer.write(answer)
        writer.close()


@pytest.fixture
async def receiver(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    receiver = Receiver()
    await receiver.start()
    yield receiver
    await receiver.stop()


def posting(deployment, receiver, secret=SECRET, **options):
    options = {"url": receiver.url, "start": "first", "pause": 0.001, **options}
    return deployment.running(partial(consume_webhook, secret=secret, **options))


async def stall_of(log):
    async def stall():
        return (await log.status()).stalls.get("webhook")

    return await eventually(stall)


async def test_an_erasure_is_posted_by_default(log, deployment, receiver):
    async with posting(deployment, receiver):
        await erase(log, "shop", "ann")
        await caught_up(log, "webhook")
    [message] = [json.loads(body) for *_, body in receiver.requests]
    assert (message["type"], message["data"]["key"]) == ("user.erased", ["shop", "ann", ""])


async def test_each_record_is_posted_in_order_and_verifies_under_either_secret(
    log, deployment, receiver
):
    receiver.answer = lambda _: reply(200, "set-cookie: a=b")
    await fill(log, ann=range(20), bob=range(20))
    record = await log.append(key_of("ann"), say("naïve \0 \u2028 😀", big=2**70))
    async with posting(deployment, receiver, f"{OTHER_SECRET} {SECRET}"):
        await caught_up(log, "webhook")
    assert receiver.seqs == {"ann": list(range(1, 22)), "bob": list(range(1, 21))}

    [(first, headers, body)] = [r for r in receiver.requests if r[1]["webhook-id"] == record.id]
    message = Webhook(OTHER_SECRET).verify(body, headers)
    assert first == "POST /hooks/private-path HTTP/1.1"
    assert "cookie" not in map(str.lower, headers)
    assert (message["type"], message["timestamp"]) == ("session.event", record.appended_at.text)
    assert decode_event(json.dumps(message["data"]["event"])) == record.event
    assert message["data"]["cursor"] == record.cursor
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"ann", b"bob"), headers)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("down", "cannot be reached"),
        (None, "did not answer"),
        (reply(307, "location: /elsewhere"), "redirects are not followed"),
        (reply(500), "answered 500"),
        (reply(401), "answered 401"),
        (reply(429, "retry-after: soon"), "answered 429"),
        (b"not HTTP\r\n\r\n", "broke off"),
    ],
    ids=["down", "slow", "redirecting", "failing", "refusing", "busy", "garbled"],
)
async def test_a_receiver_in_trouble_loses_nothing_and_delays_no_other_consumer(
    log, deployment, receiver, caplog, answer, cause
):
    healthy, receiver.answer = receiver.answer, lambda _: answer
    if answer == "down":
        await receiver.stop()
    await fill(log, ann="ab", bob="c")
    timeout = 15 if answer else 0.3
    async with posting(deployment, receiver, attempts=3, timeout=timeout):
        stall = await stall_of(log)
        assert cause in stall and "private-path" not in stall + caplog.text
        async with running(deployment, other := Spy()):
            await caught_up(log, NAME)
        assert len(other.records) == 3
        await eventually(lambda: answer == "down" or len(receiver.requests) > 8)
        assert await list_parked(log) == []
        receiver.answer = healthy
        if answer == "down":
            await receiver.start()
        await caught_up(log, "webhook")
    # A request that timed out may have been accepted too.
    assert {user: list(dict.fromkeys(seqs)) for user, seqs in receiver.seqs.items()} == {
        "ann": [1, 2],
        "bob": [1],
    }
    assert len({(headers["webhook-id"], body) for _, headers, body in receiver.requests}) == 3
    assert not any("elsewhere" in first for first, _, _ in receiver.requests)


async def test_a_record_that_the_receiver_refuses_is_parked_and_keeps_its_id(
    log, deployment, receiver
):
    healthy = receiver.answer
    receiver.answer = lambda message: reply(422 if "poison" in str(message) else 204)
    await fill(log, ann=["poison", "b"], bob="c")
    async with posting(deployment, receiver, attempts=3):
        await caught_up(log, "webhook")
        [parked] = await list_parked(log)
        assert parked.reason == f"The receiver at http://127.0.0.1:{receiver.port} answered 422."
        assert receiver.seqs == {"bob": [1]}
        receiver.answer = healthy
        await retry_dead_letters(log, "webhook")
        await caught_up(log, "webhook")
    assert receiver.seqs == {"ann": [1, 2], "bob": [1]}
    assert sorted(Counter(h["webhook-id"] for _, h, _ in receiver.requests).values()) == [1, 1, 4]


@pytest.mark.parametrize("sent", [10, 200_000])
async def test_a_reply_that_never_ends_still_counts_as_an_answer(log, deployment, receiver, sent):
    receiver.answer = lambda _: (
        b"HTTP/1.1 200 OK\r\ncontent-length: 9999999999\r\n\r\n" + b"x" * sent
    )
    await fill(log, ann="a")
    async with posting(deployment, receiver):
        await caught_up(log, "webhook")
    assert len(receiver.requests) == 1


@pytest.mark.parametrize(
    ("url", "secret", "message"),
    [
        ("127.0.0.1/private", SECRET, "URL"),
        ("ftp://127.0.0.1/private", SECRET, "URL"),
        ("http://127.0.0.1:99999/private", SECRET, "URL"),
        ("http://127.0.0.1/private\n", SECRET, "URL"),
        (None, "", "secret"),
        (None, "whsec_private0", "secret"),
        (None, "private é " * 4, "secret"),
    ],
)
async def test_a_wrong_url_or_secret_is_refused_and_not_shown(
    bare_log, receiver, url, secret, message
):
    with pytest.raises(InvalidInput, match=message) as raised:
        await consume_webhook(bare_log, url or receiver.url, secret)
    assert "private" not in str(raised.value)
    assert list((await bare_log.status()).lag) == ["session"]


async def test_a_second_receiver_cannot_take_the_firsts_records_by_accident(
    log, deployment, receiver
):
    async with posting(deployment, receiver):
        pass
    await fill(log, ann="a")
    moved = f"{receiver.url}/moved"
    with pytest.raises(InvalidInput, match="posts to another URL"):
        await consume_webhook(log, moved, SECRET)
    async with posting(deployment, receiver, url=moved, name="webhook"):
        await caught_up(log, "webhook")
    assert [first.split()[1] for first, _, _ in receiver.requests] == ["/hooks/private-path/moved"]


async def test_the_command_posts_what_the_docs_receiver_takes(log, deployment, receiver, tmp_path):
    page = (Path(__file__).parents[2] / "docs/webhooks.md").read_text()
    snippet, env = {}, {"TURNLOG_WEBHOOK_SECRET": SECRET, "no_proxy": "*"}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], snippet)
    await fill(log, ann="a")
    with Shell(tmp_path, deployment.env) as shell:
        args = ["consume", "webhook", "--url", receiver.url, "--name", "crm", "--start", "first"]
        args += ["--app", "shop", "--kind", "created", "--kind", "event"]
        assert "TURNLOG_WEBHOOK_SECRET" in (await shell.run(*args, code=2)).err
        command = await shell.start(*args, env=env).prints("The crm consumer is running")
        await caught_up(log, "crm")
        assert (await command.stop()).code == 0
    assert "private-path" not in command.out + command.err and SECRET not in command.out
    messages = [snippet["read"](SECRET, body, headers) for _, headers, body in receiver.requests]
    assert [kind for _, kind, _ in messages] == ["session.created", "session.event"]
