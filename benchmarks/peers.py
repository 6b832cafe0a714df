"""The peers, with their default settings."""

import asyncio
import sys
from contextlib import asynccontextmanager

STREAM = "faststream-events"


@asynccontextmanager
async def adk_services(stage):
    """google-adk's durable session services, by name."""
    from google.adk.integrations.redis import RedisSessionService, RedisSessionServiceConfig
    from google.adk.sessions import DatabaseSessionService
    from google.adk.sessions.sqlite_session_service import SqliteSessionService

    database = DatabaseSessionService(f"sqlite+aiosqlite:///{stage.directory}/adk-database.db")
    redis = RedisSessionService(RedisSessionServiceConfig(uri=stage.bus))
    try:
        yield {
            "SQLite": SqliteSessionService(f"{stage.directory}/adk-sqlite.db"),
            "database": database,
            "Redis": redis,
        }
    finally:
        await database.close()


def faststream_broker(url):
    from faststream.redis import RedisBroker

    return RedisBroker(url)


async def _subscribe(url, count):
    """A FastStream batch subscriber that stores nothing, and speaks after each `count` events."""
    from faststream.redis import StreamSub

    broker, seen = faststream_broker(url), 0

    @broker.subscriber(stream=StreamSub(STREAM, batch=True, group="bench", consumer="one"))
    async def receive(batch: list[dict]):
        nonlocal seen
        seen += len(batch)
        if seen % count == 0:
            print("done", file=sys.stderr)

    await broker.start()
    print("ready", file=sys.stderr)
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_subscribe(sys.argv[1], int(sys.argv[2])))
