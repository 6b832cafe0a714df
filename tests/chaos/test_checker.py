"""The checker, on the evidence of a small run that is doctored in one way after another."""

import subprocess
import sys

import pytest

from chaos.checker import Checker
from chaos.crew import TESTS
from chaos.evidence import Evidence, Row
from chaos.notes import Notes, Tail, read_notes

KEY = ("shop", "ann", "s")
RECORDS = [
    ("created", 0, "created", {"a": 0}, 0),
    ("event", 1, "one/0", {"a": 1, "app:b": 1}, 7),
    ("event", 2, "one/1", {}, 0),
    ("event", 3, "two/0", {"user:c": 2, "app:b": 2}, 8),
    ("run", 3, "r queued", {}, 0),
    ("run", 3, "r running", {}, 0),
    ("event", 4, "r", {}, 0),
    ("event", 5, "r/0", {}, 0),
    ("run", 5, "r done", {}, 0),
]


def frame(kind, seq=0, what=""):
    return {"key": KEY, "kind": kind, "seq": seq, "what": what}


def append(name, *events, lane="lane"):
    return {"append": name, "lane": lane, "key": list(KEY), "events": list(events)}


@pytest.fixture
def evidence():
    rows = [Row(0, position, KEY, *record) for position, record in enumerate(RECORDS, 1)]
    said = [[row.what, row.delta] for row in rows]
    return Evidence(
        history=rows,
        dead_letters=[],
        audit=rows.copy(),
        sent=[
            append("one", said[1], said[2]),
            append("two", said[3]),
            append("r/0", said[7], lane="r"),
            {"read": "two", "seq": 3, "after": 3},
            {"submitted": "r"},
            {"started": "r"},
        ],
        acknowledged=[
            {"append": "one", "lane": "lane", "seqs": [1, 2], "began": 0, "at": 1},
            {"append": "two", "lane": "lane", "seqs": [3], "began": 21, "at": 22},
        ],
        viewed=[frame(row.kind, row.seq, row.what) for row in rows],
        consumed=[[*KEY[1:], row.position, f"id{row.position}", row.what] for row in rows],
        stage=[
            {"lanes": ["lane"], "watched": [KEY]},
            {"fault": "first", "began": 2, "ended": 5},
            {"fault": "second", "began": 4, "ended": 20},
            {"served": KEY, "seq": 5, "state": {"a": 1, "app:b": 2, "user:c": 2}},
        ],
    )


def change(rows, index, **fields):
    rows[index] = rows[index]._replace(**fields)


def swap(items, first, second):
    items[first], items[second] = items[second], items[first]


def add_row(evidence, kind, seq, what):
    evidence.history.append(Row(0, len(RECORDS) + 1, KEY, kind, seq, what, {}))


def before_a_reset(evidence, *frames):
    evidence.viewed[:0] = [*frames, frame("reset")]


HARMLESS = {
    "nothing": lambda e: None,
    "an unacknowledged append is absent": lambda e: e.sent.append(append("x", ["x/0", {}])),
    "an unacknowledged append is stored": lambda e: e.acknowledged.pop(0),
    "the consumer gets records again": lambda e: e.consumed.extend(e.consumed[3:]),
    "a reset takes a record back": lambda e: before_a_reset(e, e.viewed[0], frame("event", 1, "x")),
    "a viewer gets a chunk": lambda e: e.viewed.insert(2, frame("chunk", 1, "x")),
}

