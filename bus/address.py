"""The URL of the bus, which chooses between one server, Sentinel and Cluster."""

import re
from typing import Any, NamedTuple
from urllib.parse import unquote

from redis.asyncio.connection import ConnectionPool, SSLConnection, parse_url

from ..schema import InvalidInput, Misconfigured
from ..schema.urls import without_secrets

CONNECT_TIMEOUT = 3.0

HostPort = tuple[str, int]
Options = dict[str, Any]
"""What redis-py makes a connection from."""

_URL = re.compile(
    r"(?:redis|valkey)(?P<tls>s?)(?:\+(?P<kind>sentinel|cluster))?://"
    r"(?P<login>[^/?#]*@)?(?P<hosts>[^/?#@,]+(?:,[^/?#@,]+)*)(?P<path>/[^?#@]*)?"
    r"(?P<query>\?\w+=[^#]*)?",
    re.IGNORECASE,
)
_EXAMPLES = {
    "": "redis://localhost:6379/0",
    "sentinel": "redis+sentinel://one:26379,two:26379/mymaster/0",
    "cluster": "redis+cluster://one:6379,two:6379",
}
_TLS_FILES = ("ssl_ca_certs", "ssl_certfile", "ssl_keyfile")
_FIXED_OPTIONS = {
    "protocol": 2,
    "decode_responses": False,
    "socket_connect_timeout": CONNECT_TIMEOUT,
    # Each call sets its own deadline: redis-py's swallows cancellation on Python 3.11.
    "socket_timeout": None,
}


class Address(NamedTuple):
    kind: str
    """`sentinel`, `cluster`, or empty for one server."""
    options: Options
    seeds: tuple[HostPort, ...] = ()
    """The sentinels, or some nodes of the cluster."""
    service: str = ""
    """The name under which the sentinels know the master."""
    sentinel_options: Options | None = None


def parse_address(url: str) -> Address:
    parts = _URL.fullmatch(url)
    kind = (parts["kind"] or "").lower() if parts else ""
    try:
        if parts:
            address = _network_address(kind, parts)
        elif url.startswith("unix://"):
            address = Address("", {**parse_url(url), **_FIXED_OPTIONS})
        else:
            raise ValueError
        connection = ConnectionPool(**address.options).make_connection()
    except Exception:
        # The cause is dropped, since it may quote a piece of a password.
        raise InvalidInput(
            f"{without_secrets(url)} is not a Redis URL such as {_EXAMPLES[kind]}. Check the "
            "options after `?`, and percent-encode any / ? # in a password."
        ) from None
    if isinstance(connection, SSLConnection):
        _check_tls_files(connection, address.options)
    return address


def _check_tls_files(connection: SSLConnection, options: Options) -> None:
    if files := [f"{name}={options[name]}" for name in _TLS_FILES if name in options]:
        try:
            connection.ssl_context.get()
        except (OSError, TypeError) as error:
            raise Misconfigured(
                f"Cannot load the certificates for Redis ({', '.join(files)}): {error}"
            ) from error


def _network_address(kind: str, parts: re.Match[str]) -> Address:
    scheme = "rediss" if parts["tls"] else "redis"
    login, query = parts["login"] or "", parts["query"] or ""
    service, database = "", (parts["path"] or "").strip("/")
    if kind == "sentinel":
        service, _, database = database.partition("/")
    hosts: list[Options] = [
        {"port": 26379 if service else 6379}
        | {**parse_url(f"{scheme}://{login}{host}/{int(database or 0)}{query}"), **_FIXED_OPTIONS}
        for host in parts["hosts"].split(",")
    ]
    options, seeds = hosts[0], tuple((each["host"], each["port"]) for each in hosts)
    if not parts["tls"] and any(name.startswith("ssl_") for name in options):
        raise ValueError
    if kind == "sentinel" and service:
        own = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        return Address(kind, options, seeds, unquote(service), options | own | {"db": 0})
    if (kind == "cluster" and not options["db"]) or (not kind and len(hosts) == 1):
        return Address(kind, options, seeds)
    raise ValueError
