"""Taking a backup. Redis's files are not in it: history is first given all that they hold."""

import os
import shutil
import tempfile
from pathlib import Path

from ...consumers.audit.copying import copy_audit
from ...consumers.audit.disk import sync
from ...consumers.standing_in import catch_up
from ...history.migrations import read_deployment
from ...history.snapshots import copy_history, sqlite_file
from ...schema import InvalidInput, Timestamp
from ...sessions import Log, Settings
from ...sessions.reporting import Progress
from ..blocking import with_progress
from .manifest import AUDIT, AUDIT_KEY, HISTORY, Manifest, seal


async def take_backup(settings: Settings, folder: str | os.PathLike[str]) -> Manifest:
    """Make a new folder with a backup, whole or not at all, while appends go on."""
    target = Path(folder).expanduser().resolve()
    if not (history := sqlite_file(settings.history)):
        raise InvalidInput("`backup` copies a SQLite history. Back PostgreSQL up with pg_dump.")
    if target.exists():
        raise InvalidInput(f"{target} exists already. Name a new folder for the backup.")
    if target.is_relative_to(settings.directory):
        raise InvalidInput(
            f"{target} is inside the data folder, where an erasure must leave no copy. "
            "Name a folder elsewhere."
        )
    taken_at = Timestamp.now().text
    async with Log(settings) as log:
        link = (await log.connections.client()).link
        await catch_up(link)
        deployment = await read_deployment(link.history)
    assert deployment, "A client has opened this history."
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=target.parent) as name:
        (draft := Path(name) / "backup").mkdir(mode=0o700)

        def copy(on_progress: Progress) -> Manifest:
            # History goes first, so that the audit has at least what history says it has.
            copy_history(history, draft / HISTORY, on_progress)
            if settings.audit.is_dir():
                copy_audit(settings.audit, draft / AUDIT)
            if (settings.directory / AUDIT_KEY).exists():
                shutil.copy(settings.directory / AUDIT_KEY, draft)
            return seal(draft, deployment.id, taken_at)

        manifest = await with_progress("Backing up", copy)
        draft.rename(target)
    sync(target.parent)
    return manifest
