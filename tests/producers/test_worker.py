"""Workers as real processes, with this process as the one that submits and watches."""

import asyncio
import signal
from pathlib import Path

import pytest

from support.agents import TARGET, Scripted
from support.commands import Shell
from support.deployment import caught_up
from support.events import KEY, chunk, result, say
from support.waiting import eventually
from turnlog.bus.keys import RUN_LEASE_MS
from turnlog.producers import Worker
from turnlog.schema import InvalidInput, SessionBusy, SessionKey
from turnlog.sessions import connect

PAST_THE_LEASE = RUN_LEASE_MS / 1000 + 2


@pytest.fixture
async def log(log):
    await log.create(KEY)
    return log


@pytest.fixture
def agent(tmp_path):
    return Scripted(tmp_path)


@pytest.fixture
def cli(deployment, agent, tmp_path):
    with Shell(tmp_path, deployment.env | agent.worker_env) as shell:
        yield shell


@pytest.fixture
def start(cli):
    return lambda *options: cli.start("worker", TARGET, *options).prints("is running")


async def watch(log, key=KEY, *, after=None, chunks=None):
    """The records up to so many chunks, or else to the end of a run."""
    records = []
    async with asyncio.timeout(30), log.follow(key, after=after) as feed:
        async for record in feed:
            records.append(record)
            if chunks is None and record.run and not record.run.is_open:
                break
            if sum(each.kind == "chunk" for each in records) == chunks:
                break
    return records


async def begin(log, script, key=KEY, *, chunks=1):
    """Submit a run, to a new session if need be, and wait for its first chunks."""
    if key != KEY:
        await log.create(key)
    run = await log.submit(key, script)
    await watch(log, key, chunks=chunks)
    return run


async def outcome(log, script, key=KEY, **options):
    return await log.wait(key, (await log.submit(key, script, **options)).id)


def session(name):
    return SessionKey("shop", f"user-{name}", "s1")


def streamed(records):
    return "".join(each.event.text for each in records if each.kind == "chunk")


async def texts(log, key=KEY):
    return [event.text for event in (await log.get(key)).events if event.author != "user"]


async def test_a_refreshed_page_and_a_second_viewer_get_the_whole_text_once(log, start, agent):
    await start()
    await log.submit(KEY, "count 5; wait go; count 15; wait end")
    before, joined = await watch(log, chunks=5), await watch(log, chunks=5)
    agent.open("go")
    for seen in (before, joined):
        seen += await watch(log, after=seen[-1].cursor, chunks=15)
    agent.open("end")
    rest = await watch(log, after=before[-1].cursor)
    whole = "".join(f"{n} " for n in range(1, 21))
    assert [streamed(before), streamed(joined), *await texts(log)] == [whole] * 3
    assert (streamed(rest), rest[-1].run.status) == ("", "done")


async def test_a_run_submitted_twice_runs_its_tool_once(log, start, agent):
    await asyncio.gather(start(), start())
    runs = await asyncio.gather(*(outcome(log, "tool pay", run_id="a") for _ in range(2)))
    assert [*runs, await outcome(log, "tool pay", run_id="a")] == [runs[0]] * 3
    assert (runs[0].status, agent.uses("pay")) == ("done", 1)


async def test_a_killed_workers_runs_keep_their_text_and_close_their_calls(log, start, agent):
    worker, paying = await start(), session("paying")
    await begin(log, "count 5; wait never", chunks=5)
    run = await begin(log, "ask approval; tool pay never", paying)
    await worker.stop(signal.SIGKILL)
    await start()

    *_, kept, end = await watch(log)
    assert (kept.event.text, kept.event.interrupted) == ("1 2 3 4 5 ", True)
    assert end.run.status == (await log.wait(paying, run.id)).status == "interrupted"
    stored = await log.get(paying)
    assert "outcome unknown" in stored.events[-1].tool_results()[0].response["error"]
    assert [each.call.name for each in stored.open_calls()] == ["approval"]
    assert (await outcome(log, "say Next", paying)).status == "done"
    assert agent.uses("pay") == 1


