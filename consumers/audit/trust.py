"""Which signed statements a verification goes by."""

from collections.abc import Sequence
from pathlib import Path

from ...schema import InvalidInput
from .files import read_acknowledgements, read_checkpoint
from .signatures import Statement, check_public_key


class Trust:
    """The checkpoints and acknowledgements whose signatures hold."""

    def __init__(self, folder: Path, keys: Sequence[str], kept: Sequence[Statement]) -> None:
        own = read_checkpoint(folder)
        trusted = {*map(check_public_key, keys)} or {checkpoint.key for checkpoint in kept}
        self.key_trusted = bool(trusted)
        if own and not trusted:
            trusted = {own.key}
        self.checkpoints: dict[int, list[Statement]] = {}
        """By the line that they sign."""
        for checkpoint in kept:
            if checkpoint.type != "checkpoint" or not checkpoint.is_signed_by(*trusted):
                raise InvalidInput(
                    f"The kept checkpoint of line {checkpoint.line} has been changed, or was "
                    "signed with another key."
                )
            self.checkpoints.setdefault(checkpoint.line, []).append(checkpoint)
        self.flaw = _flaw_of(own, trusted)
        """Why the folder's own checkpoint does not count, if it does not."""
        if own and not self.flaw:
            self.checkpoints.setdefault(own.line, []).append(own)
        self.last_line = max(self.checkpoints, default=0)
        self.acknowledgements = {
            each.hash: each for each in read_acknowledgements(folder) if each.is_signed_by(*trusted)
        }
        """By the hash of the loss line."""


def _flaw_of(checkpoint: Statement | None, keys: set[str]) -> str:
    if not checkpoint:
        return "The checkpoint is missing or unreadable, so nothing vouches for the audit's end."
    if not checkpoint.is_signed_by(checkpoint.key):
        return "The checkpoint does not match its signature."
    return "" if checkpoint.key in keys else f"It was signed with another key, {checkpoint.key}."
