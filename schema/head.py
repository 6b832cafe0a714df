"""What Redis and history each know of a session, in terms that the client can merge."""

from typing import NamedTuple

import msgspec

from .key import SessionKey
from .record import Cursor
from .run import Run
from .state import Scope


class Head(NamedTuple):
    """Where a session's last record stands. Incarnation 0 says that there is no such session."""

    position: int = 0
    incarnation: int = 0
    seq: int = 0
    epoch: int = 0
    updated: str = ""

    @property
    def place(self) -> Cursor:
        return Cursor(self.incarnation, self.seq, self.position, self.epoch)

    @property
    def cursor(self) -> str:
        return self.place.text


class Value(msgspec.Struct, frozen=True, gc=False):
    """One key of state, as JSON. Of two values for a key, the higher version is the later."""

    scope: Scope
    key: str
    version: int
    json: bytes


ANY_EPOCH = 2**62
"""For a span of what history has, whose positions are never given out again."""


class Span(NamedTuple):
    """The records of one session from a seq on, with positions in `(after, upto]`."""

    partition: int
    epoch: int
    """The partition's epoch when the span was chosen. A later one may reuse its positions."""
    incarnation: int
    first_seq: int
    after: int
    upto: int


class HistoryEnd(NamedTuple):
    """Where a partition's history ends, with the number of the epoch that is to follow."""

    epoch: int
    position: int
    mark: str
    open_runs: list[tuple[SessionKey, Run]]


PAGE_RECORDS = 1000
PAGE_BYTES = 4 * 1024 * 1024
"""A page of records ends at either limit, and always holds at least one record."""