async def test_a_worker_paused_past_its_lease_writes_nothing(log, start, agent):
    worker = await start()
    scripts = {session(n): f"count 1; wait go; {n}" for n in ("count 3", "tool pay", "fail")}
    runs = {key: await begin(log, script, key) for key, script in scripts.items()}
    worker.process.send_signal(signal.SIGSTOP)
    for key, run in runs.items():
        assert (await log.wait(key, run.id)).status == "interrupted"
    agent.open("go")
    cursors = {key: (await log.get(key)).cursor for key in runs}
    worker.process.send_signal(signal.SIGCONT)

    assert (await outcome(log, "say Back")).status == "done"
    worker.process.terminate()
    assert await asyncio.to_thread(worker.process.wait) == 0
    for key, cursor in cursors.items():
        await log.cancel(key, (await log.submit(key, "A mark")).id)
        assert [each.kind for each in await watch(log, key, after=cursor)] == ["run", "run"]
    assert agent.uses("pay") == 0


async def test_an_agent_that_blocks_the_loop_is_not_taken_for_dead(log, start):
    await start()
    keys = [session(n) for n in range(20)]
    await asyncio.gather(*map(log.create, keys))
    blocking = outcome(log, f"count 1; block {PAST_THE_LEASE}; count 1")
    runs = await asyncio.gather(blocking, *(outcome(log, "count 2", key) for key in keys))
    assert {run.status for run in runs} == {"done"}
    assert await texts(log) == ["1 2 "]


async def test_a_stall_of_redis_longer_than_a_lease_ends_no_run(log, deployment, start, agent):
    worker = await start()
    run = await begin(log, "count 1; wait go; count 1")
    # Pausing the worker too lets the session consumer reach Redis first afterwards.
    worker.process.send_signal(signal.SIGSTOP)
    deployment.redis.pause()
    await asyncio.sleep(PAST_THE_LEASE)
    deployment.redis.resume()
    await caught_up(log)
    worker.process.send_signal(signal.SIGCONT)
    agent.open("go")
    assert (await log.wait(KEY, run.id)).status == "done"


@pytest.mark.parametrize("script", ["say la; wait never", "deaf"])
async def test_a_run_is_cancelled_from_another_process(log, start, script):
    await start()
    run = await begin(log, script)
    await log.cancel(KEY)
    assert (await log.wait(KEY, run.id)).status == "cancelled"
    cursor = (await log.get(KEY)).cursor
    assert (await texts(log))[0].startswith("la")
    await log.submit(KEY, "say Next")
    assert streamed(await watch(log, after=cursor, chunks=1)) == "Next"


async def test_a_busy_session_queues_refuses_or_interrupts(log, start, agent):
    await start()
    first = await begin(log, "say one; wait go")
    with pytest.raises(SessionBusy):
        await log.submit(KEY, "say refused", if_busy="refuse")
    cursor = (await log.get(KEY)).cursor
    second = await log.submit(KEY, "tool slow never")
    assert [run.status for run in await log.open_runs(KEY)] == ["running", "queued"]
    agent.open("go")
    await eventually(lambda: agent.uses("slow"))
    assert (await outcome(log, "say three", if_busy="interrupt")).status == "done"
    assert (await watch(log, after=cursor))[-1].run.id == first.id
    assert (await log.run(KEY, second.id)).status == "interrupted"
    assert await texts(log) == ["one", "", "", "three"]


async def test_workers_share_the_runs_and_status_says_why_one_waits(log, cli, start, agent):
    await start("--app", "other")
    keys = [session(n) for n in range(5)]
    await asyncio.gather(*map(log.create, keys))
    for key in keys:
        await log.submit(key, "count 1; wait go", run_id="a")
    assert "5 sessions of the app shop, and no worker serves it" in (await cli.run("status")).out
    assert (await cli.run("status", "--json")).json["unserved_apps"] == ["shop"]

    await asyncio.gather(*(start("--app", "shop", "--concurrency", 2) for _ in range(2)))

    async def are_full():
        return (await log.status()).running_runs == 4

    await eventually(are_full)
    status = (await cli.run("status")).out
    assert "3 workers, 4 running, 1 waiting" in status and "workers are full" in status
    agent.open("go")
    runs = [await log.wait(key, "a") for key in keys]
    assert {run.status for run in runs} == {"done"}
    assert len({run.worker for run in runs}) == 2


