"""The lines of the audit, and the hashes that chain them. docs/audit.md specifies the format."""

import os
import re
from hashlib import sha256
from typing import NamedTuple

import msgspec

FORMAT = 1

_RECORD = re.compile(
    rb'\{"hash":"(.{64})",("line":(\d{1,18}),"type":"record","partition":(\d{1,3}),'
    rb'"position":(\d{1,18}),"digest":"(.{64})")(?:\}\n\Z|,"salt":"(.{32})","record":)'
)
_NOTE = re.compile(rb'\{"hash":"(.{64})",("line":(\d{1,18}),.*)\}\n')


class Header(msgspec.Struct, tag="header"):
    """Opens each file with all that a sink needs to know of the files before it."""

    format: int
    deployment: str = ""
    positions: list[int] = []


class Gap(msgspec.Struct, tag="gap"):
    """History had purged or erased the positions in `(after, upto]` when the sink came to them."""

    partition: int
    after: int
    upto: int


class Loss(msgspec.Struct, tag="loss"):
    """The sink found less in the files than had been written: it expected to find these."""

    found_at: str
    lines: int
    positions: list[int]


class Restore(msgspec.Struct, tag="restore"):
    """History was put back to these positions, so the records that follow count on from them."""

    restored_at: str
    positions: list[int]


class Erased(msgspec.Struct, tag="erasure"):
    """An erasure takes the content of these lines: each pair is a first and a last number."""

    id: str
    subject: str
    requested_at: str
    lines: list[tuple[int, int]]


Note = Header | Gap | Loss | Restore | Erased
_decode_note = msgspec.json.Decoder(Note).decode


class Entry(NamedTuple):
    """What a line says of a record. An erased one has neither salt nor record."""

    partition: int
    position: int
    digest: bytes
    salt: bytes | None
    record: bytes


class Line(NamedTuple):
    hash: bytes
    chained: bytes
    """The bytes that the hash covers."""
    number: int
    body: Entry | Note

    def without_content(self) -> bytes:
        return b'{"hash":"%b",%b}\n' % (self.hash, self.chained)


def hash_of(prefix: bytes, data: bytes) -> bytes:
    return sha256(prefix + data).hexdigest().encode()


def parse(data: bytes) -> Line | None:
    """Take a line apart, checking no hash. None if no sink could have written it."""
    if not data.endswith(b"}\n"):
        return None
    if match := _RECORD.match(data):
        hash, chained, number, partition, position, digest, salt = match.groups()
        entry = Entry(int(partition), int(position), digest, salt, data[match.end() : -2])
        return Line(hash, chained, int(number), entry)
    if match := _NOTE.fullmatch(data):
        try:
            return Line(match[1], match[2], int(match[3]), _decode_note(data))
        except (ValueError, RecursionError, msgspec.DecodeError):
            return None
    return None


class Chain:
    """The end of a chain. Each `add_` method returns the next lines, and moves past them."""

    def __init__(self, positions: list[int]) -> None:
        self.number = 0
        self.hash = b"0" * 64
        self.positions = positions

    def add_note(self, note: Note) -> bytes:
        return self._link(msgspec.json.encode(note)[1:-1]) + b"}\n"

    def add_gap(self, partition: int, upto: int) -> bytes:
        """Account for the positions up to `upto`, if the chain is not there yet."""
        after = self.positions[partition]
        if upto <= after:
            return b""
        self.positions[partition] = upto
        return self.add_note(Gap(partition, after, upto))

    def add_record(self, partition: int, position: int, record: bytes) -> bytes:
        gap = self.add_gap(partition, position - 1)
        self.positions[partition] = position
        # Without a salt, the digest of an erased record would confirm a guess at its content.
        salt = os.urandom(16).hex().encode()
        start = self._link(
            b'"type":"record","partition":%d,"position":%d,"digest":"%b"'
            % (partition, position, hash_of(salt, record))
        )
        return b'%b%b,"salt":"%b","record":%b}\n' % (gap, start, salt, record)

    def _link(self, fields: bytes) -> bytes:
        self.number += 1
        chained = b'"line":%d,%b' % (self.number, fields)
        self.hash = hash_of(self.hash, chained)
        return b'{"hash":"%b",%b' % (self.hash, chained)
