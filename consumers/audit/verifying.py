"""Checking an audit from its files alone."""

import os
from codecs import BOM_UTF8
from collections.abc import Callable
from pathlib import Path

from .files import Head, check_format, read_lines, reading
from .lines import Chain, Entry, Gap, Header, Line, Loss, hash_of, parse
from .report import Cause, Problem, Report

_MOST_LOSSES = 100
_LINES_A_STEP = 4096


def verify(
    directory: str | os.PathLike[str], *, on_progress: Callable[[int, int], object] | None = None
) -> Report:
    """Follow the chain to its end or its first break. A sink may be writing meanwhile.

    `on_progress` is called with the bytes checked and the bytes in all. Raises `InvalidInput` if
    the folder holds no audit.
    """
    with reading(directory) as (head, paths):
        return _Verifier(head, paths, on_progress or (lambda *_: None)).run()


class _Break(Exception):
    def __init__(self, cause: Cause, detail: str) -> None:
        self.cause: Cause = cause
        self.detail = detail


class _Verifier:
    def __init__(
        self, head: Head | None, paths: list[Path], on_progress: Callable[[int, int], object]
    ) -> None:
        self._head = head or Head(0, b"")
        self._paths = paths
        self._on_progress = on_progress
        self._total = sum(path.stat().st_size for path in paths)
        self._done = 0
        self._chain = Chain([])
        self._deployment = ""
        self._report = Report(end_checked=head is not None)
        self._path, self._row = paths[0], 0

    def run(self) -> Report:
        report, chain = self._report, self._chain
        try:
            for path in self._paths:
                self._check_file(path)
            if chain.number < self._head.number:
                self._row += 1
                detail = f"The audit has {chain.number} of the {self._head.number} lines written."
                raise _Break("cut-off", detail)
        except _Break as found:
            self._note(found.cause, found.detail)
        report.lines, report.head = chain.number, chain.hash.decode()
        return report

    def _check_file(self, path: Path) -> None:
        self._path, self._row = path, 0
        self._report.files += 1
        offset, previous = 0, b""
        for data in read_lines(path):
            self._row += 1
            try:
                self._check_line(data)
            except _Break:
                if self._is_unfinished(offset, previous, data):
                    break
                raise
            offset, previous = offset + len(data), data
            if not self._row % _LINES_A_STEP:
                self._on_progress(min(self._done + offset, self._total), self._total)
        self._done += offset
        self._on_progress(min(self._done, self._total), self._total)

    def _is_unfinished(self, offset: int, previous: bytes, data: bytes) -> bool:
        """Whether a bad line is of a write under way, cut short by a kill, or since taken back."""
        if self._path != self._paths[-1] or not 0 < self._head.number <= self._chain.number:
            return False
        with self._path.open("rb") as file:
            file.seek(offset - len(previous))
            return file.read(len(previous + data)) != previous + data or not data.endswith(b"\n")

    def _check_line(self, data: bytes) -> None:
        chain, line = self._chain, parse(data)
        if not line:
            raise _unreadable(data)
        if line.number != chain.number + 1:
            raise self._misplaced(line)
        if line.hash != hash_of(chain.hash, line.chained):
            raise _Break("edited", "Its hash does not follow from it and the line before.")
        if line.number == self._head.number and line.hash != self._head.hash:
            raise _Break("edited", "The chain up to here is not the one that `head` names.")
        body = line.body
        if (self._row == 1) != isinstance(body, Header):
            raise _Break("edited", "A file must have one header, as its first line.")
        match body:
            case Entry():
                if body.salt and body.digest != hash_of(body.salt, body.record):
                    raise _Break("edited", "The record does not match its digest.")
                self._move(body.partition, body.position - 1, body.position)
                self._report.records += 1
                self._report.erased += not body.salt
            case Gap():
                self._move(body.partition, body.after, body.upto)
                self._report.skipped += body.upto - body.after
            case Header():
                self._check_header(body)
            case Loss() if len(self._report.problems) < _MOST_LOSSES:
                self._note(
                    "lost",
                    "The sink found that the files had been cut off or removed. After this line "
                    "it wrote again the records that history still had.",
                )
        chain.number, chain.hash = line.number, line.hash

    def _check_header(self, header: Header) -> None:
        check_format(self._path, header.format)
        if not self._chain.number:
            self._deployment = header.deployment
            self._chain.positions = [0] * len(header.positions)
        if header.deployment != self._deployment:
            raise _Break("edited", "The file is of another deployment.")
        if header.positions != self._chain.positions:
            raise _Break("gap", "The file does not start at the positions reached before it.")

    def _move(self, partition: int, after: int, upto: int) -> None:
        positions = self._chain.positions
        if not 0 <= partition < len(positions):
            raise _Break("edited", f"The deployment has no partition {partition}.")
        if after != positions[partition] or upto <= after:
            detail = f"Partition {partition} goes from position {positions[partition]} to {upto}."
            raise _Break("gap", detail)
        positions[partition] = upto

    def _misplaced(self, line: Line) -> _Break:
        wanted = self._chain.number + 1
        start = b'"line":%d,' % wanted
        if line.hash == hash_of(self._chain.hash, start + line.chained.partition(b",")[2]):
            return _Break("edited", f"Its number was {wanted}.")
        detail = f"Line {wanted} of the chain belongs here, not line {line.number}."
        if line.number < wanted or self._comes_later(wanted):
            return _Break("reordered", detail)
        return _Break("removed", detail)

    def _comes_later(self, number: int) -> bool:
        return any(
            (line := parse(data)) and line.number == number
            for path in self._paths[self._paths.index(self._path) :]
            for data in read_lines(path)
        )

    def _note(self, cause: Cause, detail: str) -> None:
        self._report.ok = False
        self._report.problems.append(Problem(str(self._path), self._row, cause, detail))


def _unreadable(data: bytes) -> _Break:
    if data.startswith(BOM_UTF8):
        return _Break("edited", "It starts with a byte order mark, as some editors add.")
    if data.endswith((b"\r\n", b"\r")):
        return _Break("edited", "It ends in CR or CRLF: an editor or Git has converted the file.")
    if not data.strip():
        return _Break("edited", "It is blank.")
    if not data.endswith(b"\n"):
        return _Break("cut-off", "The file ends in the middle of this line.")
    return _Break("edited", "It is not in the form that the sink writes.")
