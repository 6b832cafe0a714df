"""A stage: one deployment, put under load, dealt its faults, and left to settle."""

import asyncio
import random
import secrets
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from chaos import faults, workload
from chaos.crew import FULL, Crew
from chaos.disk import audit_disk
from chaos.evidence import gather
from chaos.notes import FOLDER, Notes, Tail
from chaos.sabotage import copy_without
from support.deployment import Deployment
from support.postgres import Database, PostgresServer
from support.servers import RedisServer
from support.topologies import RedisCluster, RedisSentinel
from support.waiting import wait_until
from turnlog.consumers.audit import verify
from turnlog.schema import SessionKey

BUSES = {
    "fsync": RedisServer,
    "forgetful": partial(RedisServer, fsync=False),
    "sentinel": RedisSentinel,
    "cluster": RedisCluster,
}
PAST_A_LEASE = 6.5
LONGEST_REST = 5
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
    patience: float = PATIENCE
    """How long the stage waits for something once its first faults have ended."""
    limit: float = 600
    """No fault begins after this many seconds."""


class Stuck(Exception):
    """The stage cannot go on."""


def run_stage(plan, folder, on_round=lambda *_: None):
    """Carry out a plan in an empty folder, and return the evidence."""
    with ExitStack() as stack:
        stage = Stage(plan, folder, stack)
        with stage.crew:
            try:
                stage.deal_faults(on_round)
                stage.settle()
            except Stuck as error:
                stage.notes.add(stuck=str(error))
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
            self.postgres = Database(server, "postgres", server.url())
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
        self._ask(self._create_sessions)
        self.events, self._patience = 0, PATIENCE
        self._acks, self._began = Tail(folder, "acknowledged"), {}
        self.crew = Crew(
            self.deployment, folder, self.notes, plan.crew, seed=plan.seed, rate=plan.rate
        )

    def masters(self):
        if self.plan.bus == "cluster":
            return self.redis.masters
        return [self.redis.master_of() if self.plan.bus == "sentinel" else self.redis]

    def wait_for(self, check, what):
        with suppress(AssertionError):
            wait_until(lambda: self.crew.has_crashed or check(), timeout=self._patience)
            if not self.crew.has_crashed:
                return
        raise Stuck(f"Gave up waiting for {what}.")

    def wait_for_appends(self):
        """Wait until each lane of each writer has begun an append, and had it acknowledged."""
        since = time.monotonic()

        def appends_are_going():
            self._read_acks()
            return all(self._began.get(lane, 0) > since for lane in self.lanes)

        self.wait_for(appends_are_going, "appends")

    def _read_acks(self):
        for ack in self._acks.read():
            self.events += len(ack.get("seqs", ()))
            self._began[ack["lane"]] = ack.get("began")

    def deal_faults(self, on_round):
        plan, dealt = self.plan, 0
        choose = random.Random(f"{plan.seed} {plan.bus} {plan.history}")
        hands = faults.rounds(plan, choose)
        self.wait_for(lambda: self.crew.ready, "the processes to start")
        self.wait_for_appends()
        deadline = time.monotonic() + plan.limit
        while dealt < plan.faults or self.events < plan.events:
            if time.monotonic() > deadline:
                raise Stuck(f"Ran out of time at {dealt} faults and {self.events:,} events.")
            hand, is_long = next(hands), choose.random() < plan.long_rounds
            with ThreadPoolExecutor(len(hand)) as threads:
                dealing = [threads.submit(self._deal, f, choose.random(), is_long) for f in hand]
            for each in dealing:
                each.result()
            self._patience = plan.patience
            self.wait_for_appends()
            self.redis.start()
            dealt += len(hand)
            self._rest(until_events=plan.events * min(dealt / plan.faults, 1))
            on_round(dealt, self.events)

    def _rest(self, until_events):
        """Let the events keep pace with the faults, but never for long."""
        deadline = time.monotonic() + LONGEST_REST
        while self.events < until_events and time.monotonic() < deadline:
            time.sleep(0.2)
            self._read_acks()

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
        self.wait_for(lambda: self.crew.ready, "the processes to start")
        self.crew.retire("writer")
        self.wait_for(lambda: self._ask(self._is_idle), "runs to end and consumers to catch up")
        ends, frames, seen = self._ask(self._last_cursors), Tail(self.folder, "viewed"), {}

        def viewers_have_caught_up():
            seen.update({tuple(frame["key"]): frame["cursor"] for frame in frames.read()})
            # A chunk's cursor begins with that of the record before it.
            return all(f"{seen.get(key)}.".startswith(f"{end}.") for key, end in ends.items())

        for each in self._ask(lambda log: log.list(workload.APP)):
            key = [each.key.app, each.key.user, each.key.session]
            self.notes.add(served=key, seq=each.seq, state=dict(each.state))
        self.wait_for(viewers_have_caught_up, "viewers to catch up")
        self.crew.retire("audit")
        self.notes.add(audit_problems=list(map(str, verify(self.audit).problems)))

    def _ask(self, question):
        async def ask():
            async with self.deployment.connect(timeout=PATIENCE) as log:
                return await question(log)

        return asyncio.run(ask())

    async def _create_sessions(self, log):
        async with self.deployment.consuming():
            keys = [SessionKey(*key) for key in workload.sessions_of(self.writers)]
            await asyncio.gather(*map(log.create, keys))

    async def _is_idle(self, log):
        chats = [SessionKey(*key) for each in self.writers for key in workload.chats_of(each)]
        if any([await log.open_runs(key) for key in chats]):
            return False
        return not any((await log.status()).lag.values())

    async def _last_cursors(self, log):
        return {
            key: (await log.get(SessionKey(*key), num_recent_events=1)).cursor
            for key in workload.watched(self.writers)
        }
