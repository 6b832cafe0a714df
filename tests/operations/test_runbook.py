"""What docs/operations.md quotes is what the product prints."""

import re
import sys
from pathlib import Path

import pytest

from support.events import KEY, say
from turnlog.schema import BusFull, TurnlogError

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/operations.md").read_text()
FAULTS = [row.split("|")[1:] for row in PAGE.partition("## Faults")[2].splitlines() if "|" in row]


def meanings(printed):
    """What the runbook says of the rows that quote something in this text."""
    quotes = ((re.findall(r"`(.*?)`", seen), meaning) for seen, meaning, *_ in FAULTS)
    return " ".join(meaning for some, meaning in quotes if any(each in printed for each in some))


async def failure_of(call):
    with pytest.raises(TurnlogError) as raised:
        await call
    return str(raised.value)


def test_every_quote_is_in_the_source():
    folders = ("bus", "history", "sessions", "producers", "consumers", "cli")
    source = "".join(path.read_text() for each in folders for path in (ROOT / each).rglob("*.py"))
    quotes = [quote for seen, *_ in FAULTS for quote in re.findall(r"`(.*?)`", seen)]
    assert quotes and [quote for quote in quotes if quote not in source] == []


async def test_faults_of_redis_lead_to_their_rows(deployment, tmp_path):
    redis = deployment.redis
    async with deployment.connect(timeout=2) as log:
        await log.create(KEY)
        foreign = deployment.connect(history=f"sqlite:///{tmp_path}/other.db")
        assert "do not belong together" in meanings(await failure_of(foreign.status()))

        redis.client.config_set("maxmemory", 1)
        with pytest.raises(BusFull) as full:
            await log.append(KEY, say("no room"))
        assert "at `maxmemory`" in meanings(str(full.value))

        redis.client.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
        assert "settings have changed" in meanings(await failure_of(log.status()))

        redis.kill()
        assert "Redis is down" in meanings(await failure_of(log.append(KEY, say("lost"))))


@pytest.mark.on(history="postgres")
async def test_a_consumer_says_that_history_is_down_and_that_it_is_back(deployment, cli):
    consumer = await cli.start("consume", "session").prints("is running")
    deployment.database.server.kill()
    await consumer.prints("keeps trying")
    assert "The database is down" in meanings(consumer.err)
    deployment.database.server.start()
    await consumer.prints("is working again")


async def test_the_snippet_registers_the_clients_metrics(cli):
    [snippet] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    show = "print(REGISTRY.get_sample_value('turnlog_appends_total'))"
    assert (await cli.run("-c", snippet + show, program=[sys.executable])).out == "0\n"
