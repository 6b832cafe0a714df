"""Restoring a backup. A checked copy of it moves through three folders in the data folder.

    restore.copying ─▶ restore.waiting ─▶ restore.applying

Whoever holds the data folder applies it: `turnlog up`, with its parts stopped, or else the command
itself. One that was left `applying` by a crash is applied again before Redis next starts.
"""

import os
import shutil
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio

from ...consumers.audit import latest_checkpoint, verify
from ...consumers.audit.copying import copy_audit, remove_audit
from ...consumers.audit.disk import replace_synced, sync
from ...consumers.audit.files import CHECKPOINT
from ...consumers.audit.restoring import noted_erasures, with_owners
from ...consumers.audit.sink import note_restore
from ...history.database import Database
from ...history.migrations import migrate, open_database, read_deployment
from ...history.restoring import Inheritance, inherit, read_inheritance
from ...history.snapshots import copy_history, sqlite_file
from ...schema import InvalidInput, TurnlogError, Unavailable
from ...sessions import Log, Settings
from ...sessions.reporting import Progress
from ..blocking import with_progress
from ..embedded.folder import AlreadyRunning, claim_folder, prepare_folder, try_lock
from ..embedded.server import redis_stopped
from .manifest import AUDIT, AUDIT_KEY, HISTORY, Manifest, damaged, read_manifest, seal

PATIENCE_SECONDS = 60

_COPYING, _WAITING, _APPLYING, _APPLIED = (
    f"restore.{stage}" for stage in ("copying", "waiting", "applying", "applied")
)
_LOCK = "restore.lock"
_REDIS_DATA = "redis/appendonlydir"
_POLL_SECONDS = 0.2


def history_to_replace(settings: Settings) -> Path:
    if not (settings.embedded and (history := sqlite_file(settings.history))):
        raise InvalidInput(
            "`restore` is for the embedded Redis with a SQLite history. Unset TURNLOG_BUS and "
            "TURNLOG_HISTORY, or restore your own servers with their own tools."
        )
    return history


def holds_data(settings: Settings) -> bool:
    places = (history_to_replace(settings), settings.audit, settings.directory / _REDIS_DATA)
    return any(path.exists() for path in places)


async def restore_backup(
    settings: Settings, source: str | os.PathLike[str], *, replace: bool = False
) -> Manifest:
    """Check a backup, and put it in the data folder: in place of any data only with `replace`."""
    folder, backup = settings.directory, Path(source).expanduser()
    manifest = read_manifest(backup)
    history_to_replace(settings)
    prepare_folder(folder, settings.socket)
    with (folder / _LOCK).open("ab") as lock:
        if not try_lock(lock):
            raise Unavailable(f"Another restore is under way in {folder}.")
        try:
            _withdraw(folder)
            await _stage(backup, manifest, folder / _COPYING)
            if holds_data(settings) and not replace:
                raise InvalidInput(
                    f"{folder} holds data. To replace it pass --yes, or `replace=True`."
                )
            await _have_applied(settings, replace)
        finally:
            _withdraw(folder)
    return manifest


def _withdraw(folder: Path) -> None:
    """Remove a backup that is not being applied. Nobody may find half of it waiting."""
    _remove(folder / _COPYING)
    with suppress(FileNotFoundError):
        (folder / _WAITING).rename(folder / _COPYING)
    _remove(folder / _COPYING)


def _is_waiting(folder: Path) -> bool:
    """Whether a backup waits to be applied. One whose command has died is withdrawn."""
    if (folder / _WAITING).exists() or (folder / _COPYING).exists():
        with (folder / _LOCK).open("ab") as lock:
            if try_lock(lock):
                _withdraw(folder)
    return (folder / _WAITING).exists()


async def _stage(backup: Path, manifest: Manifest, draft: Path) -> None:
    def copy(on_progress: Progress) -> Manifest:
        draft.mkdir(mode=0o700)
        for done, name in enumerate(manifest.files):
            on_progress(done, len(manifest.files))
            if not (backup / name).is_file():
                raise damaged(backup, f"{name} is missing")
            (draft / name).parent.mkdir(mode=0o700, exist_ok=True)
            shutil.copyfile(backup / name, draft / name)
            (draft / name).chmod(0o600)
        return seal(draft, manifest.deployment, manifest.taken_at)

    for name, digest in (await with_progress("Checking the backup", copy)).files.items():
        if digest != manifest.files[name]:
            raise damaged(backup, f"{name} has changed since it was made")
    async with _opened(draft / HISTORY) as history:
        deployment = await read_deployment(history)
        if not deployment or deployment.id != manifest.deployment:
            raise damaged(backup, f"{HISTORY} is not the history that it names")
        await migrate(history, partitions=deployment.partitions)


