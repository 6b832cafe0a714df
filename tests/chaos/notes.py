"""Notes: what each process did or saw, in a file that outlasts a SIGKILL."""

import json
import os
from contextlib import suppress
from pathlib import Path

FOLDER = "CHAOS_NOTES"
"""The variable that tells a process where its notes go."""


class Notes:
    def __init__(self, name, folder=None):
        path = Path(folder or os.environ[FOLDER], f"{name}.jsonl")
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def add(self, **fields):
        # One write, so processes can share a file. The first newline ends a note torn by a kill.
        os.write(self._file, f"\n{json.dumps(fields)}\n".encode())

    def close(self):
        os.close(self._file)


def parse(lines):
    for line in lines:
        if line.strip():
            with suppress(ValueError):
                yield json.loads(line)


def read_notes(folder, name):
    path = Path(folder, f"{name}.jsonl")
    return list(parse(path.read_bytes().split(b"\n"))) if path.exists() else []


class Tail:
    """Reads the notes that were added to a file since it last looked."""

    def __init__(self, folder, name):
        self._path = Path(folder, f"{name}.jsonl")
        self._path.touch()
        self._offset = 0

    def read(self):
        with self._path.open("rb") as file:
            file.seek(self._offset)
            whole, _, _ = file.read().rpartition(b"\n")
        self._offset += len(whole)
        return parse(whole.split(b"\n"))
