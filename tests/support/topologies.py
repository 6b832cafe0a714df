"""Redis under Sentinel and as a Cluster, with the interface of `RedisServer` and more faults.

Their processes must reach one another on loopback, so they never run in containers.
"""

import secrets
from contextlib import suppress
from functools import partial
from pathlib import Path

import redis
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from support.servers import HOST, RedisServer, Restartable, free_port
from support.waiting import wait_until
from turnlog.bus.keys import partition_keys

SERVICE = "turnlog"
# Long enough that a busy machine starts no failover of its own accord.
DOWN_AFTER_MS = 5000

_REPLICATION = ("--repl-diskless-sync-delay", 0, "--repl-diskless-load", "swapdb")


class _Topology(Restartable):
    """`nodes` hold the data, and `kill`, `pause`, `restart` and the like apply to all of them.

    Each is a `RedisServer`, so a fault can be dealt to one: `master_of(partition).kill()`. A master
    that is down for `DOWN_AFTER_MS` is replaced, and `start` brings it back as a replica.
    """

    nodes: list[RedisServer]

    @property
    def running(self):
        return all(node.running for node in self.nodes)

    def start(self):
        """Mend every fault, and wait until each master serves and each replica follows one."""
        self.resume()
        for node in self.nodes:
            node.start()
            node.client.config_set("masteruser", "", "masterauth", "")
        wait_until(self._settled, timeout=60)

    def kill(self):
        for node in self.nodes:
            node.kill()

    def stop(self):
        # A master that shuts down waits for its replicas to catch up, unless they are gone.
        self.resume()
        for node in sorted((each for each in self.nodes if each.running), key=_is_master):
            node.stop()

    def wipe(self):
        for node in self.nodes:
            node.wipe()

    def pause(self):
        for node in self.nodes:
            node.pause()

    def resume(self):
        for node in self.nodes:
            node.resume()

    def close(self):
        for node in self.nodes:
            node.close()

    def lag(self, partition=0):
        """Cut a partition's replica off until `start`. It can still be promoted.

        To pause it would not do: it would find the missed writes in its socket.
        """
        replica = self.replica_of(partition).client
        replica.config_set("masteruser", "nobody", "masterauth", "wrong")
        replica.client_kill_filter(_type="master")

    def failover(self, partition=0, *, old_master="kill"):
        """Promote a partition's replica at once. Call `start` before the next failover.

        The old master meets `kill` or `pause` first, or with None stays up.
        """
        master, replica = self.master_of(partition), self.replica_of(partition)
        if old_master:
            getattr(master, old_master)()
        self._promote(replica)

    def _at(self, port):
        return next(node for node in self.nodes if node.port == int(port))


