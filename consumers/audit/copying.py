"""Copying an audit that a sink is writing. Every call here blocks."""

import shutil
from pathlib import Path

from .files import ACKNOWLEDGEMENTS, CHECKPOINT, list_files


def copy_audit(source: Path, target: Path) -> None:
    """Put in `target` a copy that verifies as the audit did at some moment of this call."""
    while True:
        target.mkdir(mode=0o700, exist_ok=True)
        remove_audit(target)
        before = _identities(source)
        for name in (CHECKPOINT, ACKNOWLEDGEMENTS):
            if (source / name).exists():
                shutil.copy(source / name, target)
        if _identities(source) == before:
            for path in before:
                shutil.copy(path, target)
            # An erasure replaces files, and the checkpoint that was copied does not cover it.
            if before.items() <= _identities(source).items():
                return


def remove_audit(folder: Path) -> None:
    """Remove an audit's files. The folder may be a link or a mount, or hold others."""
    for path in (*list_files(folder), folder / CHECKPOINT, folder / ACKNOWLEDGEMENTS):
        path.unlink(missing_ok=True)


def _identities(folder: Path) -> dict[Path, int]:
    return {path: path.stat().st_ino for path in list_files(folder)}
