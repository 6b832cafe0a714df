"""What verifying an audit finds."""

from typing import Literal

import msgspec

Cause = Literal["edited", "removed", "reordered", "cut-off", "gap", "lost"]


class Problem(msgspec.Struct, frozen=True):
    file: str
    line: int
    """Counted in that file, from 1."""
    cause: Cause
    detail: str

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}: {self.cause}. {self.detail}"


class Report(msgspec.Struct, kw_only=True):
    """The counts are of what comes before the first break in the chain."""

    ok: bool = True
    problems: list[Problem] = []
    """The losses that the sink noted (the first hundred), then the first break."""
    files: int = 0
    lines: int = 0
    records: int = 0
    erased: int = 0
    """How many of the records have had their content removed."""
    skipped: int = 0
    """Positions that history had purged before the sink came to them."""
    head: str = ""
    """The hash of the last line. Kept elsewhere, it vouches for all up to that line."""
    end_checked: bool = False
    """Whether the folder had a `head` file, without which lines missing at the end do not show."""
