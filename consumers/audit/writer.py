"""Adding to the chain in a folder, and signing it. Every call here blocks."""

import logging
from collections.abc import Mapping
from pathlib import Path

from ...history.migrations import Deployment
from ...schema import Misconfigured, Timestamp, Unavailable
from ...schema.erasure import Erasure
from ...schema.record import RawRecord
from .disk import replace_synced
from .ending import find_end
from .erasing import UserLines
from .files import CHECKPOINT, file_at, list_files, read_checkpoint
from .folder import Folder
from .lines import FORMAT, Header, Loss, Note, Restore
from .signatures import SigningKey

logger = logging.getLogger("turnlog")

FILE_BYTES = 32 * 1024 * 1024


class Writer:
    """The files say how far the sink has come, so after any error a new writer reads them again."""

    def __init__(
        self, folder: Folder, deployment: Deployment, key_file: Path, file_bytes: int = FILE_BYTES
    ) -> None:
        """Read the last file, changing nothing. Refuses files that are not this deployment's."""
        if not folder.try_lock():
            raise Unavailable(f"Another audit sink is writing to {folder.path}.")
        self._folder = folder
        self._deployment = deployment
        self._file_bytes = file_bytes
        self._found = list_files(folder.path)
        self._path = self._found[-1] if self._found else file_at(folder.path, 1)
        self._end = find_end(self._found, deployment)
        self._chain, self._size = self._end
        self._key = SigningKey.find_or_make(key_file)

    def check_not_ahead(self, ends: Mapping[int, int]) -> None:
        for partition, position in enumerate(self._chain.positions):
            if position > ends[partition]:
                raise Misconfigured(
                    f"The audit in {self._folder.path} is ahead of history: in partition "
                    f"{partition} they end at {position} and {ends[partition]}. If history was "
                    "restored from a backup, say so with `turnlog audit restored`."
                )

    def resume(self, stored: Mapping[int, int]) -> bool:
        """Take back a write that was not finished. Returns False, with a note, after a loss."""
        checkpoint = read_checkpoint(self._folder.path)
        end = self._end
        if checkpoint and checkpoint.line < end.chain.number:
            # Anyone could have added lines that no signature covers. History still has theirs.
            signed = find_end(self._found, self._deployment, upto=checkpoint.line)
            if signed.reaches(stored) and checkpoint.is_signed_by(self._key.public):
                end = signed if signed.chain.hash.decode() == checkpoint.hash else end
        self._chain, self._size = end
        if self._path.exists():
            self._folder.cut(self._path, self._size)
        if checkpoint:
            signed_hash = checkpoint.is_signed_by(self._key.public) and checkpoint.hash
            whole = signed_hash == self._chain.hash.decode()
        else:
            # The first header is on disk before the first checkpoint.
            whole = self._chain.number <= 1
        if whole and end.reaches(stored):
            self._commit(self._begin())
            return True
        expected = [stored.get(each, 0) for each in range(self._deployment.partitions)]
        self._add_note(Loss(Timestamp.now().text, checkpoint.line if checkpoint else 0, expected))
        logger.warning(
            "The audit in %s is not as the sink last signed it. The sink has noted that in the "
            "chain, and writes again what history still has. See `turnlog audit verify`.",
            self._folder.path,
        )
        return False

    @property
    def positions(self) -> dict[int, int]:
        return dict(enumerate(self._chain.positions))

    def write(self, records: Mapping[int, list[RawRecord]], reached: Mapping[int, int]) -> None:
        lines = self._begin()
        for partition, end in reached.items():
            for record in records.get(partition, ()):
                lines.append(self._chain.add_record(partition, record.header.position, record.data))
            lines.append(self._chain.add_gap(partition, end))
        self._commit(lines)

    def erase(self, erasure: Erasure) -> None:
        """Say in the chain which lines lose their content, and then take it out of them."""
        lines = UserLines(erasure, list_files(self._folder.path))
        for note in lines.notes():
            self._add_note(note)
        lines.erase()
        self._size = self._path.stat().st_size

    def note_restore(self, stored: Mapping[int, int], ends: Mapping[int, int]) -> None:
        """Say in the chain that history is another, and go on from the records that both have."""
        # A backup is ahead of the chain if an older one was restored since it was made.
        positions = [
            max(stored.get(each, 0), min(position, ends[each]))
            for each, position in self.positions.items()
        ]
        self._add_note(Restore(Timestamp.now().text, positions))
        self._chain.positions = positions

    def _add_note(self, note: Note) -> None:
        self._commit([*self._begin(), self._chain.add_note(note)])

    def _begin(self) -> list[bytes]:
        """Move to a new file if this one is full, and return the header if one is due."""
        if self._size >= self._file_bytes:
            self._path, self._size = file_at(self._folder.path, int(self._path.stem) + 1), 0
        if self._size:
            return []
        return [self._chain.add_note(Header(FORMAT, self._deployment.id, self._chain.positions))]

    def _commit(self, lines: list[bytes]) -> None:
        data, chain = b"".join(lines), self._chain
        self._folder.append(self._path, self._size, data)
        self._size += len(data)
        signed = self._key.sign(
            "checkpoint", self._deployment.id, chain.number, chain.hash.decode()
        )
        replace_synced(self._folder.path / CHECKPOINT, [signed.json])