class RedisSentinel(_Topology):
    """A master, a replica and three sentinels."""

    def __init__(self, directory, *, fsync=True, args=(), build=None):
        self.directory = Path(directory)
        options = {"fsync": fsync, "args": (*_REPLICATION, *args), "local": True, "build": build}
        self.nodes = [RedisServer(self.directory / f"node{n}", **options) for n in range(2)]
        configs = [self.directory / f"sentinel{n}.conf" for n in range(3)]
        self.sentinels = [
            RedisServer(
                config.with_suffix(""), fsync=False, args=["--sentinel"], build=build, config=config
            )
            for config in configs
        ]
        self._configure(configs)
        self.url = f"redis+sentinel://{_addresses(self.sentinels)}/{SERVICE}"

    @property
    def client(self):
        return self.master_of().client

    def master_of(self, partition=0):
        views = [s.client.sentinel_master(SERVICE) for s in self.sentinels if s.answering]
        return self._at(max(views, key=lambda view: view["config-epoch"])["port"])

    def replica_of(self, partition=0):
        master = self.master_of()
        return next(node for node in self.nodes if node is not master)

    def start(self):
        for server in (*self.nodes, *self.sentinels):
            server.resume()
            server.start()
        for sentinel in self.sentinels:
            # They look more often than is usual, and do not sit out a stall of the machine.
            for timing in ("INFO-PERIOD 500", "PUBLISH-PERIOD 500", "TILT-PERIOD 1"):
                sentinel.client.execute_command(f"SENTINEL DEBUG {timing}")
        super().start()

    def close(self):
        for sentinel in self.sentinels:
            sentinel.close()
        super().close()

    def _configure(self, configs):
        """Introduce everyone, which saves the seconds in which they would find one another."""
        master, replica = self.nodes
        ids = {sentinel: secrets.token_hex(20) for sentinel in self.sentinels}
        self.directory.mkdir(parents=True, exist_ok=True)
        for sentinel, config in zip(self.sentinels, configs, strict=True):
            lines = [
                f"myid {ids[sentinel]}",
                f"monitor {SERVICE} {HOST} {master.port} 2",
                f"down-after-milliseconds {SERVICE} {DOWN_AFTER_MS}",
                f"failover-timeout {SERVICE} {DOWN_AFTER_MS}",
                f"known-replica {SERVICE} {HOST} {replica.port}",
                *(
                    f"known-sentinel {SERVICE} {HOST} {other.port} {ids[other]}"
                    for other in self.sentinels
                    if other is not sentinel
                ),
            ]
            config.write_text("".join(f"sentinel {line}\n" for line in lines))

    def _settled(self):
        views = [sentinel.client.sentinel_master(SERVICE) for sentinel in self.sentinels]
        if len({view["port"] for view in views}) > 1:
            return False
        if any("failover_in_progress" in view["flags"] for view in views):
            return False
        # The sentinels would do this too, but only after some seconds.
        master, replica = self.master_of(), self.replica_of()
        with suppress(redis.BusyLoadingError):
            master.client.replicaof("NO", "ONE")
            replica.client.replicaof(HOST, master.port)
        return _is_in_step(replica)

    def _promote(self, replica):
        sentinel = next(each for each in self.sentinels if each.answering).client

        def promoted():
            if sentinel.sentinel_get_master_addr_by_name(SERVICE)[1] == replica.port:
                return True
            # It declines while it knows too little of the replica, or is at it already.
            with suppress(redis.ResponseError):
                sentinel.sentinel_failover(SERVICE)
            return False

        wait_until(lambda: promoted() and self.master_of() is replica, timeout=60)


