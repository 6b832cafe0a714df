"""The stretch of a session that one response shows, and how it ends."""

from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator, Mapping
from typing import Any

from starlette.types import Message, Receive, Scope, Send

from ....schema import Event, Record, Run
from ....schema.codec import encode
from ....schema.record import Cursor, RawRecord
from ....schema.state import REMOVED
from ..call import Call
from ..streaming import Batches, EventStream, Translate
from .reading import Reading, answer_id, is_question
from .updates import Ended, StateChanged, Update

Json = dict[str, Any]

_CUT_OFF = Ended("The stream was cut off before the answer ended. Resume it.", "cut_off")
_DELETED = Ended("The session was deleted.", "deleted")


class Watch:
    """Shows the records after one: until a run ends or, with none open, the stored turn does."""

    def __init__(
        self,
        reading: Reading,
        after: Record,
        head: Cursor,
        undone: Container[int],
        *,
        first_run: Run | None = None,
        last_run: Run | None = None,
    ) -> None:
        """Nothing is shown before `first_run` starts, and no change of state before `head`.

        The events whose seqs are `undone` are skipped, with their chunks and their runs' endings.
        """
        self.after = after.cursor
        self.seq = after.seq
        """That of the last event read."""
        self.answer_id = None if first_run else answer_id(after)
        """That of the turn which is shown from just after its question."""
        self.is_over = False
        self._reading = reading
        self._head = head
        self._undone = undone
        self._to_start = first_run.id if first_run else None
        self._to_end = last_run.id if last_run else None
        self._ended_run: Run | None = None
        self._started = {after.event.invocation_id} if after.event else set()
        """The invocations of runs that were started. A token is not shown a run's `worker`."""
        self._last_word = Event()
        """The last event with content or an error."""
        self._ending: Ended | None = None
        if last_run and not (last_run.is_open or last_run.worker):
            self._end_run(last_run)
        elif not last_run and after.position >= head.position:
            self._ending = self._outcome()

    async def updates(self, batches: Batches) -> AsyncIterator[list[Update]]:
        """A list holds nothing after an event's updates. The last one is just `Ended`."""
        while not self._ending:
            updates: list[Update] = []
            for raw in await anext(batches):
                # Each record is decoded once, however many viewers it has.
                record = raw.once(RawRecord.decode)
                if record.kind != "chunk":
                    yield [*updates, *self._read(record)]
                    updates = []
                    if self._ending:
                        break
                elif self._to_end and not self._to_start and not self._is_undone(record):
                    updates += self._reading.read(record)
            yield updates
        yield list(self._reading.end_speech())
        yield [self._ending]
        self.is_over = True

    def _read(self, record: Record) -> Iterator[Update]:
        if self._is_undone(record):
            pass
        elif record.run:
            yield from self._read_run(record.run)
        elif not record.event:
            self._ending = _DELETED if record.kind == "deleted" else _CUT_OFF
        elif is_question(record.event) and not self._to_end:
            self._ending = self._outcome()
        else:
            yield from self._read_event(record, record.event)
        if not (self._ending or self._to_end) and record.position >= self._head.position:
            self._ending = self._outcome()

    def _is_undone(self, record: Record) -> bool:
        # A chunk and a run's record have the seq of the event before them.
        if record.kind == "chunk":
            return record.seq + 1 in self._undone
        if record.run:
            return record.seq in self._undone and record.seq + 1 in self._undone
        return record.kind == "event" and record.seq in self._undone

    def _read_event(self, record: Record, event: Event) -> Iterator[Update]:
        self.seq = record.seq
        updates = list(self._reading.read(record))
        if not self._to_start:
            yield from updates
            if event.parts or event.error_code or event.error_message:
                self._last_word = event
        if record.seq > self._head.seq:
            yield from _state_changes(record)

    def _read_run(self, run: Run) -> Iterator[Update]:
        if run.id == self._to_start and run.status != "queued":
            self._to_start = None
        if run.status == "running":
            self._started.add(run.invocation_id)
        elif not run.is_open and (run.invocation_id in self._started or run.id == self._to_end):
            yield from self._reading.end_speech()
            self._end_run(run)

    def _end_run(self, run: Run) -> None:
        self._ended_run = run
        if run.id == self._to_end:
            self._ending = self._outcome()

    def _outcome(self) -> Ended:
        run, last = self._ended_run, self._last_word
        if run and run.status == "cancelled":
            return Ended(cancelled=True)
        if run and run.status != "done":
            return Ended(run.error or f"The run ended as {run.status}.", run.status)
        # An error that the agents went on from is not how the run ended.
        if error := last.error_message or last.error_code:
            return Ended(error, last.error_code or "failed")
        return Ended(finish_reason=last.finish_reason, approvals=self._reading.open_approvals())


def _state_changes(record: Record) -> Iterator[StateChanged]:
    writes = {key: value for scope, key, value in record.writes() if scope != "artifact"}
    if writes:
        changed = {key: value for key, value in writes.items() if value is not REMOVED}
        yield StateChanged(changed, [key for key in writes if key not in changed])


def frames(values: Iterable[Json]) -> bytes:
    return b"".join([b"data: %b\n\n" % encode(value) for value in values])


class WatchStream(EventStream):
    """Says so if it ends early, as with its token: clients take a quiet end for a whole answer."""

    def __init__(
        self,
        call: Call,
        watch: Watch,
        translate: Translate,
        word_ending: Callable[[Ended], Iterable[Json]],
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(call, call.key, translate, after=watch.after, headers=headers)
        self._watch = watch
        self._word_ending = word_ending

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        def with_last_words(message: Message) -> Any:
            is_last = not ("more_body" in message or "status" in message)
            if is_last and not self._watch.is_over:
                message = {**message, "body": frames(self._word_ending(_CUT_OFF))}
            return send(message)

        await super().__call__(scope, receive, with_last_words)
