"""The names of the Redis keys. A partition's keys share one hash tag."""

from functools import cache, lru_cache
from typing import NamedTuple
from zlib import crc32

from ..schema import SessionKey
from ..schema.codec import encode
from ..schema.state import Scope

# Ids cannot hold NUL, so names joined with it never collide, and they sort as the ids do.
SEPARATOR = "\0"


def partition_of(partitions: int, *ids: str) -> int:
    """The partition of an (app, user), or the home partition of an app."""
    return crc32(SEPARATOR.join(ids).encode()) % partitions


class PartitionKeys(NamedTuple):
    meta: str
    log: str
    due: str
    """Every head and overlay, by when the sweep last looked at it."""
    active: str
    """Every head, by name."""
    progress: str
    prefix: str

    def head(self, *ids: str) -> str:
        return f"{self.prefix}head:{SEPARATOR.join(ids)}"

    def overlay(self, *ids: str) -> str:
        return f"{self.prefix}state:{SEPARATOR.join(ids)}"


@cache
def partition_keys(partition: int) -> PartitionKeys:
    prefix = f"turnlog:{{{partition}}}:"
    names = ("meta", "log", "due", "active", "progress")
    return PartitionKeys._make([*(prefix + name for name in names), prefix])


class SessionKeys(NamedTuple):
    key: SessionKey
    partition: int
    json: bytes
    head: str
    session_overlay: str
    user_overlay: str
    app_overlay: str
    chunks: str
    unclosed: str

    def overlay(self, scope: Scope) -> str:
        if scope == "user":
            return self.user_overlay
        return self.app_overlay if scope == "app" else self.session_overlay


@lru_cache(maxsize=4096)
def session_keys(partitions: int, key: SessionKey) -> SessionKeys:
    """The keys of a session. Raises `InvalidInput` if its ids are not valid."""
    key.check()
    ids = (key.app, key.user, key.session)
    partition = partition_of(partitions, key.app, key.user)
    keys = partition_keys(partition)
    return SessionKeys(
        key,
        partition,
        encode(key),
        keys.head(*ids),
        keys.overlay(*ids),
        keys.overlay(key.app, key.user),
        keys.overlay(key.app),
        f"{keys.prefix}chunks:{SEPARATOR.join(ids)}",
        f"{keys.prefix}unclosed:{SEPARATOR.join(ids)}",
    )


def leases_key(consumer: str) -> str:
    return f"turnlog:{{leases}}:{consumer}"
