"""Adds the folder of this release: `PYTHONPATH=tests python -m formats.write`.

Run it when a release changes a format. The folder of a published release never changes.
"""

import asyncio
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from formats import stored
from support.deployment import Deployment, caught_up
from support.servers import RedisServer
from turnlog.consumers import consume_audit, erase
from turnlog.schema import Event, SessionKey, Timestamp, decode_event

CHAT = SessionKey("shop", "änn", "chat")
FORK = SessionKey("shop", "änn", "fork")
DELETED = SessionKey("shop", "änn", "deleted")
ERASED = SessionKey("shop", "bob", "secret")
UNAPPLIED = SessionKey("shop", "cy", "only in Redis")

HELLO = Event.message("user", "Où est ma commande? 📦").replace(
    id="hello", timestamp=Timestamp.of("2026-01-02T03:04:05Z")
)
CALL = {
    "id": "call",
    "invocationId": "e-1",
    "author": "clerk",
    "timestamp": 1767323046.25,
    "content": {"role": "model", "parts": [{"functionCall": {"id": "c1", "name": "find"}}]},
    "actions": {"stateDelta": {"step": 1, "user:tier": "gold"}, "artifactDelta": {"bill.pdf": 2}},
    "futureField": [1],
}


async def write_history(log):
    await log.create(CHAT, state={"step": 0, "app:sale": True})
    await log.append_many(CHAT, [HELLO, decode_event(CALL)])
    slip = Event.message("clerk", "A slip", invocation_id="e-2", state_delta={"slip": None})
    await log.append(CHAT, slip)
    await log.rewind(CHAT, to=2)
    await log.fork(CHAT, FORK.session, at=1)
    await log.submit(CHAT, "Never mind", run_id="ended")
    await log.cancel(CHAT)
    for key in (DELETED, ERASED):
        await log.create(key)
        await log.append(key, Event.message("user", f"This is {key.session}"))


async def write_backlog(log):
    await log.append(CHAT, Event.message("clerk", "Monday", state_delta={"step": 2, "app:n": 7}))
    await log.submit(CHAT, "And the vase?", run_id="open")
    for word in ("It ", "is"):
        await log.append(CHAT, Event.message("clerk", word, partial=True).replace(id="answer"))
    await log.create(UNAPPLIED, state={"user:tier": "new"})
    await log.append(UNAPPLIED, Event.message("user", "Hi"))


async def write(deployment):
    stored.give_audit_key(deployment)
    async with deployment.connect() as log:
        async with deployment.consuming(), deployment.running(consume_audit):
            await write_history(log)
            await caught_up(log)
            await caught_up(log, "audit")
            await log.delete(DELETED)
            await erase(log, ERASED.app, ERASED.user)
            await caught_up(log)
            await caught_up(log, "audit")
        await write_backlog(log)


def main():
    if (release := stored.ROOT / version("turnlog")).exists():
        sys.exit(f"{release} exists. Raise the version, or delete it if it was never published.")
    with (
        tempfile.TemporaryDirectory() as folder,
        RedisServer(Path(folder, "redis")) as redis,
        Deployment(redis, Path(folder, "turnlog")) as deployment,
    ):
        asyncio.run(write(deployment))
        stored.save(deployment, release)


if __name__ == "__main__":
    main()
