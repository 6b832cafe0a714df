"""One connection to PostgreSQL: its URL, its bounded waits and its errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import errors
from psycopg.adapt import AdaptersMap
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.array import ListBinaryDumper
from psycopg.types.numeric import Int8BinaryDumper

from ..schema import InvalidInput, Misconfigured, TurnlogError, Unavailable
from ..schema.urls import without_secrets

REPLY_SECONDS = 35.0
"""For a server that is frozen. One that works ends a statement sooner by itself."""

_DEFAULTS = {
    "connect_timeout": 5,
    "tcp_user_timeout": 10_000,
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "fallback_application_name": "turnlog",
}
# A standby lags, and would hide writes that Redis has already let go of.
_FIXED = {"client_encoding": "UTF8", "target_session_attrs": "read-write"}

# libpq gives a failed connection no error code, only words.
_ADVICE = {
    r"password|SASL|role .* does not exist|no such user": "Check the user and password in its URL.",
    r"certificate|support SSL|SSL required": "Check `sslmode` and the certificates in its URL.",
    r"database .* does not exist|no such database": "Create the database, or name another.",
    r"pg_hba\.conf|permission denied|not permitted": "Let this user connect from this machine.",
    r"invalid .* value|invalid port": "Correct its URL.",
}


class NoReply(psycopg.OperationalError):
    """The server has kept the connection open and said nothing."""


class Connection(psycopg.Connection[Any]):
    _patient = False

    @contextmanager
    def patience(self) -> Iterator[None]:
        """Wait for replies as long as they take."""
        self._patient = True
        try:
            yield
        finally:
            self._patient = False

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        timeout = timeout or (None if self._patient else REPLY_SECONDS)
        try:
            return super().wait(gen, interval, timeout)
        except psycopg.OperationalError as error:
            if self.info.transaction_status != psycopg.pq.TransactionStatus.ACTIVE or self.broken:
                raise
            self.close()
            raise NoReply(f"it did not answer in {REPLY_SECONDS:g} seconds") from error


_ADAPTERS = AdaptersMap(psycopg.adapters)
# In binary an array carries its type, and needs no escaping.
_ADAPTERS.register_dumper(list, ListBinaryDumper)
# psycopg would send small numbers as smallint, whose sums overflow.
_ADAPTERS.register_dumper(int, Int8BinaryDumper)


def parse_url(url: str) -> dict[str, Any]:
    """libpq's options for a URL. A refusal quotes none of it, since libpq may have cut it wrong."""
    # After an unescaped `@` or `/` in a password, libpq takes the rest for a host or port.
    if re.fullmatch(r"postgres(ql)?://([^@/]*@)?[^@]*", url):
        try:
            return _DEFAULTS | conninfo_to_dict(url) | _FIXED
        except (psycopg.ProgrammingError, UnicodeError):
            pass
    raise InvalidInput(
        f"{without_secrets(url)} is not a PostgreSQL URL such as "
        "postgresql://user:password@host:5432/database?sslmode=verify-full. Check the names of "
        "its options, and percent-encode the password: @ is %40, / is %2F and % is %25."
    )


def connect(options: dict[str, Any], name: str) -> Connection:
    try:
        connection = Connection.connect(
            autocommit=True,
            # A transaction pooler may hand the next transaction to a server that lacks them.
            prepare_threshold=None,
            context=_ADAPTERS,
            cursor_factory=psycopg.RawCursor,
            **options,
        )
    except psycopg.Error as error:
        cause = _cause(error)
        for pattern, advice in _ADVICE.items():
            if re.search(pattern, cause.rpartition("failed: ")[2]):
                raise Misconfigured(f"Cannot connect to {name}: {cause}. {advice}") from error
        raise translate(error, name) from error
    if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
        connection.close()
        raise Misconfigured(
            f"The database at {name} has the encoding {encoding}, which cannot hold every id. "
            "Create one with ENCODING 'UTF8'."
        )
    return connection


def translate(error: psycopg.Error, name: str) -> TurnlogError:
    if isinstance(error, errors.InsufficientPrivilege | errors.InvalidSchemaName):
        return Misconfigured(
            f"The user of {name} lacks a permission: {_cause(error)}. It needs USAGE and CREATE "
            "on its schema, and to own turnlog's tables."
        )
    return Unavailable(f"Cannot use the history at {name}: {_cause(error)}")


def _cause(error: psycopg.Error) -> str:
    """The first line only: the details may quote a row."""
    first, _, _ = (error.diag.message_primary or str(error)).partition("\n")
    return " ".join(first.removeprefix("connection failed: ").split()).rstrip(".")