async def _have_applied(settings: Settings, replace: bool) -> None:
    folder = settings.directory
    if replace:
        (folder / _COPYING).rename(folder / _WAITING)
    deadline = anyio.current_time() + PATIENCE_SECONDS
    while True:
        with ExitStack() as held:
            try:
                held.enter_context(claim_folder(folder, settings.socket))
            except AlreadyRunning:
                if not replace:
                    raise
            else:
                if not replace:
                    (folder / _COPYING).rename(folder / _WAITING)
                return await apply_restores(settings)
        if (folder / _WAITING).exists():
            if anyio.current_time() > deadline:
                raise Unavailable(f"What runs in {folder} did not take the backup. Stop it first.")
        elif not (folder / _APPLYING).exists() and await _is_up(settings):
            return None
        await anyio.sleep(_POLL_SECONDS)


async def _is_up(settings: Settings) -> bool:
    with suppress(Unavailable):
        async with Log(settings) as log:
            return (await log.status()).healthy
    return False


async def wait_for_restore(settings: Settings) -> None:
    """Return once a backup waits that this deployment can take."""
    can_restore = settings.embedded and sqlite_file(settings.history)
    while not (can_restore and _is_waiting(settings.directory)):
        await anyio.sleep(_POLL_SECONDS)


async def apply_restores(settings: Settings) -> None:
    """Apply the backup that waits, or was left halfway. The caller holds the data folder."""
    folder = settings.directory
    _remove(folder / _APPLIED)
    if _is_waiting(folder):
        history_to_replace(settings)
        _remove(folder / _APPLYING)
        (folder / _WAITING).rename(folder / _APPLYING)
        sync(folder)
    if (folder / _APPLYING).exists():
        async with redis_stopped(folder / "redis", settings.socket):
            await _apply(settings, folder / _APPLYING)
        (folder / _APPLYING).rename(folder / _APPLIED)
        sync(folder)
        _remove(folder / _APPLIED)


async def _apply(settings: Settings, backup: Path) -> None:
    """Every step can be taken twice."""
    target, manifest = history_to_replace(settings), read_manifest(backup)
    async with _opened(target) as history:
        inheritance = await _inheritance_of(history, manifest)
    if inheritance is None:
        inheritance = Inheritance(
            erasures=await noted_erasures(settings.audit, manifest.deployment)
        )
    async with _opened(backup / HISTORY) as history:
        erasures = await with_owners(inheritance.erasures, history)
        await inherit(history, inheritance._replace(erasures=erasures))
    _remove(settings.directory / _REDIS_DATA)
    sync(settings.directory / "redis")
    await with_progress("Restoring history", partial(copy_history, backup / HISTORY, target))
    await with_progress(
        "Restoring the audit", partial(_restore_audit, settings, backup, manifest.deployment)
    )
    if (settings.audit / CHECKPOINT).exists():
        async with _opened(target) as history:
            await note_restore(history, settings)


async def _inheritance_of(history: Database, manifest: Manifest) -> Inheritance | None:
    """None if the history is of another deployment, or too damaged to say."""
    with suppress(TurnlogError):
        found = await read_deployment(history)
        if found and found.id == manifest.deployment:
            return await history.read(read_inheritance)
    return None


def _restore_audit(
    settings: Settings, backup: Path, deployment: str, on_progress: Progress
) -> None:
    """Keep an audit that goes on from the backup's, since it tells what happened after that."""
    with suppress(TurnlogError):
        kept = [latest_checkpoint(backup / AUDIT)] if (backup / AUDIT).exists() else []
        keys = [each.key for each in (*kept, latest_checkpoint(settings.audit))]
        report = verify(settings.audit, keys=keys, checkpoints=kept, on_progress=on_progress)
        if report.deployment == deployment and all(p.cause == "lost" for p in report.problems):
            _restore_key(settings, backup, replace=False)
            return
    if settings.audit.exists():
        remove_audit(settings.audit)
    _restore_key(settings, backup, replace=True)
    if (backup / AUDIT).exists():
        copy_audit(backup / AUDIT, settings.audit)
        for path in (*settings.audit.iterdir(), settings.audit):
            sync(path)


def _restore_key(settings: Settings, backup: Path, *, replace: bool) -> None:
    source, target = backup / AUDIT_KEY, settings.directory / AUDIT_KEY
    if source.exists() and (replace or not target.exists()):
        replace_synced(target, [source.read_bytes()])


@asynccontextmanager
async def _opened(path: Path) -> AsyncIterator[Database]:
    history = open_database(f"sqlite:///{path}")
    try:
        yield history
    finally:
        with anyio.CancelScope(shield=True):
            await history.close()


def _remove(folder: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(folder)
