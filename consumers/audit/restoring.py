"""The erasures that the audit tells of, and that a restored history is too old to know."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import anyio.to_thread
from msgspec.structs import replace

from ...bus.keys import partition_of
from ...history.database import Database
from ...history.erasures import read_erasures
from ...history.migrations import read_deployment
from ...history.restoring import has_written_since, read_users
from ...schema.erasure import Erasure
from .erasing import read_erasure_notes

logger = logging.getLogger("turnlog")


async def missed_erasures(folder: Path, history: Database) -> list[Erasure]:
    """One of a user whom the history lacks has no app or user, since the audit names neither."""
    if not (deployment := await read_deployment(history)):
        return []
    notes = await anyio.to_thread.run_sync(read_erasure_notes, folder, deployment.id)
    nameless = [Erasure(note.id, "", "", note.subject, 0, note.requested_at) for note in notes]
    return await find_owners(nameless, history)


async def find_owners(nameless: Sequence[Erasure], history: Database) -> list[Erasure]:
    """Those that the history does not know, each with its app and user if the history has them.

    One is left out if its user has written since, for it would take that too.
    """
    deployment = await read_deployment(history)
    known = {each.id for each in await history.read(read_erasures)}
    unknown = [each for each in nameless if each.id not in known]
    if not (deployment and unknown):
        return []
    users, missed = await history.read(read_users), []
    for erasure in unknown:
        app, user = next((owner for owner in users if erasure.is_of(*owner)), ("", ""))
        partition = partition_of(deployment.partitions, app, user)
        erasure = replace(erasure, app=app, user=user, partition=partition)
        if await history.read(partial(has_written_since, erasure=erasure)):
            logger.warning(
                "The user %r/%r was erased at %s, but has written to the restored history since, "
                "and is kept. Delete their older sessions, or run `turnlog erase` for all of it.",
                *(app, user, erasure.requested_at),
            )
        else:
            missed.append(erasure)
    return missed
