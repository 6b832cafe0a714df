"""The commands that turnlog needs.

They are checked at the start, since a script that meets a denied one keeps what it wrote before.
"""

from .errors import WrongServer
from .node import Node
from .scripts import load_script

_KEY = "turnlog:{0}:meta"
_TIMEOUT = 10.0
_MOST_NAMED = 8

# By how many arguments follow the key.
_ON_KEYS = {
    0: "EXISTS GET HGETALL SMEMBERS UNLINK ZCARD",
    1: "EXPIRE HDEL HEXISTS HGET HMGET PEXPIRE RPUSH SADD SET SREM ZREM ZSCAN ZSCORE",
    2: "HINCRBY HSET LRANGE XRANGE XREVRANGE XTRIM ZADD ZCOUNT ZRANGE ZRANGEBYLEX ZRANGEBYSCORE",
    3: "XADD",
}
CALLS = (
    *(f"{name} {_KEY}{' 0' * more}" for more, names in _ON_KEYS.items() for name in names.split()),
    f"XREAD STREAMS {_KEY} 0",
    "EVALSHA 0 0",
    "TIME",
)
CLUSTER_CALLS = ("CLUSTER GETKEYSINSLOT 0 0",)


async def check_permissions(node: Node, *, in_cluster: bool) -> None:
    """Raises `WrongServer`, which names all that the user may not do."""
    calls = CALLS + CLUSTER_CALLS * in_cluster
    script = load_script("check_permissions").source
    if denied := await node.call(("EVAL", script, 0, *calls), _TIMEOUT):
        names = sorted(call.decode().partition(" ")[0] for call in denied)
        more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
        raise WrongServer(
            f"its user may not run {', '.join(names[:_MOST_NAMED])}{more} for the keys turnlog:*. "
            "docs/redis.md has the ACL line."
        )
