"""The fold: of the values that records write to a key, the one with the highest version stands."""

from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from .codec import encode, stored_decoder
from .head import Value
from .record import Record
from .state import REMOVED_JSON, Scope
from .timestamp import Timestamp


class Origin(msgspec.Struct, frozen=True, gc=False):
    """The record that wrote a value. All is empty where its user has been erased.

    At seq 0 the value was given to `create`, so there is no event, author or invocation.
    """

    user: str = ""
    session: str = ""
    seq: int = 0
    timestamp: Timestamp | None = None
    event_id: str = ""
    author: str = ""
    invocation_id: str = ""

    @classmethod
    def of(cls, record: Record) -> "Origin":
        event = record.event
        about = (event.id, event.author, event.invocation_id) if event else ()
        return cls(record.key.user, record.key.session, record.seq, record.timestamp, *about)


decode_origin = stored_decoder(Origin).decode


class Moment(NamedTuple):
    """An instant in a session's past, by which other sessions' writes are earlier or later.

    In the session's own partition, positions decide: those up to `position` are earlier, and those
    from `beyond` are later. For the rest there is only Redis's clock.
    """

    partition: int
    position: int
    beyond: int
    appended_us: int

    def includes(self, partition: int, record: Record) -> bool:
        if partition == self.partition and not self.position < record.position < self.beyond:
            return record.position <= self.position
        return record.appended_us <= self.appended_us


def version_of(record: Record, scope: Scope) -> int:
    return record.app_version if scope == "app" else record.position


def values_of(record: Record) -> Iterator[Value]:
    for scope, key, value in record.writes():
        yield Value(scope, key, version_of(record, scope), encode(value))


def may_write(data: bytes) -> bool:
    """False if a stored record writes nothing, which spares decoding most of them."""
    return b'_delta":' in data or b'"state":' in data or b'"removed_' in data


def fold(values: Iterable[Value]) -> tuple[dict[str, Any], dict[str, int]]:
    """The state and the artifacts' versions that the values come to, given in any order."""
    state, artifacts = {}, {}
    for value in sorted(values, key=attrgetter("version")):
        (artifacts if value.scope == "artifact" else state)[value.key] = value.json
    return _decoded(state), _decoded(artifacts)


def _decoded(values: dict[str, bytes]) -> dict[str, Any]:
    decode = msgspec.json.decode
    return {key: decode(json) for key, json in values.items() if json != REMOVED_JSON}
