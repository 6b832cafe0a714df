"""Your own consumer: a name, a handler, and what it wants to be given."""

import inspect
import math
import re
from collections.abc import Awaitable, Callable, Collection, Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, get_args

from ..history.positions import BUILT_IN
from ..schema import InvalidInput, Record, Timestamp
from ..schema.key import check_id
from ..schema.record import Kind, RecordHeader

Handler = Callable[[Any], Awaitable[object]]
Start = str | datetime | Timestamp | float
"""`"now"`, `"first"` or a time."""

STORED_KINDS = tuple(kind for kind in get_args(Kind) if kind not in ("chunk", "reset"))

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True)
class Consumer:
    """Gives a handler each session's records in order, at least once. `record.id` tells repeats.

    Every process that runs a consumer of this name shares its work and its position.
    """

    name: str
    handler: Handler
    _: KW_ONLY
    start: Start = "now"
    """Where a new name begins. A known one goes on from its position."""
    apps: Collection[str] = ()
    users: Collection[str] = ()
    kinds: Collection[str] = ("event",)
    """An `erased` record comes whatever this and `where` say, so that no copy is left behind."""
    where: Callable[[Record], object] | None = None
    batch: int | None = None
    """If set, the handler takes a list of up to this many records, of any sessions."""
    concurrency: int = 256
    """The most calls at once in one process. No two of them have records of one session."""
    timeout: float = 60.0
    attempts: int = 8
    """A record that has failed this often is parked."""
    pause: float = 0.25
    """The seconds before the first retry. Each further one waits twice as long."""
    outages: tuple[type[Exception], ...] = ()
    """More errors that mean a service is down, as `ConnectionError` does. They park nothing."""

    def __post_init__(self) -> None:
        _check_name(self.name)
        _check_functions(self.handler, self.where)
        _check_filters(self.apps, self.users, self.kinds)
        read_start(self.start)
        for name in ("concurrency", "attempts", *(() if self.batch is None else ("batch",))):
            if type(count := getattr(self, name)) is not int or count < 1:
                raise InvalidInput(f"`{name}` must be a whole number from 1 up, not {count!r:.40}.")
        for name in ("timeout", "pause"):
            if type(span := getattr(self, name)) not in (int, float) or not 0 < span < math.inf:
                raise InvalidInput(f"`{name}` must be seconds above 0, not {span!r:.40}.")
        if not isinstance(self.outages, tuple) or not all(map(inspect.isclass, self.outages)):
            raise InvalidInput("`outages` must be a tuple of exception classes.")

    def wants(self, record: Record | RecordHeader) -> bool:
        """Whether a record passes the filters that need no payload: all but `where`."""
        return (
            (record.kind in self.kinds or record.kind == "erased")
            and (not self.apps or record.key.app in self.apps)
            and (not self.users or record.key.user in self.users)
        )

    async def handle(self, records: Iterable[Record]) -> int:
        """Give the handler those of `records` that pass the filters, in order, and count them.

        This needs no server, moves no position and retries nothing: an error comes out as it is.
        """
        wanted = list(filter(self.wants, records))
        if self.where:
            wanted = [record for record in wanted if record.kind == "erased" or self.where(record)]
        for first in range(0, len(wanted), self.batch or 1):
            await self.handler(wanted[first : first + self.batch] if self.batch else wanted[first])
        return len(wanted)


def consumer(name: str, **options: Any) -> Callable[[Handler], Consumer]:
    """Make a `Consumer` of the async function below. The options are that class's fields."""
    _check_name(name)
    return lambda handler: Consumer(name, handler, **options)


def read_start(start: Start) -> Timestamp | str:
    """`"now"`, `"first"`, or a time that has passed."""
    if start in ("now", "first"):
        return str(start)
    try:
        time = Timestamp.parse(start) if isinstance(start, str) else Timestamp.of(start)
    except InvalidInput as error:
        raise InvalidInput(f"A consumer starts at now, first or a time. {error}") from error
    if time > Timestamp.now():
        raise InvalidInput(f"A consumer cannot start at {time}, which is in the future.")
    return time


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise InvalidInput(
            f"A consumer's name is up to 64 letters, digits, `.`, `_` and `-`, not {name!r:.80}."
        )
    if name in BUILT_IN:
        raise InvalidInput(f"The name {name!r} belongs to turnlog's own consumer. Choose another.")


def _check_functions(handler: object, where: object) -> None:
    if not _is_async(handler):
        raise InvalidInput(f"A consumer's handler must be an `async def`, not {handler!r:.80}.")
    if where is not None and (not callable(where) or _is_async(where)):
        raise InvalidInput("`where` must be a plain function of a record, not an async one.")


def _is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def _check_filters(apps: Collection[str], users: Collection[str], kinds: Collection[str]) -> None:
    for role, values in (("app", apps), ("user", users), ("kind", kinds)):
        if isinstance(values, str) or not isinstance(values, Collection):
            raise InvalidInput(f"`{role}s` must be a list, as in [{values!r:.40}].")
        for value in values:
            check_id(role, value)
    if not kinds or not set(kinds) <= set(STORED_KINDS):
        raise InvalidInput(f"The kinds of record to choose from are {', '.join(STORED_KINDS)}.")
