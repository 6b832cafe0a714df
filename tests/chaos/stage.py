"""A stage: one deployment, put under load, dealt its faults, and left to settle."""

import asyncio
import random
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

from chaos import faults, workload
from chaos.crew import FULL, Crew
from chaos.disk import audit_disk
from chaos.evidence import gather
from chaos.notes import FOLDER, Notes, Tail
from chaos.sabotage import copy_without
from support.deployment import Deployment, caught_up
from support.postgres import PostgresServer
from support.servers import RedisServer
from support.topologies import RedisCluster, RedisSentinel
from support.waiting import eventually, wait_until
from turnlog.consumers.audit import verify
from turnlog.schema import SessionKey

BUSES = {
    "fsync": RedisServer,
    "forgetful": partial(RedisServer, fsync=False),
    "sentinel": RedisSentinel,
    "cluster": RedisCluster,
}
PAST_A_LEASE = 6.5
PATIENCE = 60
"""The seconds after which a stage stops waiting for something, and reports it."""


@dataclass
class Plan:
    bus: str
    history: str
    seed: int
    faults: int
    events: int = 0
    """Faults go on until there have been this many acknowledged events too."""
    rate: int = 1000
    """The events a second that the writers offer."""
    long_rounds: float = 0.2
    """The share of the rounds whose pauses outlast a lease."""
    crew: dict = field(default_factory=FULL.copy)
    overlap: int = 4
    """The faults in a round, of which one is dealt to Redis."""
    on_redis: Sequence[faults.Fault] = ()
    """Those to choose from. By default, all that fit the bus."""
    without: Sequence[str] = ()
    """The safeguards to take out."""
    limit: float = 600
    """No fault begins after this many seconds."""


def run_stage(plan, folder, on_round=lambda *_: None):
    """Carry out a plan in an empty folder, and return the evidence."""
    with ExitStack() as stack:
        stage = Stage(plan, folder, stack)
        try:
            stage.deal_faults(on_round)
            stage.settle()
        except AssertionError as error:
            stage.notes.add(stuck=str(error))
        stage.crew.__exit__()
        if stage.postgres:
            stage.postgres.server.start()
        return gather(folder, stage.deployment.history, stage.audit)


class Stage:
    def __init__(self, plan, folder, stack):
        self.plan, self.folder = plan, folder
        self.notes = Notes("stage", folder)
        stack.callback(self.notes.close)
        self.redis = stack.enter_context(BUSES[plan.bus](folder / "redis"))
        self.postgres = None
        if plan.history == "postgres":
            server = stack.enter_context(PostgresServer(fsync=True))
            self.postgres = stack.enter_context(server.database())
        disk = folder / "disk"
        self.audit = disk / "audit"
        self.fill_disk = stack.enter_context(audit_disk(disk, 2**27 + 4000 * plan.events))
        self.deployment = stack.enter_context(Deployment(self.redis, folder, self.postgres))
        env = self.deployment.env
        env |= {FOLDER: str(folder), "TURNLOG_DIR": str(disk)}
        env["TURNLOG_API_KEY"] = secrets.token_hex(16)
        if plan.without:
            env["PYTHONPATH"] = str(copy_without(plan.without, folder / "source"))
        self.writers = [f"writer{n}" for n in range(plan.crew["writer"])]
        self.lanes = [lane for writer in self.writers for lane in workload.lanes_of(writer)]
        self.notes.add(lanes=self.lanes, watched=workload.watched(self.writers))
        asyncio.run(self._create_sessions())
        self.events = 0
        self._acks, self._began = Tail(folder, "acknowledged"), {}
        crew = Crew(self.deployment, folder, self.notes, plan.crew, seed=plan.seed, rate=plan.rate)
        self.crew = stack.enter_context(crew)

    def masters(self):
        if self.plan.bus == "cluster":
            return self.redis.masters
        return [self.redis.master_of() if self.plan.bus == "sentinel" else self.redis]

    def wait_for_appends(self, timeout=PATIENCE):
        """Wait until each lane of each writer has begun an append, and had it acknowledged."""
        since = time.monotonic()

        def appends_are_going():
            for ack in self._acks.read():
                self.events += len(ack.get("seqs", ()))
                self._began[ack["lane"]] = ack.get("began")
            waiting = [lane for lane in self.lanes if self._began.get(lane, 0) < since]
            assert not waiting, waiting
            return True

        wait_until(appends_are_going, timeout=timeout)

    def deal_faults(self, on_round):
        plan, dealt = self.plan, 0
        choose = random.Random(f"{plan.seed} {plan.bus} {plan.history}")
        hands = faults.rounds(plan, choose)
        self.crew.wait_until_ready()
        self.wait_for_appends()
        deadline = time.monotonic() + plan.limit
        while dealt < plan.faults or self.events < plan.events:
            assert time.monotonic() < deadline, f"Out of time at {self.events:,} events."
            hand = next(hands)
            is_long = choose.random() < plan.long_rounds
            with ThreadPoolExecutor(len(hand)) as threads:
                dealing = [threads.submit(self._deal, f, choose.random(), is_long) for f in hand]
            for each in dealing:
                each.result()
            self.wait_for_appends()
            self.redis.start()
            dealt += len(hand)
            on_round(dealt, self.events)
            time.sleep(choose.uniform(0.5, 1.5))

    def _deal(self, fault, seed, is_long):
        choose = random.Random(seed)
        time.sleep(choose.uniform(0, 1))
        seconds = choose.uniform(0.3, 2)
        if is_long and fault.name.startswith("SIGSTOP"):
            seconds = PAST_A_LEASE
        began = time.monotonic()
        fault.deal(self, choose, seconds)
        self.notes.add(fault=fault.name, began=began, ended=time.monotonic())

    def settle(self):
        """Stop the writers, let everyone catch up, and note what readers are then told."""
        self.crew.wait_until_ready()
        self.crew.retire("writer")
        asyncio.run(self._settle())
        self.crew.retire("audit")
        self.notes.add(audit_problems=list(map(str, verify(self.audit).problems)))

    async def _create_sessions(self):
        async with self.deployment.consuming(), self.deployment.connect(timeout=PATIENCE) as log:
            keys = [SessionKey(*key) for key in workload.sessions_of(self.writers)]
            await asyncio.gather(*map(log.create, keys))

    async def _settle(self):
        async with self.deployment.connect() as log:

            async def runs_have_ended():
                chats = [key for writer in self.writers for key in workload.chats_of(writer)]
                return not any([await log.open_runs(SessionKey(*key)) for key in chats])

            await eventually(runs_have_ended, timeout=PATIENCE)
            for consumer in ("session", "audit", "witness"):
                await caught_up(log, consumer, timeout=PATIENCE)
            ends = {}
            for key in workload.watched(self.writers):
                ends[key] = (await log.get(SessionKey(*key), num_recent_events=1)).cursor
            for each in await log.list(workload.APP):
                key = [each.key.app, each.key.user, each.key.session]
                self.notes.add(served=key, seq=each.seq, state=dict(each.state))
        frames, seen = Tail(self.folder, "viewed"), {}

        def viewers_have_caught_up():
            seen.update({tuple(f["key"]): f["cursor"] for f in frames.read()})
            # A chunk's cursor begins with that of the record before it.
            return all(f"{seen.get(key)}.".startswith(f"{end}.") for key, end in ends.items())

        await eventually(viewers_have_caught_up, timeout=PATIENCE)
