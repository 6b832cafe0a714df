"""Runs in history: the latest state of each."""

from collections.abc import Sequence
from typing import NamedTuple

from ..schema import SessionKey
from ..schema.codec import encode
from ..schema.head import Value
from ..schema.run import Run, decode_run
from .database import Transaction, row_id


class RunRow(NamedTuple):
    """A row of `turnlog_runs`."""

    session_id: int
    id: str
    status: str
    version: int
    data: bytes


def run_row(session_id: int, version: int, run: Run) -> RunRow:
    return RunRow(session_id, run.id, run.status, version, encode(run))


def store_runs(transaction: Transaction, runs: dict[tuple[int, str], tuple[int, Run]]) -> None:
    """Store, by session id and run id, a version and the run."""
    rows = [run_row(session_id, *latest) for (session_id, _), latest in runs.items()]
    transaction.run_rows("save_runs", rows)


def read_runs(transaction: Transaction, session_id: int, ids: Sequence[str]) -> list[Value]:
    """A session's open runs, and those with these ids."""
    rows = list(transaction.run("open_runs", session_id=session_id))
    rows += transaction.run_rows("runs_by_id", [(session_id, each) for each in ids])
    return [Value("run", *row) for row in rows]


def read_open_runs(transaction: Transaction, partition: int) -> list[tuple[SessionKey, Run]]:
    """Each open run of a partition, with its session."""
    bounds = {"first": row_id(partition, 0), "end": row_id(partition + 1, 0)}
    rows = transaction.run("partition_open_runs", **bounds)
    return [(SessionKey(*key), decode_run(data)) for *key, data in rows]
