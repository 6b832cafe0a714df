"""The examples, run as their first lines say."""

import sys
from pathlib import Path

import pytest

from support.commands import Shell
from support.events import KEY

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def shell(log, deployment, tmp_path):
    with Shell(tmp_path, deployment.env) as shell:
        yield shell


async def output(shell, name, *args, **options):
    command = await shell.run(EXAMPLES / name, *args, program=[sys.executable], **options)
    return (command.out + command.err).splitlines()


async def test_the_weather_tool_reports_its_progress(shell):
    assert await output(shell, "weather.py") == [
        "reading the stations of Lisbon",
        "reading the radar of Lisbon",
        "Lisbon reaches 19 degrees today.",
    ]


async def test_the_router_passes_each_message_to_its_specialist(shell):
    assert await output(shell, "router.py") == [
        "user: I was charged twice.",
        "front_desk transfers to billing",
        "billing: I have refunded the second charge.",
        "user: And where is my parcel?",
        "billing transfers to front_desk",
        "front_desk transfers to shipping",
        "shipping: Your parcel arrives tomorrow.",
    ]


async def test_an_approval_comes_from_a_later_process_and_counts_once(shell, log):
    assert "Nothing waits" in (await output(shell, "approval.py", "approve", "o1", code=1))[0]
    assert await log.list() == []
    assert "has to approve" in (await output(shell, "approval.py", "ask", "o1"))[0]
    assert "waits already" in (await output(shell, "approval.py", "ask", "o1", code=1))[0]
    assert await output(shell, "approval.py", "approve", "o1") == ["The refund is on its way."]
    assert "Nothing waits" in (await output(shell, "approval.py", "deny", "o1", code=1))[0]


async def test_an_example_runs_on_a_worker(shell, log):
    shell.start("worker", f"{EXAMPLES}/weather.py:agent")
    await log.create(KEY)
    await log.wait(KEY, (await log.submit(KEY, "And in Porto?")).id)
    assert (await log.get(KEY)).events[-1].text == "Porto reaches 19 degrees today."
