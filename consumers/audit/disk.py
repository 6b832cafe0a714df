"""Writing files that are private, and that outlast a power cut."""

import os
from collections.abc import Iterable
from pathlib import Path

# One name for all, so that the next write replaces whatever a crash left in it.
_DRAFT = ".draft"


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_synced(path: Path, pieces: Iterable[bytes], *, append: bool = False) -> None:
    with open(path, "ab" if append else "wb", opener=open_private) as file:
        file.writelines(pieces)
        file.flush()
        os.fsync(file.fileno())


def replace_synced(path: Path, pieces: Iterable[bytes]) -> None:
    """Give a file new content, all at once. The folder must have one writer."""
    draft = path.with_name(_DRAFT)
    write_synced(draft, pieces)
    draft.replace(path)
    sync(path.parent)
