"""The erasures that the audit tells of, and that a restored history is too old to know."""

from pathlib import Path

import anyio.to_thread

from ...bus.keys import partition_of
from ...history.database import Database
from ...history.erasures import read_erasures
from ...history.migrations import read_deployment
from ...history.restoring import read_users
from ...schema.erasure import Erasure, subject_of
from .erasing import read_erasure_notes


async def missed_erasures(folder: Path, history: Database) -> list[Erasure]:
    """One of a user whom the history lacks has no app or user, since the audit names neither."""
    if not (deployment := await read_deployment(history)):
        return []
    notes = await anyio.to_thread.run_sync(read_erasure_notes, folder, deployment.id)
    known = {each.id for each in await history.read(read_erasures)}
    notes = [note for note in notes if note.id not in known]
    users = await history.read(read_users) if notes else ()
    missed = []
    for note in notes:
        owners = (owner for owner in users if subject_of(note.id, *owner) == note.subject)
        app, user = next(owners, ("", ""))
        partition = partition_of(deployment.partitions, app, user)
        missed.append(Erasure(note.id, app, user, note.subject, partition, note.requested_at))
    return missed
