"""The data folder: its content private to its user, and used by one process at a time."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ...schema import Misconfigured, Unavailable

_OWN_NAMES = (
    "api-key",
    "audit/",
    "audit.key",
    "history.db*",
    "redis/",
    "redis.sock",
    "restore.*",
    "up.lock",
)


class AlreadyRunning(Unavailable):
    """Another process holds the folder."""


def prepare_folder(directory: Path, socket: Path) -> None:
    """Make the folders that are missing. One that the user made keeps its mode."""
    if sys.platform == "win32":
        raise Unavailable(
            "Redis has no build for Windows. Use WSL, or set TURNLOG_BUS to a running Redis."
        )
    with _explaining(directory):
        is_new = not directory.exists()
        _make_own(directory)
        if directory.stat().st_mode & stat.S_IWOTH:
            raise Misconfigured(
                f"Anyone may write to {directory}, and so replace your data. "
                "Run `chmod o-w` on it, or set TURNLOG_DIR to another folder."
            )
        for folder in {directory / "redis", socket.parent} - {directory}:
            _make_own(folder)
            folder.chmod(0o700)
        with suppress(FileExistsError), (directory / ".gitignore").open("x") as ignore:
            ignore.write("*\n" if is_new else "".join(f"/{name}\n" for name in _OWN_NAMES))


@contextmanager
def claim_folder(directory: Path, socket: Path) -> Iterator[Path]:
    """Prepare and lock `directory`, and yield the folder in it that holds Redis's files."""
    prepare_folder(directory, socket)
    with _explaining(directory):
        lock = (directory / "up.lock").open("ab")
    with lock:
        if not try_lock(lock):
            raise AlreadyRunning(
                f"turnlog is already running in {directory}. "
                "Stop it first, or set TURNLOG_DIR to another folder."
            )
        yield directory / "redis"


def keep_private(file: Path) -> None:
    """Have a file exist that only its owner can read, whatever the mode of its folder."""
    with _explaining(file):
        with suppress(FileExistsError):
            file.touch(0o600, exist_ok=False)
        file.chmod(0o600)


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Misconfigured(
            f"Cannot use {error.filename or path}: {error.strerror}. "
            "Set TURNLOG_DIR to a folder that you can write to."
        ) from error


def try_lock(file: BinaryIO) -> bool:
    """Take a lock that lasts until every process that has this open file has closed it."""
    import fcntl  # Windows has none, and its users import this module for the other commands.

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _make_own(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Check a link as well as its target: whoever owns the link can point it elsewhere.
    if {folder.lstat().st_uid, folder.stat().st_uid} != {os.geteuid()}:
        raise Misconfigured(
            f"{folder} belongs to another user, who could read your sessions. "
            "Have it removed, or set TURNLOG_DIR to another folder."
        )
