"""Finding the end of the chain in a folder, and adding to it. Every call here blocks."""

import logging
from collections.abc import Mapping
from pathlib import Path

from ...history.migrations import Deployment
from ...schema import Misconfigured, Timestamp, Unavailable
from ...schema.record import RawRecord
from .files import Head, check_format, file_at, list_files, read_head, read_lines
from .folder import Folder
from .lines import FORMAT, Chain, Entry, Gap, Header, Loss, parse

logger = logging.getLogger("turnlog")

_START_ANEW = "Move the folder away or name another, and the sink starts a new audit."


class Writer:
    """The files say how far the sink has come, so after any error a new writer reads them again."""

    def __init__(
        self, folder: Folder, deployment: Deployment, ends: Mapping[int, int], file_bytes: int
    ) -> None:
        """Read the last file, changing nothing. Refuses files that are not this history's."""
        if not folder.try_lock():
            raise Unavailable(f"Another audit sink is writing to {folder.path}.")
        self._folder = folder
        self._deployment = deployment
        self._file_bytes = file_bytes
        self._chain = Chain([0] * deployment.partitions)
        self._head = read_head(folder.path)
        paths = list_files(folder.path)
        self._path = paths[-1] if paths else file_at(folder.path, 1)
        self._size = 0
        for path in reversed(paths):
            # A kill can leave a new file without its header. The one before it then counts.
            if size := self._read(path):
                self._size = size if path == self._path else 0
                break
        for partition, position in enumerate(self._chain.positions):
            if position > ends[partition]:
                raise Misconfigured(
                    f"The audit in {folder.path} is ahead of history, which may have been restored "
                    f"from a backup: in partition {partition} they end at {position} and "
                    f"{ends[partition]}. {_START_ANEW}"
                )

    def resume(self, stored: Mapping[int, int]) -> dict[int, int]:
        """Cut off a torn line, put any loss on record, and return the files' positions."""
        chain = self._chain
        if self._path.exists():
            self._folder.cut(self._path, self._size)
        expected = [stored.get(partition, 0) for partition in range(len(chain.positions))]
        head = self._head or Head(0, chain.hash)
        lost = (chain.number <= head.number and chain.hash != head.hash) or any(
            chain.positions[partition] < position for partition, position in stored.items()
        )
        lines = self._begin()
        if lost:
            lines.append(chain.add_note(Loss(Timestamp.now().text, head.number, expected)))
        self._commit(lines)
        if lost:
            logger.warning(
                "The audit in %s was cut off or removed. The sink has noted that in the chain, and "
                "writes again what history still has.",
                self._folder.path,
            )
        return {partition: chain.positions[partition] for partition in stored}

    def write(self, records: Mapping[int, list[RawRecord]], reached: Mapping[int, int]) -> None:
        lines = self._begin()
        for partition, end in reached.items():
            for record in records.get(partition, ()):
                lines.append(self._chain.add_record(partition, record.header.position, record.data))
            lines.append(self._chain.add_gap(partition, end))
        self._commit(lines)

    def _begin(self) -> list[bytes]:
        """Move to a new file if this one is full, and return the header if one is due."""
        if self._size >= self._file_bytes:
            self._path, self._size = file_at(self._folder.path, int(self._path.stem) + 1), 0
        if self._size:
            return []
        return [self._chain.add_note(Header(FORMAT, self._deployment.id, self._chain.positions))]

    def _commit(self, lines: list[bytes]) -> None:
        data = b"".join(lines)
        self._folder.append(self._path, self._size, data)
        self._size += len(data)
        self._folder.store_head(Head(self._chain.number, self._chain.hash))

    def _read(self, path: Path) -> int:
        """Bring the chain to the end of a file, and return its size without a torn last line.

        Damage in the middle is left for `verify` to name: it is no reason to stop auditing.
        """
        chain, size, whole = self._chain, 0, 0
        for data in read_lines(path):
            size += len(data)
            if not data.endswith(b"\n"):
                continue
            line = parse(data)
            if not whole:
                chain.positions = self._check_header(path, line and line.body).positions
            whole = size
            if not line:
                continue
            if line.number > chain.number:
                chain.number, chain.hash = line.number, line.hash
            match line.body:
                case Entry(partition, position) | Gap(partition, _, position):
                    if 0 <= partition < len(chain.positions):
                        chain.positions[partition] = max(chain.positions[partition], position)
        return whole

    def _check_header(self, path: Path, header: object) -> Header:
        if not isinstance(header, Header):
            raise Misconfigured(f"{path} does not start with an audit header. {_START_ANEW}")
        check_format(path, header.format)
        ours = self._deployment
        if (header.deployment, len(header.positions)) != (ours.id, ours.partitions):
            raise Misconfigured(f"{path} is the audit of another deployment. {_START_ANEW}")
        return header
