"""Finding a user's lines in the audit, and taking the content out of them."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from ...schema.erasure import Erasure, owner_of
from .disk import replace_synced
from .files import list_files, read_lines
from .lines import Erased, Header, Line, parse

_SPANS_A_NOTE = 10_000


def read_erasure_notes(folder: Path, deployment: str) -> list[Erased]:
    """One note of each erasure that a deployment's files tell of, however damaged they are."""
    notes: dict[str, Erased] = {}
    for path in list_files(folder) if folder.is_dir() else ():
        for line in filter(None, map(parse, read_lines(path))):
            if isinstance(line.body, Header) and line.body.deployment != deployment:
                break
            if isinstance(line.body, Erased):
                notes[line.body.id] = line.body
    return list(notes.values())


class UserLines:
    """The lines that one erasure covers: the user's, up to where the chain first tells of it.

    The sink takes an erasure before any later record, so what follows is of a user who came back.
    Positions could not tell the two apart, since a restore gives them out again.
    """

    def __init__(self, erasure: Erasure, paths: Iterable[Path]) -> None:
        self._erasure = erasure
        self._id = erasure.id.encode()
        self._is_of = lru_cache(maxsize=65_536)(erasure.is_of)
        self._paths: list[Path] = []
        self._spans: list[tuple[int, int]] = []
        self._is_noted = self._find(paths)

    def notes(self) -> Iterator[Erased]:
        """What the chain must say before the lines are erased."""
        erasure = self._erasure
        if self._spans or not self._is_noted:
            for start in range(0, len(self._spans) or 1, _SPANS_A_NOTE):
                spans = self._spans[start : start + _SPANS_A_NOTE]
                yield Erased(erasure.id, erasure.subject, erasure.requested_at, spans)

    def erase(self) -> None:
        for path in self._paths:
            replace_synced(path, self._erased(read_lines(path)))

    def _find(self, paths: Iterable[Path]) -> bool:
        """Gather the lines, and say whether the chain tells of the erasure already."""
        for path in paths:
            for data in read_lines(path):
                if self._is_note(data):
                    return True
                if self._is_users(data):
                    if self._paths[-1:] != [path]:
                        self._paths.append(path)
                    if line := parse(data):
                        self._add(line)
        return False

    def _add(self, line: Line) -> None:
        follows = self._spans and self._spans[-1][1] == line.number - 1
        self._spans.append((self._spans.pop()[0] if follows else line.number, line.number))

    def _is_note(self, data: bytes) -> bool:
        line = parse(data) if self._id in data else None
        return bool(line and isinstance(line.body, Erased) and line.body.id == self._erasure.id)

    def _is_users(self, data: bytes) -> bool:
        return bool((owner := owner_of(data)) and self._is_of(*owner))

    def _erased(self, lines: Iterator[bytes]) -> Iterator[bytes]:
        for data in lines:
            if self._is_users(data):
                # A damaged line is blanked, which verify still names.
                yield line.without_content() if (line := parse(data)) else b"\n"
            else:
                yield data
                if self._is_note(data):
                    yield from lines
