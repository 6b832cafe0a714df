"""A browser's tool results: each must answer a call that waits for one, and only once.

A call waits if its event lists it in `long_running_tool_ids`. Any other is answered by its tool,
and a browser that got in first would be speaking for that tool.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TypeVar

import anyio

from ...bus.appends import Guard
from ...schema import Conflict, Event, Record, Run, RunNotFound, SessionKey, open_calls
from ...schema.draft import REPEAT_WINDOW, draft_event, queued_run
from ...schema.run import IfBusy
from ...sessions import Log, Session
from .access import Forbidden

_PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)

T = TypeVar("T")


async def append_results(
    log: Log, key: SessionKey, events: Sequence[Event], expect: int | None
) -> list[Record]:
    drafts, client = list(map(draft_event, events)), await log.connections.client()

    async def attempt() -> list[Record]:
        head = await log.get(key, num_recent_events=0)
        if new := await _unsent(log, head, events):
            if expect is not None and expect != head.seq:
                raise Conflict(expect, head.seq)
            await _check(log, head, new)
        # The seq would not do: a run that brings the same result leaves it as it is.
        at = head.place
        guard = Guard(seq=at.seq, position=at.position, epoch=at.epoch, insists=expect is None)
        return await client.appender.append(key, drafts, guard)

    return await (_retrying(attempt) if expect is None else attempt())


async def submit_results(
    log: Log, key: SessionKey, message: Event, run_id: str | None, if_busy: IfBusy
) -> Run:
    run, runs = queued_run(message, run_id), (await log.connections.client()).runs

    async def attempt() -> Run:
        head = await log.get(key, num_recent_events=0)
        try:
            await _check(log, head, [message])
        except Forbidden:
            # The run's first submission may be what closed the call.
            with suppress(RunNotFound):
                return await log.run(key, run.id)
            raise
        return await runs.submit(key, run, if_busy, at=head.cursor)

    return await _retrying(attempt)


async def _retrying(attempt: Callable[[], Awaitable[T]]) -> T:
    for pause in _PAUSES:
        with suppress(Conflict):
            return await attempt()
        await anyio.sleep(pause)
    return await attempt()


async def _unsent(log: Log, head: Session, events: Sequence[Event]) -> list[Event]:
    """The events that are not resent ones, which the log will answer with their first records."""
    unsent, ids = list(events), {event.id for event in events}
    async for record in log.records(head.key, first_seq=max(1, head.seq - REPEAT_WINDOW + 1)):
        if record.event and record.event.id in ids:
            stored = record.event.replace(timestamp=None)
            unsent = [event for event in unsent if event != stored]
    return unsent


async def _check(log: Log, head: Session, events: Sequence[Event]) -> None:
    """Raise `Forbidden` unless each result answers a waiting call, or `Conflict` if unsure."""
    # In this order, a queued result that becomes an event meanwhile is still seen.
    runs, outline = await log.open_runs(head.key), await _outline(log, head.key)
    begun = {event.invocation_id for event in outline}
    if any(not run.message and run.invocation_id not in begun for run in runs):
        raise Conflict(head.seq, head.seq, "a run is starting, and may bring the same result")
    waiting = [
        (each.call.call_id, each.call.name)
        for each in open_calls([*outline, *(run.message for run in runs if run.message)])
        if (each.call.call_id or each.call.name) in each.event.long_running_tool_ids
    ]
    for result in (result for event in events for result in event.tool_results()):
        if (result.call_id, result.name) not in waiting:
            raise Forbidden(
                f"No call of {result.name!r:.60} with the id {result.call_id!r:.60} is waiting "
                "for a result. A token can answer a call once, if its event lists it in "
                "`long_running_tool_ids`."
            )
        waiting.remove((result.call_id, result.name))


async def _outline(log: Log, key: SessionKey) -> list[Event]:
    """Only what decides which calls wait, so that a long session is never held in memory."""
    outline: list[Event] = []
    invocations: set[str] = set()
    waited_for: set[str] = set()
    async for record in log.records(key, first_seq=1):
        if not (event := record.event):
            continue
        if event.long_running_tool_ids:
            waited_for.update(event.long_running_tool_ids, (c.name for c in event.tool_calls()))
        exchanged = (*event.tool_calls(), *event.tool_results())
        if event.actions.rewind_before_invocation_id or any(
            each.name in waited_for or each.call_id in waited_for for each in exchanged
        ):
            outline.append(event)
        elif event.invocation_id not in invocations:
            # A rewind reaches back to the first event of an invocation.
            outline.append(Event(invocation_id=event.invocation_id))
        invocations.add(event.invocation_id)
    return outline
