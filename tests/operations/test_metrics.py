"""Metrics, scraped from real processes and read by the official parser."""

import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import anyio
import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from support.agents import TARGET
from support.consumers import failing_on, running
from support.events import say
from support.gateway import API_KEY, Gateway, path_of
from support.waiting import eventually
from turnlog.schema import OutcomeUnknown, SessionKey
from turnlog.sessions import metrics

KEY = SessionKey("private-app", "private-user", "private-session")
PAGE = (Path(__file__).parents[2] / "docs/operations.md").read_text()
ROLE = "import turnlog.sessions.metrics as m, turnlog.cli as c; m.STATUS_SECONDS = 0.5; c.main()"


class Scraper:
    def __init__(self, url):
        self.url = url

    async def text(self):
        async with httpx.AsyncClient(trust_env=False) as http:
            return (await http.get(self.url)).raise_for_status().text

    async def values(self):
        """By the name without `turnlog_`, with the value of its label after a space."""
        return {
            " ".join([each.name.removeprefix("turnlog_"), *each.labels.values()]): each.value
            for family in text_string_to_metric_families(await self.text())
            for each in family.samples
        }

    async def shows(self, expected):
        async def check():
            values = await self.values()
            assert {name: values.get(name) for name in expected} == expected
            return values

        return await eventually(check)


@pytest.fixture
def start(cli):
    async def start(*role):
        options = {"program": (sys.executable, "-c", ROLE), "env": {"TURNLOG_API_KEY": API_KEY}}
        command = await cli.start(*role, "--metrics", 0, "--json", **options).prints("}\n")
        return command, Scraper(command.json["metrics"])

    return start


@pytest.fixture
async def own(deployment, monkeypatch):
    """The metrics of this process."""
    monkeypatch.setattr(metrics, "STATUS_SECONDS", 0.5)
    urls = []

    async def serve(log, *, task_status):
        async with anyio.create_task_group() as tasks:
            urls.append(await tasks.start(partial(metrics.serve_metrics, log, port=0)))
            task_status.started()

    async with deployment.running(serve):
        yield Scraper(urls[0])


async def test_each_role_counts_its_work_and_shows_no_id(bare_log, start, agent):
    served, gateway = await start("serve", "--port", 0)
    assert gateway.url.startswith("http://127.0.0.1:")
    async with Gateway(served.json["url"]) as http:
        await http.post(path_of(KEY), json={})
        for text in "abc":
            await http.post(path_of(KEY, "/events"), json={"author": text})
        await http.get(path_of(KEY, "-absent"))
        await http.get(f"/{KEY.user}")
        async with http.viewing(KEY):
            values = await gateway.shows(
                {
                    "appends_total": 4,
                    "flushes_total": 4,
                    "append_seconds_count": 4,
                    "append_seconds_bucket 10.0": 4,
                    "http_requests_total POST /v1/apps/{app}/users/{user}/sessions/{session}": 1,
                    "http_errors_total 404": 2,
                    "viewers": 1,
                    "records_total": 4,
                    "lag_records session": 4,
                    "consumer_processes session": 0,
                }
            )
    assert values["lag_seconds session"] > 0 and values["append_seconds_sum"] > 0

    _, audit = await start("consume", "audit")
    _, session = await start("consume", "session")
    await session.shows({"consumed_records_total session": 4, "lag_seconds session": 0})
    await audit.shows({"consumed_records_total audit": 4, "consumer_processes audit": 1})

    await bare_log.submit(KEY, "wait go")
    await bare_log.submit(KEY, "fail")
    await gateway.shows({"viewers": 0, "waiting_runs": 1, "unserved_apps": 1, "workers": 0})
    _, worker = await start("worker", TARGET)
    await worker.shows({"active_runs": 1, "running_runs": 1, "workers": 1})
    agent.open("go")
    await worker.shows({"active_runs": 0, "ended_runs_total done": 1, "ended_runs_total failed": 1})

    for role in (gateway, audit, session, worker):
        assert "private" not in await role.text()
    assert (await served.stop()).code == 0


async def test_a_users_process_shows_its_handler_and_its_dead_letters(log, deployment, own):
    await log.create(KEY)
    await log.append_many(KEY, [say("good"), say("bad")])
    async with running(deployment, failing_on("bad"), name="metered", attempts=2):
        await own.shows(
            {
                "consumed_records_total metered": 1,
                "handler_failures_total metered": 2,
                "parked_sessions metered": 1,
                "dead_letters": 1,
            }
        )


async def test_an_outage_leaves_no_stale_lag_and_counts_failed_appends(deployment, own):
    before = await own.shows({"servers_up": 1, "lag_records session": 0})
    failures = "append_failures_total OutcomeUnknown"
    async with deployment.connect(timeout=0.1) as log:
        deployment.redis.kill()
        with pytest.raises(OutcomeUnknown):
            await log.append(KEY, say("lost"))
    await own.shows(
        {"servers_up": 0, "lag_records session": None, failures: before.get(failures, 0) + 1}
    )
    deployment.redis.start()
    await own.shows({"servers_up": 1, "lag_records session": 0})


async def test_the_docs_name_every_metric_and_no_other(own):
    await own.shows({"servers_up": 1})
    served = re.findall(r"^# TYPE (turnlog_\w+)", await own.text(), re.MULTILINE)
    assert {name.removesuffix("_bucket") for name in re.findall(r"turnlog_\w+", PAGE)} == {*served}


async def test_an_address_that_cannot_be_used_is_named(cli):
    for bad in ("localhost", "70000"):
        refused = await cli.run("consume", "session", "--metrics", bad, code=2)
        assert "HOST:PORT" in refused.err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refused = await cli.run("consume", "session", "--metrics", port, code=3)
    assert f"Cannot serve metrics on 127.0.0.1:{port}" in refused.err


@pytest.mark.parametrize(
    ("module", "spared"),
    # redis-py imports OpenTelemetry by itself wherever the SDK is installed.
    [("turnlog.cli.app", "prometheus_client"), ("turnlog.schema", "opentelemetry")],
)
def test_metrics_and_traces_are_imported_only_when_used(module, spared):
    script = (
        f"import sys, {module}; from turnlog.schema import Event, draft;"
        "draft.draft_event(Event.message('user', 'Hi')); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert module in loaded and spared not in loaded
