"""What a stage leaves behind, read with plain SQL and JSON and none of turnlog's code."""

import json
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import psycopg

from chaos.notes import parse, read_notes

_PARTITION_BITS = 48


class Row(NamedTuple):
    """A record of history, or of the audit."""

    partition: int
    position: int
    key: tuple
    kind: str
    seq: int
    what: str
    """An event's text, a run's id and status, or else the kind. No two of a session are alike."""
    delta: dict
    app_version: int = 0
    digest: int = 0
    """Of all its bytes."""


@dataclass
class Evidence:
    history: list[Row]
    dead_letters: list[str]
    audit: list[Row]
    sent: list[dict]
    acknowledged: list[dict]
    viewed: list[dict]
    consumed: list[list]
    stage: list[dict]


def gather(folder, history_url, audit_folder):
    is_file = history_url.startswith("sqlite:///")
    connect = sqlite3.connect if is_file else psycopg.connect
    with closing(connect(history_url.removeprefix("sqlite:///"))) as database:
        records = database.execute("SELECT id, data FROM turnlog_records ORDER BY id")
        history = [_row(*divmod(id, 2**_PARTITION_BITS), data) for id, data in records]
        letters = database.execute(
            "SELECT reason FROM turnlog_dead_letters "
            "UNION ALL SELECT reason FROM turnlog_backlogs WHERE reason <> ''"
        ).fetchall()
    return Evidence(
        history=history,
        dead_letters=[reason for (reason,) in letters],
        audit=list(_audit_rows(audit_folder)),
        sent=read_notes(folder, "sent"),
        acknowledged=read_notes(folder, "acknowledged"),
        viewed=[_frame(each) for each in read_notes(folder, "viewed")],
        consumed=[each for note in read_notes(folder, "consumed") for each in note["records"]],
        stage=read_notes(folder, "stage"),
    )


def _what(record):
    if run := record.get("run"):
        return f"{run['id']} {run['status']}"
    if event := record.get("event"):
        return "".join(part["text"] for part in event.get("content", {}).get("parts", ()))
    return record["kind"]


def _row(partition, position, data):
    record = json.loads(data)
    delta = record.get("state") or record.get("event", {}).get("actions", {}).get("state_delta", {})
    place = (partition, position, tuple(record["key"]), record["kind"], record["seq"])
    return Row(*place, _what(record), delta, record.get("app_version", 0), hash(data.strip()))


def _frame(frame):
    key, kind, seq = tuple(frame["key"]), frame["kind"], frame["seq"]
    return {"key": key, "kind": kind, "seq": seq, "what": _what(frame)}


def _audit_rows(folder):
    for file in sorted(folder.glob("*.jsonl")):
        with file.open("rb") as lines:
            for line in lines:
                head, found, record = line.partition(b',"record":')
                if found and line.endswith(b"}\n"):
                    [fields] = parse([head + b"}"])
                    yield _row(fields["partition"], fields["position"], record[:-2])
