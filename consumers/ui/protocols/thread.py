"""A session as a chat's thread: what is new in a request, and which runs to show for it.

Clients resend their whole history. None of it is believed: the log alone says which messages it
has, and which calls still wait for a result.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import accumulate
from typing import Any, Self

import msgspec

from ....schema import (
    Content,
    Event,
    Part,
    Record,
    Run,
    RunNotFound,
    SessionExists,
    SessionNotFound,
    ToolCall,
    ToolResult,
)
from ....schema.codec import encode
from ....schema.record import Cursor, decode_record
from ....schema.views import active_events
from ..access import Forbidden
from ..call import Call
from ..recent import read_recent
from ..redaction import redact
from .reading import Reading, is_question
from .watching import Watch

RECENT_EVENTS = 1000
RECENT_BYTES = 16 * 1024 * 1024

_RESULTS_RUN = "results-"
_SECOND_RUN = "again-"


@dataclass(slots=True)
class Thread:
    """The end of a session, as its caller may see it."""

    call: Call
    head: Cursor
    state: dict[str, Any]
    records: list[Record]
    """Recent events that no rewind hides, from at least the user's last message on."""
    queued: list[Record]
    """The messages of queued runs, as the events that they will be."""
    open_runs: list[Run]
    undone: set[int]
    """The seqs of recent rewinds, and of the events that they hide."""
    undone_messages: dict[str, int]
    """By id, the last seq of each message among those."""

    @classmethod
    async def load(cls, call: Call) -> Self:
        # In this order, a queued message that becomes an event meanwhile is still seen.
        runs = await call.log.open_runs(call.key)
        session = await call.log.get(call.key, num_recent_events=0)
        view = (lambda record: record) if call.principal.has_key else _redacted
        count, size = RECENT_EVENTS, RECENT_BYTES
        while True:
            recent, is_whole = await read_recent(call.log, session, view, count=count, size=size)
            active = set(map(id, active_events([each.event for each in recent if each.event])))
            records = [each for each in recent if id(each.event) in active]
            if (is_whole and count >= session.seq) or _questions(records):
                break
            count, size = 4 * count, 4 * size
        messages = (run.message for run in runs if run.message)
        queued = [view(Record(kind="event", key=call.key, seq=0, event=each)) for each in messages]
        state = session.state
        if not call.principal.has_key:
            state = msgspec.json.decode(redact(encode({"state": state}))).get("state", {})
        hidden = [each for each in recent if id(each.event) not in active]
        return cls(
            call,
            session.place,
            state,
            records,
            queued,
            runs,
            undone={each.seq for each in hidden},
            undone_messages={each.event.id: each.seq for each in _questions(hidden) if each.event},
        )

    @classmethod
    async def load_or_create(cls, call: Call) -> Self:
        with suppress(SessionNotFound):
            return await cls.load(call)
        with suppress(SessionExists):
            await call.create(call.key)
        return await cls.load(call)

    def history(self, *, up_to: int | None = None) -> list[Record]:
        """The records up to a seq, and then the messages that are queued."""
        records = [each for each in self.records if up_to is None or each.seq <= up_to]
        logged = {each.event.invocation_id for each in records if each.event}
        return records + [
            each for each in self.queued if each.event and each.event.invocation_id not in logged
        ]

    def answered(self) -> set[str]:
        """The ids of the calls that do not wait for the front end, or no longer."""
        return Reading(self.history()).answered()

    async def has(self, message: Event) -> bool:
        """Whether this message was sent before, and no rewind has undone that."""
        return bool(self._sent(message) or await self._run(self._run_id(message)))

    async def ready_for(self, message: Event, *, regenerate: bool = False) -> Self:
        """The thread, rewound to before this message if it was edited or is to be answered anew."""
        if not (sent := self._sent(message)):
            return self
        is_under_way = any(run.invocation_id == sent.invocation_id for run in self.open_runs)
        if _ends_with(sent, message) and (is_under_way or not regenerate):
            return self
        if not self.call.principal.has_key:
            raise Forbidden(
                "A token cannot edit a message or regenerate its answer, which undoes a turn. "
                "Send a new message, or have your server rewind the session first."
            )
        await self.call.log.rewind(self.call.key, before=sent.invocation_id, expect=self.head.seq)
        return await self.load(self.call)

    async def send(self, results: Mapping[str, Any], message: Event | None) -> list[Run]:
        """Start a run for the results that calls wait for, and one for a message, if there are any.

        A run is named after what it was sent, so a request that is repeated starts nothing.
        """
        runs, waiting = [], Reading(self.history()).waiting()
        if answered := [call_id for call_id in results if call_id in waiting]:
            parts = tuple(_result_part(waiting[each], results[each]) for each in answered)
            # google-adk takes results only in a message that holds nothing else.
            content = Content(role="user", parts=parts)
            run_id, _ = await self._results_run(answered[-1])
            runs.append(await self.call.submit(self.call.key, content, run_id=run_id))
        if message:
            run_id = self._run_id(message)
            runs.append(await self.call.submit(self.call.key, message, run_id=run_id))
        return runs

    async def sent_with_result(self, last_call_id: str) -> list[Run]:
        """What `send` gave for results that ended with this call's."""
        _, run = await self._results_run(last_call_id)
        return [run] if run else []

    async def repeat_message(self, message: Event) -> Watch:
        """Show again the turn that this message began."""
        if run := await self._run(self._run_id(message)):
            return await self.watch([run])
        for question in _questions(self.records)[:-1]:
            if question.event and question.event.id == message.id:
                return await self._watch(question.seq)
        return await self.resume()

    async def resume(self) -> Watch:
        """Show the last turn from its start, and go on until the runs that are open have ended."""
        run = await self._run(self.open_runs[-1].id) if self.open_runs else None
        records = self.records
        if run and run.worker and (message := self._first_message(after=run.start_seq)):
            records = [each for each in records if each.seq <= message.seq]
        elif run and not _brings_only_results(run):
            return await self.watch([run])
        questions = _questions(records)
        return await self._watch(questions[-1].seq if questions else 0, last_run=run)

    async def watch(self, runs: Sequence[Run]) -> Watch:
        """Show runs from the start of the first to the end of the last."""
        first, last = runs[0], runs[-1]
        seq = min(first.start_seq, self.head.seq) if first.worker else self.head.seq
        return await self._watch(seq, first_run=first, last_run=last)

    async def _watch(
        self, seq: int, *, first_run: Run | None = None, last_run: Run | None = None
    ) -> Watch:
        key, reading = self.call.key, Reading(each for each in self.records if each.seq <= seq)
        found = [each async for each in self.call.log.records(key, first_seq=seq, limit=1)]
        if not found:
            raise SessionNotFound(key)
        return Watch(
            reading, found[0], self.head, self.undone, first_run=first_run, last_run=last_run
        )

    async def _results_run(self, last_call_id: str) -> tuple[str, Run | None]:
        """The id of the run for results that end with this call's, and that run if there is one."""
        run_id = last_call_id
        while True:
            run_id = _RESULTS_RUN + _digest(run_id)
            run = await self._run(run_id)
            # A run that was cancelled in the queue, or rewound, has used up its id.
            if not run or run.is_open or (run.worker and run.start_seq + 1 not in self.undone):
                return run_id, run

    def _sent(self, message: Event) -> Event | None:
        events = (each.event for each in self.history() if each.event)
        return next((e for e in events if (e.id, e.author) == (message.id, "user")), None)

    def _run_id(self, message: Event) -> str:
        if seq := self.undone_messages.get(message.id):
            return _SECOND_RUN + _digest(f"{seq} {message.id}")
        return message.id

    async def _run(self, run_id: str) -> Run | None:
        with suppress(RunNotFound):
            return await self.call.log.run(self.call.key, run_id)
        return None

    def _first_message(self, *, after: int) -> Record | None:
        later = (each for each in self.records if each.seq > after)
        return next((each for each in later if each.event and each.event.author == "user"), None)


def _redacted(record: Record) -> Record:
    shown = redact(data := encode(record))
    return record if shown is data else decode_record(shown)


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()[:32]


def _ends_with(sent: Event, message: Event) -> bool:
    """Messages that are sent together become the parts of one, with the id of the last."""
    lengths = accumulate((len(part.text or "") for part in reversed(sent.parts)), initial=0)
    return sent.text.endswith(message.text) and len(message.text) in lengths


def _questions(records: Sequence[Record]) -> list[Record]:
    return [each for each in records if each.event and is_question(each.event)]


def _result_part(call: ToolCall, response: Any) -> Part:
    result = ToolResult(name=call.name, call_id=call.call_id, response=response)
    return Part(function_response=result)


def _brings_only_results(run: Run) -> bool:
    # Between its start and its first event, a run's message is not to be found.
    return not is_question(run.message) if run.message else run.id.startswith(_RESULTS_RUN)
