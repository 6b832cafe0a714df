"""The files of an audit folder, and reading them."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ...schema import InvalidInput, Misconfigured, Unavailable
from .lines import FORMAT

HEAD = "head"

_HEAD = re.compile(rb"(\d{1,18}) ([0-9a-f]{64})\s*")
_NAME = re.compile(r"[0-9]{8}\.jsonl")
# No record comes near this, so it only bounds what a damaged file costs to read.
_LONGEST_LINE = 256 * 1024 * 1024


class Head(NamedTuple):
    """The last line known to be on disk. The files may hold more, and never less."""

    number: int
    hash: bytes


def file_at(directory: Path, index: int) -> Path:
    return directory / f"{index:08}.jsonl"


def list_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if _NAME.fullmatch(path.name))


def read_head(directory: Path) -> Head | None:
    try:
        with (directory / HEAD).open("rb") as file:
            match = _HEAD.fullmatch(file.read(100))
    except FileNotFoundError:
        return None
    return match and Head(int(match[1]), match[2])


def read_lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from iter(partial(file.readline, _LONGEST_LINE), b"")


def check_format(path: Path, format: int) -> None:
    if format > FORMAT:
        raise Misconfigured(
            f"{path} has audit format {format}, and this turnlog reads up to {FORMAT}. "
            "Upgrade turnlog."
        )


@contextmanager
def reading(directory: str | os.PathLike[str]) -> Iterator[tuple[Head | None, list[Path]]]:
    """The head and the files of an audit that must exist, with errors of reading explained."""
    folder = Path(directory).expanduser()
    try:
        if not folder.is_dir():
            raise InvalidInput(f"There is no audit folder at {folder}.")
        # The head goes first, so that a sink at work cannot move it past the files listed.
        head, paths = read_head(folder), list_files(folder)
        if not any(path.stat().st_size for path in paths):
            raise InvalidInput(f"The folder {folder} holds no audit lines.")
        yield head, paths
    except OSError as error:
        raise Unavailable(f"Cannot read {error.filename or folder}: {error.strerror}.") from error


def read_audit(directory: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Every finished line of the audit, in order, as the JSON object that it is.

    Those with a `"record"` hold one. No hash is checked: `verify` does that.
    """
    with reading(directory) as (_, paths):
        for path in paths:
            for row, data in enumerate(read_lines(path), 1):
                if path == paths[-1] and not data.endswith(b"\n"):
                    return
                try:
                    line = json.loads(data)
                except (ValueError, RecursionError):
                    line = None
                if not isinstance(line, dict):
                    raise InvalidInput(f"{path}, line {row} is not a JSON object.")
                yield line
