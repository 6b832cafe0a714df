"""Finding a user's lines in the audit, and taking the content out of them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from ...schema.erasure import Erasure, owner_of
from .disk import replace_synced
from .files import read_lines
from .lines import Entry, Erased, Line, parse

_SPANS_A_NOTE = 10_000


class UserLines:
    """The lines that one erasure covers."""

    def __init__(self, erasure: Erasure, paths: Iterable[Path]) -> None:
        self._erasure = erasure
        self._is_of = lru_cache(maxsize=65_536)(erasure.is_of)
        self._paths: list[Path] = []
        self._spans: list[tuple[int, int]] = []
        for path in paths:
            for data in filter(self._covers, read_lines(path)):
                if self._paths[-1:] != [path]:
                    self._paths.append(path)
                if line := parse(data):
                    self._add(line)

    def notes(self) -> Iterator[Erased]:
        """What the chain must say before the lines are erased."""
        erasure = self._erasure
        if self._spans or not erasure.audited:
            for start in range(0, len(self._spans) or 1, _SPANS_A_NOTE):
                spans = self._spans[start : start + _SPANS_A_NOTE]
                yield Erased(erasure.id, erasure.subject, erasure.requested_at, spans)

    def erase(self) -> None:
        for path in self._paths:
            replace_synced(path, map(self._erased, read_lines(path)))

    def _add(self, line: Line) -> None:
        follows = self._spans and self._spans[-1][1] == line.number - 1
        self._spans.append((self._spans.pop()[0] if follows else line.number, line.number))

    def _covers(self, data: bytes) -> bool:
        if not ((owner := owner_of(data)) and self._is_of(*owner)):
            return False
        # The sink takes an erasure before any later record, so at first every line is an old one.
        if not self._erasure.audited or not (line := parse(data)):
            return True
        return isinstance(line.body, Entry) and line.body.position <= self._erasure.position

    def _erased(self, data: bytes) -> bytes:
        if not self._covers(data):
            return data
        # A damaged line is blanked, which verify still names.
        return line.without_content() if (line := parse(data)) else b"\n"
