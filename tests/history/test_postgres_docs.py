import re
from pathlib import Path

import pytest

from support.deployment import caught_up
from support.events import KEY, ask, call, say
from turnlog.schema import SessionKey

PAGE = Path(__file__).parents[2] / "docs" / "postgres.md"


@pytest.mark.on(history="postgres")
async def test_the_sql_of_the_docs_reads_events(log, deployment):
    gone = SessionKey("shop", "ann", "gone")
    for key in (KEY, gone):
        await log.create(key)
        calls = [call("weather", "1"), call("clock", "2"), call("weather", "3")]
        await log.append_many(key, [ask("Hi\0 é"), *calls, say(r"Type \u0000")])
    await log.delete(gone)
    await caught_up(log)
    _, conversation, tools = map(
        deployment.sql, re.findall(r"```sql\n(.*?)```", PAGE.read_text(), re.S)
    )
    assert conversation == [(1, "user", "Hi é"), (5, "agent", r"Type \u0000")]
    assert tools == [("weather", 2), ("clock", 1)]
