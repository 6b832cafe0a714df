"""An audit folder as its one writer uses it: locked, private, and synced to disk."""

import os
import sys
from contextlib import suppress
from pathlib import Path

from ...schema import Misconfigured, Unavailable
from .disk import sync, write_synced


class Folder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: int | None = None

    def try_lock(self) -> bool:
        """Make the folder if need be, and become its writer unless another sink is."""
        if sys.platform == "win32":
            raise Misconfigured("The audit sink needs file locks that Windows lacks. Use WSL.")
        import fcntl

        if self._is_locked():
            return True
        self.unlock()
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        sync(self.path.parent)
        self._lock = os.open(self.path, os.O_RDONLY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.unlock()
            if not isinstance(error, BlockingIOError):
                raise
        return self._lock is not None

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def append(self, path: Path, size: int, data: bytes) -> None:
        """Add to a file of that size, and wait for the disk. On failure nothing is added."""
        if not self._is_locked() or (path.stat().st_size if path.exists() else 0) != size:
            raise Unavailable(f"Something other than the audit sink has changed {path}.")
        try:
            write_synced(path, [data], append=True)
            if not size:
                sync(self.path)
        except OSError:
            # Whole lines go too: after a failed fsync, they can be read but may not be on disk.
            with suppress(OSError):
                os.truncate(path, size)
            raise

    def cut(self, path: Path, size: int) -> None:
        """Cut a file to that size, and make sure of what a killed writer left unsynced."""
        os.truncate(path, size)
        sync(path)
        sync(self.path)

    def _is_locked(self) -> bool:
        """A lock on a folder that has since been moved or removed does not count."""
        return (
            self._lock is not None
            and self.path.exists()
            and os.path.samestat(os.fstat(self._lock), self.path.stat())
        )
