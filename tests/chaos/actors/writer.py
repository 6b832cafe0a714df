"""A writer: `NAME LIFE SEED EVENTS_A_SECOND`. On SIGTERM it finishes what it began."""

import asyncio
import itertools
import os
import random
import signal
import sys
import time
from contextlib import suppress
from functools import partial

from chaos import workload
from chaos.notes import Notes
from turnlog.schema import Event, SessionExists, SessionKey, Unavailable
from turnlog.sessions import connect

BATCH_SIZES = (1, 1, 1, 2, 5, 20, 50, 100)


class Writer:
    def __init__(self, log, name, life, seed, rate):
        self.log, self.name, self.life, self.seed = log, name, life, seed
        self.seconds_an_event = (workload.LANES - 1) / float(rate)
        self.notes, self.acks = Notes("sent"), Notes("acknowledged")
        self.stopping = False

    async def run(self):
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, self.stop)
        self.end_with(os.getppid())
        print("ready", flush=True)
        sharing, *others = workload.lanes_of(self.name)
        chats = map(self.chat, workload.chats_of(self.name))
        await asyncio.gather(self.share(sharing), *map(self.fill, others), *chats)
        await self.log.flush()

    def end_with(self, parent):
        """Were the stage killed, nothing else would end the retries."""
        if os.getppid() != parent:
            os._exit(1)
        asyncio.get_running_loop().call_later(1, self.end_with, parent)

    def stop(self):
        self.stopping = True

    def names(self, lane):
        """A new name for each step of a lane, until the writer stops."""
        for n in itertools.count():
            if self.stopping:
                return
            yield f"{lane}.{self.life}.{n}"

    def chooser(self, lane):
        return random.Random(f"{self.seed} {lane} {self.life}")

    async def share(self, lane):
        choose = self.chooser(lane)
        for name in self.names(lane):
            key = choose.choice(workload.SHARED)
            await self.append(lane, name, key, choose.randint(1, 3), choose)
            await asyncio.sleep(0.05)

    async def fill(self, lane):
        choose, home, made = self.chooser(lane), workload.home_of(lane), []
        for name in self.names(lane):
            if choose.random() < 0.02:
                # After an unknown outcome, this may meet its own first try, and leaves it be.
                with suppress(SessionExists):
                    key = (*home[:2], name)
                    await self.insist(partial(self.log.create, SessionKey(*key), state={"a": name}))
                    made.append(key)
            # Old sessions go idle and leave Redis, and are taken up again now and then.
            key = choose.choice(made if made and choose.random() < 0.05 else [home, *made[-2:]])
            size = choose.choice(BATCH_SIZES)
            await asyncio.gather(
                self.append(lane, name, key, size, choose),
                asyncio.sleep(size * self.seconds_an_event),
            )

    async def append(self, lane, name, key, size, choose):
        session, began = SessionKey(*key), time.monotonic()
        if choose.random() < 0.3:
            for n in range(2):
                chunk = Event.message(lane, f"{name}~{n}", partial=True)
                await self.insist(partial(self.log.stream, session, chunk))
        said = [(f"{name}/{n}", self.delta(lane, choose)) for n in range(size)]
        events = [Event.message(lane, text, state_delta=delta) for text, delta in said]
        self.notes.add(append=name, lane=lane, key=key, events=said)
        records = await self.insist(partial(self.log.append_many, session, events))
        seqs = [record.seq for record in records]
        self.acks.add(append=name, lane=lane, seqs=seqs, began=began, at=time.monotonic())
        if choose.random() < 0.05:
            read = await self.insist(partial(self.log.get, session, num_recent_events=1))
            self.notes.add(read=name, seq=read.seq, after=seqs[-1])

    def delta(self, lane, choose):
        if choose.random() < 0.67:
            return {}
        [key] = choose.choices(["a", "b", "user:c", "app:d", f"app:{lane}"], [20, 20, 8, 1, 1])
        return {key: choose.randrange(10**9)}

    async def chat(self, key):
        session = SessionKey(*key)
        for name in self.names(key[1]):
            await self.insist(partial(self.log.submit, session, name, run_id=name))
            self.notes.add(submitted=name)
            await self.insist(partial(self.log.wait, session, name))

    async def insist(self, call):
        while True:
            try:
                return await call()
            except Unavailable as error:
                self.notes.add(retried=type(error).__name__, why=str(error), at=time.monotonic())
                await asyncio.sleep(0.1)


if __name__ == "__main__":
    asyncio.run(Writer(connect(), *sys.argv[1:]).run())
