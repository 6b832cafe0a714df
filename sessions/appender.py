"""One append, from its drafts to its acknowledged records."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from ..bus.appends import Append, Guard, Outcome, Placed
from ..bus.reads import read_unclosed
from ..schema import (
    Conflict,
    Misconfigured,
    Record,
    SessionExists,
    SessionKey,
    SessionNotFound,
    Unavailable,
)
from ..schema.draft import REPEAT_WINDOW, Draft
from ..schema.record import decode_record, decode_stored_record
from ..schema.views import earlier_parts
from .group_commit import Receipt, open_lanes
from .link import Link
from .meters import meters
from .progress import ProgressWatcher
from .reader import Reader, Snapshot


class Appender:
    def __init__(self, link: Link, reader: Reader, progress: ProgressWatcher) -> None:
        self._link = link
        self._bus = link.bus
        self._timeout = link.settings.timeout
        self._reader = reader
        self._progress = progress
        self._lanes = open_lanes(link)

    async def append(
        self, key: SessionKey, drafts: Sequence[Draft], guard: Guard | None = None
    ) -> list[Record]:
        """Write all the drafts or none, and return once they cannot be lost.

        Raises `Conflict` if the guard does not hold.
        """
        for draft in drafts:
            if draft.kind == "event" and draft.event and draft.event.dialect == "adk-rust":
                drafts = await self._with_earlier_text(key, drafts)
                break
        given, began = drafts, time.monotonic()
        deadline = began + self._timeout
        try:
            while True:
                append = Append(self._bus.keys(key), drafts, guard)
                lane = self._lanes[append.keys.partition]
                receipt = await lane.send(append, deadline, cold=drafts[0].kind == "created")
                outcome = receipt.outcome
                if outcome.status not in ("ok", "repeated"):
                    raise _refusal(key, outcome, guard)
                if (
                    receipt.durable
                    or all(draft.kind == "chunk" for draft in drafts)
                    or await self._progress.confirm(
                        append.keys.partition, outcome.position, outcome.epoch, deadline
                    )
                ):
                    break
                # Redis has lost the records, but may have kept the chunks, which would show twice.
                drafts = [draft for draft in drafts if draft.kind != "chunk"]
        except (Unavailable, Misconfigured) as error:
            meters.append_failures[type(error).__name__] += 1
            raise
        if meters.append_seconds:
            meters.append_seconds.add(time.monotonic() - began)
        if len(given) == 1 and not outcome.placed:
            return [_record(key, drafts[0], outcome, "", receipt, append.app_version(0))]
        records = await self._records(append, drafts, receipt)
        if len(records) == len(given):
            return records
        resent = iter(records)
        return [
            _record(key, draft, outcome, "", receipt, 0) if draft.kind == "chunk" else next(resent)
            for draft in given
        ]

    async def confirm(self, snapshot: Snapshot) -> None:
        """Wait until what was read of a session cannot be lost. Raises `Conflict` if it was."""
        head, deadline = snapshot.head, time.monotonic() + self._timeout
        if (await self._link.guarantees()).weakness and not await self._progress.confirm(
            snapshot.partition, head.position, head.epoch, deadline
        ):
            raise Conflict(head.seq, head.seq, "Redis lost a record that was read")

    async def stream(self, key: SessionKey, chunk: Draft, guard: Guard | None = None) -> None:
        """Queue a chunk. It is dropped if the guard does not hold when Redis gets it."""
        append = Append(self._bus.keys(key), [chunk], guard)
        lane = self._lanes[append.keys.partition]
        await lane.send_unawaited(append, time.monotonic() + self._timeout)

    async def flush(self) -> None:
        for lane in set(self._lanes.values()):
            await lane.flush()

    async def _with_earlier_text(self, key: SessionKey, drafts: Sequence[Draft]) -> list[Draft]:
        """Give each adk-rust event what its chunks said and it does not."""
        await self.flush()
        unclosed = await read_unclosed(self._bus, key)
        completed = []
        for draft in drafts:
            if (event := draft.event) and event.dialect == "adk-rust":
                if event.partial:
                    unclosed.setdefault(event.id, []).append(event)
                elif chunks := unclosed.pop(event.id, None):
                    draft = replace(draft, earlier=earlier_parts(chunks, event))
            completed.append(draft)
        return completed

    async def _records(
        self, append: Append, drafts: Sequence[Draft], receipt: Receipt
    ) -> list[Record]:
        key, outcome = append.keys.key, receipt.outcome
        places = outcome.placed or _leading_up_to(outcome, drafts)
        if outcome.status == "repeated":
            places = [Placed(outcome.seq, outcome.position, outcome.epoch, "")] * len(drafts)
        first = await self._first_records(key, outcome, len(drafts))
        return [
            (first.get(draft.fingerprint) if first else None)
            or _record(key, draft, placed, placed.chunk, receipt, append.app_version(index))
            for index, (draft, placed) in enumerate(zip(drafts, places, strict=True))
        ]

    async def _first_records(
        self, key: SessionKey, outcome: Outcome, count: int
    ) -> dict[str, Record] | None:
        """By fingerprint, the records that an append of `count` drafts repeated, if any."""
        if not (seqs := [placed.seq for placed in outcome.placed if not placed.position]):
            return None
        first_seq = min(seqs)
        if outcome.status == "repeated" and count > 1:
            first_seq = max(0, first_seq - count - REPEAT_WINDOW)
        snapshot = await self._reader.session(key, with_state=False)
        stored: dict[str, Record] = {}
        size = max(seqs) - first_seq + 1
        async for page in self._reader.pages(key, snapshot.span(first_seq), size=size):
            for data in page:
                fingerprints = decode_stored_record(data).fingerprints.split()
                stored |= dict.fromkeys(fingerprints, decode_record(data))
            if decode_record(page[-1]).seq >= max(seqs):
                break
        return stored


def _leading_up_to(head: Outcome, drafts: Sequence[Draft]) -> list[Placed]:
    places, seq = [], head.seq
    for back, draft in enumerate(reversed(drafts)):
        places.append(Placed(seq, head.position - back, head.epoch, ""))
        seq -= draft.kind == "event"
    return places[::-1]


def _refusal(key: SessionKey, outcome: Outcome, guard: Guard | None) -> Exception:
    if outcome.status == "missing":
        return SessionNotFound(key)
    if outcome.status == "exists":
        return SessionExists(key)
    return Conflict(outcome.seq if guard is None or guard.seq is None else guard.seq, outcome.seq)


def _record(
    key: SessionKey,
    draft: Draft,
    placed: Placed | Outcome,
    chunk: str,
    receipt: Receipt,
    app_version: int,
) -> Record:
    return Record(
        kind=draft.kind,
        key=key,
        seq=placed.seq,
        incarnation=receipt.outcome.incarnation,
        position=placed.position,
        epoch=placed.epoch,
        chunk=chunk,
        appended_us=receipt.appended_us,
        event=draft.event,
        earlier=draft.earlier,
        state=draft.state,
        run=draft.run,
        app_version=app_version,
        trace=draft.trace,
    )
