"""The hub: one reader of the streams for all the viewers in a process."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence

import msgspec

from ..bus.log import Entry, Place, read_entries, wait_for_entries
from ..schema import SessionKey, TurnlogError, Unavailable
from ..schema.record import RawRecord
from .link import Link

logger = logging.getLogger("turnlog")

BACKLOG_BYTES = 1024 * 1024

_READ_SECONDS = 1.0
_RETRY_PAUSE = 0.2

Topic = SessionKey | tuple[str, ...]
"""A session; or the ids that sessions start with: none, an app, or an app and a user."""


class Inbox:
    """The live records that one viewer has yet to take.

    Past `BACKLOG_BYTES` it drops them and turns `stale`, as it does when the hub misses any: the
    viewer then catches up from storage, and a slow one costs no memory.
    """

    __slots__ = ("_records", "_size", "_waiter", "stale")

    def __init__(self) -> None:
        self.stale = False
        self._records: list[RawRecord] = []
        self._size = 0
        self._waiter: asyncio.Future[None] | None = None

    def put(self, record: RawRecord) -> None:
        if self._size > BACKLOG_BYTES:
            self.spoil()
        elif not self.stale:
            self._records.append(record)
            self._size += len(record.data)
            self.wake()

    def clear(self) -> None:
        self.stale, self._records, self._size = False, [], 0

    def spoil(self) -> None:
        self.clear()
        self.stale = True
        self.wake()

    def wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def take(self) -> list[RawRecord]:
        """Wait for records. Returns none if the inbox is stale, or was only woken."""
        if not (self._records or self.stale):
            self._waiter = asyncio.get_running_loop().create_future()
            await self._waiter
        records, self._records, self._size = self._records, [], 0
        return records


class Hub:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._inboxes: dict[Topic, set[Inbox]] = {}
        self._wide_topics = 0
        self._viewers: Counter[int] = Counter()
        self._places: dict[int, Place] = {}
        self._last_read = 0.0
        self._blocked: asyncio.Timeout | None = None
        self._task: asyncio.Task[None] | None = None

    async def subscribe(self, topic: Topic, inbox: Inbox) -> None:
        """Once this returns, the inbox gets every later record of the topic, or turns stale."""
        partitions = self._partitions(topic)
        self._inboxes.setdefault(topic, set()).add(inbox)
        self._wide_topics += isinstance(topic, tuple)
        self._viewers.update(partitions)
        try:
            if new := {each: Place() for each in partitions if each not in self._places}:
                newest = (await read_entries(self._link.bus, new)).lost
                self._places = newest | self._places
                if self._blocked and not self._blocked.expired():
                    self._blocked.reschedule(0)
        except BaseException:
            self.unsubscribe(topic, inbox)
            raise
        if self._task is None or self._task.done():
            self._task = self._link.spawn(self._run())

    def unsubscribe(self, topic: Topic, inbox: Inbox) -> None:
        self._inboxes[topic].discard(inbox)
        if not self._inboxes[topic]:
            del self._inboxes[topic]
        self._wide_topics -= isinstance(topic, tuple)
        self._viewers.subtract(self._partitions(topic))

    def _partitions(self, topic: Topic) -> Sequence[int]:
        bus = self._link.bus
        return range(bus.partitions) if isinstance(topic, tuple) else [bus.keys(topic).partition]

    async def _run(self) -> None:
        must_read = True
        try:
            while self._places:
                try:
                    must_read = await (self._read() if must_read else self._block())
                except TurnlogError as error:
                    logger.debug("The live reader will try again: %s", error)
                    if not isinstance(error, Unavailable):
                        self._spoil(list(self._places))
                    await asyncio.sleep(_RETRY_PAUSE)
                    must_read = True
        finally:
            self._spoil(list(self._places))

    async def _read(self) -> bool:
        """Deliver what is new, and say whether more is likely. After a lone entry it is not."""
        read = await read_entries(self._link.bus, dict(self._places))
        self._last_read = time.monotonic()
        self._places |= read.lost
        self._spoil(list(read.lost))
        for partition, entries in read.entries.items():
            self._pass_on(partition, entries)
        return bool(read.lost) or sum(map(len, read.entries.values())) > 1

    async def _block(self) -> bool:
        """Wait for entries, or for a viewer of another partition. Says whether to read next."""
        try:
            async with asyncio.timeout(None) as self._blocked:
                woken = await wait_for_entries(self._link.bus, dict(self._places))
        except TimeoutError:
            return True
        finally:
            self._blocked = None
        for partition, entry in woken.items():
            if entry:
                self._pass_on(partition, [entry])
        # Only a read notices that a quiet partition has been recovered.
        is_due = time.monotonic() - self._last_read > _READ_SECONDS
        return is_due or not (woken and all(woken.values()))

    def _pass_on(self, partition: int, entries: list[Entry]) -> None:
        # Going to the back of the line keeps a busy partition from using up every read.
        place = self._places.pop(partition)
        if self._viewers[partition]:
            self._places[partition] = Place(place.epoch, entries[-1].id)
            for entry in entries:
                self._deliver(entry)

    def _deliver(self, entry: Entry) -> None:
        for line in entry.lines():
            try:
                record = RawRecord(line)
            except (msgspec.DecodeError, RecursionError):
                continue  # The session consumer makes a dead letter of it.
            key = record.header.key
            topics = (key, (), (key.app,), (key.app, key.user)) if self._wide_topics else (key,)
            for topic in topics:
                for inbox in self._inboxes.get(topic, ()):
                    inbox.put(record)

    def _spoil(self, partitions: Sequence[int]) -> None:
        for topic, inboxes in self._inboxes.items() if partitions else ():
            if any(partition in partitions for partition in self._partitions(topic)):
                for inbox in inboxes:
                    inbox.spoil()
