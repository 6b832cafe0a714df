"""Checking an audit from its files alone."""

import os
from bisect import bisect_right
from codecs import BOM_UTF8
from collections.abc import Iterable
from pathlib import Path

from ...sessions.reporting import Progress, no_progress
from .files import CHECKPOINT, check_format, list_files, read_lines, reading
from .lines import Chain, Entry, Erased, Gap, Header, Line, Loss, Restore, hash_of, parse
from .report import Cause, FoundLoss, Problem, Report
from .signatures import Statement
from .trust import Trust

_MOST_LOSSES = 100
_LINES_A_STEP = 4096


def verify(
    directory: str | os.PathLike[str],
    *,
    keys: Iterable[str] = (),
    checkpoints: Iterable[Statement] = (),
    on_progress: Progress = no_progress,
) -> Report:
    """Follow the chain to its end or its first break. A sink may be writing meanwhile.

    `keys` are the public keys to trust, and `checkpoints` those that were kept elsewhere. With
    neither, the folder is checked against its own key. `on_progress` is called with the bytes
    checked and the bytes in all. Raises `InvalidInput` if the folder holds no audit.
    """
    keys, checkpoints, suspect = list(keys), list(checkpoints), 0
    with reading(directory) as folder:
        while True:
            # The checkpoint is read first, so that a sink cannot move it past the files listed.
            trust = Trust(folder, keys, checkpoints)
            verifier = _Verifier(list_files(folder), trust, on_progress)
            report = verifier.run()
            # The sink may have begun an erasure since. Its line is signed by the next round.
            if verifier.unexplained in (0, suspect):
                return report
            suspect = verifier.unexplained


class _Break(Exception):
    def __init__(self, cause: Cause, detail: str) -> None:
        self.cause: Cause = cause
        self.detail = detail


class _Verifier:
    def __init__(self, paths: list[Path], trust: Trust, on_progress: Progress) -> None:
        self.unexplained = 0
        """The first line whose content is gone though no erasure names it."""
        self._paths = paths
        self._trust = trust
        self._on_progress = on_progress
        self._total = sum(path.stat().st_size for path in paths)
        self._done = 0
        self._chain = Chain([])
        self._report = Report(key_trusted=trust.key_trusted)
        self._path, self._row = paths[0], 0
        self._lines_before: list[int] = []
        # A byte a line, set from where its content is missing until an erasure names it.
        self._emptied = bytearray()

    def run(self) -> Report:
        report, chain = self._report, self._chain
        try:
            for path in self._paths:
                self._check_file(path)
            self._check_end()
        except _Break as found:
            self._note(found.cause, found.detail)
        report.lines = chain.number
        return report

    def _check_end(self) -> None:
        trust, lines = self._trust, self._chain.number
        if lines < trust.last_line:
            self._row += 1
            raise _Break("cut-off", f"The audit has {lines} of the {trust.last_line} lines signed.")
        if trust.flaw:
            self._path, self._row = self._path.with_name(CHECKPOINT), 1
            raise _Break("unsigned", trust.flaw)
        if (index := self._emptied.find(1)) >= 0:
            self.unexplained = index
            file = bisect_right(self._lines_before, index - 1) - 1
            self._path, self._row = self._paths[file], index - self._lines_before[file]
            raise _Break("edited", "Its content is gone, and no signed erasure accounts for that.")

    def _check_file(self, path: Path) -> None:
        self._path, self._row = path, 0
        self._report.files += 1
        self._lines_before.append(self._chain.number)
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
        if self._path != self._paths[-1] or not 0 < self._trust.last_line <= self._chain.number:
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
        body = line.body
        if (self._row == 1) != isinstance(body, Header):
            raise _Break("edited", "A file must have one header, as its first line.")
        if checkpoints := self._trust.checkpoints.get(line.number):
            self._check_signed(line, checkpoints)
        match body:
            case Entry():
                self._check_record(line.number, body)
            case Gap():
                self._move(body.partition, body.after, body.upto)
                self._report.skipped += body.upto - body.after
            case Header():
                self._check_header(body)
            case Erased() if line.number <= self._trust.last_line:
                for first, last in body.lines:
                    self._excuse(first, last)
            case Restore():
                self._check_restore(body)
            case Loss():
                self._check_loss(line, body)
        chain.number, chain.hash = line.number, line.hash

    def _check_signed(self, line: Line, checkpoints: list[Statement]) -> None:
        for checkpoint in checkpoints:
            if checkpoint.hash.encode() != line.hash:
                good = self._report.checkpoint.line if self._report.checkpoint else 0
                raise _Break(
                    "edited",
                    f"This is not the chain that was signed at {checkpoint.signed_at}: it was "
                    f"written anew from one of its lines {good + 1} to {line.number}.",
                )
        self._report.checkpoint = checkpoints[-1]

    def _check_record(self, number: int, entry: Entry) -> None:
        if entry.salt and entry.digest != hash_of(entry.salt, entry.record):
            raise _Break("edited", "The record does not match its digest.")
        self._move(entry.partition, entry.position - 1, entry.position)
        self._report.records += 1
        if not entry.salt:
            self._report.erased += 1
            self._emptied += bytes(number - len(self._emptied)) + b"\1"

    def _excuse(self, first: int, last: int) -> None:
        self._emptied[first : last + 1] = bytes(len(self._emptied[first : last + 1]))

    def _check_restore(self, restore: Restore) -> None:
        if len(restore.positions) != len(self._chain.positions):
            raise _Break("edited", "It has another number of partitions than the deployment.")
        self._chain.positions = restore.positions
        self._report.restores.append(restore.restored_at)

    def _check_loss(self, line: Line, loss: Loss) -> None:
        # The erasure lines that named them may be among those lost.
        self._excuse(0, line.number)
        hash = line.hash.decode()
        acknowledgement = self._trust.acknowledgements.get(hash)
        if not acknowledgement:
            if len(self._report.problems) == _MOST_LOSSES:
                return
            self._note(
                "lost",
                f"At {loss.found_at} the sink found that the files were not as it had signed them. "
                "After this line it wrote again the records that history still had.",
            )
        self._report.losses.append(FoundLoss(line.number, hash, loss.found_at, acknowledgement))

    def _check_header(self, header: Header) -> None:
        check_format(self._path, header.format)
        if not self._chain.number:
            self._report.deployment = header.deployment
            self._chain.positions = [0] * len(header.positions)
        if header.deployment != self._report.deployment:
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
