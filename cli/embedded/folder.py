"""The folder of an embedded server: private to its user, and used by one process at a time."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...schema import Misconfigured, Unavailable


@contextmanager
def claim_folder(directory: Path, socket: Path) -> Iterator[Path]:
    """Prepare and lock `directory`, and yield the folder in it that holds Redis's files."""
    if sys.platform == "win32":
        raise Unavailable(
            "Redis has no build for Windows. Use WSL, or set TURNLOG_BUS to a running Redis."
        )
    data = directory / "redis"
    with ExitStack() as held:
        try:
            for folder in (directory, data, socket.parent):
                _make_private(folder)
            with suppress(FileExistsError), (directory / ".gitignore").open("x") as ignore:
                ignore.write("*\n")
            lock = held.enter_context((directory / "up.lock").open("ab"))
        except OSError as error:
            raise Misconfigured(
                f"Cannot use {error.filename or directory}: {error.strerror}. "
                "Set TURNLOG_DIR to a folder that you can write to."
            ) from error
        if not try_lock(lock):
            raise Unavailable(
                f"turnlog is already running in {directory}. "
                "Stop it first, or set TURNLOG_DIR to another folder."
            )
        yield data


def try_lock(file: BinaryIO) -> bool:
    """Take a lock that lasts until every process that has this open file has closed it."""
    import fcntl  # Windows has none, and its users import this module for the other commands.

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_private(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Check a link as well as its target: whoever owns the link can point it elsewhere.
    if {folder.lstat().st_uid, folder.stat().st_uid} != {os.geteuid()}:
        raise Misconfigured(
            f"{folder} belongs to another user, who could read your sessions. "
            "Have it removed, or set TURNLOG_DIR to another folder."
        )
    folder.chmod(0o700)
