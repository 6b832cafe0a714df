"""Trace context from an append or a submit to whoever works on it."""

import asyncio
import base64
import re
from functools import partial

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.consumers import Spy, failing_on, running
from support.deployment import caught_up
from support.events import KEY, say
from support.gateway import path_of, serving
from support.waiting import eventually
from turnlog.consumers.webhook import consume_webhook
from turnlog.schema import Event, spans

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"
HEADERS = {"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01", "tracestate": "vendor=1"}


class Tracing:
    def __init__(self):
        self._exporter, provider = InMemorySpanExporter(), TracerProvider()
        provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = provider.get_tracer("test")
        self.span = self.tracer.start_as_current_span

    async def ended(self, name):
        all_spans = self._exporter.get_finished_spans
        return await eventually(lambda: [span for span in all_spans() if span.name == name])


@pytest.fixture
def tracing(monkeypatch):
    # A global provider can be set only once, and would stay for other tests.
    tracing = Tracing()
    monkeypatch.setattr(spans, "_tracer", tracing.tracer)
    return tracing


@pytest.fixture
async def log(log):
    await log.create(KEY)
    return log


def ids(context):
    return context.trace_id, context.span_id


async def test_a_handler_runs_in_a_child_of_the_span_that_appended(log, deployment, tracing):
    with tracing.span("request") as request:
        traced = await log.append(KEY, say("traced"))
    untraced = await log.append(KEY, say("untraced"))
    active = []

    async def note_span(_):
        active.append(trace.get_current_span())

    async with running(deployment, spy := Spy(note_span)):
        await caught_up(log, "mine")
    [span] = await tracing.ended("process mine")
    assert ids(span.parent) == ids(request.context)
    assert [each.get_span_context() for each in active] == [
        span.context,
        trace.INVALID_SPAN_CONTEXT,
    ]
    assert spy.records == [traced, untraced] and untraced.trace is None


async def test_a_batch_is_linked_to_each_span_that_appended_to_it(log, deployment, tracing):
    requests = []
    for name in "ab":
        with tracing.span(name) as request:
            requests.append(ids(request.context))
            await log.append_many(KEY, [say(name), say(name)])
    await caught_up(log)
    async with running(deployment, Spy(), batch=10):
        [span] = await tracing.ended("process mine")
    assert span.parent is None and [ids(link.context) for link in span.links] == requests


async def test_a_failure_marks_its_span_without_the_message(log, deployment, tracing):
    with tracing.span("request"):
        await log.append(KEY, say("private"))
    async with running(deployment, failing_on("private"), attempts=1):
        [span] = await tracing.ended("process mine")
    assert not span.status.is_ok and span.attributes["error.type"] == "ValueError"
    assert "private" not in span.to_json()


async def test_a_retry_from_another_span_is_still_a_repeat(log, tracing):
    event, batch = Event.message("user", "once"), [say("a"), say("b")]
    with tracing.span("first"):
        first = [await log.append(KEY, event), *await log.append_many(KEY, batch)]
    with tracing.span("retry"):
        again = [await log.append(KEY, event), *await log.append_many(KEY, batch)]
    assert again == first and (await log.get(KEY)).seq == 3


async def test_a_run_and_its_events_go_on_with_the_trace_of_the_submit(
    log, deployment, agent, tracing
):
    with tracing.span("request") as request:
        run = await log.submit(KEY, "say Hello")
    await caught_up(log)
    deployment.redis.client.flushall()
    async with agent.working(deployment):
        await log.wait(KEY, run.id)
    [span] = await tracing.ended("run")
    assert ids(span.parent) == ids(request.context)
    async with log.follow(KEY) as feed:
        kept = (record async for record in feed if record.kind != "chunk")
        _, queued, _, message, answer, done = [await anext(kept) for _ in range(6)]
    assert queued.trace == message.trace == done.trace == run.trace
    assert "{:032x}-{:016x}".format(*ids(span.context)) in answer.trace["traceparent"]


async def test_with_no_sdk_a_requests_trace_reaches_a_webhook(log, deployment):
    heads = []

    async def receive(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        await reader.readexactly(int(re.search(r"Content-Length: (\d+)", heads[-1])[1]))
        writer.write(b"HTTP/1.1 204 X\r\nconnection: close\r\n\r\n")
        writer.close()

    async with serving(log) as gateway:
        for headers in (HEADERS | {"baggage": "user=ann"}, {}):
            await gateway.post(path_of(KEY, "/events"), json={"author": "user"}, headers=headers)
    async with await asyncio.start_server(receive, "127.0.0.1", 0) as receiver:
        url = f"http://127.0.0.1:{receiver.sockets[0].getsockname()[1]}"
        secret = base64.b64encode(bytes(32)).decode()
        async with deployment.running(
            partial(consume_webhook, url=url, secret=secret, start="first")
        ):
            await eventually(lambda: len(heads) == 2)
    assert all(f"{name}: {value}" in heads[0] for name, value in HEADERS.items())
    assert "baggage" not in heads[0] and "traceparent" not in heads[1]


async def test_a_bad_trace_header_is_dropped_and_the_append_goes_through(log):
    long = ",".join(f"key{n}={'x' * 200}" for n in range(3))
    cases = [{"traceparent": bad} for bad in ("", "junk", f"00-{'0' * 32}-{'0' * 16}-01")]
    async with serving(log) as gateway:
        for headers in (*cases, HEADERS | {"tracestate": long}):
            await gateway.post(path_of(KEY, "/events"), json={"author": "user"}, headers=headers)
    stored = [record.trace async for record in log.records(KEY, first_seq=1)]
    assert stored == [None, None, None, {"traceparent": HEADERS["traceparent"]}]
