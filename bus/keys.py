"""The names of the Redis keys. A partition's keys share one hash tag."""

from functools import cache, lru_cache
from typing import NamedTuple
from zlib import crc32

from ..schema import InvalidInput, SessionKey
from ..schema.state import Scope

# Ids cannot hold NUL, so names joined with it never collide, and they sort as the ids do.
SEPARATOR = "\0"

RUN_LEASE_MS = 5000


def partition_of(partitions: int, *ids: str) -> int:
    """The partition of an (app, user), or the home partition of an app."""
    return crc32(SEPARATOR.join(ids).encode()) % partitions


class RunKeys(NamedTuple):
    queued: str
    """The sessions whose next run can start, by when a worker may take it."""
    running: str
    """The running runs, by when their leases end."""
    stopping: str
    signal: str


class PartitionKeys(NamedTuple):
    meta: str
    log: str
    due: str
    """Every head and overlay, by when the sweep last looked at it."""
    active: str
    """Every head, by name."""
    progress: str
    prefix: str
    runs: RunKeys

    def head(self, *ids: str) -> str:
        return f"{self.prefix}head:{SEPARATOR.join(ids)}"

    def overlay(self, *ids: str) -> str:
        return f"{self.prefix}state:{SEPARATOR.join(ids)}"


@cache
def partition_keys(partition: int) -> PartitionKeys:
    prefix = f"turnlog:{{{partition}}}:"
    names = ("meta", "log", "due", "active", "progress")
    runs = RunKeys._make(f"{prefix}runs:{name}" for name in RunKeys._fields)
    return PartitionKeys._make([*(prefix + name for name in names), prefix, runs])


class SessionKeys(NamedTuple):
    key: SessionKey
    partition: int
    head: str
    session_overlay: str
    user_overlay: str
    app_overlay: str
    runs_overlay: str
    chunks: str
    unclosed: str

    def overlay(self, scope: Scope) -> str:
        if scope == "user":
            return self.user_overlay
        if scope == "run":
            return self.runs_overlay
        return self.app_overlay if scope == "app" else self.session_overlay


@lru_cache(maxsize=4096)
def session_keys(partitions: int, key: SessionKey) -> SessionKeys:
    """The keys of a session. Raises `InvalidInput` if its ids are not valid."""
    if not isinstance(key, SessionKey):
        raise InvalidInput(f"Expected a SessionKey(app, user, session), not {key!r:.60}.")
    key.check()
    ids = (key.app, key.user, key.session)
    partition = partition_of(partitions, key.app, key.user)
    keys = partition_keys(partition)
    return SessionKeys(
        key,
        partition,
        keys.head(*ids),
        keys.overlay(*ids),
        keys.overlay(key.app, key.user),
        keys.overlay(key.app),
        keys.overlay(*ids, "runs"),
        f"{keys.prefix}chunks:{SEPARATOR.join(ids)}",
        f"{keys.prefix}unclosed:{SEPARATOR.join(ids)}",
    )


def run_name(key: SessionKey, *run_id: str) -> str:
    """How the index of runs names a session, or with its id a run."""
    return SEPARATOR.join((key.app, key.user, key.session, *run_id))


def leases_key(consumer: str) -> str:
    return f"turnlog:{{leases}}:{consumer}"
