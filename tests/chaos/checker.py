"""The checker: it holds what everyone was told against history. It shares no code with turnlog."""

from bisect import bisect_left
from collections import Counter, defaultdict
from functools import cached_property
from itertools import pairwise
from math import inf
from typing import NamedTuple

RECOVERY_SECONDS = 10


class Violation(NamedTuple):
    rule: str
    detail: str


def having(notes, field):
    return [note for note in notes if field in note]


def grouped(items, by):
    groups = defaultdict(list)
    for item in items:
        groups[by(item)].append(item)
    return groups


class Checker:
    def __init__(self, evidence, recovery_seconds=RECOVERY_SECONDS):
        self.evidence = evidence
        self.recovery_seconds = recovery_seconds
        self.sessions = grouped(evidence.history, lambda row: row.key)
        self.events = grouped((r for r in evidence.history if r.kind == "event"), lambda r: r.what)
        self.appends = having(evidence.sent, "append")
        self.acks = {ack["append"]: ack for ack in evidence.acknowledged}
        self.faults = having(evidence.stage, "fault")
        [self.cast] = having(evidence.stage, "lanes")

    def violations(self):
        # A stage that was cut short breaks other rules too, so its cause comes first.
        checks = (
            self.nothing_broke,
            *(self.appends_are_stored_once, self.nothing_else_is_stored, self.history_has_no_gap),
            *(self.writers_keep_their_order, self.reads_show_writes, self.state_is_the_fold),
            *(self.runs_happen_once, self.audit_is_history, self.consumer_got_history),
            *(self.viewers_end_with_history, self.appends_go_on),
        )
        return [Violation(*each) for check in checks for each in check()]

    def appends_are_stored_once(self):
        for text, rows in self.events.items():
            if len(rows) > 1:
                yield "twice", f"{text} is at seqs {[row.seq for row in rows]}"
        for append in self.appends:
            name, ack = append["append"], self.acks.get(append["append"])
            rows = [self.events[text][0] for text, _ in append["events"] if text in self.events]
            seqs = [row.seq for row in rows]
            if len(rows) < len(append["events"]):
                if ack or rows:
                    count = f"{len(rows)} of {len(append['events'])} events"
                    yield "lost" if ack else "torn", f"history has {count} of {name}"
            elif any(after != before + 1 for before, after in pairwise(seqs)):
                yield "order", f"{name} is spread over seqs {seqs}"
            elif ack and ack.get("seqs", seqs) != seqs:
                yield "order", f"{name} was told seq {ack['seqs'][0]}, and is at {seqs[0]}"
            elif [(list(row.key), row.delta) for row in rows] != [
                (append["key"], delta) for _, delta in append["events"]
            ]:
                yield "changed", f"{name} is not stored as it was sent"

    def nothing_else_is_stored(self):
        sent = {text for append in self.appends for text, _ in append["events"]}
        # A run's message is its id. One that ends early keeps the text that it was streaming.
        sent |= {*self.runs, *(f"{run}/{step}~" for run in self.runs for step in range(3))}
        for text in self.events.keys() - sent:
            yield "invented", f"nobody appended {text!r}"

    def history_has_no_gap(self):
        for partition, rows in grouped(self.evidence.history, lambda row: row.partition).items():
            if [row.position for row in rows] != list(range(1, len(rows) + 1)):
                yield "order", f"the positions of partition {partition} have a gap"
        for key, rows in self.sessions.items():
            if broken := _first_break((row.kind, row.seq) for row in rows):
                yield "order", f"history of {key}: {broken}"

    def writers_keep_their_order(self):
        """Of two appends, one begun after the other's acknowledgement, the later one wins."""
        latest = {}
        for append in self.appends:
            if append["append"] not in self.acks:
                continue
            for text, _ in append["events"]:
                for row in self.events.get(text, ())[:1]:
                    for scope, place in ((row.partition, row.position), ("app", row.app_version)):
                        if place and place <= latest.get((append["lane"], scope), 0):
                            yield "order", f"{text} is ordered before its writer's last event"
                        if place:
                            latest[append["lane"], scope] = place

    def reads_show_writes(self):
        for read in having(self.evidence.sent, "read"):
            if read["seq"] < read["after"]:
                yield "stale", f"a read after {read['read']} ended at seq {read['seq']}"

    def state_is_the_fold(self):
        folds = defaultdict(dict)
        writes = [row for row in self.evidence.history if row.delta]
        for row in writes:
            for name, value in row.delta.items():
                folds[row.key[:2] if name.startswith("user:") else row.key][name] = value
        for row in sorted(writes, key=lambda row: row.app_version):
            folds[row.key[:1]] |= {k: v for k, v in row.delta.items() if k.startswith("app:")}
        served = {tuple(note["served"]): note for note in having(self.evidence.stage, "served")}
        for key in self.sessions.keys() | served.keys():
            fold = folds[key] | folds[key[:2]] | folds[key[:1]]
            if key not in served or key not in self.sessions:
                yield "state", f"{key} is not both in history and in the list of sessions"
            elif (served[key]["state"], served[key]["seq"]) != (fold, self.sessions[key][-1].seq):
                yield "state", f"{key} is served as {served[key]}, and folds to {fold}"

    @cached_property
    def runs(self):
        """The statuses that each run has had."""
        steps = [row.what.split() for row in self.evidence.history if row.kind == "run"]
        by_run = grouped(steps, lambda step: step[0])
        return {run: [status for _, status in each] for run, each in by_run.items()}

    def runs_happen_once(self):
        for note in having(self.evidence.sent, "submitted"):
            if note["submitted"] not in self.runs:
                yield "lost", f"history lacks the run {note['submitted']}"
        starts = Counter(note["started"] for note in having(self.evidence.sent, "started"))
        for run in self.runs.keys() | starts.keys():
            statuses = self.runs.get(run, [])
            ended = statuses in (["queued", "running", end] for end in ("done", "interrupted"))
            if not ended or starts[run] > 1:
                yield "runs", f"{run} was started {starts[run]} times, and went {statuses}"
        for rows in self.sessions.values():
            active = None
            for row in rows:
                run, _, status = row.what.replace("/", " ").partition(" ")
                if row.kind == "run" and status != "queued":
                    active = run if status == "running" else None
                elif row.kind == "event" and status and run in self.runs and run != active:
                    yield "runs", f"{row.what} was appended outside its run"

    def audit_is_history(self):
        audit = grouped(self.evidence.audit, lambda row: row.partition)
        history = grouped(self.evidence.history, lambda row: row.partition)
        for partition in audit.keys() | history.keys():
            if difference := _difference(audit[partition], history[partition]):
                yield "audit", f"partition {partition} {difference}"
        for note in having(self.evidence.stage, "audit_problems"):
            yield from (("audit", problem) for problem in note["audit_problems"])

    def consumer_got_history(self):
        """At least once: a record may come again, but with the same id, and never early."""
        ids, firsts = {}, defaultdict(list)
        for user, session, position, record_id, what in self.evidence.consumed:
            delivery = (user, session, position, what)
            if delivery not in ids:
                firsts[user, session].append((position, what))
            if ids.setdefault(delivery, record_id) != record_id:
                yield "consumer", f"{what} came again with another id"
        history = {key[1:]: rows for key, rows in self.sessions.items()}
        for key in firsts.keys() | history.keys():
            stored = [(row.position, row.what) for row in history.get(key, ())]
            if difference := _difference(firsts[key], stored):
                yield "consumer", f"{key} {difference}"

    @cached_property
    def views(self):
        """For each watched session, the frames between one reset and the next."""
        views = {tuple(key): [[]] for key in self.cast["watched"]}
        for frame in self.evidence.viewed:
            if frame["kind"] == "reset":
                views[frame["key"]].append([])
            else:
                views[frame["key"]][-1].append((frame["kind"], frame["seq"], frame["what"]))
        return views

    def viewers_end_with_history(self):
        for key, views in self.views.items():
            for frames in views:
                if broken := _first_break((kind, seq) for kind, seq, _ in frames):
                    yield "viewer", f"{key}: {broken}"
                chunks = Counter(what for kind, _, what in frames if kind == "chunk")
                if repeated := [what for what, count in chunks.items() if count > 1]:
                    yield "viewer", f"{key} was shown the chunk {repeated[0]} twice"
            shown = [frame for frame in views[-1] if frame[0] != "chunk"]
            if difference := _difference(shown, self._frames_of(key)):
                yield "viewer", f"{key} {difference}"

    def _frames_of(self, key):
        return [(row.kind, row.seq, row.what) for row in self.sessions.get(key, ())]

    @cached_property
    def recoveries(self):
        """For each end of a fault that leaves no other going, the seconds until every lane had
        begun an append and had it acknowledged."""
        acks = grouped(having(self.evidence.acknowledged, "at"), lambda ack: ack["lane"])

        def next_ack(lane, since):
            index = bisect_left(acks[lane], since, key=lambda ack: ack["began"])
            return acks[lane][index]["at"] if index < len(acks[lane]) else inf

        return [
            (max(next_ack(lane, end) for lane in self.cast["lanes"]) - end, fault["fault"])
            for fault in self.faults
            for end in [fault["ended"]]
            if not any(other["began"] < end < other["ended"] for other in self.faults)
        ]

    def appends_go_on(self):
        for seconds, fault in self.recoveries:
            if seconds > self.recovery_seconds:
                yield "slow", f"appends took {seconds:.1f} s to go again after: {fault}"

    def nothing_broke(self):
        for note in having(self.evidence.stage, "crashed"):
            yield "crashed", f"{note['crashed']} exited with {note['code']}: {note['said']}"
        yield from (("stuck", note["stuck"]) for note in having(self.evidence.stage, "stuck"))
        yield from (("dead letter", reason) for reason in self.evidence.dead_letters)

    def counts(self):
        """How much was checked, and signs that the faults bit."""
        evidence, frames = self.evidence, Counter(f["kind"] for f in self.evidence.viewed)
        taken_back = 0
        for key, views in self.views.items():
            shown = {frame for view in views for frame in view if frame[0] != "chunk"}
            taken_back += len(shown - set(self._frames_of(key)))
        return Counter(
            {
                "faults": len(self.faults),
                "acknowledged events": sum(
                    len(each["events"]) for each in self.appends if each["append"] in self.acks
                ),
                "appends cut short by a kill": len(self.appends) - len(self.acks),
                "calls retried": len(having(evidence.sent, "retried")),
                "records in history": len(evidence.history),
                "records in the audit": len(evidence.audit),
                "records consumed": len(evidence.consumed),
                "records viewed": frames.total() - frames["chunk"] - frames["reset"],
                "chunks viewed": frames["chunk"],
                "resets": frames["reset"],
                "records taken back by a reset": taken_back,
                "runs": len(self.runs),
                "runs interrupted": sum("interrupted" in each for each in self.runs.values()),
            }
        )


def _first_break(records):
    """A session begins at seq 0, each event takes the next, and all else repeats the last."""
    last = -1
    for kind, seq in records:
        last += kind in ("created", "event")
        if seq != last or (kind == "created") != (seq == 0 and kind not in ("run", "chunk")):
            return f"a {kind} has seq {seq} where {last} is due"
    return None


def _difference(got, stored):
    for mine, theirs in zip([*got, None], [*stored, None], strict=False):
        if mine != theirs:
            return f"has {mine} where history has {theirs}"
    return None