async def test_sigterm_finishes_what_it_can_and_leaves_the_queue_to_others(log, start, agent):
    worker, slow = await start("--grace", 2), session("slow")
    quick = await begin(log, "count 1; wait go; count 1")
    endless = await begin(log, "count 1; wait never", slow)
    queued = await log.submit(KEY, "say Later")
    worker.process.terminate()

    async def has_withdrawn():
        return (await log.status()).run_workers == []

    await eventually(has_withdrawn)
    agent.open("go")
    assert (await worker.ends()).code == 0
    assert (await log.run(KEY, quick.id)).status == "done"
    assert (await log.run(slow, endless.id)).status == "interrupted"
    assert await texts(log, slow) == ["1 "]
    assert (await log.run(KEY, queued.id)).status == "queued"
    await start()
    assert (await log.wait(KEY, queued.id)).status == "done"


async def test_a_failing_agent_fails_its_run_alone(log, start, agent):
    worker, other = await start(), session("other")
    bystander = await begin(log, "count 1; wait go", other)
    causes = {
        "fail No luck": "ValueError: No luck",
        "junk": "yielded a str",
        "exit": "SystemExit(3)",
        "exit-in-task": "SystemExit(3)",
        "cancel": "CancelledError",
    }
    for step, cause in causes.items():
        run = await outcome(log, step)
        last = (await log.get(KEY)).events[-1]
        assert run.status == "failed" and cause in run.error and "agents.py" not in run.error
        assert run.error == f"{last.error_code}: {last.error_message}"
    agent.open("go")
    assert (await log.wait(other, bystander.id)).status == "done"
    assert "Traceback" in worker.err and "agents.py" in worker.err


async def test_a_deleted_session_frees_its_place_on_the_worker(log, start, agent):
    await start("--concurrency", 1)
    await begin(log, "count 1; wait go", gone := session("gone"))
    await log.delete(gone)
    agent.open("go")
    assert (await outcome(log, "say Hi")).status == "done"


async def test_a_run_outlasts_an_outage_longer_than_an_appends_timeout(log, deployment, agent):
    async def work(_, *, task_status):
        async with deployment.connect(timeout=0.2) as impatient:
            await Worker(impatient, agent, grace=0).run(task_status=task_status)

    async with deployment.running(work):
        appending = await begin(log, "count 1; wait go; count 1")
        finishing = await begin(log, "tool pay; wait go", other := session("other"))
        deployment.redis.kill()
        agent.open("go")
        await asyncio.sleep(1)  # The length of the outage.
        deployment.redis.start()
        assert (await log.wait(KEY, appending.id)).status == "done"
        assert (await log.wait(other, finishing.id)).status == "done"
    assert await texts(log) == ["1 2 "]


async def test_an_agent_that_reads_its_conversation_in_an_outage_waits(log, deployment):
    class Reading:
        name = "reader"

        async def run(self, context):
            deployment.redis.kill()
            down.set()
            yield say(" ".join(each.text for each in await context.conversation()))

    down = asyncio.Event()
    await log.append(KEY, say("Earlier"))
    submitted = await log.submit(KEY, "Hi")
    async with deployment.running(lambda own, **status: Worker(own, Reading()).run(**status)):
        await down.wait()
        await asyncio.sleep(0.5)  # The length of the outage.
        deployment.redis.start()
        assert (await log.wait(KEY, submitted.id)).status == "done"
    assert (await log.get(KEY)).events[-1].text == "Earlier Hi"


async def test_a_long_running_call_is_answered_after_redis_was_emptied(log, deployment, start):
    first = await start()
    assert (await outcome(log, "ask approval")).status == "done"
    await first.stop()
    await caught_up(log)
    deployment.redis.restart(empty=True)
    [waiting] = (await log.get(KEY)).open_calls()
    await start()
    await outcome(log, result("approval", waiting.call.call_id, response="yes").content)
    stored = await log.get(KEY)
    assert (stored.open_calls(), stored.events[-1].text) == ([], "Got yes")


