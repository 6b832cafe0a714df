"""The files of an audit folder, and reading them."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from ...schema import InvalidInput, Misconfigured, Unavailable
from .lines import FORMAT
from .signatures import Statement, read_statements

CHECKPOINT = "checkpoint.json"
ACKNOWLEDGEMENTS = "acknowledgements.json"

_NAME = re.compile(r"[0-9]{8}\.jsonl")
# No record comes near this, so it only bounds what a damaged file costs to read.
_LONGEST_LINE = 256 * 1024 * 1024


def file_at(directory: Path, index: int) -> Path:
    return directory / f"{index:08}.jsonl"


def list_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.iterdir() if _NAME.fullmatch(path.name))


def read_checkpoint(directory: Path) -> Statement | None:
    """The folder's checkpoint, unchecked. The files may hold more lines, and never fewer."""
    try:
        return next(read_statements(directory / CHECKPOINT, "checkpoint"), None)
    except FileNotFoundError:
        return None


def read_acknowledgements(directory: Path) -> list[Statement]:
    try:
        return list(filter(None, read_statements(directory / ACKNOWLEDGEMENTS, "acknowledgement")))
    except FileNotFoundError:
        return []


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
def reading(directory: str | os.PathLike[str]) -> Iterator[Path]:
    """The folder of an audit that must exist, with errors of reading explained."""
    folder = Path(directory).expanduser()
    try:
        if not folder.is_dir():
            raise InvalidInput(f"There is no audit folder at {folder}.")
        if not any(path.stat().st_size for path in list_files(folder)):
            raise InvalidInput(f"The folder {folder} holds no audit lines.")
        yield folder
    except OSError as error:
        raise Unavailable(f"Cannot read {error.filename or folder}: {error.strerror}.") from error


def read_audit(directory: str | os.PathLike[str]) -> Iterator[dict[str, Any]]:
    """Every finished line of the audit, in order, as the JSON object that it is.

    Those with a `"record"` hold one. No hash is checked: `verify` does that.
    """
    with reading(directory) as folder:
        paths = list_files(folder)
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
