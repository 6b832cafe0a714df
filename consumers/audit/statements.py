"""What an operator does with signed statements: keep checkpoints, and acknowledge losses."""

import os
from pathlib import Path

from ...schema import InvalidInput, Unavailable
from ...sessions.reporting import Progress, no_progress
from .disk import sync, write_synced
from .files import ACKNOWLEDGEMENTS, read_checkpoint, reading
from .report import FoundLoss
from .signatures import LONGEST_REASON, SigningKey, Statement, read_statements
from .verifying import verify

_Path = str | os.PathLike[str]


def latest_checkpoint(directory: _Path) -> Statement:
    """The checkpoint that the sink signed last. Its `json` is the line to keep elsewhere."""
    with reading(directory) as folder:
        checkpoint = read_checkpoint(folder)
    if not (checkpoint and checkpoint.is_signed_by(checkpoint.key)):
        raise InvalidInput(f"The folder {directory} has no valid checkpoint.")
    return checkpoint


def load_checkpoints(file: _Path) -> list[Statement]:
    """The checkpoints that were kept in a file, one a line."""
    checkpoints = []
    try:
        for number, checkpoint in enumerate(read_statements(Path(file), "checkpoint"), 1):
            if not checkpoint:
                raise InvalidInput(
                    f"Entry {number} of {file} is not a checkpoint. The file must be UTF-8, with "
                    "lines as `turnlog audit checkpoint` prints them."
                )
            checkpoints.append(checkpoint)
    except OSError as error:
        raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from error
    if not checkpoints:
        raise InvalidInput(f"{file} holds no checkpoint.")
    return checkpoints


def acknowledge(
    directory: _Path, key_file: _Path, reason: str, *, on_progress: Progress = no_progress
) -> list[FoundLoss]:
    """Sign that the losses noted so far are known, and return those that were not yet.

    They stay in the chain and in every report, and no longer fail it. Nothing else is excused.
    """
    if not (reason.strip() and len(reason) <= LONGEST_REASON and reason.isprintable()):
        raise InvalidInput(f"The reason must be one line of 1 to {LONGEST_REASON:,} characters.")
    key, folder = SigningKey(Path(key_file)), Path(directory).expanduser()
    report = verify(folder, keys=[key.public], on_progress=on_progress)
    losses = [loss for loss in report.losses if not loss.acknowledgement]
    signed = [
        key.sign("acknowledgement", report.deployment, loss.line, loss.hash, reason).json
        for loss in losses
    ]
    if signed:
        try:
            # The newline parts these from a line that a crash cut short.
            write_synced(folder / ACKNOWLEDGEMENTS, [b"\n", *signed], append=True)
            sync(folder)
        except OSError as error:
            raise Unavailable(f"Cannot write to {folder}: {error.strerror}.") from error
    return losses
