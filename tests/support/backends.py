"""Which kinds of history and bus a test runs on.

Most run on the first of each, and those of the contract on the other kinds too. `--history` and
`--bus` move all tests to one kind. A test marked `on(history=..., bus=...)`, with a name or a list
of names, runs there whatever the options say.
"""

from functools import partial
from typing import NamedTuple

from support.contract import in_contract
from support.servers import OTHER_BUILDS, RedisServer
from support.topologies import RedisCluster, RedisSentinel

HISTORIES = ["sqlite", "postgres"]

BUSES = {
    "standalone": RedisServer,
    "sentinel": RedisSentinel,
    "cluster": RedisCluster,
    **{build: partial(RedisServer, build=build) for build in OTHER_BUILDS},
    **{f"{build}-cluster": partial(RedisCluster, build=build) for build in OTHER_BUILDS},
}
CONTRACT_BUSES = ["standalone", "sentinel", "cluster", *OTHER_BUILDS]


class Backend(NamedTuple):
    history: str
    bus: str

    @property
    def name(self):
        return f"{self.history}-{self.bus}"


def backends_of(test):
    """Each kind once, beside the first kind of the other server."""
    history, *other_histories = _kinds(test, "history", HISTORIES)
    # Under Sentinel and on a Cluster, no append returns without the session consumer of `log`.
    buses = CONTRACT_BUSES if "log" in test.fixturenames else CONTRACT_BUSES[:1]
    bus, *other_buses = _kinds(test, "bus", buses)
    return [
        Backend(history, bus),
        *(Backend(each, bus) for each in other_histories),
        *(Backend(history, each) for each in other_buses),
    ]


def _kinds(test, server, of_contract):
    marked = (mark.kwargs[server] for mark in test.iter_markers("on") if server in mark.kwargs)
    if chosen := next(marked, None) or test.config.getoption(server):
        return [chosen] if isinstance(chosen, str) else chosen
    return of_contract if in_contract(test) else of_contract[:1]
