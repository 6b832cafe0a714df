"""A lane: the records of one session that a handler has yet to be given."""

from collections import deque

from ..history.backlogs import Backlog
from ..history.database import Database, position_of
from ..history.reads import read_span
from ..schema.head import ANY_EPOCH, Span
from ..schema.record import RawRecord
from .definition import Consumer

LANE_BYTES = 32 * 1024

_FIRST_PAGE = 16


class Lane:
    """It keeps a few records at hand and reads the rest from history when their turn comes.

    So a session that is slow, long or failing takes no room from the others.
    """

    def __init__(self, backlog: Backlog, upto: int) -> None:
        """`upto` is the position that the consumer has reached in the partition."""
        self.session_id = backlog.session_id
        self.partition = backlog.partition
        self.records: deque[RawRecord] = deque()
        self.failures = backlog.failures
        """Of the next record."""
        self.held = False
        """Whether it only counts its records, since it may have to wait for another session."""
        self.was_backlog = backlog.waiting > 0
        self._parking = (backlog.reason, backlog.found, backlog.due)
        self._waiting = backlog.waiting
        self._seq = backlog.seq
        # A notice lies beyond every position that a consumer reaches.
        self._upto = max(upto, position_of(self.session_id)) if self.was_backlog else upto
        self._read = backlog.position - 1
        """The session's records up to this position are handled or at hand."""
        self._bytes = 0
        self._page = _FIRST_PAGE

    @property
    def ended(self) -> bool:
        return not self.records and self._read >= self._upto

    @property
    def parked(self) -> bool:
        return bool(self._parking[0])

    @property
    def position(self) -> int:
        """That of the next record, or less."""
        return self.records[0].header.position if self.records else self._read + 1

    def backlog(self) -> Backlog:
        waiting = 0 if self.ended else max(self._waiting, 1)
        place = (self.session_id, self.partition, self.position, self._seq)
        return Backlog(*place, waiting, self.failures, *self._parking)

    def add(self, record: RawRecord) -> None:
        """Take the session's next record."""
        size, position = len(record.data), record.header.position
        if self._read >= self._upto and self._bytes + size <= LANE_BYTES:
            self.records.append(record)
            self._read, self._bytes = position, self._bytes + size
        self._upto = position
        self._waiting += 1

    async def fill(self, history: Database, consumer: Consumer) -> None:
        """Read the next page. The consumer may want nothing of it."""
        incarnation = position_of(self.session_id)
        span = Span(self.partition, ANY_EPOCH, incarnation, self._seq, self._read, self._upto)
        page = await history.read(lambda tx: read_span(tx, span, self._page))
        if not page:
            self._read = span.upto
        for record in map(RawRecord, page):
            if self.records and self._bytes + len(record.data) > LANE_BYTES:
                break
            self._read = record.header.position
            if consumer.wants(record.header):
                self.records.append(record)
                self._bytes += len(record.data)
            elif not self.records:
                self._seq = record.header.seq
        self._page = 1 + LANE_BYTES * len(page) // max(1, sum(map(len, page)))

    def succeed(self, count: int) -> None:
        for _ in range(count):
            record = self.records.popleft()
            self._seq, self._bytes = record.header.seq, self._bytes - len(record.data)
        self._waiting -= count
        self.failures, self._parking = 0, ("", "", 0)

    def fail(self) -> None:
        """Let go of the records at hand: by the next attempt they may have been erased."""
        self._read, self._seq = self.position - 1, self.records[0].header.seq
        self.records.clear()
        self._bytes = 0

    def park(self, reason: str, found: str, due: int) -> None:
        self._parking = (reason, self._parking[1] or found, due)
