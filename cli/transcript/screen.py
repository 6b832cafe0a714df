"""Lays remarks out in lines, each behind a margin that says where it comes from."""

import re
import shutil
import sys
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...schema import SessionKey, Timestamp
from ..terminal import one_line, printable, styled
from .wording import Remark, Tone, local_time

_STYLES: dict[Tone, dict[str, Any]] = {
    "text": {},
    "aside": {"dim": True},
    "call": {"fg": "cyan"},
    "result": {"fg": "green"},
    "change": {"fg": "magenta"},
    "notice": {"fg": "yellow"},
    "error": {"fg": "red"},
}
_SESSION_COLOURS = ("blue", "cyan", "green", "magenta", "yellow")
_FIRST_COLUMNS = (23, 10)
"""The widths of a session's name and an author's. They grow as longer ones come."""
_WIDEST_COLUMN = 32
_WIDTH_FOR_COLUMNS = 110
_LEAST_ROOM = 30
_GUTTER = 7
_ROOM_IN_A_PIPE = 2000
_WORD = re.compile(r"\S+")
_LINE_BREAK = re.compile(r"\r\n?|\n")


class Source(NamedTuple):
    """Who says something, and in which record."""

    key: SessionKey
    author: str
    time: Timestamp
    seq: int | None
    """None for a chunk."""


class Screen:
    """Gathers text until it is taken. On a terminal it wraps lines; in a pipe it keeps them whole.

    One session gets a heading for each speaker. `labelled` suits many: every line names its own,
    or on a narrow terminal every heading does.
    """

    def __init__(self, *, labelled: bool) -> None:
        self.labelled = labelled
        self._width = shutil.get_terminal_size().columns - 1 if sys.stdout.isatty() else None
        self._in_columns = labelled and (self._width is None or self._width >= _WIDTH_FOR_COLUMNS)
        self._text: list[str] = []
        self._last: Source | None = None
        self._columns = _FIRST_COLUMNS
        self._writer: object = None
        """Whose line is unfinished."""
        self._column = 0
        self._after_gap = False

    def room(self, remark: Remark) -> int:
        """How many characters of the remark fit on a line."""
        if self._width is None:
            return _ROOM_IN_A_PIPE
        margin = _GUTTER + (sum(self._columns) + 3 if self._in_columns else 0)
        return max(self._width - margin - len(remark.lead), _LEAST_ROOM)

    def say(self, source: Source, remark: Remark) -> None:
        """Write a remark on lines of its own."""
        self.end_line()
        self.write(source, remark._replace(text=remark.text.strip("\r\n")), writer=self)
        self.end_line()

    def write(self, source: Source, remark: Remark, *, writer: object) -> None:
        """Go on with this writer's line, or begin one, and leave the last line unfinished."""
        lines = _LINE_BREAK.split(remark.text)
        for number, line in enumerate(lines, 1):
            if number == len(lines) and not line:
                break
            if self._writer is not writer:
                self._begin_line(source, remark, writer)
            for row, text in enumerate(self._wrap(printable(line), self.room(remark))):
                if row:
                    self._begin_line(source, remark, writer)
                self._text.append(styled(text, **_STYLES[remark.tone]))
                self._column += len(text)
                self._after_gap = text[-1:].isspace()
            if number < len(lines):
                self.end_line()

    def end_line(self, writer: object = None) -> None:
        """Finish the unfinished line; given a writer, only if it is theirs."""
        if self._writer is not None and writer in (None, self._writer):
            self._text.append("\n")
            self._writer = None

    def announce(self, text: str) -> None:
        """Write a line that belongs to no session."""
        self.end_line()
        self._text.append(styled(one_line(text), **_STYLES["notice"]) + "\n")
        self._last = None

    def take(self) -> str:
        text, self._text = "".join(self._text), []
        return text

    def _wrap(self, line: str, room: int) -> Iterator[str]:
        """Break a line between words. The first piece goes on from what is on the screen."""
        start, column = 0, self._column
        for word in _WORD.finditer(line) if self._width else ():
            if column + word.end() - start > room and (word.start() > start or self._after_gap):
                yield line[start : word.start()].rstrip()
                start, column = word.start(), 0
        yield line[start:]

    def _begin_line(self, source: Source, remark: Remark, writer: object) -> None:
        self.end_line()
        seq = "" if source.seq is None or source is self._last else source.seq
        gutter = styled(f"{seq:>{_GUTTER - 2}}  ", dim=True)
        margin = self._label(source, gutter) if self._in_columns else self._heading(source) + gutter
        self._text += (margin, styled(remark.lead, **_STYLES[remark.tone]))
        self._last, self._writer, self._column, self._after_gap = source, writer, 0, False

    def _heading(self, source: Source) -> str:
        if self._last and (self._last.key, self._last.author) == (source.key, source.author):
            return ""
        author = styled(one_line(source.author), bold=True)
        if self.labelled:
            return f"{_coloured(one_line(str(source.key)))}  {author}".rstrip() + "\n"
        return f"\n{author}  {styled(local_time(source.time), dim=True)}\n" if author else ""

    def _label(self, source: Source, gutter: str) -> str:
        session, author = one_line(str(source.key)), one_line(source.author, _WIDEST_COLUMN)
        self._columns = first, second = (
            max(self._columns[0], min(len(session), _WIDEST_COLUMN)),
            max(self._columns[1], len(author)),
        )
        padding = " " * (first - len(session))
        return f"{_coloured(session)}{padding}{gutter}{styled(author.ljust(second), bold=True)} │ "


def _coloured(session: str) -> str:
    """Each session keeps one colour."""
    colour = _SESSION_COLOURS[zlib.crc32(session.encode()) % len(_SESSION_COLOURS)]
    return styled(session, fg=colour)
