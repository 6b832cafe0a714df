"""The life of a run. Each step reads the session's runs, decides, and appends if none changed."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from ..bus.appends import Guard
from ..schema import Conflict, Event, LimitExceeded, Record, RunNotFound, SessionBusy, SessionKey
from ..schema.closing import LooseEnds
from ..schema.codec import encode
from ..schema.draft import draft_event, draft_runs
from ..schema.record import Cursor
from ..schema.run import Ending, IfBusy, Run, Stop
from .appender import Appender
from .contention import Contention
from .following import read_after
from .link import Link
from .reader import Reader, RunsSnapshot, Snapshot, Vanished

MAX_QUEUED_RUNS = 100
MAX_QUEUED_BYTES = 32 * 1024 * 1024
"""Each step reads all the messages that wait."""


class _Step(NamedTuple):
    answer: Run | None
    changed: Sequence[Run] = ()
    events: Sequence[Event] = ()
    """Go before the change."""
    opening: Event | None = None
    """Goes after it."""
    needs_head: bool = False
    """Whether the step holds only if the session has had no record since it was read. A start
    notes the seq, and an end closes what it saw, so both do.
    """


class Taken(NamedTuple):
    """A step that was taken."""

    run: Run | None
    snapshot: Snapshot
    """The session just before it."""
    records: list[Record]


class Runs:
    def __init__(
        self, link: Link, reader: Reader, appender: Appender, lock: Callable[[object], asyncio.Lock]
    ) -> None:
        self._link = link
        self._reader = reader
        self._appender = appender
        self._lock = lock

    async def get(self, key: SessionKey, run_id: str) -> Run:
        if run := (await self._reader.runs(key, run_id)).runs.get(run_id):
            return run
        raise RunNotFound(key, run_id)

    async def submit(
        self, key: SessionKey, run: Run, if_busy: IfBusy, *, at: str | None = None
    ) -> Run:
        """With `at`, a cursor, raises `Conflict` if the session has had a record since."""

        def decide(read: RunsSnapshot) -> _Step:
            if known := read.runs.get(run.id):
                return _Step(known)
            if at and at != read.head.cursor:
                raise Conflict(Cursor.parse(at).seq, read.head.seq, "the session has moved on")
            if read.open and if_busy == "refuse":
                raise SessionBusy(key, read.open[0].id)
            if if_busy == "interrupt":
                reason = "A newer run took its place."
                stopped = [_stopped(each, "interrupted", reason) for each in read.open]
                return _Step(run, [*stopped, run], needs_head=bool(at))
            if len(read.open) > MAX_QUEUED_RUNS:
                raise LimitExceeded(f"A session may have at most {MAX_QUEUED_RUNS} runs waiting.")
            if read.open and len(encode([*read.open, run])) > MAX_QUEUED_BYTES:
                raise LimitExceeded("A session may have at most 32 MiB of messages waiting.")
            return _Step(run, [run], needs_head=bool(at))

        return (await self._take_step(key, run.id, decide)).run or run

    async def cancel(self, key: SessionKey, run_id: str | None) -> Run | None:
        def decide(read: RunsSnapshot) -> _Step:
            run = read.runs.get(run_id) if run_id else next(iter(read.open), None)
            if run_id and not run:
                raise RunNotFound(key, run_id)
            if not run or not run.is_open or run.stop:
                return _Step(run)
            return _Step(cancelled := _stopped(run, "cancelled", None), [cancelled])

        return (await self._take_step(key, run_id, decide)).run

    async def start_next(
        self, key: SessionKey, worker: str, *, with_message: bool = False
    ) -> Taken:
        """Start the session's first queued run, unless one is running. It keeps its message.

        `with_message` appends that message in the same step.
        """
        attempt: Run | None = None

        def decide(read: RunsSnapshot) -> _Step:
            nonlocal attempt
            if not read.open:
                return _Step(None)
            first = read.open[0]
            if first.status == "running":
                # A resend is refused if Redis was emptied after history took the first try.
                mine = attempt and (first.id, first.worker) == (attempt.id, worker)
                return _Step(attempt if mine else None)
            attempt = replace(first, status="running", worker=worker, start_seq=read.head.seq)
            opening = first.message if with_message else None
            stored = replace(attempt, message=None, trace=None)
            return _Step(attempt, [stored], opening=opening, needs_head=True)

        # A worker claims a session again if a start outlasts its reservation. Side by side, the
        # attempt that lost would take the other's start for its own, and the run would go twice.
        async with self._lock((key, worker)):
            return await self._take_step(key, None, decide, with_state=True)

    async def finish(
        self, key: SessionKey, run_id: str, ending: Ending, error: str | None = None
    ) -> Run | None:
        """End a running run, with whatever it left unfinished closed in the same append.

        A run that was cut short ends as it was asked to, if it was. Returns None, and writes
        nothing, if the run has ended already.
        """
        await self._appender.flush()
        contention = Contention(self._link.settings.timeout)
        while True:
            read = await self._reader.runs(key, run_id)
            run = read.runs.get(run_id)
            if not run or run.status != "running":
                return None
            if run.stop and ending in ("cancelled", "interrupted"):
                ending, error = run.stop, run.error
            try:
                events = [] if ending == "done" else await self._closing_events(read, run)
                ended = replace(run, status=ending, stop=None, error=error)
                await self._append(read, _Step(ended, [ended], events, needs_head=True), contention)
            except Conflict as conflict:
                await contention.lost(conflict)
            except Vanished:
                await contention.lost(Conflict(read.head.seq, read.head.seq))
            else:
                return ended

    async def _closing_events(self, read: RunsSnapshot, run: Run) -> list[Event]:
        ends, started = LooseEnds(), False
        own, rivals = set[str](), set[str]()
        before = Cursor(seq=run.start_seq)
        async for raw in read_after(self._link.bus, self._reader, read.snapshot, before):
            if not started:
                other = raw.header.kind == "run" and raw.decode().run
                started = bool(other and (other.id, other.status) == (run.id, "running"))
            elif event := raw.decode().event:
                if event.author == "user" and event.parts:
                    # The first message is the run's. A later one begins a turn of another runner.
                    own = own or {"", run.invocation_id, event.invocation_id}
                    rivals |= {event.invocation_id} - own
                if event.invocation_id not in rivals or event.tool_results():
                    ends.add(event)
        return ends.closing_events()

    async def _take_step(
        self,
        key: SessionKey,
        run_id: str | None,
        decide: Callable[[RunsSnapshot], _Step],
        *,
        with_state: bool = False,
    ) -> Taken:
        contention = Contention(self._link.settings.timeout)
        while True:
            read = await self._reader.runs(key, run_id, with_state=with_state)
            step = decide(read)
            try:
                return Taken(step.answer, read.snapshot, await self._append(read, step, contention))
            except Conflict as conflict:
                await contention.lost(conflict)

    async def _append(
        self, read: RunsSnapshot, step: _Step, contention: Contention
    ) -> list[Record]:
        snapshot = read.snapshot
        if not step.changed:
            # The answer may rest on a record whose own writer is still waiting for history.
            await self._appender.confirm(snapshot)
            return []
        after = {run.id: run for run in (*read.open, *step.changed)}.values()
        statuses = {run.status for run in after}
        can_start = "queued" in statuses and "running" not in statuses
        guard = Guard(
            incarnation=snapshot.head.incarnation,
            overlays=(self._link.bus.keys(snapshot.key).runs_overlay,),
            since=snapshot.position,
            since_epoch=snapshot.epoch,
            insists=contention.insists,
        )
        if step.needs_head:
            guard.position, guard.epoch = snapshot.head.position, snapshot.head.epoch
        drafts = [*map(draft_event, step.events), *draft_runs(step.changed, can_start=can_start)]
        if step.opening and step.answer:
            drafts.append(replace(draft_event(step.opening), trace=step.answer.trace))
        return await self._appender.append(snapshot.key, drafts, guard)


def _stopped(run: Run, stop: Stop, reason: str | None) -> Run:
    """A queued run ends at once; a running one is ended by its worker."""
    if run.status == "queued":
        return replace(run, status=stop, message=None, trace=None, error=reason)
    return run if run.stop else replace(run, stop=stop, error=reason)
