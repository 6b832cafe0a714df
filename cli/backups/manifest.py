"""A backup's folder, and the manifest by which it is known to be whole."""

import hashlib
import re
from pathlib import Path

import msgspec

from ...consumers.audit.disk import sync, write_synced
from ...schema import InvalidInput

FORMAT = 1

HISTORY = "history.db"
AUDIT = "audit"
AUDIT_KEY = "audit.key"

_MANIFEST = "manifest.json"
_FILE = re.compile(r"history\.db|audit\.key|audit/\w+\.jsonl?")


class Manifest(msgspec.Struct, frozen=True):
    format: int
    deployment: str
    taken_at: str
    """Everything acknowledged before this time is in the backup."""
    files: dict[str, str]
    """The SHA-256 of each."""


def seal(folder: Path, deployment: str, taken_at: str) -> Manifest:
    """Describe the files in a folder, and wait until the disk has them all."""
    paths = sorted(folder.rglob("*"))
    files = {p.relative_to(folder).as_posix(): _digest(p) for p in paths if p.is_file()}
    manifest = Manifest(FORMAT, deployment, taken_at, files)
    write_synced(folder / _MANIFEST, [msgspec.json.format(msgspec.json.encode(manifest)), b"\n"])
    for path in (*paths, folder):
        sync(path)
    return manifest


def read_manifest(folder: Path) -> Manifest:
    path = folder / _MANIFEST
    if not path.is_file():
        raise InvalidInput(f"{folder} is not a folder that `turnlog backup` made.")
    try:
        manifest = msgspec.json.decode(path.read_text("utf-8-sig"), type=Manifest)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise damaged(folder, f"its {_MANIFEST} cannot be read") from error
    if manifest.format > FORMAT:
        raise InvalidInput(
            f"The backup {folder} has format {manifest.format}, and this turnlog reads up to "
            f"{FORMAT}. Upgrade turnlog."
        )
    if HISTORY not in manifest.files or not all(map(_FILE.fullmatch, manifest.files)):
        raise damaged(folder, f"its {_MANIFEST} does not list a backup's files")
    return manifest


def damaged(folder: Path, how: str) -> InvalidInput:
    return InvalidInput(f"The backup {folder} is damaged: {how}. Nothing was changed.")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
