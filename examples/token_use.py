"""Token use by user and day.

Count with `turnlog consume examples/token_use.py:count`, and report with
`python examples/token_use.py`.
"""

import asyncio
import sqlite3
from contextlib import closing

from turnlog.consumers import consumer
from turnlog.schema import Record

TABLE = "CREATE TABLE IF NOT EXISTS calls (record TEXT PRIMARY KEY, app, user, day, tokens)"
REPORT = "SELECT day, app, user, sum(tokens) FROM calls GROUP BY 1, 2, 3 ORDER BY 1, 2, 3"


def open_database() -> sqlite3.Connection:
    database = sqlite3.connect("token_use.db")
    database.execute(TABLE)
    return database


def tokens_of(record: Record) -> int:
    usage = record.event and record.event.usage_metadata
    # A fork copies events, and spends nothing.
    if not usage or record.forked_from:
        return 0
    parts = (usage.prompt_token_count, usage.candidates_token_count, usage.thinking_token_count)
    return usage.total_token_count or sum(filter(None, parts))


def store(records: list[Record]) -> None:
    with closing(open_database()) as database, database:
        for record in records:
            owner = (record.key.app, record.key.user)
            if record.kind == "erased":
                database.execute("DELETE FROM calls WHERE app = ? AND user = ?", owner)
            else:
                # A record can come twice. A total would count it twice; its id lets it in once.
                row = (record.id, *owner, record.timestamp.text[:10], tokens_of(record))
                database.execute("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)", row)


@consumer("token-use", start="first", where=tokens_of, batch=500, concurrency=1)
async def count(records: list[Record]) -> None:
    await asyncio.to_thread(store, records)


if __name__ == "__main__":
    with closing(open_database()) as database:
        for day, app, user, tokens in database.execute(REPORT):
            print(f"{day}  {app!r}  {user!r}  {tokens:,}")
