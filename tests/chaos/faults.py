"""The faults. Each is a function of a stage, a source of chance, and how long it should last.

A fault ends when its function returns. A master that was replaced is left dead or paused until
appends are going again.
"""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from turnlog.sessions.settings import DEFAULT_PARTITIONS

ROLES = ("session", "audit", "consumer", "gateway", "worker", "writer")


class Fault(NamedTuple):
    name: str
    target: str
    """Faults of one target never overlap."""
    deal: Callable
    needs: tuple[str, ...] = ()
    """Other targets that it must have to itself."""


def kill(role, stage, choose, seconds):
    with _dead(stage, [choose.choice(stage.crew.of(role))]):
        time.sleep(seconds)


def stop(role, stage, choose, seconds):
    with _stopped([choose.choice(stage.crew.of(role))]):
        time.sleep(seconds)


def fill_audit_disk(stage, choose, seconds):
    stage.fill_disk(stage.crew.of("audit"), seconds)


def restart_postgres(stage, choose, seconds):
    stage.postgres.server.kill()
    time.sleep(seconds / 2)
    stage.postgres.server.start()


def stop_postgres(stage, choose, seconds):
    stage.postgres.server.pause()
    time.sleep(seconds)
    stage.postgres.server.resume()


def drop_postgres_connections(stage, choose, seconds):
    others = "pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
    for _ in range(3):
        stage.postgres.sql(f"SELECT pg_terminate_backend(pid) FROM {others}")
        time.sleep(seconds / 3)


def restart_redis(stage, choose, seconds, *, empty):
    stage.redis.kill()
    if empty:
        stage.redis.wipe()
    time.sleep(seconds / 2)
    stage.redis.start()


def stop_redis(stage, choose, seconds):
    master = choose.choice(stage.masters())
    master.pause()
    time.sleep(seconds)
    master.resume()


def fill_redis(stage, choose, seconds):
    master = choose.choice(stage.masters()).client
    master.config_set("maxmemory", 1)
    time.sleep(seconds)
    master.config_set("maxmemory", 0)


def cut_replies(stage, choose, seconds):
    """Requests queue up in a pause. Redis then runs them and the kill, before it sends a reply."""
    for _ in range(3):
        for master in stage.masters():
            master.client.client_pause(250)
            time.sleep(0.2)
            master.client.client_kill_filter(_type="normal", skipme=True)
        time.sleep(seconds / 3)


def fail_over(stage, choose, seconds, *, old_master):
    partition = choose.randrange(DEFAULT_PARTITIONS)
    stage.redis.lag(partition)
    time.sleep(seconds)
    stage.redis.failover(partition, old_master=old_master)


def kill_master(stage, choose, seconds):
    """Redis is left to notice by itself, and to elect the replica."""
    partition = choose.randrange(DEFAULT_PARTITIONS)
    replica = stage.redis.replica_of(partition)
    stage.redis.master_of(partition).kill()
    stage.wait_for(lambda: stage.redis.master_of(partition) is replica, "an election")


def move_slots(stage, choose, seconds):
    for partition in choose.sample(range(DEFAULT_PARTITIONS), 2):
        stage.redis.move(partition, halfway=partial(time.sleep, seconds / 2))


def outlive_redis(stage, choose, seconds):
    """A session consumer sleeps with a batch in hand, while Redis forgets it and others go on."""
    member = choose.choice(stage.crew.of("session"))
    stage.wait_for(lambda: member.ready, "a session consumer to start")
    with member.lock:
        member.signal(signal.SIGUSR1)
        stage.wait_for(lambda: member.stopped, "a session consumer to read a batch")
        with _dead(stage, stage.crew.of("writer")):
            stage.redis.restart(empty=True)
        stage.wait_for_appends()
        member.signal(signal.SIGCONT)


def fail_over_ahead_of_history(stage, choose, seconds):
    """Viewers are shown records that neither history nor the replica has, and nobody resends."""
    partition, consumers = choose.randrange(DEFAULT_PARTITIONS), stage.crew.of("session")
    stage.redis.lag(partition)
    with _stopped(consumers):
        time.sleep(seconds)
        with _dead(stage, [choose.choice(stage.crew.of("writer"))]):
            stage.redis.failover(partition)


@contextmanager
def _dead(stage, members):
    with ExitStack() as stack:
        for member in members:
            stack.enter_context(member.lock)
            stage.crew.kill(member)
            stack.callback(member.start)
        yield


@contextmanager
def _stopped(members):
    with ExitStack() as stack:
        for member in members:
            stack.enter_context(member.lock)
            member.signal(signal.SIGSTOP)
            stack.callback(member.signal, signal.SIGCONT)
        yield


def _on_redis(name, deal, needs=(), **options):
    return Fault(name, "redis", partial(deal, **options), needs)


ON_PROCESSES = [
    *(Fault(f"SIGKILL {role}", role, partial(kill, role)) for role in ROLES),
    *(Fault(f"SIGSTOP {role}", role, partial(stop, role)) for role in (*ROLES, "viewer")),
    Fault("audit disk full", "audit", fill_audit_disk),
]
ON_POSTGRES = [
    Fault("PostgreSQL restarted", "postgres", restart_postgres),
    Fault("SIGSTOP PostgreSQL", "postgres", stop_postgres),
    Fault("PostgreSQL connections cut", "postgres", drop_postgres_connections),
]

CUT = _on_redis("replies cut", cut_replies)
WHOLE = _on_redis("Redis restarted whole", restart_redis, empty=False)
EMPTY = _on_redis("Redis restarted empty", restart_redis, empty=True)
ZOMBIE = _on_redis("Redis emptied under a stopped commit", outlive_redis, ("session", "writer"))
_ON_ANY = [
    CUT,
    _on_redis("SIGSTOP Redis", stop_redis),
    _on_redis("Redis out of memory", fill_redis),
]
_ON_REPLICATED = [
    *(*_ON_ANY, WHOLE, EMPTY),
    _on_redis("failover from a dead master", fail_over, old_master="kill"),
    _on_redis("failover ahead of history", fail_over_ahead_of_history, ("session", "writer")),
    _on_redis("failover from a paused master", fail_over, old_master="pause"),
    _on_redis("failover from a live master", fail_over, old_master=None),
    _on_redis("SIGKILL Redis master", kill_master),
]
ON_REDIS = {
    # Its folder holds the only copy of what it has acknowledged, so it is never emptied.
    "fsync": [*_ON_ANY, WHOLE],
    "forgetful": [*_ON_ANY, EMPTY, ZOMBIE],
    "sentinel": [*_ON_REPLICATED, ZOMBIE],
    "cluster": [*_ON_REPLICATED, _on_redis("slots moved", move_slots)],
}


def rounds(plan, choose):
    """Endless lists of faults to overlap. Every kind is dealt once before any is dealt again."""
    on_redis, others = [], []
    kinds = ON_PROCESSES + (ON_POSTGRES if plan.history == "postgres" else [])
    redis_kinds = plan.on_redis or ON_REDIS[plan.bus]
    while True:
        on_redis = on_redis or choose.sample(redis_kinds, len(redis_kinds))
        hand = [on_redis.pop()]
        taken = set(hand[0].needs)
        while len(hand) < plan.overlap:
            if fault := next((each for each in others if each.target not in taken), None):
                others.remove(fault)
                hand.append(fault)
                taken.add(fault.target)
            else:
                others += choose.sample(kinds, len(kinds))
        yield hand
