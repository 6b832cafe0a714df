"""Reads google-adk's tables as its services do. They cannot be used: they write on opening."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, Literal

from google.adk.sessions import _restricted_pickle
from google.adk.sessions.schemas import v0
from google.adk.sessions.schemas.shared import PreciseTimestamp, utc_datetime_to_timestamp
from sqlalchemy import (
    ColumnElement,
    Connection,
    Float,
    LargeBinary,
    RowMapping,
    Select,
    String,
    bindparam,
    column,
    func,
    inspect,
    select,
    table,
)

from ...schema import Event, InvalidInput, decode_event
from ...schema.dialects import parse_json
from ...schema.dialects.values import describe
from ...schema.draft import draft_creation
from ...schema.state import Scope

Ids = tuple[str, ...]
"""An app; an app and a user; or those and a session."""

_ROWS_A_PAGE = 500
_OWNERS: dict[Scope, tuple[str, tuple[str, ...]]] = {
    "app": ("app_states", ("app_name",)),
    "user": ("user_states", ("app_name", "user_id")),
    "session": ("sessions", ("app_name", "user_id", "id")),
}
_EVENT_OWNER = ("app_name", "user_id", "session_id")


class AdkTables:
    """One store, or the part of it that belongs to an app, a user or both."""

    def __init__(self, connection: Connection, app: str | None, user: str | None) -> None:
        self._only = {"app_name": app, "user_id": user}
        inspector = inspect(connection)
        tables = inspector.get_table_names()
        for name in ("events", *(name for name, _ in _OWNERS.values())):
            if name not in tables:
                raise InvalidInput(f"It is no google-adk session store: it has no table {name!r}.")
        types = {each["name"]: each["type"] for each in inspector.get_columns("events")}
        if "adk_internal_metadata" in tables:
            _check_version(connection)
        self._layout: Literal["sqlite", "json", "pickle"]
        if "event_data" in types:
            self._layout = "sqlite" if isinstance(types.get("timestamp"), Float) else "json"
            columns = [column("id"), column("event_data")]
            if self._layout == "json":
                columns += [column("invocation_id"), column("timestamp", PreciseTimestamp)]
        elif {"actions", "content"} <= types.keys():
            self._layout = "pickle"
            # Older releases have fewer columns. The pickle is fetched as the bytes that it is.
            columns = [
                column(each.name, LargeBinary if each.name == "actions" else each.type)
                for each in v0.StorageEvent.__table__.columns
                if each.name in types
            ]
        else:
            raise InvalidInput("It is no google-adk session store: its events have other columns.")
        # Building a query takes longer than running it, so these are built once.
        tie_break = column("rowid" if self._layout == "sqlite" else "id")
        self._events = _lookup("events", _EVENT_OWNER, columns).order_by(
            column("timestamp"), tie_break
        )
        self._states = {scope: _lookup(*each, [column("state")]) for scope, each in _OWNERS.items()}

    def count(self, connection: Connection, scope: Scope) -> int:
        name, key = _OWNERS[scope]
        query = select(func.count()).select_from(table(name)).where(*self._narrowing(key))
        return connection.execute(query).scalar_one()

    def owners(self, connection: Connection, scope: Scope, after: Ids | None) -> list[Ids]:
        """The next page of apps, users or sessions. It is empty only at the end."""
        name, key = _OWNERS[scope]
        columns = list(map(column, key))
        query = select(*columns).select_from(table(name)).where(*self._narrowing(key))
        query = query.order_by(*columns).limit(_ROWS_A_PAGE)
        if after is None:
            return list(map(tuple, connection.execute(query)))
        # Not every database can compare whole rows, or use an index for it.
        for depth in reversed(range(len(key))):
            same = (columns[n] == after[n] for n in range(depth))
            beyond = query.where(*same, columns[depth] > after[depth])
            if page := list(map(tuple, connection.execute(beyond))):
                return page
        return []

    def state(self, connection: Connection, scope: Scope, ids: Ids) -> dict[str, Any] | None:
        """The keys of one scope, with their prefix, or None if there is no such row."""
        if (row := connection.execute(self._states[scope], _bound(ids)).first()) is None:
            return None
        prefix = "" if scope == "session" else f"{scope}:"
        try:
            state = {prefix + key: value for key, value in _object(row.state).items()}
            return draft_creation(state).state
        except InvalidInput as error:
            raise InvalidInput(f"The {scope} state: {error}") from error

    def events(self, connection: Connection, ids: Ids) -> Iterator[Event]:
        """A session's events, in the order that its service gives them."""
        # Closed at once on a bad row, since an open cursor keeps SQLite's lock.
        with connection.execute(self._events, _bound(ids)) as rows:
            for row in rows.mappings():
                try:
                    yield decode_event(self._event_json(row))
                except Exception as error:  # A damaged pickle can raise anything.
                    raise InvalidInput(f"Event {row['id']!r}: {error!s:.600}") from error

    def _event_json(self, row: RowMapping) -> str | dict[str, Any]:
        if self._layout == "sqlite":
            return row["event_data"]
        if self._layout == "pickle":
            actions = row["actions"] and _restricted_pickle.loads(row["actions"])
            event = v0.StorageEvent(**{**row, "actions": actions}).to_event()
            return event.model_dump_json(exclude_none=True)
        data = _object(row["event_data"])
        if data.get("timestamp") is None and isinstance(row["timestamp"], datetime):
            data["timestamp"] = utc_datetime_to_timestamp(row["timestamp"])
        return data | {"id": row["id"], "invocation_id": row["invocation_id"]}

    def _narrowing(self, key: tuple[str, ...]) -> list[ColumnElement[bool]]:
        return [column(name) == self._only[name] for name in key if self._only.get(name)]


def _check_version(connection: Connection) -> None:
    query = select(column("value")).select_from(table("adk_internal_metadata"))
    version = connection.scalar(query.where(column("key") == "schema_version"))
    if version not in (None, "0", "1"):
        raise InvalidInput(f"Its schema version is {version!r:.40}, and turnlog reads 0 and 1.")


def _lookup(name: str, key: tuple[str, ...], columns: list[Any]) -> "Select[*tuple[Any, ...]]":
    """The query for the rows with the ids given by `_bound`."""
    matches = (column(each) == bindparam(f"id{n}", type_=String) for n, each in enumerate(key))
    return select(*columns).select_from(table(name)).where(*matches)


def _bound(ids: Ids) -> dict[str, str]:
    return {f"id{n}": id for n, id in enumerate(ids)}


def _object(stored: object) -> dict[str, Any]:
    """PostgreSQL's drivers parse a JSON column; the others give its text."""
    value = parse_json(stored) if isinstance(stored, str | bytes) else stored
    if value is not None and type(value) is not dict:
        raise InvalidInput(f"It must be a JSON object, not {describe(value)}.")
    return value or {}
