"""What a Redis master says of itself, and whether turnlog can run on it."""

from typing import NamedTuple

from redis import exceptions

from .address import CONNECT_TIMEOUT
from .errors import WrongServer
from .node import Node, parse_info

_TIMEOUT = CONNECT_TIMEOUT + 1


class Guarantees(NamedTuple):
    """What one life of a Redis server says of itself."""

    replication_id: str
    version: str
    weakness: str | None
    """Why a write that this server has acknowledged could still be lost, if it could."""
    used_memory: int


async def ask_guarantees(node: Node, kind: str) -> Guarantees:
    """Raises `WrongServer` for a server that is unfit, or not of the kind that the URL says."""
    info = parse_info(await node.call(("INFO",), _TIMEOUT))
    if problem := _unfitness(info, kind):
        raise WrongServer(f"{node.name if kind else 'it'} {problem}")
    # The backlog outlives a replica's connection, so a replica that is away counts too.
    replicated = info.get("connected_slaves") != "0" or info.get("repl_backlog_active") == "1"
    return Guarantees(
        info["master_replid"],
        info.get("valkey_version", info["redis_version"]),
        "it can fail over to a replica" if kind or replicated else await _disk_weakness(node, info),
        int(info.get("used_memory", 0)),
    )


def _unfitness(info: dict[str, str], kind: str) -> str | None:
    version, policy = info.get("redis_version", "0"), info.get("maxmemory_policy", "hidden")
    if "sentinel_masters" in info:
        return "is a sentinel. Use a URL such as redis+sentinel://one:26379,two:26379/mymaster."
    if info.get("cluster_enabled") == "1" and kind != "cluster":
        return "is a node of a cluster. Use a URL such as redis+cluster://one:6379,two:6379."
    if int(version.split(".")[0]) < 7:
        return f"is version {version}; turnlog needs 7.0."
    if info.get("maxmemory") != "0" and policy != "noeviction":
        return f"may evict turnlog's keys (maxmemory-policy is {policy}). Set it to noeviction."
    if "master_replid" not in info:
        return "hides its replication id, by which turnlog notices a failover."
    return None


async def _disk_weakness(node: Node, info: dict[str, str]) -> str | None:
    if info.get("aof_enabled") != "1":
        return "it has no append-only file"
    try:
        reply = await node.call(
            ("CONFIG", "GET", "appendfsync", "no-appendfsync-on-rewrite"), _TIMEOUT
        )
    except exceptions.ResponseError:
        reply = []
    if not reply:
        return "it does not show whether it fsyncs"
    config = dict(zip(reply[::2], reply[1::2], strict=True))
    if config != {b"appendfsync": b"always", b"no-appendfsync-on-rewrite": b"no"}:
        return "it does not fsync every write"
    return None
