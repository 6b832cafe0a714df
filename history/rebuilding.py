"""Comparing the stored state with the fold of the log, and mending it.

A comparison reads both in one transaction, and a repair writes in that one too, so appends may go
on meanwhile.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec

from ..schema import SessionKey
from ..schema.folding import values_of
from ..schema.head import ANY_EPOCH, PAGE_RECORDS, Span, Value
from ..schema.record import decode_record
from ..schema.state import REMOVED_JSON, is_shared
from .database import Transaction, partition_of_row, position_of, row_id
from .reads import read_span
from .runs import RunRow, run_row
from .shared import Owner, SharedWrite, shared_writes_of

_SESSIONS_A_PAGE = 1000


class Difference(msgspec.Struct, frozen=True):
    """Where what is stored is not what the log says. Values are JSON text, or None for no value.

    `state` is about a key's current value, `artifact` about a version, `run` about a run, and
    `past` about one write of a shared key. `log` says that records are missing or unreadable,
    which has no repair.
    """

    about: Literal["state", "artifact", "run", "past", "log"]
    app: str
    user: str
    session: str
    key: str
    stored: str | None
    expected: str | None


class SessionFold:
    """One session's records, folded a page at a time."""

    def __init__(self, session_id: int, key: SessionKey) -> None:
        self.is_done = False
        self.seq = -1
        self._id = session_id
        self._key = key
        self._position = 0
        self._latest: dict[tuple[str, str], Value] = {}
        self._runs: dict[str, RunRow] = {}

    def step(self, transaction: Transaction, *, repair: bool) -> list[Difference]:
        """Take the next page, and after the last one compare the state."""
        self.is_done = True
        if not (rows := list(transaction.run("live_session_end", id=self._id))):
            return []
        [(end,)], partition = rows, partition_of_row(self._id)
        where = (position_of(self._id), max(self.seq, 0), self._position, end)
        page = read_span(transaction, Span(partition, ANY_EPOCH, *where), PAGE_RECORDS)
        app, user, session = ids = self._key.app, self._key.user, self._key.session
        if (shared := self._fold(partition, page)) is None:
            return [Difference("log", *ids, "", None, f"the record after seq {self.seq}")]
        found = _compare_past(transaction, session, shared, repair)
        self.is_done = self._position == end
        if self.is_done:
            values = self._latest.values()
            found += _compare(transaction, (app, user, self._id), session, values, repair)
            found += self._compare_runs(transaction, repair)
        return found

    def _fold(self, partition: int, page: list[bytes]) -> list[SharedWrite] | None:
        """Gives the page's shared writes, or None if the log is damaged here."""
        shared: list[SharedWrite] = []
        for data in page:
            try:
                record = decode_record(data)
            except (ValueError, RecursionError, msgspec.DecodeError):
                return None
            if record.seq != self.seq + (record.kind in ("created", "event")):
                return None
            self.seq, self._position = record.seq, record.position
            if record.run:
                self._runs[record.run.id] = run_row(self._id, record.position, record.run)
            values = list(values_of(record))
            own = {(each.scope, each.key): each for each in values if not is_shared(each.scope)}
            self._latest |= own
            if len(own) < len(values):
                shared += shared_writes_of(row_id(partition, record.position), record)
        return shared if page else None

    def _compare_runs(self, transaction: Transaction, repair: bool) -> list[Difference]:
        rows = transaction.run("session_runs", id=self._id)
        stored, expected = {row.id: row for row in map(RunRow._make, rows)}, self._runs
        if repair and stored != expected:
            transaction.run("delete_runs", id=self._id)
            transaction.run_rows("save_runs", list(expected.values()))
        ids = self._key.app, self._key.user, self._key.session
        return [
            Difference("run", *ids, run, *(_text(row and row.data) for row in (was, right)))
            for run in sorted(stored.keys() | expected.keys())
            if (was := stored.get(run)) != (right := expected.get(run))
        ]


def count_sessions(transaction: Transaction) -> int:
    [(count,)] = transaction.run("count_live_sessions")
    return count


def read_sessions(transaction: Transaction, after: int) -> list[tuple[int, SessionKey]]:
    """A page of the live sessions whose ids follow this one."""
    rows = transaction.run("live_sessions_after", after=after, limit=_SESSIONS_A_PAGE)
    return [(session_id, SessionKey(*ids)) for session_id, *ids in rows]


def compare_shared(transaction: Transaction, owner: Owner, *, repair: bool) -> list[Difference]:
    """Compare an app's or a user's keys with the last writes of them."""
    app, user = owner
    values = [
        Value("user" if user else "app", key.decode(), version, json)
        for key, version, json in transaction.run("last_shared_writes", app=app, owner=user)
    ]
    return _compare(transaction, (app, user, 0), "", values, repair)


def _compare(
    transaction: Transaction,
    owner: tuple[str, str, int],
    session: str,
    values: Iterable[Value],
    repair: bool,
) -> list[Difference]:
    app, user, session_id = owner
    expected = {(each.scope, each.key.encode()): (each.version, each.json) for each in values}
    stored = {
        (scope, key): (version, json)
        for *_, scope, key, version, json in transaction.run_rows("state", [owner])
    }
    found = []
    for scope, key in sorted({slot for slot, _ in expected.items() ^ stored.items()}):
        was, right = stored.get((scope, key)), expected.get((scope, key))
        about = "artifact" if scope == "artifact" else "state"
        texts = (_text(was and was[1]), _text(right and right[1]))
        found.append(Difference(about, app, user, session, _text(key) or "", *texts))
        if repair:
            # Saving alone would leave a value whose version is too high.
            transaction.run("delete_value", app=app, user=user, id=session_id, scope=scope, key=key)
            transaction.run_rows("save_state", [(*owner, scope, key, *right)] if right else [])
    return found


def _compare_past(
    transaction: Transaction, session: str, expected: list[SharedWrite], repair: bool
) -> list[Difference]:
    rows = transaction.run_rows("shared_writes_by_id", [write[:4] for write in expected])
    stored = {write[:6]: write for write in map(SharedWrite._make, rows)}
    wrong = [write for write in expected if stored.get(write[:6]) != write]
    if repair:
        transaction.run_rows("save_shared_writes", wrong)
    return [
        Difference(
            "past",
            write.app,
            write.user,
            session,
            write.key.decode(),
            _text(stored[write[:6]].value if write[:6] in stored else None),
            _text(write.value),
        )
        for write in wrong
    ]


def _text(data: bytes | str | None) -> str | None:
    """A value that was edited by hand may be anything."""
    if data is None or data == REMOVED_JSON:
        return None
    return data.decode(errors="backslashreplace") if isinstance(data, bytes) else str(data)