HARMFUL = {
    "lost": {
        "an event": lambda e: e.history.pop(3),
        "a run": lambda e: e.sent.append({"submitted": "other"}),
    },
    "twice": {"an event": lambda e: add_row(e, "event", 6, "two/0")},
    "torn": {"a batch": lambda e: e.sent.append(append("x", ["two/0", {}], ["x/1", {}]))},
    "invented": {"a chunk is stored": lambda e: add_row(e, "event", 6, "two~0")},
    "changed": {
        "a delta": lambda e: change(e.history, 2, delta={"a": 1}),
        "a session": lambda e: e.sent[0].update(key=["shop", "bob", "s"]),
    },
    "order": {
        "a batch is reversed": lambda e: swap(e.sent[0]["events"], 0, 1),
        "another seq was told": lambda e: e.acknowledged[1].update(seqs=[4]),
        "a seq is skipped": lambda e: change(e.history, 8, seq=6),
        "a position is skipped": lambda e: change(e.history, 8, position=10),
        "a writer is overtaken": lambda e: swap(e.sent, 0, 1),
        "an app key goes back": lambda e: change(e.history, 3, app_version=6),
    },
    "stale": {"a read": lambda e: e.sent[3].update(seq=2)},
    "state": {
        "a session key": lambda e: e.stage[3]["state"].update(a=0),
        "an app key": lambda e: e.stage[3]["state"].update({"app:b": 1}),
        "a user key": lambda e: e.stage[3]["state"].pop("user:c"),
        "a session is not listed": lambda e: e.stage.pop(3),
    },
    "runs": {
        "started twice": lambda e: e.sent.append({"started": "r"}),
        "never ended": lambda e: e.history.pop(),
        "an event after the end": lambda e: add_row(e, "event", 6, "r/1"),
    },
    "audit": {
        "a record is missing": lambda e: e.audit.pop(),
        "a record is repeated": lambda e: e.audit.append(e.audit[-1]),
        "a byte differs": lambda e: change(e.audit, 1, digest=1),
        "history lacks a record": lambda e: e.audit.append(e.audit[0]._replace(partition=1)),
        "the chain is broken": lambda e: e.stage.append({"audit_problems": ["edited"]}),
    },
    "consumer": {
        "a record is missing": lambda e: e.consumed.pop(2),
        "a record is early": lambda e: swap(e.consumed, 1, 2),
        "history lacks a record": lambda e: e.consumed.append([*KEY[1:], 2, "id", "x"]),
        "a repeat has a new id": lambda e: e.consumed.append([*KEY[1:], 2, "id", "one/0"]),
    },
    "viewer": {
        "a record is missing": lambda e: e.viewed.pop(),
        "nothing was seen": lambda e: e.viewed.clear(),
        "a record is not reset": lambda e: e.viewed[1].update(what="x"),
        "a gap before a reset": lambda e: before_a_reset(e, e.viewed[0], e.viewed[2]),
        "a chunk comes twice": lambda e: e.viewed.extend([frame("chunk", 5, "x")] * 2),
    },
    "slow": {
        "too late": lambda e: e.acknowledged[1].update(at=30.1),
        "one lane never goes on": lambda e: e.stage[0]["lanes"].append("other"),
    },
    "crashed": {"a role": lambda e: e.stage.append({"crashed": "audit0", "code": 1, "said": ""})},
    "stuck": {"a wait": lambda e: e.stage.append({"stuck": "No appends."})},
    "dead letter": {"an entry": lambda e: e.dead_letters.append("unreadable")},
}


@pytest.mark.parametrize("case", HARMLESS)
def test_what_the_promises_allow_passes(evidence, case):
    HARMLESS[case](evidence)
    assert Checker(evidence).violations() == []


@pytest.mark.parametrize(("rule", "case"), [(r, case) for r in HARMFUL for case in HARMFUL[r]])
def test_what_they_forbid_is_named(evidence, rule, case):
    HARMFUL[rule][case](evidence)
    assert rule in {violation.rule for violation in Checker(evidence).violations()}


def test_the_checker_loads_none_of_turnlog():
    script = "import sys, chaos.checker, chaos.evidence; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=TESTS, text=True).split()
    assert "chaos.checker" in loaded
    assert [name for name in loaded if name.startswith("turnlog")] == []


def test_a_note_torn_by_a_kill_costs_no_other(tmp_path):
    notes, tail = Notes("shared", tmp_path), Tail(tmp_path, "shared")
    notes.add(n=1)
    with (tmp_path / "shared.jsonl").open("a") as file:
        file.write('\n{"n": 2')
    assert list(tail.read()) == [{"n": 1}]
    notes.add(n=3)
    notes.close()
    assert list(tail.read()) == [{"n": 3}]
    assert read_notes(tmp_path, "shared") == [{"n": 1}, {"n": 3}]
