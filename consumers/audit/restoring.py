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


async def noted_erasures(folder: Path, deployment: str) -> list[Erasure]:
    """They have no app or user, since the audit names neither."""
    notes = await anyio.to_thread.run_sync(read_erasure_notes, folder, deployment)
    return [Erasure(note.id, "", "", note.subject, 0, note.requested_at) for note in notes]


async def with_owners(erasures: Sequence[Erasure], history: Database) -> list[Erasure]:
    """Give those that came from the audit their app and user, if the history has them.

    Such a one is left out if the history knows it; or if its user has written since, for it
    would take that too.
    """
    deployment = await read_deployment(history)
    known = {each.id for each in await history.read(read_erasures)}
    missed = [each for each in erasures if each.app]
    unknown = [each for each in erasures if not each.app and each.id not in known]
    if not (deployment and unknown):
        return missed
    users = await history.read(read_users)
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