@pytest.mark.parametrize("ending", ["reaped", "made again"])
async def test_redis_drops_the_chunks_of_a_run_that_ended_unknown_to_its_worker(
    log, deployment, ending
):
    streamed_late = asyncio.Event()

    class Late:
        async def drive(self, own, session, run):
            await own.stream(KEY, chunk("in time"))
            await own.flush()
            if ending == "reaped":
                await (await log.connections.client()).runs.finish(KEY, run.id, "done")
            else:
                await log.delete(KEY)
                await log.create(KEY)
            try:
                await own.stream(KEY, chunk("late"))
                await own.flush()
            finally:
                streamed_late.set()

    async with deployment.running(lambda own, **status: Worker(own, Late()).run(**status)):
        await log.submit(KEY, "Hi")
        await eventually(streamed_late.is_set)
    await log.append(KEY, chunk("."))
    expected = ["in time", "."] if ending == "reaped" else ["."]
    assert streamed(await watch(log, chunks=len(expected))) == "".join(expected)


async def test_a_driver_of_ones_own_gets_runs_and_is_closed(log, deployment):
    steps = []

    class Noting:
        async def drive(self, log, session, run):
            steps.append(run.message.text)

        async def close(self):
            steps.append("closed")

    async with deployment.running(lambda own, **status: Worker(own, Noting()).run(**status)):
        await outcome(log, "Hi")
    assert steps == ["Hi", "closed"]


@pytest.mark.parametrize(
    "options", [{"apps": "shop"}, {"apps": [""]}, {"concurrency": 0}, {"grace": float("nan")}]
)
def test_bad_options_are_refused(agent, options):
    with pytest.raises(InvalidInput):
        Worker(connect(), agent, **options)


async def test_tail_and_show_display_runs(log, cli, start, agent):
    tail = await cli.start("tail", "shop", "ann", "s1").prints("session created")
    await start()
    await log.submit(KEY, "say Hello there; wait go; say , you; fail Oh", run_id="a")
    await eventually(lambda: tail.out.count("Hello there") == 2, timeout=60)
    await log.submit(KEY, "say Never", run_id="b")
    shown = (await cli.run("show", "shop", "ann", "s1")).out
    assert "run a: running on" in shown and "run b: queued" in shown
    runs = (await cli.run("show", "shop", "ann", "s1", "--json")).json["open_runs"]
    assert [run["id"] for run in runs] == ["a", "b"]
    await log.cancel(KEY, "b")
    agent.open("go")
    await tail.prints("run a: failed. ValueError: Oh")
    assert "run b: cancelled" in tail.out
    assert tail.out.count("Hello there") == 2  # In the message, and once in the answer.


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("shop", "", "MODULE:AGENT"),
        ("missing:agent", "", "No module named 'missing'"),
        ("missing.py:agent", "", "no file missing.py"),
        ("shop:agent", "", "has no attribute 'agent'"),
        ("shop:agent", "agent = 7", "int is no agent"),
        ("shop:agent", "\n{}['API_KEY']", "shop.py, line 2"),
        ("shop.py:agent", "def (", "SyntaxError"),
        ("shop:agent", "raise SystemExit('No key')", "No key"),
    ],
)
async def test_what_cannot_be_loaded_is_named_with_the_cause(tmp_path, target, source, cause):
    (tmp_path / "shop.py").write_text(source)
    with Shell(tmp_path) as shell:
        failed = await shell.run("worker", target, code=2)
    assert target in failed.err and cause in failed.err


async def test_a_file_in_a_package_loads_though_it_runs_a_loop_on_import(log, cli):
    (package := Path(cli.folder, "my agents", "shop")).mkdir(parents=True)
    (package / "__init__.py").write_text("from support.agents import agent as scripted")
    (package / "main.py").write_text(
        "import asyncio\nfrom . import scripted\nasyncio.run(asyncio.sleep(0))"
    )
    await cli.start("worker", "my agents/shop/main.py:scripted").prints("is running")
    assert (await outcome(log, "say Hi")).status == "done"
