"""Finding out what the data folder knows that a backup does not."""

from collections.abc import Iterable
from contextlib import suppress

import anyio.to_thread

from ...bus.keys import partition_of
from ...consumers.audit.erasing import read_erasure_notes
from ...consumers.audit.lines import Erased
from ...history.database import Database
from ...history.migrations import Deployment, read_deployment
from ...history.restoring import Inheritance, read_inheritance, read_users
from ...schema import TurnlogError
from ...schema.erasure import Erasure, subject_of
from ...sessions import Settings
from .manifest import Manifest


async def inheritance_of_history(history: Database, manifest: Manifest) -> Inheritance | None:
    """None if the history is of another deployment, or too damaged to say."""
    with suppress(TurnlogError):
        found = await read_deployment(history)
        if found and found.id == manifest.deployment:
            return await history.read(read_inheritance)
    return None


async def inheritance_of_audit(
    settings: Settings, backup: Database, manifest: Manifest
) -> Inheritance:
    """The erasures that the audit tells of, since the backup was made, of users who are in it."""
    notes = await anyio.to_thread.run_sync(read_erasure_notes, settings.audit, manifest.deployment)
    later = [note for note in notes if note.requested_at >= manifest.taken_at]
    deployment = await read_deployment(backup)
    assert deployment, "The backup has been checked."
    users = await backup.read(read_users) if later else ()
    return Inheritance(erasures=[e for note in later for e in _erasures(note, users, deployment)])


def _erasures(
    note: Erased, users: Iterable[tuple[str, str]], deployment: Deployment
) -> Iterable[Erasure]:
    for app, user in users:
        if subject_of(note.id, app, user) == note.subject:
            partition = partition_of(deployment.partitions, app, user)
            yield Erasure(note.id, app, user, note.subject, partition, note.requested_at)
