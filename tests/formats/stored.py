"""A deployment's history, Redis keys and audit as text files, and the way back from them."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

ROOT = Path(__file__).parent
RELEASES = sorted(path.parent for path in ROOT.glob("*/history.sql"))

_AUDIT_KEY = Ed25519PrivateKey.from_private_bytes(bytes(32))
PUBLIC_KEY = _AUDIT_KEY.public_key().public_bytes_raw().hex()


def give_audit_key(deployment):
    deployment.directory.mkdir(mode=0o700, exist_ok=True)
    pem = _AUDIT_KEY.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (path := deployment.directory / "audit.key").touch(0o600)
    path.write_bytes(pem)


def save(deployment, release):
    shutil.copytree(deployment.directory / "audit", release / "audit")
    with closing(sqlite3.connect(deployment.history_file)) as history:
        (release / "history.sql").write_text("\n".join(history.iterdump()) + "\n", "utf-8")
    redis = deployment.redis.client
    with (release / "redis.jsonl").open("w") as file:
        # Only the partitions: what the leases mean depends on the clock.
        for key in sorted(redis.scan_iter("turnlog:{[0-9]*")):
            for command in _commands_that_make(redis, key):
                print(json.dumps(command, default=lambda data: data.decode("latin-1")), file=file)


def restore(release, deployment):
    give_audit_key(deployment)
    shutil.copytree(release / "audit", deployment.directory / "audit")
    restore_history(release, deployment.history_file)
    for command in redis_commands(release):
        deployment.redis.client.execute_command(*command)


def restore_history(release, path):
    with closing(sqlite3.connect(path)) as history:
        history.executescript((release / "history.sql").read_text("utf-8"))


def redis_commands(release):
    lines = (release / "redis.jsonl").read_text().splitlines()
    return [[str(word).encode("latin-1") for word in json.loads(line)] for line in lines]


def _commands_that_make(redis, key):
    """Unlike a dump, these suit every version of Redis. They leave out the key's time to live."""
    match redis.type(key):
        case b"string":
            yield ["SET", key, redis.get(key)]
        case b"hash":
            yield from (["HSET", key, *item] for item in sorted(redis.hgetall(key).items()))
        case b"list":
            yield ["RPUSH", key, *redis.lrange(key, 0, -1)]
        case b"set":
            yield ["SADD", key, *sorted(redis.smembers(key))]
        case b"zset":
            for member, score in redis.zrange(key, 0, -1, withscores=True):
                yield ["ZADD", key, score, member]
        case b"stream":
            entries = redis.xrange(key)
            for id, fields in entries:
                yield ["XADD", key, id, *(word for item in fields.items() for word in item)]
            if not entries:
                last = redis.xinfo_stream(key)["last-generated-id"]
                yield ["XADD", key, "MAXLEN", 0, last, "", ""]
        case other:
            raise AssertionError(f"{key} is a {other}, which cannot be saved yet.")