class RedisCluster(_Topology):
    """Three masters, each with a replica."""

    def __init__(self, directory, *, fsync=True, args=(), build=None):
        self.directory = Path(directory)
        self.nodes, self._ids, bus_ports = [], {}, {}
        for n in range(6):
            folder, bus_port = self.directory / f"node{n}", free_port()
            options = (
                *("--cluster-enabled", "yes", "--cluster-config-file", folder / "nodes.conf"),
                *("--cluster-port", bus_port, "--cluster-node-timeout", DOWN_AFTER_MS),
                *("--cluster-replica-validity-factor", 0, *_REPLICATION, *args),
                *("--cluster-allow-replica-migration", "no"),
            )
            node = RedisServer(folder, fsync=fsync, args=options, local=True, build=build)
            self.nodes.append(node)
            self._ids[node], bus_ports[node] = secrets.token_hex(20), bus_port
        self._configure(bus_ports)
        self.url = f"redis+cluster://{_addresses(self.nodes)}"
        self._client, self._is_new = None, True

    def start(self):
        if self._is_new:
            self._is_new = False
            for node in self.nodes:
                node.start()
            # A node that starts as a master serves nothing for two seconds. One promoted does.
            for replica in self.nodes[3:]:
                wait_until(partial(_serves, replica))
                self._promote(replica)
        super().start()

    @property
    def client(self):
        self._client = self._client or _ClusterClient(HOST, self.nodes[0].port)
        return self._client

    @property
    def masters(self):
        return [node for node in self.nodes if node.answering and _is_master(node)]

    def master_of(self, partition=0):
        return self._at(self._holders(partition)[0][1])

    def replica_of(self, partition=0):
        master = self.master_of(partition)
        return self.nodes[(self.nodes.index(master) + 3) % 6]

    def move(self, partition, *, halfway=None):
        """Move a partition's slot to another master, key by key as `redis-cli --cluster` does.

        `halfway` is called when each of the two has some of the keys.
        """
        slot, source = _slot(partition), self.master_of(partition)
        masters = self.masters
        target = masters[(masters.index(source) + 1) % len(masters)]
        _cluster(target, "SETSLOT", slot, "IMPORTING", self._ids[source])
        _cluster(source, "SETSLOT", slot, "MIGRATING", self._ids[target])
        while keys := _cluster(source, "GETKEYSINSLOT", slot, 100_000):
            some = keys[: len(keys) // 2 + 1]
            source.client.migrate(HOST, target.port, some, 0, 30_000, replace=True)
            if halfway:
                halfway, _ = None, halfway()
        for node in dict.fromkeys((target, source, *masters)):
            _cluster(node, "SETSLOT", slot, "NODE", self._ids[target])
        wait_until(lambda: self.master_of(partition) is target)

    def close(self):
        if self._client:
            self._client.close()
        super().close()

    def _configure(self, bus_ports):
        """Write what each node would know once the cluster was made, which takes seconds."""
        masters, size = self.nodes[:3], -(-REDIS_CLUSTER_HASH_SLOTS // 3)
        for me in self.nodes:
            lines = []
            for n, node in enumerate(self.nodes):
                first = n * size
                role = (
                    f"master - 0 0 {n + 1} connected "
                    f"{first}-{min(first + size, REDIS_CLUSTER_HASH_SLOTS) - 1}"
                    if node in masters
                    else f"slave {self._ids[masters[n - 3]]} 0 0 {n - 2} connected"
                )
                address = f"{HOST}:{node.port}@{bus_ports[node]}"
                lines.append(f"{self._ids[node]} {address} {'myself,' * (node is me)}{role}\n")
            me.directory.mkdir(parents=True, exist_ok=True)
            (me.directory / "nodes.conf").write_text(
                "".join(lines) + "vars currentEpoch 3 lastVoteEpoch 0\n"
            )

    def _holders(self, partition):
        """The master and replicas of a partition, in the newest opinion."""
        newest = max(
            (node for node in self.nodes if node.answering),
            key=lambda node: (int(_state(node)["cluster_current_epoch"]), _is_master(node)),
        )
        ranges = _cluster(newest, "SLOTS")
        return next(each[2:] for each in ranges if each[0] <= _slot(partition) <= each[1])

    def _settled(self):
        owners = {
            tuple((first, last, owner[1]) for first, last, owner, *_ in _cluster(node, "SLOTS"))
            for node in self.nodes
        }
        masters = self.masters
        return (
            len(owners) == 1
            and len(masters) == 3
            and all(map(_serves, self.nodes))
            and all(_is_in_step(node) for node in self.nodes if node not in masters)
        )

    def _promote(self, replica):
        _cluster(replica, "FAILOVER", "TAKEOVER")
        wait_until(lambda: _is_master(replica))


class _ClusterClient(redis.RedisCluster):
    def keys(self, pattern="*"):
        return super().keys(pattern, target_nodes=self.PRIMARIES)


def _addresses(servers):
    return ",".join(f"{HOST}:{server.port}" for server in servers)


def _is_master(node):
    return node.client.info("replication")["role"] == "master"


def _is_in_step(replica):
    return replica.client.info("replication").get("master_link_status") == "up"


def _slot(partition):
    return key_slot(partition_keys(partition).meta.encode())


def _cluster(node, *args):
    return node.client.execute_command("CLUSTER", *args)


def _serves(node):
    return _state(node)["cluster_state"] == "ok"


def _state(node):
    return node.client.cluster("INFO")
