"""What verifying an audit finds."""

from typing import Literal

import msgspec

from .signatures import Statement

Cause = Literal["edited", "removed", "reordered", "cut-off", "gap", "unsigned", "lost"]


class Problem(msgspec.Struct, frozen=True):
    file: str
    line: int
    """Counted in that file, from 1."""
    cause: Cause
    detail: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.cause}. {self.detail}"


class FoundLoss(msgspec.Struct, frozen=True):
    """A `loss` line. Without an acknowledgement it is a problem too."""

    line: int
    hash: str
    found_at: str
    acknowledgement: Statement | None


class Report(msgspec.Struct, kw_only=True):
    """The counts are of what comes before the first break in the chain."""

    ok: bool = True
    problems: list[Problem] = []
    """The losses that nobody has acknowledged (the first hundred), then the first break."""
    deployment: str = ""
    files: int = 0
    lines: int = 0
    records: int = 0
    erased: int = 0
    """How many of the records have had their content removed."""
    skipped: int = 0
    """Positions that history had purged or erased before the sink came to them."""
    losses: list[FoundLoss] = []
    restores: list[str] = []
    """The times at which history was put back to a backup."""
    checkpoint: Statement | None = None
    """The latest one that the audit matches. Lines after it are a write under way, at best."""
    key_trusted: bool = False
    """Whether the key came from the caller, and not from the folder that it vouches for."""
